"""Carries a program's output to its log file and to the task's log, without its secrets."""

import codecs
import re
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from cuda_farm.worker.console import counted, say
from cuda_farm.worker.layout import LOG

TAIL_LINES = 20
MAX_REASON = 700
MAX_LINE = 16_000
# The worker agent relays about 1,600 lines a second, and a full pipe would stall the program.
LINES_A_SECOND = 100
BURST_LINES = 5000
REDRAW_SECONDS = 10
HIDDEN = "[secret]"
# As PyTorch, CuPy, JAX, TensorFlow and the CUDA libraries word it.
_OUT_OF_GPU_MEMORY = re.compile(
    r"CUDA.{0,60}out of memory|OutOfMemoryError: (CUDA|Out of memory alloc)|CUDA_ERROR_OUT_OF_MEM"
    r"|cudaErrorMemoryAllocation|STATUS_ALLOC_FAILED|RESOURCE_?EXHAUSTED|OOM when allocating",
    re.IGNORECASE,
)
_ERROR = re.compile(r"(\[rank\d+\]: )?(?P<text>[\w.]*(Error|Exception)\b.*|\S+: error: .*)")
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class ProgramLog:
    """`label` starts each line in the task's log. `secrets` are in order, longest first."""

    def __init__(self, pipe: IO[bytes], path: Path, *, label: str, secrets: Sequence[str]) -> None:
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self.ran_out_of_gpu_memory = False
        self._label, self._secrets = label, secrets
        self._error = ""
        self._allowance, self._counted_at = float(BURST_LINES), time.monotonic()
        self._redrawn_at = -float(REDRAW_SECONDS)
        self._skipped = 0
        self._thread = threading.Thread(target=self._carry, args=(pipe, path), daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._thread.join(timeout=10)  # something that escaped the tree may hold the pipe

    @property
    def last_words(self) -> str:
        """The line that is most likely to say why the program failed."""
        worded = (line for line in reversed(self.tail) if any(map(str.isalnum, line)))
        return (self._error or next(worded, "")).strip()[:MAX_REASON]

    def _carry(self, pipe: IO[bytes], path: Path) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # What is held back of a long line could be the start of a secret.
        held = max(map(len, self._secrets), default=0) + 1
        rest = ""
        with pipe, path.open("ab", buffering=0) as file:
            while chunk := pipe.read(2**16):
                *lines, rest = self._hide(rest + decoder.decode(chunk)).split("\n")
                lines = [line.rstrip("\r").rpartition("\r")[2] for line in lines]
                rest = self._after_redraws(rest, lines)
                if len(rest) > MAX_LINE + held:
                    lines, rest = [*lines, rest[:-held]], rest[-held:]
                self._take(lines, file)
            self._take([rest.strip("\r").rpartition("\r")[2]] if rest.strip() else [], file)
        if self._skipped:
            self._show(list(self.tail)[-self._skipped :], is_last=True)

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text

    def _after_redraws(self, unfinished: str, lines: list[str]) -> str:
        """A progress bar redraws one line many times a second. Now and then, one is kept."""
        drawn, found, rest = unfinished[:-1].rpartition("\r")
        if found and drawn.strip() and time.monotonic() - self._redrawn_at >= REDRAW_SECONDS:
            self._redrawn_at = time.monotonic()
            lines.append(drawn.rpartition("\r")[2])
        return rest + unfinished[-1:]

    def _take(self, lines: list[str], file: IO[bytes]) -> None:
        if not lines:
            return
        text = _COLOURS.sub("", "\n".join(lines))
        lines = text.split("\n")
        with suppress(OSError):  # with the disk full, the pipe must still be drained
            file.write(f"{text}\n".encode())
        self.tail.extend(line[:MAX_LINE] for line in lines if line.strip())
        for line in lines[-200:]:
            found = _ERROR.fullmatch(line)
            if found and "ChildFailedError" not in line:  # torchrun's, which names no cause
                self._error = found["text"]
                # The program got past an earlier one, unless this is another rank's complaint.
                self.ran_out_of_gpu_memory &= line.startswith("[rank")
            self.ran_out_of_gpu_memory |= bool(_OUT_OF_GPU_MEMORY.search(line))
        self._show(lines)

    def _show(self, lines: list[str], *, is_last: bool = False) -> None:
        now = time.monotonic()
        earned = (now - self._counted_at) * LINES_A_SECOND
        self._allowance, self._counted_at = min(BURST_LINES, self._allowance + earned), now
        if is_last:
            self._skipped -= len(lines)
        elif self._allowance < (LINES_A_SECOND if self._skipped else 1):
            self._skipped += len(lines)
            return
        shown = lines if is_last else lines[: int(self._allowance)]
        note = [f"({counted(self._skipped, 'line')} only in {LOG})"] if self._skipped else []
        say("\n".join(self._label + line for line in [*note, *shown]))
        self._allowance -= len(shown)
        self._skipped = len(lines) - len(shown)
