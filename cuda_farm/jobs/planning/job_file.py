"""A job file: the options of `cuda-farm run`, for a team to commit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, create_model, model_validator

from cuda_farm.config.problems import describe_problems
from cuda_farm.config.values import Amount, Count, Listed, Section, SettingError, tidied
from cuda_farm.core.errors import FarmError, nearest
from cuda_farm.core.shell import user_path
from cuda_farm.core.yaml_file import KeyPath, YamlFile, read_yaml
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
_OF_THE_WHOLE_JOB = ("name", "output", "retries", "max_cost")
_LIKE_NEEDS = ("after", "depends", "depends_on", "dependencies", "requires")
_OF_ONE_RUN = ("local", "detach", "yes", "verbose", "json")
_OF_THE_FARM = ("stack", "region", "profile", "config", "farm")
_OTHER_FILES = {
    "dependencies": "a conda environment. Pass it as --requirements ",
    "grid": "a sweep. Pass it as --sweep ",
    "random": "a sweep. Pass it as --sweep ",
    "fleets": "a farm. Pass it as --config ",
}


@dataclass(frozen=True, kw_only=True)
class Step:
    spec: RunSpec  # its own keys
    needs: Sequence[str]
    deps: Sequence[str] | None  # None for all of the project


@dataclass(frozen=True)
class JobFile:
    yaml: YamlFile
    spec: RunSpec  # the keys at its top. Its paths start in its `folder`.
    steps: dict[str, Step]

    def error(self, problem: str, *key: str) -> FarmError:
        return FarmError(f"{self.yaml.locate(key)}: {problem}")


class _NamesItsPrograms(Section):
    @model_validator(mode="after")
    def _check(self) -> Self:
        keys, problem = ("run", "module", "command"), "say what to run with one of "
        problem += "`run`, `module` and `command`."
        steps = vars(self)["steps"] or {}
        if len(given := [key for key in keys if getattr(self, key)]) > 1 or not (given or steps):
            raise SettingError(*given[1:2], problem=problem)
        for name, step in steps.items():
            if len(own := [key for key in keys if getattr(step, key)]) > 1 or not (own or given):
                raise SettingError("steps", name, *own[1:2], problem=problem)
        if vars(self)["deps"] is not None and not steps:
            raise SettingError("deps", problem="says what a step reads, and there are no `steps`.")
        return self


@cache
def _model() -> type[Section]:
    fields: dict[str, Any] = {key: (_type_of(field.kind), None) for key, field in KEYS.items()}
    fields["deps"] = (Annotated[tuple[str, ...], tidied(_paths_in)], None)
    own = {key: each for key, each in fields.items() if key not in _OF_THE_WHOLE_JOB}
    step = create_model(
        "Step", __base__=Section, needs=(Annotated[tuple[str, ...], Listed], ()), **own
    )
    steps: Any = (GenericAlias(dict, (str, step)), None)
    return create_model("JobFile", __base__=_NamesItsPrograms, steps=steps, **fields)


def _paths_in(text: str) -> list[str]:
    return [word for part in kinds.split_words(text) for word in part.split(",") if word]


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


def read_job_file(typed: str) -> JobFile:
    file = read_yaml(user_path(typed).absolute())
    values = _checked(file).model_dump(exclude_unset=True)
    deps, steps = values.pop("deps", None), {}
    for name, own in values.pop("steps", {}).items():
        needs, own_deps = own.pop("needs", ()), own.pop("deps", deps)
        steps[name] = Step(spec=_spec_of(own, file, ("steps", name)), needs=needs, deps=own_deps)
    return JobFile(file, _spec_of(values, file, ()), steps)


def _spec_of(values: dict[str, Any], file: YamlFile, at: KeyPath) -> RunSpec:
    folder = file.path.parent.resolve()
    for key, value in values.items():
        if isinstance(value, dict):
            values[key] = {name: text or "" for name, text in value.items()}
    try:
        spec = RunSpec.from_keywords({KEYS[key].keyword: value for key, value in values.items()})
    except FarmError as error:
        raise FarmError(f"{file.locate(at)}: {error}") from None
    is_command = " " in (what := spec.what).strip()
    if is_command and not os.path.exists(folder / user_path(what)):  # noqa: PTH110
        # Other launchers' files have the command under `run`.
        return spec.without("what").updated(typed_command=[what], folder=folder)
    if is_job_file(what):
        where = file.locate((*at, "run"))
        raise FarmError(f"{where}: run = {what}: a job file can't run another. Name a script.")
    if what and ((folder / user_path(what)).exists() or Path(what).suffix):
        spec = spec.updated(what=str(folder / user_path(what)))
    return spec.updated(folder=folder)


def _checked(file: YamlFile) -> Section:
    file.data = with_lines_joined(file)
    if isinstance(file.data, dict):
        for key in sorted(file.data.keys() & _OTHER_FILES):
            raise FarmError(
                f"{file.path} isn't a job file: it describes {_OTHER_FILES[key]}{file.path.name}."
            )
        _tidy_keys(file, file.data, ())
        if isinstance(steps := file.data.get("steps"), list):
            raise FarmError(
                f"{file.locate(('steps',))}: steps have names, and aren't a list. Write:\n"
                "steps:\n  prepare:\n    command: python prepare.py\n"
                "  train:\n    needs: prepare\n    command: python train.py"
            )
        for name, step in steps.items() if isinstance(steps, dict) else ():
            if isinstance(step, dict):
                _tidy_keys(file, step, ("steps", name))
    try:
        return _model().model_validate(file.data)
    except ValidationError as error:
        raise FarmError(describe_problems(file, error, on_unknown=_advise_on_unknown)) from None


def _tidy_keys(file: YamlFile, section: dict[str, Any], at: KeyPath) -> None:
    """Keys may be typed as the options are, in any letter case."""
    for typed in list(section):
        key = typed.lower().strip("-").replace("-", "_")
        if (key := _SYNONYMS.get(key, key)) != typed:
            if key in section:
                raise FarmError(f"{file.locate((*at, typed))}: {typed} repeats {key}. Keep one.")
            section[key], old = section.pop(typed), (*at, typed)
            inside = {path: n for path, n in file.lines.items() if path[: len(old)] == old}
            file.lines |= {(*at, key, *path[len(old) :]): n for path, n in inside.items()}


def _advise_on_unknown(key: KeyPath) -> str:
    typed, is_in_step = str(key[-1]), len(key) > 1
    if is_in_step and typed in (*_OF_THE_WHOLE_JOB, "steps"):
        return "It is about the whole job, so it belongs at the top, unindented."
    if typed == "needs":
        return "It belongs in a step, under `steps`."
    if typed in (*_OF_ONE_RUN, *_OF_THE_FARM, *OPTIONS.keys() - {"what"}):
        return f"Give --{typed.replace('_', '-')} on the command line."
    keys = [*KEYS, *(("needs", "deps") if is_in_step else ("steps",))]
    if match := "needs" if is_in_step and typed in _LIKE_NEEDS else nearest(typed, keys):
        return f"Did you mean {match}?"
    return f"A bundle's parameters go under `parameters`. The keys are {', '.join(keys)}."
