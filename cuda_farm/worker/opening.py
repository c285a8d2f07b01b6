"""Creates a task's run in the store, with a stamp that says which finished trials count for it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.contents import Contents
from cuda_farm.core.errors import FarmError
from cuda_farm.core.records import Work
from cuda_farm.spec.at_home import AtHome
from cuda_farm.spec.run_spec import CONTENTS, STORED_SPEC, RunSpec
from cuda_farm.spec.stored import stored_spec_of_task
from cuda_farm.spec.sweep import Sweep
from cuda_farm.store.run import Run, home_of_this_task
from cuda_farm.store.store import Store
from cuda_farm.worker import fingerprint
from cuda_farm.worker.environments.data_places import JobData
from cuda_farm.worker.environments.named_places import NamedPlaces
from cuda_farm.worker.environments.preparation import environment_versions


@dataclass(frozen=True, kw_only=True)
class Opening:
    spec: RunSpec
    sweep: Sweep
    parameters: Mapping[str, str]
    run_id: str
    is_on_farm: bool
    output_dir: Path
    named: NamedPlaces
    data: JobData

    def open(self) -> Run:
        stamp, home = (
            fingerprint.stamp_of(self.spec, self.run_id),
            home_of_this_task(self.output_dir),
        )
        self.store_spec(run := Run.create(home, stamp, continues=self._resumed(home)))

        def find() -> Work:
            spec = self.spec.updated(contents=self.contents)
            return fingerprint.work_of_run(spec, run, self.parts_found(), self.versions(run))

        stamp["work"] = fingerprint.key_of(run.agree_on_work(find), self.spec)
        if fingerprint.takes_older_results(self.spec, run):
            stamp["takes_older"] = True
        return run

    @property
    def contents(self) -> Contents:
        """What the client has hashed."""
        return Contents(json.loads(self.parameters.get(CONTENTS, "{}")))

    def parts_found(self) -> Contents:
        spec = self.spec.updated(contents=self.contents)
        return fingerprint.parts_found(
            spec, self.sweep, named=self.named, data=self.data, output_dir=self.output_dir
        )

    def versions(self, run: Run) -> Contents:
        home = AtHome.from_parameters(self.parameters)
        return environment_versions(self.spec, home, agree=run.agree_on, is_on_farm=self.is_on_farm)

    def store_spec(self, run: Run) -> None:
        from_client = json.loads(self.parameters.get(STORED_SPEC, "null"))
        run.write_spec(from_client or dict(stored_spec_of_task(self.spec, self.parameters)))

    def _resumed(self, home: Store) -> Run | None:
        """Resume is a run's ID or, for a local run, also an output folder."""
        if not (resume := self.spec.resume):
            return None
        is_folder = not self.is_on_farm and Path(resume).is_dir()
        if (
            earlier := Run.in_folder(Path(resume).resolve())
            if is_folder
            else Run.open(home, resume)
        ):
            return earlier
        raise FarmError(
            f"Resume = {resume}: there is no earlier run. Give the ID of a job of this queue or, "
            "for a local run, its output folder."
        )
