"""Takes the secrets out of a spec's variables and arguments, and leaves placeholders there."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from cuda_farm.core.errors import FarmError
from cuda_farm.core.secrets.in_files import secret_in_file
from cuda_farm.core.secrets.secret_values import secret_spans
from cuda_farm.core.secrets.token_shapes import tokens_in
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.merging import Lost
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.secret_placeholders import names_in, placeholder

_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_NAME_AND_VALUE = re.compile(r"([-+~]{0,2}[A-Za-z_][\w.-]*=)(.*)", re.DOTALL)
_NAME_AT_THE_END = re.compile(r"(?:(?<![\w-])(-[\w.-]+)\s+|(\w+)(?:=|[\"']: ?|: ))[\"']?$")


def without_secrets(spec: RunSpec, *, is_local: bool, emit: Emit) -> tuple[RunSpec, dict[str, str]]:
    """Also returns what the placeholders stand for, which only a local run can be given."""
    _refuse_misplaced(spec)
    taken = _Withholding(spec)
    if spec.variables:
        variables = _renewed_variables(spec, is_local=is_local, emit=emit)
        spec = spec.updated(variables={n: taken.from_variable(n, v) for n, v in variables.items()})
    for field in ("command", "on_resume"):
        if (words := getattr(spec, field)) and not isinstance(words, Lost):
            spec = spec.updated(**{field: taken.from_words(words)})
    if spec.typed_command and not isinstance(spec.command, Lost):
        spec = spec.updated(typed_command=spec.command[: len(spec.typed_command)])
    if taken.values and not is_local:
        raise FarmError(taken.refusal())
    values = taken.values
    for name in (name for name in _placeholders(spec) if name not in (*values, *spec.secrets)):
        values[name] = _from_the_shell(name, spec, is_local=is_local, emit=emit)
    return spec.without("args") if values else spec, values  # `command` holds them


class _Withholding:
    def __init__(self, spec: RunSpec) -> None:
        self.values: dict[str, str] = {}
        self._in_use = {*spec.variables, *spec.secrets, *_placeholders(spec)}
        self._fixes: dict[str, str] = {}  # for the farm, by the name to give --secret

    def from_variable(self, name: str, value: str) -> str:
        if isinstance(value, Lost) or not (spans := secret_spans(name, value)):
            return value
        self._fixes[name] = f"The variable {name} looks like a secret. Remove it, and pass"
        if spans == [(0, len(value))]:
            self.values[name] = value
            return placeholder(name)
        return self._replaced(value, name, spans)[0]

    def from_words(self, words: Sequence[str]) -> list[str]:
        result = []
        for before, word in zip(["", *words], words, strict=False):
            start, value = (
                found.groups() if (found := _NAME_AND_VALUE.fullmatch(word)) else ("", word)
            )
            name = start[:-1] or (before if _OPTION.fullmatch(before) else "")
            if start and re.fullmatch("-[a-z]*c", before):  # a line for a shell
                start, value, name = "", word, ""
            spans = secret_spans(name, value)
            # A key may itself hold `=`.
            if start and _OPTION.fullmatch(before) and not spans and secret_spans(before, word):
                start, value, name, spans = "", word, before, secret_spans(before, word)
            value, names = self._replaced(value, name, spans)
            for each in names:
                self._fixes[each] = (
                    f"The argument {(start + value)[:200]!r} held a secret where it now says "
                    f"{placeholder(each)}. Write it so, and pass"
                    if start or value != placeholder(each) or not name
                    else f"The value of {name} looks like a secret. Write {name} "
                    f"{placeholder(each)}, and pass"
                )
            result.append(start + value)
        return result

    def refusal(self) -> str:
        fixes = [f"{fix} {_secret_option(name)}." for name, fix in self._fixes.items()]
        stored_as = _name_in_secrets_manager(next(iter(self._fixes)))
        how = (
            "Nothing was uploaded, since whoever may see a job can read its command and variables. "
            f"Store each with `aws secretsmanager create-secret --name {stored_as} "
            "--secret-string VALUE`, list it under `secrets:` in farm.yaml, and run `cuda-farm up`."
        )
        return "\n".join([*fixes, how])

    def _replaced(
        self, text: str, owner: str, spans: Sequence[tuple[int, int]]
    ) -> tuple[str, list[str]]:
        filled, names, done = "", [], 0
        for start, end in spans:
            if found := _NAME_AT_THE_END.search(text[:start][-100:]):
                wanted = found[1] or found[2]
            else:
                wanted = owner if (start, end) == (0, len(text)) else f"{owner}_secret"
            names.append(name := self._unused(wanted))
            self.values[name] = text[start:end]
            filled, done = filled + text[done:start] + placeholder(name), end
        return filled + text[done:], names

    def _unused(self, wanted: str) -> str:
        stem = re.sub(r"^[\d_]+", "", re.sub(r"[^A-Z0-9]+", "_", wanted.upper())) or "SECRET"
        numbered = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
        self._in_use.add(name := next(each for each in numbered if each not in self._in_use))
        return name


def _renewed_variables(spec: RunSpec, *, is_local: bool, emit: Emit) -> Mapping[str, str]:
    """A resumed run's secret variable comes from --secret, or from this shell."""
    variables = dict(spec.variables)
    for name, value in spec.variables.items():
        is_withheld = isinstance(value, Lost) or (
            spec.resume and {*names_in(value)} - {*spec.secrets}
        )
        if name in spec.secrets:
            variables[name] = placeholder(name)
        elif is_withheld and is_local and secret_spans(name, os.environ.get(name, "")):
            emit(Notice(f"{name} is taken from this shell."))
            variables[name] = os.environ[name]
        elif isinstance(value, Lost) and name and not is_local:
            raise FarmError(f"The variable {name} was a secret. Pass {_secret_option(name)}.")
    return variables


def _placeholders(spec: RunSpec) -> Iterator[str]:
    texts = (*spec.variables.values(), *spec.command, *spec.on_resume)
    yield from dict.fromkeys(name for text in texts for name in names_in(text))


def _from_the_shell(name: str, spec: RunSpec, *, is_local: bool, emit: Emit) -> str:
    owner = next((n for n, text in spec.variables.items() if name in names_in(text)), "")
    lacks = f"{placeholder(name)} has no value"
    if spec.resume:
        lacks = f"The resumed run's secret {owner or name} wasn't stored"
    if not is_local:
        raise FarmError(
            f"{lacks}. Pass {_secret_option(owner if spec.resume and owner else name)}."
        )
    if not (value := os.environ.get(name)):
        again = f"Add --env {owner}=VALUE" if owner else "Give that argument again"
        raise FarmError(f"{lacks}. {again if spec.resume else 'Add --secret'}, or export {name}.")
    emit(Notice(f"{name} is taken from this shell."))
    return value


def _refuse_misplaced(spec: RunSpec) -> None:
    for name in (name for name, text in spec.secrets.items() if any(tokens_in(text))):
        raise FarmError(
            f"--secret {name}: takes a name in Secrets Manager, and this looks like the secret "
            f"itself. Store it there, and pass {_secret_option(name)}."
        )
    file = spec.sweep_file
    if file and not isinstance(file, Lost) and (found := secret_in_file(file)):
        raise FarmError(
            f"{file}, line {found.line}: holds what looks like a secret, and a sweep's values are "
            "shown in its results. Pass it as an argument or a variable instead."
        )


def _secret_option(name: str) -> str:
    return f"--secret {name}={_name_in_secrets_manager(name)}"


def _name_in_secrets_manager(name: str) -> str:
    return name.lower().replace("_", "-")
