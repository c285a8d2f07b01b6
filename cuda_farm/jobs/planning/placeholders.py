"""Refuses a `{name}` that nothing would fill in, since the program would get it as text."""

import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress

from cuda_farm.core.errors import BadSetting, nearest
from cuda_farm.core.shell import place_of_shell_line
from cuda_farm.spec.kinds import NAME
from cuda_farm.spec.run_spec import RunSpec

ALWAYS = ("output", "checkpoint", "data")
_NAME = rf"(?:data\.)?{NAME}|steps\.{NAME}(?:\.\w+)?"
_PLACEHOLDER = re.compile(rf"(?<![{{$])\{{({_NAME})\}}(?!\}})")
_ESCAPED = re.compile(rf"(?<!\$)\{{(\{{({_NAME})\}})\}}")


def named_in(spec: RunSpec) -> set[str]:
    texts = (*spec.command, *spec.on_resume, *spec.variables.values())
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def with_placeholders_checked(spec: RunSpec, *, steps: Collection[str] | None = None) -> RunSpec:
    """`steps` are those that come before a step of a pipeline.

    Without those or `each`, a bare name in braces is the program's own, as in `{epoch}.ckpt`.
    """
    known = [*ALWAYS, *spec.each, *(f"data.{name}" for name in spec.named_data)]
    known += [f"steps.{name}{part}" for name in steps or () for part in ("", ".best")]
    is_strict = bool(spec.each) or steps is not None
    for key, text in _texts(spec):
        for name in _PLACEHOLDER.findall(text):
            is_ours = "." in name and (spec.named_data or name.startswith("data.") or is_strict)
            is_meant = is_ours or (is_strict and not re.search(r"[\s(]|^\{print\}$", text))
            if is_meant and name not in (*known, "latest"):
                raise BadSetting(_unknown(name, known), *key)

    def unescaped(text: str) -> str:
        """A worker does this for the names that it knows."""

        def replacement(found: re.Match[str]) -> str:
            is_ours = found[2] not in (*known, "latest") and (is_strict or "." in found[2])
            return found[1] if is_ours else found[0]

        return _ESCAPED.sub(replacement, text)

    changed = {
        "command": list(map(unescaped, spec.command)),
        "on_resume": list(map(unescaped, spec.on_resume)),
        "variables": {name: unescaped(text) for name, text in spec.variables.items()},
    }
    return spec.updated(**{name: new for name, new in changed.items() if name in spec.stated})


def _texts(spec: RunSpec) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each with its key in a job file. A word with a space or a bracket may be code."""
    words = list(spec.command)
    if (at := place_of_shell_line(words)) is not None:
        with suppress(ValueError):  # the shell will say what is wrong
            words[at : at + 1] = shlex.split(words[at])
    yield from ((("command" if spec.typed_command else "args",), word) for word in words)
    yield from ((("on_resume",), word) for word in spec.on_resume)
    yield from ((("env", name), text) for name, text in spec.variables.items())


def _unknown(name: str, known: list[str]) -> str:
    kind, _, rest = name.partition(".")
    if match := nearest(name, (each for each in known if each not in ALWAYS or not rest)):
        advice = f"Did you mean {{{match}}}?"
    elif rest:
        advice = (
            f"Add --data {rest}=SOURCE."
            if kind == "data"
            else f"Add {rest.partition('.')[0]} to `needs`."
        )
    else:
        advice = f"There are {', '.join(f'{{{each}}}' for each in known)}."
    return f"{{{name}}} stands for nothing. {advice} For the text itself, write {{{{{name}}}}}."
