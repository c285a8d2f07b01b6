"""What `cuda-farm run` checks before it uploads a capture."""

import importlib.util
import sys

from cuda_farm.worker.program import run_program
from farm_splat.capture.source import check_trainer, read_source


def main(parameters: dict[str, str]) -> None:
    check_trainer(parameters)
    if parameters["Resume"]:
        return
    source = read_source(parameters)
    if source.video and importlib.util.find_spec("av"):
        from farm_splat.capture.video import survey

        survey(source.video)


if __name__ == "__main__":
    sys.exit(run_program(main))
