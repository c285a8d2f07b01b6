"""Fills in `{name}`, and the absolute paths that have moved, in a job's words and variables."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence

from cuda_farm.core.shell import place_of_shell_line

# `${name}` is Hydra's or a shell's, and `{{name}}` stands for the text `{name}`.
_PLACEHOLDER = r"\$\{+[^{}]*\}|\{(?P<escaped>\{[^{}]+\})\}|\{(?P<name>[^{}]+)\}"
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?P<open>['"])""", re.DOTALL)


def names_in(texts: Iterable[str]) -> set[str]:
    return {found["name"] for text in texts for found in re.finditer(_PLACEHOLDER, text)}


class Placeholders:
    """One pass, so that what is filled in stays as it is. `paths` are by the text they replace."""

    def __init__(self, known: Mapping[str, str], paths: Mapping[str, str] | None = None) -> None:
        self._known, self._paths = known, paths or {}
        longest_first = "|".join(map(re.escape, sorted(self._paths, key=len, reverse=True)))
        whole = rf"""(?<![^\s=,'"\[(<>])(?P<path>{longest_first or "(?!)"})(?![^\s/,'"\]);&|])"""
        self._pattern = re.compile(f"{whole}|{_PLACEHOLDER}")

    def in_text(self, text: str, quoted: Callable[[str, str], str] = lambda _, new: new) -> str:
        def replacement(found: re.Match[str]) -> str:
            if escaped := found["escaped"]:
                return escaped if escaped[1:-1] in (*self._known, "latest") else found[0]
            new = self._paths[found["path"]] if found["path"] else self._known.get(found["name"])
            return found[0] if new is None else quoted(text[: found.start()], new)

        return self._pattern.sub(replacement, text)

    def in_command(self, words: Sequence[str]) -> list[str]:
        at = place_of_shell_line(words)
        return [
            self.in_text(word, _for_a_shell) if place == at else self.in_text(word)
            for place, word in enumerate(words)
        ]


def _for_a_shell(before: str, text: str) -> str:
    """So that it stays text, inside whichever quotes `before` leaves open."""
    quote = next((found["open"] for found in _QUOTED.finditer(before) if found["open"]), "")
    if quote == '"':
        return re.sub(r'([\\"$`])', r"\\\1", text)
    return text.replace("'", r"'\''") if quote else shlex.quote(text)
