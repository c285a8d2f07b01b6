"""What `cuda-farm run` checks before it submits. It needs none of the training libraries."""

import importlib.util
import sys

from cuda_farm.worker.program import run_program, sweep_values
from farm_rl.request import read_request


def main(parameters: dict[str, str]) -> None:
    requests = [read_request(parameters, values) for values in sweep_values(parameters)]
    # The user's own code and packages may register environments, and aren't run here.
    is_stock = not parameters["CodeDir"] and not parameters["Requirements"]
    if is_stock and all(map(importlib.util.find_spec, ("gymnasium", "ale_py"))):
        from farm_rl.registry import find_env

        for env_id in {request.env for request in requests}:
            find_env(env_id)


if __name__ == "__main__":
    sys.exit(run_program(main))
