"""Asks the runtime which Python and packages a local step would run in."""

import json
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from cuda_farm.core.contents import Contents
from cuda_farm.jobs.planning.pipeline.steps import StepPlan
from cuda_farm.project.locations import PACKAGE

_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from cuda_farm.worker.main import main; sys.exit(main(['versions']))"
)


class LocalVersions:
    """Steps that start the same program with the same variables share one answer."""

    def __init__(self) -> None:
        self._known: dict[str, Future[Contents]] = {}
        self._pool = ThreadPoolExecutor(1)

    def of(self, step: StepPlan) -> Future[Contents]:
        spec = step.plan.spec
        what = [spec.command[0], spec.variables, spec.ways_in, spec.code_dir, spec.requirements]
        if (key := repr([*what, spec.image])) not in self._known:
            parameters = step.parameters | {"CodeDir": str(step.upload.code.root)}
            self._known[key] = self._pool.submit(_ask, parameters)
        return self._known[key]


def _ask(parameters: dict[str, str]) -> Contents:
    """Empty if the runtime can't tell. The step's task then says why."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    done = subprocess.run(
        [sys.executable, "-P", "-c", _START, str(PACKAGE.parent)],
        input=json.dumps(parameters),
        env=os.environ | {"PATH": path},  # as a local session has it
        capture_output=True,
        text=True,
        check=False,
    )
    return {} if done.returncode else dict(json.loads(done.stdout.splitlines()[-1]))
