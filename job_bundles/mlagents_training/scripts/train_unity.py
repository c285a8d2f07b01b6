"""The program of the mlagents_training bundle. Its arguments are the bundle's parameters."""

import sys

from cuda_farm.worker.program import run_program, trial_values
from farm_unity.build import find_player
from farm_unity.environment import enter_trainer_environment
from farm_unity.trainer_file import read_trainer_file


def main(parameters: dict[str, str]) -> None:
    player = find_player(parameters)
    config = read_trainer_file(parameters, trial_values())
    enter_trainer_environment(parameters["CondaPackages"].split())
    from farm_unity.training import train

    train(player, config, parameters)


if __name__ == "__main__":
    sys.exit(run_program(main))
