"""Shows the log of one session: the programs' own output, without the runtime's bookkeeping.

Only lines that are known to be bookkeeping are hidden, and never those that a job's program wrote.
"""

import re
from collections import deque
from collections.abc import Iterable

from cuda_farm.core.layout import QUEUE_PACKAGES, STEP_MARK, STEP_PACKAGES, TALLY_MARK
from cuda_farm.jobs.brief_log import BriefLog, unmarked
from cuda_farm.jobs.events import Emit, LogLines, TaskStatus
from cuda_farm.jobs.trial_progress import TrialProgress

TAIL_LINES = 15

_SECTION = "--------- "
_STEP_PACKAGES = f"{_SECTION}Entering Environment: {STEP_PACKAGES}"
_ATTACHMENTS = "Job Attachments"
_INSTALLING = tuple(f"Entering Environment: {name}" for name in (QUEUE_PACKAGES, STEP_PACKAGES))
_STARTED = re.compile(r"Command started as pid: (\d+)")
# The agent's Rust runtime names no pid, so only the next line tells this from a program's own.
_RUST_EXIT_LINE = re.compile(r"Process exit code: .*")
_AFTER_AN_ACTION = re.compile(r"\s*$|={46}$|-{46}$")
_CANCELLING = re.compile(
    r"Canceling subprocess \d+ via [a-z ]+ method at |Grace period ends at \d{4}-"
    r'|INTERRUPT: Sending signal "\w+" to process '
)
_BOOKKEEPING = re.compile(
    r"\s*$|={46}$|-{46}$|Phase: |Output:$|Running command |Process pid \d+ exited with code"
    r"|(Allocating|Writing) embedded file|Mapping: |Wrote: |Writing: /|Deleting working directory"
    r"|Parameter values:|\w+\([A-Z\[\]_]+\) = |Session Working Directory: |Session's Embedded Files"
    r"|openjd\.\w+ Library Version: |Python (Interpreter|Version): |Platform: "
    r"|Unable to determine signal target: "
    r"|(Initializing Open Job Description Session|Installed at|Running Session Actions as user): "
)
# Never shown: progress reaches the display as events, and variables may be private.
_MARKERS = (
    TALLY_MARK,
    "openjd_progress: ",
    "openjd_env: ",
    "openjd_unset_env: ",
    "openjd_redacted_env: ",
)
_STATUS = "openjd_status: "


class SessionLog:
    def __init__(self, emit: Emit, *, source: str, verbose: bool, is_brief: bool = False) -> None:
        self.source = source
        # The end of the last action that could have failed the job.
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self.last_status: str | None = None
        self._emit, self._verbose = emit, verbose
        self._brief = BriefLog() if is_brief and not verbose else None
        # If installing fails, the job's closing lines have the end of what it printed.
        self._hidden_sections = (_ATTACHMENTS, *(_INSTALLING if self._brief else ()))
        self._section = self._heading = ""
        self._exit_line = ""  # set while a program's output is being read
        self._maybe_exit_line: str | None = None
        self._at_first_line = False

    @property
    def is_complete(self) -> bool:
        return self._section == "Session Cleanup"

    def show(self, lines: Iterable[str]) -> None:
        shown: list[str] = []
        for line in lines:
            if self._maybe_exit_line is not None:
                if _AFTER_AN_ACTION.match(line):
                    self._exit_line = ""
                else:  # the program's own words
                    shown += [] if self._verbose else [self._maybe_exit_line]
                    self.tail.append(self._maybe_exit_line)
                self._maybe_exit_line = None
            if line.startswith(TALLY_MARK) and isinstance(self._emit, TrialProgress):
                self._send(shown)
                shown = []
                self._emit.read_tally(line)
            wanted = self._read(line) and not self._section.startswith(self._hidden_sections)
            # A step's part of the log starts with its packages, if it has its own.
            if line.startswith(_STEP_PACKAGES):
                self._heading = STEP_MARK + line.removeprefix(_STEP_PACKAGES)
                shown.append(self._heading)
            elif line.startswith(STEP_MARK):
                wanted, self._heading = line != self._heading, ""
            if wanted and line.startswith(_STATUS) and not self._verbose:
                self._send(shown)
                self._emit(TaskStatus(line.removeprefix(_STATUS)))
                shown = []
            elif wanted or self._verbose:
                shown.append(line)
        self._send(shown)

    def _send(self, lines: list[str]) -> None:
        if self._brief:
            lines = list(self._brief(lines))
        elif not self._verbose:
            lines = list(map(unmarked, lines))
        if lines:
            self._emit(LogLines(self.source, lines))

    def _read(self, line: str) -> bool:
        """Follows the log's structure, and says whether the line is more than bookkeeping."""
        at_first_line, self._at_first_line = self._at_first_line, False
        if self._exit_line:
            if line.startswith(self._exit_line):
                self._exit_line = ""
                return False
            if _RUST_EXIT_LINE.fullmatch(line):
                self._maybe_exit_line = line
                return False
            if _CANCELLING.match(line):
                return False
            if line.startswith(_MARKERS) or (at_first_line and line == "Output:"):
                return False
        elif started := _STARTED.fullmatch(line):
            self._exit_line = f"Process pid {started[1]} exited with code"
            self._at_first_line = True
            return False
        elif line.startswith(_SECTION):
            self._section = line.removeprefix(_SECTION)
            if not self._is_cleaning_up:
                self.tail.clear()
            return False
        elif _BOOKKEEPING.match(line):
            return False
        if self._is_cleaning_up:
            return True
        if line.startswith(_STATUS):
            self.last_status = line.removeprefix(_STATUS)
        elif line.strip():
            self.tail.append(unmarked(line))
        return True

    @property
    def _is_cleaning_up(self) -> bool:
        return self._section.startswith(("Exiting Environment", "Session Cleanup"))
