"""Picks, from what a failed program printed, the line that says why it failed."""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

MAX_REASON = 700
KEPT_LINES = 400
# An exception's message is printed at once. Ordinary output after this long shows it was handled.
SAME_BURST_SECONDS = 1.0
MAX_MESSAGE_LINES = 30
# A launcher has stopped its other ranks within this long of one's failure.
LAUNCHER_SECONDS = 60

_RANK = re.compile(r"\[rank\d+\]: ?")
_ERROR = re.compile(
    r"([a-z_][\w.]*\.)?([A-Z]\w*)?(Error|Exception|Interrupt)(:.*)?|\S+( \w+)?: error: .*"
)
_TRACEBACK = "Traceback (most recent call last):"
# What a launcher, or a rank whose peer has died, raises after the real error.
_CONSEQUENCE = re.compile(
    r"ChildFailedError|CalledProcessError|SignalException|BrokenPipeError|DistBackendError"
    r"|DistNetworkError|Connection (closed|reset) by peer|demux engine error"
)
_HYDRA_HINT = "Set the environment variable HYDRA_FULL_ERROR=1"
# What libraries, launchers and wrappers print while a program ends.
_SHUTDOWN_NOISE = re.compile(
    r"\s|\W*$|wandb:|openjd_|\[?[WEI]\d{3,4} |\S+ \w*Warning: |warning\b|.*\d+%\|"
    r"|.*\d(it/s|s/it)|Abort\(|=|MPI_ABORT|YOUR APPLICATION|This typically|Please see the FAQ"
    r"|\S+ FAILED$|Failures:|Root Cause|\[\d+\]:$|make(\[\d+\])?: |ERROR conda|During handling"
    r"|The above exception|Traceback \(|Exception ignored|.*\bexit (code|status)\b"
    rf"|\w+ failed([,.!].*)?$|Error executing job with|{_HYDRA_HINT}|\[proxy:\d",
    re.IGNORECASE,
)
_PROGRESS = re.compile(r".*\b(epoch|step|iter\w*|batch|loss)\W+\d", re.IGNORECASE)
_SOUNDS_LIKE_ERROR = re.compile(
    r"\b(no|not|none|cannot|must|needs?|missing|invalid|unknown|unable|unsupported|expected|bad"
    r"|wrong|denied|mismatch\w*|exceed\w*|exhausted|fail\w*|fatal|abort\w*|broke\w*|refused"
    r"|required|empty|out of|too|nan|diverged|killed|fault)\b|n't\b|error|exception",
    re.IGNORECASE,
)
_ONE_LINE_ERROR = re.compile(r"(ModuleNotFound|Key|FileNotFound|Attribute|Name|Index)Error: ")
# As PyTorch, CuPy, JAX, TensorFlow and the CUDA libraries word it.
_OUT_OF_GPU_MEMORY = re.compile(
    r"CUDA.{0,60}out of memory|OutOfMemoryError: (CUDA|Out of memory alloc)|CUDA_ERROR_OUT_OF_MEM"
    r"|cudaErrorMemoryAllocation|STATUS_ALLOC_FAILED|OOM when allocating.*(GPU|$)"
    r"|RESOURCE_?EXHAUSTED.{0,200}(out of memory|OOM|allocate)",
    re.IGNORECASE,
)
# ENOMEM, as the C library, Python, NumPy, PyTorch, C++, Rust and OpenBLAS word it.
_OUT_OF_RAM = re.compile(
    r"[Cc]an(not|'t) allocate memory|(?<!OutOf)MemoryError\b|DefaultCPUAllocator|std::bad_alloc"
    r"|[Mm]emory allocation (of \d+ bytes|still) failed"
)


class Line(NamedTuple):
    text: str
    printed_at: float


class Reason(NamedTuple):
    text: str
    is_guess: bool = False  # it is only the last line, and doesn't read like an error
    is_gpu_memory: bool = False


