"""The folder that each local job has among the user's settings, for any process to find it by."""

import json
import shutil
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import psutil

from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.ending import Ending, Phases
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.references import LOCAL_PREFIX
from cuda_farm.store.tombstones import Removed

FORMAT = 1
KEPT_DAYS = 30


@dataclass(frozen=True, kw_only=True)
class LocalRecord:
    name: str
    bundle: str
    builds_packages: bool = False
    output: str | None
    output_paths: list[str]
    advice_on_success: str
    pid: int  # of the process that runs it, or 0 if it needed none
    started: float  # when that did, since a pid is used again


def is_alive(pid: int, started: float) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        # A start time is counted from the boot time, which moves a little when the clock is set.
        return (
            pid > 0 and abs(process.create_time() - started) < 10 and process.status() != "zombie"
        )
    return False


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.id = path, path.name
        self.events, self.inputs = path / "events.jsonl", path / "inputs"
        self.runner_log = path / "runner.log"
        # Made to ask the runner to stop: with time to save, or at once.
        self.cancel_request, self.kill_request = path / "cancel", path / "kill"
        self._record, self._ending = path / "job.json", path / "ending.json"

    @classmethod
    def new(cls) -> Self:
        folder = cls(writable_folder("local") / f"{LOCAL_PREFIX}{uuid.uuid4().hex[:12]}")
        _remove_old(folder.path.parent)
        folder.path.mkdir(mode=0o700)  # a log may hold anything
        folder.events.touch()
        return folder

    def write_record(self, record: LocalRecord) -> None:
        _write(self._record, {"format": FORMAT, "job": asdict(record)})

    def record(self) -> LocalRecord | None:
        with suppress(OSError, ValueError):
            return LocalRecord(**json.loads(self._record.read_bytes())["job"])
        return None

    def write_ending(self, ending: Ending) -> None:
        _write(self._ending, asdict(ending))

    def ending(self) -> Ending | None:
        with suppress(OSError, ValueError):
            fields = json.loads(self._ending.read_bytes())
            return Ending(**fields | {"phases": Phases(**fields["phases"])})
        return None

    def last_written_at(self) -> float:
        paths = (self._record, self.events, self._ending)
        return max((path.stat().st_mtime for path in paths if path.exists()), default=0)

    @property
    def is_removed(self) -> bool:
        return receipts.is_remembered(f"removed {self.id}") and not self._record.exists()

    def remove(self) -> None:
        """The record goes first: without it, the rest is no job, and expires."""
        receipts.remember(f"removed {self.id}")
        self._record.unlink(missing_ok=True)
        shutil.rmtree(self.path, ignore_errors=True)


def local_jobs(start: str = LOCAL_PREFIX) -> list[tuple[JobFolder, LocalRecord]]:
    """Those whose ID starts so, the newest first."""
    folders = [JobFolder(p) for p in writable_folder("local").iterdir() if p.name.startswith(start)]
    found = [(folder, record) for folder in folders if (record := folder.record())]
    return sorted(found, key=lambda pair: pair[1].started, reverse=True)


def find_local_job(typed: str) -> tuple[JobFolder, LocalRecord]:
    start = LOCAL_PREFIX + typed.strip().lower().removeprefix(LOCAL_PREFIX)
    found = local_jobs(start)
    if len(found) > 1:
        raise FarmError(f"{len(found)} local jobs start with {start}. Type more of the ID.")
    if not found and receipts.is_remembered(f"removed {start}"):
        raise Removed(start)
    if not found:
        raise FarmError(
            f"This machine has no job {typed}. IDs are kept for {KEPT_DAYS} days; a run's output "
            "folder also names it."
        )
    return found[0]


def _write(path: Path, content: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(content))
    draft.replace(path)


def _remove_old(root: Path) -> None:
    for folder in map(JobFolder, root.iterdir()):
        with suppress(OSError):  # another process is removing it too
            if folder.path.stat().st_mtime < time.time() - KEPT_DAYS * 86400:
                record = folder.record()
                if not (record and is_alive(record.pid, record.started)):
                    shutil.rmtree(folder.path)
