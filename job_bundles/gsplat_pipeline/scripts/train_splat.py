"""The program of the Train step. Its arguments are the bundle's parameters."""

import sys

from cuda_farm.worker.program import run_program


def main(parameters: dict[str, str]) -> None:
    from farm_splat.training.run import train

    train(parameters)


if __name__ == "__main__":
    sys.exit(run_program(main))
