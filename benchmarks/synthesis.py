"""Times the synthesis of the default farm against that of an empty CDK app."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 7
TARGET = 1.3
EMPTY_APP = "import aws_cdk as cdk; app = cdk.App(); cdk.Stack(app, 'Empty'); app.synth()"
APP = Path(__file__).parents[1] / "app.py"


def seconds(arguments: list[str], variables: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | variables | {"CDK_OUTDIR": folder}
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments], env=env, cwd=folder, capture_output=True, check=True
        )
        return time.perf_counter() - start


def main() -> None:
    for label, variables in (
        ("each as shipped", {}),  # CDK's validator is on in an empty app, and off in ours
        ("validator on in both", {"CDK_VALIDATION": "true"}),
        ("validator off in both", {"CDK_VALIDATION": "false"}),
    ):
        # Interleaved, and the first round only warms the caches.
        rounds = [
            (seconds(["-c", EMPTY_APP], variables), seconds([str(APP)], variables))
            for _ in range(ROUNDS + 1)
        ][1:]
        empty, ours = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{label}: empty app {empty:.2f} s, cuda-farm {ours:.2f} s, "
            f"ratio {ours / empty:.2f} (target {TARGET})"
        )


if __name__ == "__main__":
    main()
