"""A job file: the options of `cuda-farm run`, for a team to commit."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, create_model, model_validator

from cuda_farm.config.problems import describe_problems
from cuda_farm.config.values import Amount, Count, Listed, Section, SettingError, tidied
from cuda_farm.core.errors import FarmError, nearest
from cuda_farm.core.shell import user_path
from cuda_farm.core.yaml_file import read_yaml
from cuda_farm.jobs.planning.bundle import TEMPLATE_NAMES
from cuda_farm.jobs.planning.continued_lines import with_lines_joined
from cuda_farm.spec import kinds
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.run_spec import OPTIONS, RunSpec

KEYS = {
    "run" if keyword == "what" else keyword: field
    for keyword, field in OPTIONS.items()
    if Trait.COMMAND_LINE_ONLY not in field.traits
}
_SYNONYMS = {
    **dict.fromkeys(("script", "notebook", "bundle"), "run"),
    **{
        "parameter": "parameters",
        "secret": "secrets",
        "extras": "extra",
        "metric": "metrics",
        "arguments": "args",
    },
}
_OF_ONE_RUN = ("local", "detach", "yes", "verbose", "json")
_OF_THE_FARM = ("stack", "region", "profile", "config", "farm")
_OTHER_FILES = {
    "dependencies": "a conda environment. Pass it as -p Requirements=",
    "grid": "a sweep. Pass it as -p SweepFile=",
    "random": "a sweep. Pass it as -p SweepFile=",
    "fleets": "a farm. Pass it as --config ",
}


class _NamesOneProgram(Section):
    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [key for key in ("run", "module", "command") if getattr(self, key)]
        if len(given) != 1:
            problem = "say what to run with one of `run`, `module` and `command`."
            raise SettingError(*given[1:2], problem=problem)
        return self


@cache
def _model() -> type[Section]:
    fields: dict[str, Any] = {key: (_type_of(field.kind), None) for key, field in KEYS.items()}
    return create_model("JobFile", __base__=_NamesOneProgram, **fields)


def _type_of(kind: kinds.Kind) -> Any:
    match kind:
        case kinds.Count(least=least, most=most):
            return Annotated[Count, Field(ge=least, le=most)]
        case kinds.Amount():
            return Annotated[Amount, Field(gt=0)]
        case kinds.Names():
            return Annotated[tuple[str, ...], Listed]
        case kinds.Items():
            return Annotated[tuple[str, ...], tidied(lambda text: [text])]
        case kinds.Words():
            return Annotated[tuple[str, ...], tidied(kinds.split_words)]
        case kinds.Sources():
            return Annotated[
                dict[str, str | None], tidied(lambda text: kind.from_keyword(text, "data"))
            ]
        case kinds.ValueLists():
            return dict[str, Annotated[Any, AfterValidator(_text_or_texts)]]
        case kinds.Assignments():
            return dict[str, str | None]
    return bool if isinstance(kind, kinds.Switch) else str


def _text_or_texts(value: Any) -> Any:
    if not all(isinstance(each, str) for each in (value if isinstance(value, list) else [value])):
        raise ValueError("must be a range, a glob, '@FILE' or a list, as in 1..5 or [a, b].")
    return value


def is_job_file(typed: str) -> bool:
    path = user_path(typed)
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return is_yaml and path.name not in TEMPLATE_NAMES and not path.is_dir()


def read_job_file(typed: str) -> RunSpec:
    """Its paths start in its `folder`."""
    path = user_path(typed).absolute()
    values, folder = _read(path).model_dump(exclude_unset=True), path.parent.resolve()
    for key, value in values.items():
        if isinstance(value, dict):
            values[key] = {name: text or "" for name, text in value.items()}
    spec = RunSpec.from_keywords({KEYS[key].keyword: value for key, value in values.items()})
    if is_job_file(what := spec.what):
        raise FarmError(f"{path}: run = {what}: a job file can't run another. Name a script.")
    if what and ((folder / user_path(what)).exists() or Path(what).suffix):
        spec = spec.updated(what=str(folder / user_path(what)))
    return spec.updated(folder=folder)


def _read(path: Path) -> Section:
    file = read_yaml(path)
    file.data = with_lines_joined(file)
    if isinstance(file.data, dict):
        for key in sorted(file.data.keys() & _OTHER_FILES):
            raise FarmError(
                f"{path} isn't a job file: it describes {_OTHER_FILES[key]}{path.name}."
            )
        # Keys may be typed as the options are, in any letter case.
        for typed in list(file.data):
            key = typed.lower().strip("-").replace("-", "_")
            if (key := _SYNONYMS.get(key, key)) != typed:
                if key in file.data:
                    raise FarmError(f"{file.locate((typed,))}: {typed} repeats {key}. Keep one.")
                file.data[key], file.lines[key,] = file.data.pop(typed), file.lines[typed,]
    try:
        return _model().model_validate(file.data)
    except ValidationError as error:
        raise FarmError(describe_problems(file, error, on_unknown=_advise_on_unknown)) from None


def _advise_on_unknown(key: tuple[str | int, ...]) -> str:
    if (typed := str(key[-1])) in (*_OF_ONE_RUN, *_OF_THE_FARM, *OPTIONS.keys() - {"what"}):
        return f"Give --{typed.replace('_', '-')} on the command line."
    if match := nearest(typed, KEYS):
        return f"Did you mean {match}?"
    return f"A bundle's parameters go under `parameters`. The keys are {', '.join(KEYS)}."
