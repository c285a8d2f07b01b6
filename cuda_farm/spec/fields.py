"""What a field of `RunSpec` can say about itself, in its `Annotated` type."""

from enum import Enum, auto
from typing import Any, get_args

from cuda_farm.spec.kinds import Kind


class Trait(Enum):
    # A resume keeps each field of the earlier run, apart from these two sorts.
    NOT_RESUMED = auto()
    DROPPED_BY_REPLACE_ARGS = auto()
    # It is in `work_key`, so a change makes finished trials run again.
    CHANGES_RESULT = auto()
    # A summary lists it, unless it has its default.
    SHOWN = auto()
    # A job file can't hold it.
    COMMAND_LINE_ONLY = auto()
    # `run --help` explains it. That must fit one screen, so the others are left to `--help-all`.
    EVERYDAY = auto()


class Option:
    """Makes the field an option of `cuda-farm run`, a keyword of `run` and a key of job files.

    `keyword` is the field's name unless it is given, and `flags` are made from the keyword.
    """

    def __init__(
        self, metavar: str, help: str, *, keyword: str = "", flags: tuple[str, ...] | None = None
    ) -> None:
        self.metavar, self.help, self.keyword, self.flags = metavar, help, keyword, flags


class Parameter:
    """Makes the field a parameter that bundles share, which is how it reaches a worker.

    `form` is "GROUP: LABEL" in the submitter's form, which hides a parameter that has none.
    `default` is the field's own unless it is given.
    """

    REQUIRED = object()

    def __init__(self, name: str, description: str, form: str = "", *, default: Any = None) -> None:
        self.name, self.description, self.form, self.default = name, description, form, default


class OneOf:
    """Fields of one group are alternatives: giving one replaces the others of a weaker source."""

    def __init__(self, group: str) -> None:
        self.group = group


class Field:
    def __init__(self, name: str, annotation: Any, default: Any) -> None:
        by_type = {type(each): each for each in get_args(annotation)[1:]}
        self.name, self.default = name, default
        self.kind: Kind = get_args(annotation)[1]
        self.traits = {each for each in get_args(annotation) if isinstance(each, Trait)}
        self.option: Option | None = by_type.get(Option)
        self.parameter: Parameter | None = by_type.get(Parameter)
        self.group: str = by_type[OneOf].group if OneOf in by_type else ""
        self.keyword = (self.option and self.option.keyword) or name
        flags = self.option.flags if self.option else ()
        self.flags = (f"--{self.keyword.replace('_', '-')}",) if flags is None else flags

    @property
    def label(self) -> str:
        """How a message names it."""
        if self.flags:
            return self.flags[0]
        return f"-p {self.parameter.name}" if self.parameter else self.keyword

    def definition(self) -> dict[str, Any]:
        """Of its OpenJD parameter."""
        assert self.parameter
        definition, form = self.kind.openjd()
        default = self.default if self.parameter.default is None else self.parameter.default
        if default is not Parameter.REQUIRED:
            is_number = definition["type"] in ("INT", "FLOAT")
            definition["default"] = default if is_number else self.kind.to_text(default)
        group, _, label = self.parameter.form.partition(": ")
        form = form | {"label": label, "groupLabel": group} if label else {"control": "HIDDEN"}
        about = {"description": self.parameter.description, "userInterface": form}
        return {"name": self.parameter.name} | definition | about