class LastWords:
    """It only keeps lines while the program runs, and reads them once it has ended."""

    def __init__(self) -> None:
        self._lines: deque[Line] = deque(maxlen=KEPT_LINES)

    def add(self, lines: Iterable[str], now: float) -> None:
        self._lines.extend(Line(line[: 2 * MAX_REASON], now) for line in lines if line.strip())

    def reason(self) -> Reason:
        lines = [Line(_RANK.sub("", text, 1).rstrip(), at) for text, at in list(self._lines)]
        errors = _errors(lines)
        causes = [n for n in errors if not _CONSEQUENCE.search(lines[n].text)] or errors
        if causes and not _was_handled(lines, causes[-1], errors):
            first = causes[-1]
            # Other ranks may go on to fail in ways of their own.
            ranked = [n for n in causes if _RANK.match(self._lines[n].text)]
            is_oom = any(_OUT_OF_GPU_MEMORY.search(lines[n].text) for n in ranked)
            is_oom |= any(_OUT_OF_GPU_MEMORY.search(line.text) for line in lines[first:])
            return Reason(_message(lines[first:])[:MAX_REASON], is_gpu_memory=is_oom)
        return _without_exception(lines[causes[-1] + 1 :] if causes else lines)


def is_consequence(text: str) -> bool:
    """Whether it only says that another process has failed."""
    return bool(_CONSEQUENCE.search(text))


def is_out_of_ram(text: str) -> bool:
    """Whether it tells of a fork or an allocation that the kernel refused."""
    return bool(_OUT_OF_RAM.search(text)) and not _OUT_OF_GPU_MEMORY.search(text)


def _errors(lines: list[Line]) -> list[int]:
    """The indices of the exceptions' lines, without those that Python says it ignored."""
    found, is_ignored, is_in_traceback = [], False, False
    for number, (text, _) in enumerate(lines):
        is_ignored |= text.startswith("Exception ignored")
        # An exception's class may have any name.
        ends_traceback = is_in_traceback and re.fullmatch(r"[\w.]+(: .*)?", text)
        is_in_traceback = text == _TRACEBACK or (is_in_traceback and text[:1] == " ")
        if ends_traceback or _ERROR.fullmatch(text):
            found += [] if is_ignored else [number]
            is_ignored = False
    return found


def _was_handled(lines: list[Line], place: int, errors: list[int]) -> bool:
    error = lines[place]
    if errors[-1] > place:  # a launcher has complained, and other ranks printed until then
        return lines[errors[-1]].printed_at - error.printed_at > LAUNCHER_SECONDS
    later = [line for line in lines[place + 1 :] if not _SHUTDOWN_NOISE.match(line.text)]
    if not later:
        return False
    # A missing module's message is one line, and it is the error that programs most often handle.
    has_continued = any(_PROGRESS.match(line.text) for line in later) or (
        error.text.startswith("ModuleNotFoundError") and len(later) > 1
    )
    is_apart = later[-1].printed_at - error.printed_at > SAME_BURST_SECONDS
    if _SOUNDS_LIKE_ERROR.search(later[-1].text):
        is_over = is_apart or bool(_ONE_LINE_ERROR.match(error.text))
        return has_continued or is_over or len(later) > MAX_MESSAGE_LINES
    # A program may print a few ordinary lines as it cleans up after the error.
    return has_continued or (is_apart and len(later) > 3) or len(later) > MAX_MESSAGE_LINES


def _message(lines: list[Line]) -> str:
    """A first line that ends in a colon says nothing without the next."""
    first, *rest = (line.text.strip() for line in lines[:2])
    return " ".join([first, *rest]) if first.endswith(":") else first


def _without_exception(lines: list[Line]) -> Reason:
    own = [line for line in lines if not _SHUTDOWN_NOISE.match(line.text)]
    if not own:
        worded = [line.text.strip() for line in lines if any(map(str.isalnum, line.text))]
        return Reason("".join(worded[-1:])[:MAX_REASON], is_guess=True)
    since = own[-1].printed_at - SAME_BURST_SECONDS
    is_hydra = lines[-1].text.startswith(_HYDRA_HINT)  # which gives the fault, and then advice
    near = [line.text for line in own[-6 if is_hydra else -3 :] if line.printed_at >= since]
    complaints = [text for text in near if _SOUNDS_LIKE_ERROR.search(text)]
    if not complaints or (_PROGRESS.match(near[-1]) and near[-1] not in complaints):
        return Reason(near[-1][:MAX_REASON], is_guess=True)
    is_oom = any(map(_OUT_OF_GPU_MEMORY.search, complaints))
    place = [line.text for line in lines].index(complaints[0 if is_hydra else -1])
    return Reason(_message(lines[place:])[:MAX_REASON], is_gpu_memory=is_oom)
