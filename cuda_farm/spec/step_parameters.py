"""How a pipeline's task gets its settings: a file for the pipeline, and a folder for each step."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

# Among a task's arguments.
PIPELINE, STEP, STEP_INPUTS = "Pipeline", "Step", "StepInputs"
# In a step's folder, the file with its parameters.
FILE = "parameters.json"
# Among those: the ones that are paths in that folder, as JSON.
PATHS = "PathsInInputs"
# The project's files and folders that lie outside its `deps`, as JSON.
OUTSIDE_DEPS = "OutsideDeps"
# What was settled at home that an earlier step may outdate, as JSON.
SETTLED = "SettledAtHome"
# The folder of this user's finished steps, for a local run.
INDEX = "FinishedSteps"


class Settled(TypedDict):
    """Paths and globs start in the step's working folder."""

    paths: dict[str, str]  # those that were read or sent as they were, by the key that names them
    globs: dict[str, list[str]]  # of `each`, by name
    absent_deps: list[str]  # which an earlier step must then write


def with_those_of_the_step(arguments: Mapping[str, str]) -> dict[str, str]:
    folder = Path(arguments[STEP_INPUTS])
    own: dict[str, str] = json.loads((folder / FILE).read_bytes())
    paths = {name: str(folder / path) for name, path in json.loads(own[PATHS]).items()}
    return {**own, **paths, **arguments}
