"""Adapters for the request of d348f9a, which was filled in step by step."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cuda_farm.cli.options import typed_parameters
from cuda_farm.config.user_folder import writable_folder
from cuda_farm.core.errors import FarmError
from cuda_farm.core.settings import Settings, assignment
from cuda_farm.jobs import request
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.history import receipts
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning import script
from cuda_farm.jobs.planning.bundle import Bundle, find_bundle, load_bundle
from cuda_farm.jobs.planning.code_folder import CodeFolder
from cuda_farm.jobs.planning.parameters import Definition
from cuda_farm.jobs.planning.placement import Placement
from cuda_farm.jobs.planning.plan import make_plan
from cuda_farm.jobs.start import confirm_size


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    arguments: tuple[str, ...] = ()
    assignments: tuple[str, ...] = ()
    local: bool = False
    resume: str | None = None
    workers: int | None = None
    max_hours: float | None = None
    variables: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    output: Path | None = None
    gpus: int | None = None
    gpu_memory_gib: float | None = None
    detach: bool = False
    yes: bool = False
    verbose: bool = False


def request_for(typed: str, options: RunOptions) -> request.Request:
    return request.Request(
        what=typed,
        args=options.arguments,
        parameters=typed_parameters(options.assignments),
        output=options.output,
        resume=options.resume,
        workers=options.workers,
        max_hours=options.max_hours,
        env=dict(assignment("--env", word) for word in options.variables),
        secrets=dict(assignment("--secret", word) for word in options.secrets),
        gpus=options.gpus,
        gpu_memory_gib=options.gpu_memory_gib,
    )


def copy_to_upload(
    code: CodeFolder, confirm: Callable[[str], None]
) -> AbstractContextManager[Path]:
    confirm_size(code, confirm)
    return code.copied()


@dataclass
class _KnownSite:
    """The caller has already looked these up, and places the steps itself."""

    is_local: bool
    parameters: Sequence[Definition]
    earlier: EarlierRun | None

    def added_parameters(self, bundle: Bundle) -> list[Definition]:
        return list(self.parameters)

    def earlier_run(self, reference: str) -> EarlierRun:
        assert self.earlier
        return self.earlier

    def earlier_output(self, source: str) -> tuple[str, dict[str, Any]]:
        raise FarmError(f"DataFrom = {source}: use cuda_farm.Farm.run, with `data`.")

    def place(self, *arguments: object, **keywords: object) -> dict[str, Placement]:
        return {}


class Request:
    def __init__(self, typed: str, options: RunOptions, display: Display) -> None:
        self.options, self._display = options, display
        self._request = request_for(typed, options)
        self.bundle = load_bundle(
            find_bundle(script.BUNDLE if script.find_script(typed) else typed)
        )
        self.gpus, self.gpu_memory_gib = options.gpus, options.gpu_memory_gib
        self.values: dict[str, Any] = {}
        self.settings: Settings | None = None

    def resolve(self, queue_parameters: Sequence[Definition], earlier: EarlierRun | None) -> None:
        asked = replace(self._request, resume=earlier.reference if earlier else None)
        site = _KnownSite(self.options.local, queue_parameters, earlier)
        self._plan = plan = make_plan(asked, site, self._display)
        self.values = plan.values
        self.gpus, self.gpu_memory_gib = plan.receipt["gpus"], plan.receipt["gpu_memory_gib"]
        self.settings = Settings.of(self.values) if self.bundle.uses_runtime else None

    def was_given(self, name: str) -> bool:
        return bool(self.values and self._plan.receipt["parameters"].get(name))

    def remember(self, subject: str | Path) -> None:
        receipts.remember(subject, self._plan.receipt)

    @contextmanager
    def with_code_chosen(self, confirm: Callable[[str], None]) -> Iterator[dict[str, Any]]:
        if upload := self._plan.upload:
            confirm_size(upload.code, confirm)
        with tempfile.TemporaryDirectory(dir=writable_folder("uploads")) as folder:
            yield self.values | self._plan.inputs.write_in(Path(folder))
