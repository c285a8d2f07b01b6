"""What `cuda-farm run` checks before it submits. It needs nothing of ML-Agents."""

import sys
from pathlib import Path

from cuda_farm.spec.sweep import read_sweep, typed
from cuda_farm.worker.program import run_program
from farm_unity.build import find_player
from farm_unity.trainer_file import check_named_files, read_trainer_file

MOST_TRIALS_CHECKED = 100


def main(parameters: dict[str, str]) -> None:
    find_player(parameters)
    sweep = read_sweep(Path(parameters["SweepFile"]) if parameters["SweepFile"] else None)
    code = Path(parameters["CodeDir"]) if parameters["CodeDir"] else None
    for trial in sweep.trials[:MOST_TRIALS_CHECKED]:
        check_named_files(read_trainer_file(parameters, typed(trial.values)), code)


if __name__ == "__main__":
    sys.exit(run_program(main))
