"""Adapters for cuda_farm.jobs of d348f9a, whose functions took a display instead of emitting."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cuda_farm.cli.interrupts import Interrupts
from cuda_farm.cli.options import typed_parameters
from cuda_farm.compat.renamed import with_old_arguments
from cuda_farm.core.layout import SUMMARY, holds_run
from cuda_farm.jobs import log_filter
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.ending import Ending
from cuda_farm.jobs.events import Event, LogLines
from cuda_farm.jobs.local.event_file import SOURCE
from cuda_farm.jobs.local.session import LocalSession
from cuda_farm.jobs.planning.bundle import Bundle, decode_template, with_python
from cuda_farm.jobs.planning.expansion import expand
from cuda_farm.jobs.planning.parameters import by_declared_name
from cuda_farm.jobs.remote import download, follow, retry
from cuda_farm.jobs.remote import submit as submitting

download_outputs = with_old_arguments(download.download_outputs, display="emit")
Follower = with_old_arguments(follow.Follower, display="emit")
patiently = with_old_arguments(retry.with_retries, display="emit")
SessionLog = with_old_arguments(log_filter.SessionLog, display="emit")
submit = with_old_arguments(submitting.submit, display="emit")


def parse_assignments(assignments: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    definitions = {name: {"type": "STRING"} for name in names}
    return by_declared_name(typed_parameters(assignments), definitions)


def read_summary(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / SUMMARY).read_bytes())) if holds_run(folder) else {}
    return {}


class LocalRun:
    """Runs the job in this process, and handles its signals meanwhile."""

    def __init__(
        self, bundle: Bundle, values: dict[str, Any], display: Display, *, verbose: bool
    ) -> None:
        self._display, self._is_stopping = display, False
        self._log = log_filter.SessionLog(display, source=SOURCE, verbose=verbose)
        self._interrupts = Interrupts(also_on_termination=True)
        template = decode_template(with_python(bundle.document, sys.executable))
        self._session = LocalSession(
            *expand(template, values),
            extensions=list(bundle.document.get("extensions", [])),
            emit=self._show,
            is_asked_to_stop=self._is_asked_to_stop,
        )

    def run(self) -> Ending:
        with self._interrupts:
            ending = self._session.run()
        return replace(ending, last_lines=list(self._log.tail) if ending.status == "FAILED" else [])

    def _show(self, event: Event) -> None:
        if isinstance(event, LogLines):
            self._log.show(event.lines)
        else:
            self._display(event)

    def _is_asked_to_stop(self) -> bool:
        asked = self._interrupts.take() or (self._display.is_closed and not self._is_stopping)
        self._is_stopping |= asked
        return asked
