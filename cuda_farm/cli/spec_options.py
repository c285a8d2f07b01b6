"""The options of `cuda-farm run` that are fields of `RunSpec`."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

import click

from cuda_farm.core.errors import FarmError
from cuda_farm.spec import kinds
from cuda_farm.spec.run_spec import OPTIONS


class _Number(click.ParamType[Any]):
    """Words a refusal as the API does."""

    name = "number"

    def __init__(self, kind: kinds.Count | kinds.Amount) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with suppress(ValueError):
            value = int(value) if re.fullmatch(r"-?\d{1,15}", str(value)) else float(value)
        try:
            number = self._kind.from_keyword(value, param.opts[-1] if param else "")
        except FarmError as error:
            raise click.UsageError(str(error), ctx) from None
        return self._kind.keyword_type(number)


@cache
def spec_options() -> list[click.Option]:
    return [
        click.Option(
            [*field.flags, keyword],
            metavar=field.option.metavar or None,
            help=field.option.help,
            **_settings_for(field.kind),
        )
        for keyword, field in OPTIONS.items()
        if field.option and field.flags
    ]


def with_dictionaries(options: dict[str, Any]) -> dict[str, Any]:
    """Turns each repeated NAME=VALUE option into the dictionary that `run` takes."""
    return options | {
        keyword: field.kind.from_words(options[keyword], field.label)
        for keyword, field in OPTIONS.items()
        if isinstance(field.kind, kinds.Assignments)
    }


def _settings_for(kind: kinds.Kind) -> dict[str, Any]:
    match kind:
        case kinds.Switch():
            return {"is_flag": True, "default": None}
        case kinds.Count() | kinds.Amount():
            return {"type": _Number(kind)}
        case kinds.Choice():
            return {"type": click.Choice(kind.choices, case_sensitive=False)}
    return {"multiple": isinstance(kind, kinds.Items | kinds.Assignments)}
