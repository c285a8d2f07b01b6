"""Picks, from what a failed program printed, the words that say why it failed."""

import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from cuda_farm.report.tracebacks import MAX_LINE, THEN, Chain, chains_in, split_rank

MAX_REASON, MAX_WRAPPER = 700, 250
# Enough for the chained tracebacks of eight ranks.
KEPT_LINES = 2000
# An exception's message is printed at once.
SAME_BURST_SECONDS = 1.0
MAX_MESSAGE_LINES = 30
# After an error, a program may print ordinary lines for this long, and save or upload for longer.
CLEAN_UP_SECONDS, WRAP_UP_SECONDS = 30, 600
# A launcher has stopped its other ranks within this long of one's failure.
LAUNCHER_SECONDS = 60

_LAUNCHER = re.compile(
    r"ChildFailedError|CalledProcessError|ProcessExitedException|(exit|return) ?(code|status)\b"
    r"|(exited|failed) with (code|status) -?\d{1,2}\b"
)
_STOPS_RANKS = re.compile(r"ChildFailedError|\bAbort\(\d|MPI_ABORT|BAD TERMINATION")
# What a launcher, or a process whose peer has died, raises after the real error.
_CONSEQUENCE = re.compile(
    rf"{_LAUNCHER.pattern}|SignalException|BrokenPipeError|DistBackendError|DistNetworkError"
    r"|Connection (closed|reset) by peer|demux engine error|BrokenProcessPool|exited unexpectedly"
    r"|queue\.Empty"
)
_TORCHRUN_EXIT = re.compile(r"rank +: (\d+).*\n *exitcode +: (\S+) \(pid: \d+\) *(\(\w+\))?")
_HYDRA_HINT = "Set the environment variable HYDRA_FULL_ERROR=1"
_MPI_ADVICE = ("This typically refers", "Please see the FAQ")
# What libraries, launchers and wrappers print while a program ends.
_SHUTDOWN_NOISE = re.compile(
    r"\s|\W*$|wandb:|openjd_|\[?[WEI]\d{3,4} |\S+ \w*Warning: |warning\b|.*\d%\|"
    rf"|.*\d(it/s|s/it)|.*\bAbort\(\d|=|MPI_ABORT|YOUR APPLICATION|{'|'.join(_MPI_ADVICE)}"
    r"|\S+ FAILED$|Failures:|Root Cause|\[\d+\]:$|make(\[\d+\])?: |ERROR conda|During handling"
    r"|The above exception|Traceback \(|Exception ignored|.*\b(exit|return) (code|status)\b"
    rf"|\w+ failed([,.!].*)?$|Error executing job with|{_HYDRA_HINT}|\[proxy:\d",
    re.IGNORECASE,
)
_PROGRESS = re.compile(r".*\b(epoch|step|iter\w{0,6}|batch|loss)\W{1,9}\d", re.IGNORECASE)
_BAR = re.compile(r"\d%\||\d(it/s|s/it)")
# How a program speaks of the error that it has just printed, or of its own end.
_WRAPS_UP = re.compile(
    r"\b(fail\w*|error|exception|fatal|crash\w*|abort\w*|above|exiting|stopp\w*|shutting|giving up"
    r"|could not|sav(ed|ing)|clean\w*|last|best|final|install|import)\b",
    re.IGNORECASE,
)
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
    rank: str
    text: str
    printed_at: float


class Reason(NamedTuple):
    text: str
    is_guess: bool = False  # it is only the last line, and doesn't read like an error
    is_gpu_memory: bool = False


class LastWords:
    """It only keeps lines while the program runs, and reads them once it has ended."""

    def __init__(self) -> None:
        self._lines: deque[tuple[str, float]] = deque(maxlen=KEPT_LINES)

    def add(self, lines: Iterable[str], now: float) -> None:
        self._lines.extend((line[:MAX_LINE], now) for line in lines if line.strip())

    def reason(self) -> Reason:
        printed = list(self._lines)
        lines = [Line(*split_rank(text), at) for text, at in printed]
        chains = chains_in(text for text, _ in printed)
        for raised in (raised for chain in chains if chain.is_ignored for raised in chain.raised):
            lines[raised.line] = lines[raised.line]._replace(text="")
        chains = [chain for chain in chains if not chain.is_ignored]
        own = [chain for chain in chains if not is_consequence(chain.causes[0].text)]
        if fatal := [chain for chain in _suspects(own) if not _was_handled(lines, chain, chains)]:
            text = _headline(fatal[0], _complaint_after(lines, fatal[0], chains))
            return Reason(text, is_gpu_memory=any(map(_is_gpu_memory, fatal)))
        since = own[-1].end if own else 0
        left = [chain for chain in chains if chain.start >= since]
        if left and not _was_handled(lines, left[-1], chains):
            return _of_a_consequence(lines[since : left[0].start], left)
        return _without_exception(lines[left[-1].end if left else since :])


def is_consequence(text: str) -> bool:
    """Whether it only says that another process has failed."""
    return bool(_CONSEQUENCE.search(text.partition(THEN)[0]))


def is_out_of_ram(text: str) -> bool:
    """Whether it tells of a fork or an allocation that the kernel refused."""
    return bool(_OUT_OF_RAM.search(text)) and not _OUT_OF_GPU_MEMORY.search(text)


