"""Checks and gathers all that a job takes along: its code, packages, data and the runtime."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cuda_farm.jobs.events import Emit, Event
from cuda_farm.jobs.history.delivery import from_store
from cuda_farm.jobs.planning.asked import Asked
from cuda_farm.jobs.planning.bundle import RUNTIME_PARAMETER
from cuda_farm.jobs.planning.deps import may_be_read, must_travel, within_deps
from cuda_farm.jobs.planning.named_data import HasJobFiles, find_named_data
from cuda_farm.jobs.planning.packages import (
    PACKAGES,
    Packages,
    check_packages,
    fitted_conda_packages,
)
from cuda_farm.jobs.planning.parameters import IN_A_FILE, MAX_VALUE_CHARACTERS, MAY_BE_LONG
from cuda_farm.jobs.planning.provenance import made_from
from cuda_farm.jobs.planning.run_contents import contents_of
from cuda_farm.jobs.planning.shell_variables import with_shell_variables
from cuda_farm.jobs.planning.uploads.code_folder import Upload
from cuda_farm.jobs.planning.uploads.named_routes import Hosts, Route, link_or_copy
from cuda_farm.jobs.planning.uploads.path_words import path_words
from cuda_farm.jobs.planning.uploads.project_files import choose_upload
from cuda_farm.project.locations import ARCHIVE
from cuda_farm.project.worker_archive import build_archive
from cuda_farm.spec.run_spec import (
    CONTENTS,
    DATA_FILES,
    LEFT_OUT,
    MADE_FROM,
    MORE_PARAMETERS,
    NAMED_DATA,
    NAMED_PATHS,
    REQUEST_KEY,
    RunSpec,
)
from cuda_farm.spec.step_parameters import OUTSIDE_DEPS
from cuda_farm.spec.sweep import Sweep


@dataclass(frozen=True, kw_only=True)
class Inputs:
    upload: Upload | None = None
    routes: Sequence[Route] = ()
    long_values: Mapping[str, str] = field(default_factory=dict)
    # By their parameters, which name folders. A single file is put in one.
    data: Mapping[str, Path] = field(default_factory=dict)
    has_runtime: bool = False

    def write_in(self, folder: Path) -> dict[str, str]:
        """Returns the parameters that name them."""
        values: dict[str, str] = {}
        if self.upload:
            copy = self.upload.code.copy_into(folder / "code")
            for route in self.routes:
                route.copy_into(copy, self.upload.code.root)
            values |= self.upload.values_in(copy)
        if self.long_values:
            from cuda_farm.config.request_key import own_public_key  # slow to import

            more = {**self.long_values, REQUEST_KEY: own_public_key()}
            (file := folder / "parameters.json").write_text(json.dumps(more))
            values[MORE_PARAMETERS] = str(file)
        for name, path in self.data.items():
            if path.is_file():
                (own := folder / name).mkdir()
                link_or_copy(path.resolve(), own / path.name, path.stat().st_size)
            values[name] = str(own if path.is_file() else path)
        if self.has_runtime:
            (archive := folder / ARCHIVE).write_bytes(build_archive())
            values[RUNTIME_PARAMETER] = str(archive)
        return values


def fit_packages(
    spec: RunSpec, values: dict[str, Any], asked: Asked, *, is_local: bool, emit: Emit
) -> Packages:
    """Also fits the conda packages in `values`."""
    # Only a bundle that runs the user's command takes a whole project and any kind of environment.
    takes_project = "WorkDir" in asked.definitions
    packages = check_packages(spec, takes_any_kind=takes_project, is_local=is_local, emit=emit)
    if not is_local:
        default = asked.definitions.get(PACKAGES, {}).get("default")
        has_gpu = spec.device != "cpu" and spec.gpus != 0
        values |= fitted_conda_packages(values, default, packages, has_gpu=has_gpu)
    return packages


def without_long(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The service would refuse those, so each leaves a note in its place."""
    long = {n: values[n] for n in MAY_BE_LONG if len(values.get(n, "")) > MAX_VALUE_CHARACTERS}
    return {**values, **dict.fromkeys(long, IN_A_FILE)}, long


def gather_inputs(
    spec: RunSpec,
    sweep: Sweep,
    asked: Asked,
    *,
    packages: Packages,
    hosts: Hosts,
    site: HasJobFiles,
    emit: Emit,
) -> tuple[RunSpec, Inputs]:
    """The spec comes back with what has been found: its commit, and variables of the shell."""
    takes_project, more = "WorkDir" in asked.definitions, dict[str, str]()

    deps = asked.step.deps if asked.step else None

    def choose(emit: Emit) -> tuple[Upload | None, list[Route]]:
        upload, routes = choose_upload(
            spec,
            home=asked.program.home if asked.program else None,
            needed={**packages.needed, **must_travel(deps or (), spec.code_dir or Path())},
            words=path_words(spec, sweep),
            hosts=hosts,
            has_work_dir=takes_project,
            emit=emit,
        )
        if upload and deps is not None:
            upload, routes, withheld = within_deps(
                upload, routes, deps, spec=spec, sweep=sweep, needed=packages.needed
            )
            more[OUTSIDE_DEPS] = json.dumps(withheld)
        return upload, routes

    said: list[Event] = []
    upload, routes = choose(said.append)
    if upload and takes_project:
        spec = with_shell_variables(spec, upload.code, hosts, emit)
        if spec.from_shell:  # which may name more files
            said.clear()
            upload, routes = choose(said.append)
    for event in said:
        emit(event)
    if upload and takes_project:
        commit = upload.code.history.label if upload.code.history else ""
        spec = spec.updated(work_dir=upload.work_dir.as_posix(), commit=commit)
        more[NAMED_PATHS] = json.dumps([route.for_worker(upload.code.root) for route in routes])
        left_out = [*upload.code.credentials, *upload.code.left_out]
        more[LEFT_OUT] = json.dumps([path.as_posix() for path in left_out])
    if MORE_PARAMETERS in asked.definitions:
        run = asked.earlier and asked.earlier.run
        work = from_store(run.work) if run else None
        contents = contents_of(
            spec,
            upload,
            routes,
            settings_files=[
                p
                for p in (spec.sweep_file, asked.job_file, *spec.each.values())
                if isinstance(p, Path)
            ],
            also_read=may_be_read(upload, deps, spec.command) if upload and asked.step else (),
            before=work["given"] if work else {},
            is_local=site.is_local,
            emit=emit,
        )
        more[CONTENTS] = json.dumps(contents)
    if spec.data_from:
        source, files, _ = site.earlier_output(spec.data_from)
        spec, more[DATA_FILES] = spec.updated(data_from=source), json.dumps(files)
    named = find_named_data(spec.named_data, site)
    if named.sources:
        spec = spec.updated(named_data={**spec.named_data, **named.jobs})
        more[NAMED_DATA] = json.dumps(named.sources)
    if MORE_PARAMETERS in asked.definitions:
        more[MADE_FROM] = json.dumps(
            made_from(spec, upload.code if upload and takes_project else None)
        )
    data = named.paths | ({"DataDir": spec.data_file} if spec.data_file else {})
    return spec, Inputs(upload=upload, routes=routes, long_values=more, data=data)
