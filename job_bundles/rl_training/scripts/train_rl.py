"""The program of the rl_training bundle. Its arguments are the bundle's parameters."""

import sys

from cuda_farm.worker.program import run_program
from farm_rl.request import read_request


def main(parameters: dict[str, str]) -> None:
    request = read_request(parameters)  # before PyTorch's seconds of import
    from farm_rl.training import train

    train(request)


if __name__ == "__main__":
    sys.exit(run_program(main))
