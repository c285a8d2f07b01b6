"""Finds the words of a job that may be paths: in arguments, variables and a sweep's values."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from cuda_farm.core.named_paths import Role
from cuda_farm.core.shell import place_of_shell_line
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep

MAX_PATH_CHARACTERS = 4096
_OUTPUT_NAME = re.compile(
    r"(?<![a-z])(out(put)?s?|save|logs?|logging|results?|export|dest(ination)?|o|tee)"
    r"(_?(dir|folder|path|file|root|to))?$|(work|root|run|exp|ckpt|checkpoints?)[-_]?dir$|>",
    re.IGNORECASE,
)
_OUTPUT_WORD = re.compile(r"(?<![a-z])(out|output|save)[-_.]", re.IGNORECASE)
_CACHE_NAME = re.compile(r"cache_?(dir|folder|root)$", re.IGNORECASE)
# These name places of the host, and no input.
_OF_THE_HOST = re.compile(r"(PYTHON|(LD_)?LIBRARY_|C)?PATH|TMPDIR|(\w+_)?HOME")


@dataclass(frozen=True)
class PathWord:
    text: str
    option: str = ""  # the word or the key before it
    is_variable: bool = False
    is_typed: bool = True  # or else the shell had it

    @property
    def role(self) -> Role:
        name = self.option.replace("-", "_")
        if _CACHE_NAME.search(name):
            return "cache"
        return "output" if _OUTPUT_NAME.search(name) or _OUTPUT_WORD.search(name) else "input"


def path_words(spec: RunSpec, sweep: Sweep) -> list[PathWord]:
    command, at = list(spec.command), place_of_shell_line(spec.command)
    if at is not None:
        command[at : at + 1] = _words_of_line(command[at])
    words = [*_in_arguments(command), *_in_arguments(spec.on_resume)]
    for name, value in spec.variables.items():
        if not _OF_THE_HOST.fullmatch(name):
            how = {"is_variable": True, "is_typed": name not in spec.from_shell}
            words += (PathWord(word.text, name, **how) for word in _in_value(value, name))
    words += _in_arguments(sweep.passing.wandb.arguments if sweep.passing.wandb else ())
    for trial in sweep.trials:
        for name, values in trial.values.items():
            for value in values if isinstance(values, list) else [values]:
                words += _in_value(value, name) if isinstance(value, str) else ()
    return [word for word in dict.fromkeys(words) if word.text.isprintable()]


def _words_of_line(line: str) -> list[str]:
    reader = shlex.shlex(line.replace("\n", " ; "), posix=True, punctuation_chars=True)
    reader.whitespace_split, reader.commenters = True, ""
    with suppress(ValueError):  # the shell will say what is wrong
        return list(reader)
    return []


def _in_arguments(words: Sequence[str]) -> Iterator[PathWord]:
    option = ""
    for word in words:
        name, equals, value = word.partition("=")
        if equals and "/" not in name:
            yield from _in_value(value, name)
        if not word.startswith("-"):
            yield from _in_value(word, option)
        option = word if not equals and (word[:1] in "->" or word == "tee") else ""


def _in_value(value: str, option: str) -> Iterator[PathWord]:
    """It may also be a list, as in `a.txt,b.txt`, or as Hydra and JSON write one."""
    if len(value) < MAX_PATH_CHARACTERS and "://" not in value:
        parts = (part.strip(" '\"") for part in re.split(r"[,\[\]]", value))
        texts = [value] if re.search(r"\{.*,.*\}", value) else [value, *parts]
        yield from (PathWord(text, option) for text in texts if text)
