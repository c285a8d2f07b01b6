"""Works out all that was asked for, from the command line, a job file and the resumed run."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.events import Emit
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning import earlier_spec
from cuda_farm.jobs.planning.bundle import Bundle, find_bundle, load_bundle
from cuda_farm.jobs.planning.job_file import is_job_file, read_job_file
from cuda_farm.jobs.planning.merging import fitted_to, laid_over, with_patterns_from_here
from cuda_farm.jobs.planning.parameters import Definition, definitions_of
from cuda_farm.jobs.planning.program import (
    BUNDLE,
    Program,
    find_program,
    runs_a_program,
    with_program,
)
from cuda_farm.jobs.planning.shell_lines import as_a_shell_reads_it
from cuda_farm.jobs.planning.sweeps import running_a_sweep_file
from cuda_farm.jobs.planning.typed_secrets import without_secrets
from cuda_farm.spec.run_spec import PARAMETERS, RunSpec


class HasRuns(Protocol):
    is_local: bool

    def added_parameters(self, bundle: Bundle) -> list[Definition]:
        """Those that the job takes here, besides its bundle's."""

    def earlier_run(self, reference: str) -> EarlierRun: ...


@dataclass(frozen=True, kw_only=True)
class AskedStep:
    before: Collection[str]  # the steps that it needs, also through others
    deps: Sequence[Path] | None  # what it reads of the project. None for all of it.
    absent_deps: Sequence[str] = ()  # as typed. One of those steps may write them.
    # The paths outside the project that those steps have their own copies of.
    shared: Collection[Path] = ()


@dataclass(frozen=True, kw_only=True)
class Asked:
    spec: RunSpec  # with only what some source stated, which is what a later resume keeps
    program: Program | None
    bundle: Bundle
    added_parameters: list[Definition]
    definitions: dict[str, Definition]
    earlier: EarlierRun | None
    job_file: Path | None
    typed_secrets: dict[str, str] = field(repr=False)
    step: AskedStep | None = None  # for a step of a pipeline


def merge_sources(
    typed: RunSpec, site: HasRuns, emit: Emit, earlier: EarlierRun | None = None
) -> Asked:
    """`earlier` is the run that `typed` resumes, if that has been found already."""
    typed, file = running_a_sweep_file(typed), RunSpec()
    job_file = user_path(typed.what) if is_job_file(typed.what) else None
    if job_file:
        typed, file = typed.without("what"), as_a_shell_reads_it(read_job_file(typed.what).spec)
        # So that a source which the command line replaces needn't exist.
        file = file.updated(data={n: text for n, text in file.data.items() if n not in typed.data})
    typed = as_a_shell_reads_it(typed)
    named = file if file.names_program else typed

    earlier_bundle, before = "", RunSpec()
    if typed.resume:
        earlier = earlier or site.earlier_run(typed.resume)
        earlier_bundle, before = earlier_spec.recover_spec(earlier, named, emit)
        if not named.names_program:
            earlier_spec.refuse_lost(named := before, earlier, only_program=True)
    if named.folder != typed.folder:
        typed = with_patterns_from_here(typed)

    folder = find_bundle(BUNDLE if runs_a_program(named) else named.what)
    bundle = load_bundle(folder, python=sys.executable if site.is_local else None)
    if earlier_bundle not in ("", bundle.name):
        raise FarmError(f"--resume {typed.resume}: that run was of {earlier_bundle}. Run that.")
    added = site.added_parameters(bundle)
    definitions = definitions_of(bundle, added)
    fit = partial(fitted_to, bundle, definitions, is_local=site.is_local)

    here = Path.cwd()
    new = laid_over(fit(file, folder=file.folder), fit(typed, folder=here))
    before = fit(_declared_part(before, definitions), folder=here)
    before = earlier_spec.inherited(before, replace_args=typed.replace_args)
    spec = laid_over(before, new)
    if spec.force:
        raise FarmError("--force is for a job file with `steps`. Any other job reuses nothing.")
    if spec.from_shell:
        spec = spec.updated(from_shell=[n for n in spec.from_shell if n not in new.variables])
    if earlier:
        earlier_spec.refuse_lost(spec, earlier, only_program=True)
    if program := find_program(spec):
        spec = with_program(spec, program, new=new)
    spec, typed_secrets = without_secrets(spec, is_local=site.is_local, emit=emit)
    if earlier:
        earlier_spec.refuse_lost(spec, earlier)
        spec = spec.updated(resume=earlier.id)
        earlier_spec.say_what_is_kept(before, spec, emit)
    return Asked(
        spec=spec,
        program=program,
        bundle=bundle,
        added_parameters=added,
        definitions=definitions,
        earlier=earlier,
        job_file=job_file,
        typed_secrets=typed_secrets,
    )


def _declared_part(spec: RunSpec, definitions: dict[str, Definition]) -> RunSpec:
    """A queue adds parameters that another place may lack."""
    absent = [field.name for name, field in PARAMETERS.items() if name not in definitions]
    own = {name: value for name, value in spec.parameters.items() if name in definitions}
    return spec.without(*absent).updated(parameters=own)
