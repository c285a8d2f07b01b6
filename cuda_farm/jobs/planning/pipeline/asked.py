"""Works out what each step asks for, from the job file, the command line and the resumed job."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from cuda_farm.core.errors import BadSetting, FarmError, suggestion
from cuda_farm.core.layout import STEPS
from cuda_farm.jobs.events import Emit
from cuda_farm.jobs.history.resume import EarlierRun
from cuda_farm.jobs.planning import earlier_spec
from cuda_farm.jobs.planning.asked import Asked, AskedStep, HasRuns
from cuda_farm.jobs.planning.bundle import find_bundle, load_bundle
from cuda_farm.jobs.planning.deps import find_deps
from cuda_farm.jobs.planning.job_file import JobFile, is_job_file, read_job_file
from cuda_farm.jobs.planning.merging import fitted_to, laid_over
from cuda_farm.jobs.planning.parameters import definitions_of
from cuda_farm.jobs.planning.pipeline.graph import steps_in_order
from cuda_farm.jobs.planning.program import BUNDLE, find_program, with_program
from cuda_farm.jobs.planning.shell_lines import as_a_shell_reads_it
from cuda_farm.jobs.planning.sweeps import running_a_sweep_file
from cuda_farm.jobs.planning.typed_secrets import without_secrets
from cuda_farm.spec import kinds
from cuda_farm.spec.run_spec import FIELDS, RunSpec
from cuda_farm.spec.stored import PIPELINE

# The job has these, and its steps don't inherit them.
_OF_THE_WHOLE_JOB = ("job_name", "output", "output_dir", "retries", "max_hours", "max_cost")
_OF_THE_COMMAND = ("what", "folder", "resume", "replace_args", "force")
# Gives a source of data with a run's name replaced by its ID. Its paths start in that folder.
ResolveName = Callable[[str, Path], str]


def find_pipeline(
    typed: RunSpec, earlier: EarlierRun | None, emit: Emit
) -> tuple[JobFile, RunSpec] | None:
    """Its file, and what the resumed job's command line had. None for any other job."""
    before = RunSpec()
    was_pipeline = bool(earlier and earlier.stored and earlier.stored["bundle"] == PIPELINE)
    if earlier and was_pipeline:
        before = earlier_spec.recover_spec(earlier, typed, emit)[1]
        if not typed.names_program:
            earlier_spec.refuse_lost(before, earlier, only_program=True)
    what = running_a_sweep_file(typed).what if typed.names_program else before.what
    file = read_job_file(what) if is_job_file(what) else None
    if earlier and was_pipeline != bool(file and file.steps):
        had = "had steps. Run its job file" if was_pipeline else "had no steps. Leave --resume out"
        raise FarmError(f"--resume {earlier.typed}: that job {had}.")
    return (
        (file, earlier_spec.inherited(before, replace_args=typed.replace_args))
        if file and file.steps
        else None
    )


class AskedPipeline:
    """The command line sets keys at the file's top. It also replaces a step's values by name."""

    def __init__(
        self,
        file: JobFile,
        typed: RunSpec,
        site: HasRuns,
        *,
        earlier: EarlierRun | None,
        before: RunSpec,
        resolve: ResolveName,
    ) -> None:
        self.file, self.site, self.earlier, self.resolve = file, site, earlier, resolve
        self.before, self.force = steps_in_order(file), typed.force
        if typed.args:
            raise FarmError(f"{typed.args[0]}: a pipeline takes no arguments. Put them in a step.")
        python = sys.executable if self.site.is_local else None
        self.bundle = load_bundle(find_bundle(BUNDLE), python=python)
        self.added = self.site.added_parameters(self.bundle)
        self.definitions = definitions_of(self.bundle, self.added)
        before, typed = (
            self._fitted(s.without(*_OF_THE_COMMAND), Path.cwd()) for s in (before, typed)
        )
        self.typed = laid_over(before, typed)
        if self.earlier:
            earlier_spec.refuse_lost(self.typed, self.earlier)
        with self.at_line():
            self.top = laid_over(self._of_file(self.file.spec), self.typed.without("each"))
        listed = {name for step in self.file.steps.values() for name in step.spec.each}
        for name in self.typed.each.keys() - (listed := listed | self.top.each.keys()):
            advice = suggestion(name, sorted(listed)) if listed else "Add `each` to a step."
            raise FarmError(f"--each {name}: no step has that name under `each`. {advice}")

    def step(self, name: str, *, output: Path, shared: Collection[Path], emit: Emit) -> Asked:
        step, is_local = self.file.steps[name], self.site.is_local
        own, top = self._of_file(step.spec), self.top.without(*_OF_THE_WHOLE_JOB)
        if own.names_program and top.names_program:
            top = top.without("args")
        spec = laid_over(top, own)
        spec = laid_over(spec, self._replacing(spec))
        spec = spec.updated(
            output=output / STEPS / name, job_name=name, folder=self.file.spec.folder
        )
        if not (program := find_program(spec)):
            problem = f"run = {spec.what}: a step runs a script, a notebook, a module or a command."
            raise BadSetting(problem, "run")
        spec = with_program(spec, program, new=spec)
        spec, secrets = without_secrets(spec, is_local=is_local, emit=emit)
        found = find_deps(step.deps or (), spec.folder)
        deps = None if step.deps is None else [path for paths in found.values() for path in paths]
        if (absent := [text for text in found if not found[text]]) and not step.needs:
            problem = f"deps: {absent[0]} matches nothing in {spec.folder}. Check the path."
            raise BadSetting(problem, "deps")
        return Asked(
            spec=spec,
            program=program,
            bundle=self.bundle,
            added_parameters=self.added,
            definitions=self.definitions,
            earlier=None,
            job_file=self.file.yaml.path,
            typed_secrets=secrets,
            step=AskedStep(before=self.before[name], deps=deps, absent_deps=absent, shared=shared),
        )

    @contextmanager
    def at_line(self, step: str = "") -> Iterator[None]:
        """Says where in the file a problem is."""
        try:
            yield
        except FarmError as error:
            key, at = (
                error.key if isinstance(error, BadSetting) else (),
                ("steps", step) * bool(step),
            )
            lines = self.file.yaml.lines
            is_inherited = key and (*at, key[0]) not in lines and key[:1] in lines
            problem = f"step {step}: {error}" if step else str(error)
            raise self.file.error(problem, *(() if is_inherited else at), *key) from None

    def _of_file(self, spec: RunSpec) -> RunSpec:
        """A source of data that the command line replaces needn't exist."""
        has_bare = any(FIELDS[name].group == "data" for name in self.typed.stated)
        replaced = {*self.typed.named_data, *([""] if has_bare else [])}
        data = {n: self.resolve(v, spec.folder) for n, v in spec.data.items() if n not in replaced}
        return self._fitted(as_a_shell_reads_it(spec.updated(data=data)), spec.folder)

    def _fitted(self, spec: RunSpec, folder: Path) -> RunSpec:
        return fitted_to(
            self.bundle, self.definitions, spec, folder=folder, is_local=self.site.is_local
        )

    def _replacing(self, spec: RunSpec) -> RunSpec:
        """The command line's values for names that the step has."""
        by_name = (n for n in self.typed.stated if isinstance(FIELDS[n].kind, kinds.Assignments))
        found = {
            field: {
                n: v for n, v in getattr(self.typed, field).items() if n in getattr(spec, field)
            }
            for field in by_name
        }
        return RunSpec(**{field: values for field, values in found.items() if values})
