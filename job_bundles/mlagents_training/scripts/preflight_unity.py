"""What `cuda-farm run` checks before it submits. It needs nothing of ML-Agents."""

import sys
from pathlib import Path

from cuda_farm.worker.program import run_program, sweep_values
from farm_unity.build import find_player
from farm_unity.trainer_file import check_named_files, read_trainer_file

MOST_TRIALS_CHECKED = 100


def main(parameters: dict[str, str]) -> None:
    find_player(parameters)
    code = Path(parameters["CodeDir"]) if parameters["CodeDir"] else None
    for values in sweep_values(parameters)[:MOST_TRIALS_CHECKED]:
        check_named_files(read_trainer_file(parameters, values), code)


if __name__ == "__main__":
    sys.exit(run_program(main))
