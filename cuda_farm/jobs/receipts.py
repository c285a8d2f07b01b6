"""What this machine has run. It is kept apart, so that output folders hold only outputs."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import click


def remember(subject: str | Path) -> None:
    """`subject` is a job's ID or an output folder."""
    with suppress(OSError):  # a read-only home folder is no reason to stop a job
        _receipt(subject).parent.mkdir(parents=True, exist_ok=True)
        _receipt(subject).touch()


def is_remembered(subject: str | Path) -> bool:
    return _receipt(subject).exists()


def _receipt(subject: str | Path) -> Path:
    name = os.fsencode(subject.resolve() if isinstance(subject, Path) else subject)
    return Path(click.get_app_dir("cuda-farm"), "receipts", hashlib.sha256(name).hexdigest())
