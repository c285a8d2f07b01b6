"""Shows the log of one session: the programs' own output, without the runtime's bookkeeping.

Only lines that are known to be bookkeeping are hidden, and never those that a job's program wrote.
"""

import re
from collections import deque
from collections.abc import Iterable

from cuda_farm.jobs.display import Display

TAIL_LINES = 15

_SECTION = "--------- "
_STARTED = re.compile(r"Command started as pid: (\d+)")
_BOOKKEEPING = re.compile(
    r"\s*$|={46}$|-{46}$|Phase: |Output:$|Running command |Process pid \d+ exited with code"
    r"|(Allocating|Writing) embedded file|Mapping: |Wrote: |Deleting working directory"
    r"|Parameter values:|\w+\([A-Z\[\]_]+\) = |Session Working Directory: |Session's Embedded Files"
    r"|openjd\.\w+ Library Version: |Python (Interpreter|Version): |Platform: "
    r"|(Initializing Open Job Description Session|Installed at|Running Session Actions as user): "
)
# For the runtime alone: progress reaches the display through it, and variables may be private.
_MARKERS = ("openjd_progress: ", "openjd_env: ", "openjd_unset_env: ", "openjd_redacted_env: ")
_STATUS = "openjd_status: "


class SessionLog:
    def __init__(self, display: Display, *, source: str, verbose: bool) -> None:
        self.source = source
        # The end of the last action that could have failed the job.
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self.last_status: str | None = None
        self._display, self._verbose = display, verbose
        self._section = ""
        self._exit_lines: tuple[str, ...] = ()  # set while a program's output is being read
        self._at_first_line = False

    @property
    def is_complete(self) -> bool:
        return self._section == "Session Cleanup"

    def show(self, lines: Iterable[str]) -> None:
        shown: list[str] = []
        for line in lines:
            wanted = self._read(line) and not self._section.startswith("Job Attachments")
            if wanted and line.startswith(_STATUS) and not self._verbose:
                self._display.log(self.source, shown)
                self._display.status(line.removeprefix(_STATUS))
                shown = []
            elif wanted or self._verbose:
                shown.append(line)
        self._display.log(self.source, shown)

    def _read(self, line: str) -> bool:
        """Follows the log's structure, and says whether the line is more than bookkeeping."""
        at_first_line, self._at_first_line = self._at_first_line, False
        if self._exit_lines:
            if line.startswith(self._exit_lines):
                self._exit_lines = ()
                return False
            if line.startswith(_MARKERS) or (at_first_line and line == "Output:"):
                return False
        elif started := _STARTED.fullmatch(line):
            # The service chooses between the agent's two runtimes, which word this differently.
            self._exit_lines = (f"Process pid {started[1]} exited with code", "Process exit code: ")
            self._at_first_line = True
            return False
        elif line.startswith(_SECTION):
            self._section = line.removeprefix(_SECTION)
            if not self._is_winding_up:
                self.tail.clear()
            return False
        elif _BOOKKEEPING.match(line):
            return False
        if self._is_winding_up:
            return True
        if line.startswith(_STATUS):
            self.last_status = line.removeprefix(_STATUS)
        elif line.strip():
            self.tail.append(line)
        return True

    @property
    def _is_winding_up(self) -> bool:
        return self._section.startswith(("Exiting Environment", "Session Cleanup"))
