"""Reads the exceptions in a program's output, and tells which of a chain is its root."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

MAX_LINE = 1400
# In a reason, it stands between the root exception and what the program made of it.
THEN = " (then "

_RANK = re.compile(r"(?:\[(?:rank|default)\d+\]: ?)*")
_HEADER = re.compile(r"Traceback \(most recent call last\)(:| [─-]+[╮┐+])?[ │]*$")
_BOX = re.compile(r"[╭┌+][─-]")
_FRAME = re.compile(r'[ >] File "([^"]*)", line (\d+)|[│|] (\S+):(\d+) in ')
_LINK = re.compile(r"(The above exception was the)|During handling of the above")
_ANY_NAME = re.compile(r"([\w<>]+\.[\w.<>]+|_?[A-Z]\w*)(:( .*)?)?")
_ERROR = re.compile(
    r"([a-z_][\w.]*\.)?([A-Z]\w*)?(Error|Exception|Interrupt)(:.*)?|\S+( \w+)?: error: .*"
)
_IGNORED = ("Exception ignored", "--- Logging error ---")
_MEMBER = re.compile(r"(?:\+-{16} |─ Sub-exception #)(\d+) ")
# These only carry the exception that is printed after them, from a worker or in a group.
_ENVELOPE = re.compile(
    r"[\w.]*(RemoteTraceback|ProcessRaisedException):"
    r"|[\w.]+: (Caught \w+ in (DataLoader|replica|pin memory)|.* \(\d+ sub-exceptions?\)$)"
)
_SIGNAL = re.compile(r"([\w.]+\.)?(Empty|StopIteration|CancelledError|GeneratorExit)\b")
_LOOKUP = re.compile(r"(Key|Index|Attribute|Name|Import|ModuleNotFound)Error\b")


@dataclass
class Raised:
    text: str
    line: int
    places: list[str]  # of its frames
    is_context: bool  # the one before it was only being handled, and wasn't named as the cause
    after: list[str] = field(default_factory=list)  # more of its message, or other output

    @property
    def words(self) -> str:
        """A first line that ends in a colon says nothing without the next."""
        if self.text.endswith(":"):
            return " ".join([self.text, *(line.strip() for line in self.after[:1])])
        if self.text in ("AssertionError", "NotImplementedError") and self.places:
            return f"{self.text} in {self.places[-1]}"
        return self.text


@dataclass
class Chain:
    """Exceptions that were printed as one. `start` and `end` are indices of lines."""

    rank: str
    start: int
    end: int
    raised: list[Raised]
    is_ignored: bool = False  # as Python itself says
    is_in_thread: bool = False

    @property
    def causes(self) -> list[Raised]:
        """From the root to the last."""
        raised = [each for each in self.raised if not _ENVELOPE.match(each.text)] or self.raised
        first = len(raised) - 1
        while first and _is_cause(raised[first - 1], of=raised[first]):
            first -= 1
        # A retry, or an exception that is passed on, says the same again. The last time counts.
        root = _shape(raised[first].words)
        return raised[max(n for n, each in enumerate(raised) if _shape(each.words) == root) :]

    def start_of_next(self, chains: Iterable["Chain"], *, otherwise: int) -> int:
        """Of its rank's next exception, or its launcher's."""
        later = (c for c in chains if c.start >= self.end and c.rank in (self.rank, ""))
        return next((chain.start for chain in later), otherwise)


def split_rank(line: str) -> tuple[str, str]:
    """The label of the rank that printed it, if it has one, and the rest."""
    text = _RANK.sub("", line, 1)
    return line[: len(line) - len(text)].partition(":")[0], text[:MAX_LINE].rstrip()


def chains_in(lines: Iterable[str]) -> list[Chain]:
    """In the order in which they start. The lines of several ranks may be mixed."""
    readers: dict[str, _Reader] = {}
    for number, (rank, text) in enumerate(map(split_rank, lines)):
        if text:
            readers.setdefault(rank, _Reader(rank)).read(number, text)
    chains = (chain for reader in readers.values() for chain in reader.chains)
    return sorted(chains, key=lambda chain: chain.start)


def _is_cause(earlier: Raised, *, of: Raised) -> bool:
    """A look-up that fails right in its `try` is a question, which the handler answers."""
    is_question = of.is_context and _LOOKUP.match(earlier.text) and len(earlier.places) <= 1
    return not (is_question or _SIGNAL.match(earlier.text))


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text)


@dataclass
class _Frames:
    start: int
    has_header: bool
    margin: int | None = None  # the width of what a logger or a group puts before each line
    edge: int = 0  # where rich wraps
    places: list[str] = field(default_factory=list)


class _Reader:
    """Of one rank's lines."""

    def __init__(self, rank: str) -> None:
        self.chains: list[Chain] = []
        self._rank = rank
        self._frames: _Frames | None = None
        self._wrapping: tuple[_Frames, str] | None = None  # with the message's latest line
        self._link: re.Match[str] | None = None
        self._is_ignored = self._is_in_thread = False
        self._member = 0  # of a group, whose first stands for all

    def read(self, number: int, text: str) -> None:
        wrapping, self._wrapping = self._wrapping, None
        self._is_ignored |= text.startswith(_IGNORED)
        self._is_in_thread |= text.startswith("Exception in thread")
        if member := _MEMBER.search(text):
            self._member = max(self._member, int(member[1][:9]))
        elif text.lstrip()[0] not in "|+│╭╰":
            self._member = 0
        if self._member > 1 and self.chains:
            self.chains[-1].end = number + 1
        elif link := _LINK.search(text):
            self._link = link
        elif self._is_frame(number, text):
            pass
        elif wrapping and self._continues(text, *wrapping):
            self.chains[-1].end = number + 1
        elif error := self._error_in(text):
            self._add(number, error, text)
        elif self.chains and not (self._frames and self._frames.has_header):
            self.chains[-1].raised[-1].after.append(text)

    def _is_frame(self, number: int, text: str) -> bool:
        if header := _HEADER.search(text):
            self._frames = _Frames(number, has_header=True)
            if boxes := list(_BOX.finditer(text, 0, header.start())):
                self._frames.margin, self._frames.edge = boxes[-1].start(), len(text)
            elif text[: header.start()].isspace():
                self._frames.margin = header.start()
        elif frame := _FRAME.search(text):
            frames = self._frames = self._frames or _Frames(number, has_header=False)
            frames.margin = frame.start() if frames.margin is None else frames.margin
            path = frame[1] or frame[3] or ""
            if not path.startswith("<frozen"):
                frames.places.append(f"{PurePath(path).name}, line {frame[2] or frame[4]}")
        return bool(header or frame)

    def _error_in(self, text: str) -> str:
        if frames := self._frames:
            margin = frames.margin or 0
            # An exception's class may have any name.
            name = _ANY_NAME if frames.has_header else _ERROR
            rest = text[margin:].rstrip(" │")
            if name.fullmatch(rest) and not text[:margin][-1:].isalnum():
                return rest
        text = text.strip(" |│") if self._member else text
        is_error = _ERROR.fullmatch(text) or _ENVELOPE.match(text)
        return text if is_error or (self._member and _ANY_NAME.fullmatch(text)) else ""

    def _add(self, number: int, error: str, text: str) -> None:
        frames = self._frames or _Frames(number, has_header=False)
        is_context = not (self._link and self._link[1])
        raised = Raised(error, number, frames.places, is_context)
        if self.chains and self._is_linked(self.chains[-1], frames):
            chain = self.chains[-1]
            if error.startswith(chain.raised[-1].text) and not self._frames:  # said once more
                chain.raised[-1].text = error
            else:
                chain.raised.append(raised)
            chain.end = number + 1
        else:
            start = frames.start if frames.has_header else max(frames.start, number - 3)
            chain = Chain(self._rank, start, number + 1, [raised])
            chain.is_ignored, chain.is_in_thread = self._is_ignored, self._is_in_thread
            self.chains.append(chain)
        self._wrapping = frames, text
        self._frames = self._link = None
        self._is_ignored = self._is_in_thread = False

    def _is_linked(self, chain: Chain, frames: _Frames) -> bool:
        last = chain.raised[-1]
        if self._link or (_ENVELOPE.match(last.text) and len(last.after) <= 2):
            return True
        # An error's line with no traceback, right after one, is the handler's word on it.
        has_traceback = chain.start < last.line
        return has_traceback and not (frames.has_header or frames.places or last.after)

    def _continues(self, text: str, frames: _Frames, before: str) -> bool:
        """rich wraps a message at its box's edge, or in the column of its logging handler."""
        margin = frames.margin or 0
        rest, last = text[margin:].rstrip(" │"), before[margin:].rstrip(" │")
        if text[:margin].strip(" │") or rest[:1] in " ╭╰":
            return False
        is_full = margin + len(last) + len(rest.split()[0]) >= frames.edge
        if not (is_full if frames.edge else margin > 16):
            return False
        is_mid_word = " " not in last and len(last) > 30
        self.chains[-1].raised[-1].text += rest if is_mid_word else f" {rest}"
        self._wrapping = (frames, text) if len(self.chains[-1].raised[-1].text) < MAX_LINE else None
        return True
