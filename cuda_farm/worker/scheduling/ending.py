"""How one start of a trial's program ended."""

import signal
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cuda_farm.worker.execution.failure_reason import is_out_of_ram
from cuda_farm.worker.execution.halt import LIMITS, Reason
from cuda_farm.worker.execution.host_faults import HostFault

# A shell reports its child's signal as 128 more.
SIGTERM_CODES, SIGKILL_CODES = (
    (-number, 128 + number) for number in (signal.SIGTERM, signal.SIGKILL)
)
STOP_NOTICE = "its worker got a stop notice"


@dataclass(frozen=True, kw_only=True)
class Ending:
    exit_code: int  # negative for a signal
    stopped_by: Reason | None = None
    seconds: float = 0
    last_words: str = ""
    is_guess: bool = False  # whether those words may not be the reason
    advice: str = ""
    is_refusal: bool = False
    failed_child: str = ""  # which the program left running, and whose exit code this is
    problem: str = ""  # why we failed it, or what showed that it had stalled
    was_terminated: bool = False  # it ended in an orderly way, for a SIGTERM that wasn't ours
    ran_out_of_gpu_memory: bool = False
    checkpoint_is_whole: bool = True
    torn_files: Sequence[str] = ()
    copied_for_links: Container[Path] = ()
    host_fault: HostFault | None = None

    @property
    def was_killed(self) -> bool:
        """As the kernel does when RAM runs out."""
        return self.exit_code in SIGKILL_CODES

    @property
    def ran_out_of_ram(self) -> bool:
        return self.was_killed or (bool(self.exit_code) and is_out_of_ram(self.last_words))

    def cause_of_restart(self, *, is_on_farm: bool) -> str:
        if self.stopped_by is Reason.SIGNAL and is_on_farm:
            return STOP_NOTICE
        is_plain = self.host_fault or self.stopped_by in (None, Reason.SIGNAL, Reason.STALLED)
        return self.stopped_by.value if self.stopped_by and not is_plain else self.reason

    @property
    def reason(self) -> str:
        """Empty if it succeeded."""
        if self.host_fault:
            return self.host_fault.cause
        if self.stopped_by:
            own = self.stopped_by.value if self.stopped_by in LIMITS else "it was interrupted"
            return self.problem if self.stopped_by is Reason.STALLED else own
        if not self.exit_code:
            return ""
        if self.problem:
            return self.problem
        if self.failed_child:
            said = replace(self, failed_child="").reason.removeprefix("it ")
            return f"{self.failed_child}, which it left running, {said}"
        if self.is_refusal:
            return self.last_words
        if self.was_terminated:
            return "it hadn't finished when it exited, for a SIGTERM that cuda-farm didn't send"
        if self.was_killed:
            return "it was killed, most likely for want of RAM"
        if self.ran_out_of_ram:
            return f"it failed for want of RAM: {self.last_words}"
        how = f"it exited with code {self.exit_code}"
        if self.exit_code < 0:
            how = f"it died of a signal ({signal.strsignal(-self.exit_code)})"
        if self.last_words:
            how += f"{'. Its last line was' if self.is_guess else ''}: {self.last_words}"
        return f"{how.rstrip('.')}. {self.advice}" if self.advice else how
