"""What `cuda-farm run` checks before it submits. It needs nothing of ML-Agents."""

import sys
from pathlib import Path

from cuda_farm.worker.program import run_program
from cuda_farm.worker.sweep import read_sweep, typed
from farm_unity.build import find_player
from farm_unity.trainer_file import read_trainer_file


def main(parameters: dict[str, str]) -> None:
    find_player(parameters)
    sweep = read_sweep(Path(parameters["SweepFile"]) if parameters["SweepFile"] else None)
    read_trainer_file(parameters, typed(sweep.trials[0].values))


if __name__ == "__main__":
    sys.exit(run_program(main))