def _suspects(chains: list[Chain]) -> list[Chain]:
    """The last exception of each rank, and of its threads, the likeliest cause first."""
    latest = {(chain.rank, chain.is_in_thread): chain for chain in chains}
    survived = {c.raised[-1].text for c in chains if c is not latest[c.rank, c.is_in_thread]}
    in_main = [chain for chain in chains if not chain.is_in_thread]

    def doubt(chain: Chain) -> tuple[bool, ...]:
        # Without a label, it is a launcher's copy of the cause if it comes last.
        is_copy = not chain.rank and bool(in_main) and chain is in_main[-1]
        return chain.is_in_thread, not is_copy, not chain.rank, chain.raised[-1].text in survived

    # Once one rank has failed, the others may go on to fail in ways of their own.
    return sorted(latest.values(), key=lambda chain: (doubt(chain), chain.start))


def _is_gpu_memory(chain: Chain) -> bool:
    said = (text for raised in chain.causes for text in (raised.text, *raised.after))
    return any(map(_OUT_OF_GPU_MEMORY.search, said))


def _headline(chain: Chain, complaint: str = "") -> str:
    root, *wrappers = (raised.words for raised in chain.causes)
    # Whether the trial runs again with more memory is read from the reason.
    for_memory = [w for w in wrappers if _OUT_OF_RAM.search(w) or _OUT_OF_GPU_MEMORY.search(w)]
    return _joined(root, next(iter(for_memory or wrappers[-1:]), complaint))


def _joined(root: str, wrapper: str) -> str:
    if not wrapper:
        return root[:MAX_REASON]
    end = f"{THEN}{wrapper[: max(MAX_WRAPPER, MAX_REASON - len(root + THEN) - 1)]})"
    return root[: MAX_REASON - len(end)] + end


def _after(lines: list[Line], chain: Chain, chains: list[Chain]) -> list[Line]:
    """What its rank printed until its next exception, or its launcher's."""
    end = chain.start_of_next(chains, otherwise=len(lines))
    return [line for line in lines[chain.end : end] if line.rank == chain.rank]


def _was_handled(lines: list[Line], chain: Chain, chains: list[Chain]) -> bool:
    """Whether the program went on with its work after it."""
    raised_at = lines[chain.end - 1].printed_at
    if lines[chains[-1].end - 1].printed_at - raised_at > LAUNCHER_SECONDS:
        return True
    # A missing module is the error that programs most often handle.
    is_import = chain.raised[-1].text.startswith("ModuleNotFoundError")
    soon = (line for line in lines[chain.end :] if line.printed_at - raised_at <= LAUNCHER_SECONDS)
    if not (chain.rank or is_import) and any(_STOPS_RANKS.search(line.text) for line in soon):
        return False  # what followed may be from ranks that were still running
    after = _after(lines, chain, chains)
    later = [line for line in after if not _SHUTDOWN_NOISE.match(line.text)]
    work = [line for line in later if not _WRAPS_UP.search(line.text)]
    bars = [line for line in after if _BAR.search(line.text) and not _WRAPS_UP.search(line.text)]

    def seconds_to(some: list[Line]) -> float:
        return some[-1].printed_at - raised_at if some else 0

    if any(_PROGRESS.match(line.text) for line in work):
        return True
    if seconds_to(bars) > CLEAN_UP_SECONDS or seconds_to(later) > WRAP_UP_SECONDS:
        return True
    complains = bool(work and _SOUNDS_LIKE_ERROR.search(work[-1].text))
    if is_import and work[-1:] == later[-1:]:
        return complains or (len(work) > 1 and seconds_to(work) > SAME_BURST_SECONDS)
    patience = SAME_BURST_SECONDS if len(work) > MAX_MESSAGE_LINES else CLEAN_UP_SECONDS
    return seconds_to(work) > patience and (complains or len(work) > 3)


def _complaint_after(lines: list[Line], chain: Chain, chains: list[Chain]) -> str:
    """The program's own last word, if it can't be more of the exception's message."""
    after = _after(lines, chain, chains)
    said = _without_exception(after)
    if said.is_guess:
        return ""
    last = next(line for line in reversed(after) if not _SHUTDOWN_NOISE.match(line.text))
    is_apart = last.printed_at - lines[chain.end - 1].printed_at > SAME_BURST_SECONDS
    return said.text if is_apart or _ONE_LINE_ERROR.match(chain.raised[-1].text) else ""


def _of_a_consequence(before: list[Line], chains: list[Chain]) -> Reason:
    """A launcher's child may have given its reason in plain words, or have died without any."""
    launchers = [chain for chain in chains if _LAUNCHER.search(chain.causes[0].text)]
    if not launchers:
        return Reason(_headline(chains[-1]), is_gpu_memory=_is_gpu_memory(chains[-1]))
    text = _headline(launchers[0])
    if exits := _TORCHRUN_EXIT.findall("\n".join(launchers[0].causes[0].after)):
        text = "ChildFailedError: rank {} exited with code {} {}".format(*exits[-1]).strip()
    said = _without_exception(before)
    if said.is_guess:
        return Reason(text, is_gpu_memory=_is_gpu_memory(launchers[0]))
    return said._replace(text=_joined(said.text, text))


def _message(lines: list[Line]) -> str:
    """A first line that ends in a colon says nothing without the next."""
    first, *rest = (line.text.strip() for line in lines[:2])
    return " ".join([first, *rest]) if first.endswith(":") else first


def _without_exception(lines: list[Line]) -> Reason:
    own = [line for line in lines if not _SHUTDOWN_NOISE.match(line.text)]
    if not own:
        texts = (line.text.strip() for line in lines if not line.text.startswith(_MPI_ADVICE))
        worded = [text for text in texts if any(map(str.isalnum, text))]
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
