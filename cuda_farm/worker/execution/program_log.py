"""Carries a program's output to its log file and to the task's log, without its secrets."""

import codecs
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from cuda_farm.core.console import counted, say
from cuda_farm.core.layout import LOG
from cuda_farm.core.secrets.secret_values import hidden
from cuda_farm.worker.execution.failure_reason import KEPT_LINES, LastWords, Reason

TAIL_LINES = 20
MAX_LINE = 16_000
# The worker agent relays about 1,600 lines a second, and a full pipe would stall the program.
LINES_PER_SECOND = 100
BURST_LINES = 5000
REDRAW_SECONDS = 10
MAX_COLOUR_CODE = 32
# While the disk is full, this much of the log waits for room.
MAX_UNWRITTEN_BYTES = 2**24
REMEMBERED_WRITES, WRITE_TICK_SECONDS = 10_000, 0.005
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# A nested progress bar moves down with line ends, draws itself, and moves up again.
_UP_AND_DOWN = re.compile(r"(?:\x1b\[A)+\n*")
_UP = "\x1b[A"


class ProgramLog:
    """`label` starts each line in the task's log. `secrets` are in order, longest first.

    `listener` gets all the text, with every drawing of a progress bar, and must return at once.
    """

    def __init__(
        self,
        pipe: IO[bytes],
        path: Path,
        *,
        label: str,
        secrets: Sequence[str],
        listener: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._listener = listener
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self._label, self._secrets = label, secrets
        self._last_words = LastWords()
        self._allowance, self._counted_at = float(BURST_LINES), time.monotonic()
        self._redrawn_at = -float(REDRAW_SECONDS)
        self._skipped = self.bytes_read = 0
        self._unwritten, self._lost_lines = bytearray(), 0
        self._sizes_lock = threading.Lock()
        self._sizes = deque([(0.0, path.stat().st_size if path.exists() else 0)], REMEMBERED_WRITES)
        self._thread = threading.Thread(target=self._carry, args=(pipe, path), daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._thread.join(timeout=10)  # something that escaped the tree may hold the pipe

    def size_at(self, when: float) -> int:
        """The length that the file had then."""
        with self._sizes_lock:
            earlier = (size for at, size in reversed(self._sizes) if at <= when)
            return next(earlier, self._sizes[0][1])

    @property
    def last_words(self) -> str:
        """The words that are most likely to say why the program failed."""
        return self.reason.text

    @property
    def reason(self) -> Reason:
        return self._last_words.reason()

    @property
    def ran_out_of_gpu_memory(self) -> bool:
        return self.reason.is_gpu_memory

    def _carry(self, pipe: IO[bytes], path: Path) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # What is held back of a long line could be the start of a secret.
        held = max(map(len, self._secrets), default=0) + MAX_COLOUR_CODE
        rest, has_moved_up = "", False
        with pipe, path.open("ab", buffering=0) as file:
            while chunk := pipe.read(2**16):
                self.bytes_read += len(chunk)
                new = decoder.decode(chunk.lstrip(b"\n") if has_moved_up else chunk)
                text, has_moved_up = self._cleaned(rest + new), (rest + new).endswith(_UP)
                # A final \r may be half of a line end, so it waits with the rest.
                self._listener(text[: max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1])
                *lines, rest = text.split("\n")
                lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
                rest = self._after_redraws(rest, lines)
                if len(rest) > MAX_LINE + held:
                    lines, rest = [*lines, rest[:-held]], rest[-held:]
                self._take(lines, file)
            self._listener(rest)
            self._take([rest.strip("\r").rpartition("\r")[2]] if rest.strip() else [], file)
            self._write(b"", file)
        if lost := self._lost_lines + self._unwritten.count(b"\n"):
            say(f"{self._label}The disk was full, so {LOG} lacks {counted(lost, 'line')}.")
        if self._skipped:
            self._show(list(self.tail)[-self._skipped :], is_last=True)

    def _cleaned(self, text: str) -> str:
        """A highlighter may colour part of a secret, and a secret may hold such a code."""
        plain = _COLOURS.sub("", _UP_AND_DOWN.sub("\r", hidden(text, self._secrets)))
        return hidden(plain, self._secrets)

    def _write(self, content: bytes, file: IO[bytes]) -> None:
        """With the disk full, the pipe must still be drained."""
        if len(self._unwritten) < MAX_UNWRITTEN_BYTES:
            self._unwritten += content
        else:
            self._lost_lines += content.count(b"\n")
        with suppress(OSError):
            while self._unwritten:
                del self._unwritten[: file.write(self._unwritten)]
        now = time.time()
        with self._sizes_lock:
            if now - self._sizes[-1][0] < WRITE_TICK_SECONDS:
                now = self._sizes.pop()[0]
            self._sizes.append((now, file.tell()))

    def _after_redraws(self, unfinished: str, lines: list[str]) -> str:
        """A progress bar redraws one line many times a second. Now and then, one is kept."""
        drawn, found, rest = unfinished[:-1].rpartition("\r")
        if found and drawn.strip() and time.monotonic() - self._redrawn_at >= REDRAW_SECONDS:
            self._redrawn_at = time.monotonic()
            lines.append(drawn.rstrip().rpartition("\r")[2])
        return rest + unfinished[-1:]

    def _take(self, lines: list[str], file: IO[bytes]) -> None:
        if not lines:
            return
        self._write("".join(f"{line}\n" for line in lines).encode(), file)
        self.tail.extend(line[:MAX_LINE] for line in lines if line.strip())
        self._last_words.add(lines[-KEPT_LINES:], time.monotonic())
        self._show(lines)

    def _show(self, lines: list[str], *, is_last: bool = False) -> None:
        now = time.monotonic()
        earned = (now - self._counted_at) * LINES_PER_SECOND
        self._allowance, self._counted_at = min(BURST_LINES, self._allowance + earned), now
        if is_last:
            self._skipped -= len(lines)
        elif self._allowance < (LINES_PER_SECOND if self._skipped else 1):
            self._skipped += len(lines)
            return
        shown = lines if is_last else lines[: int(self._allowance)]
        note = [f"({counted(self._skipped, 'line')} only in {LOG})"] if self._skipped else []
        say("\n".join(self._label + line for line in [*note, *shown]))
        self._allowance -= len(shown)
        self._skipped = len(lines) - len(shown)
