"""Times the synthesis of the default farm against that of an empty CDK app."""

import sys
from pathlib import Path

from benchmarks.timing import median_seconds

TARGET = 1.3
EMPTY_APP = "import aws_cdk as cdk; app = cdk.App(); cdk.Stack(app, 'Empty'); app.synth()"
APP = Path(__file__).parents[1] / "app.py"


def main() -> None:
    for label, variables in (
        ("each as shipped", {}),  # CDK's validator is on in an empty app, and off in ours
        ("validator on in both", {"CDK_VALIDATION": "true"}),
        ("validator off in both", {"CDK_VALIDATION": "false"}),
    ):
        empty, ours = median_seconds(
            [sys.executable, "-c", EMPTY_APP],
            [sys.executable, str(APP)],
            rounds=7,
            variables=variables | {"CDK_OUTDIR": "cdk.out"},
        )
        print(
            f"{label}: empty app {empty:.2f} s, cuda-farm {ours:.2f} s, "
            f"ratio {ours / empty:.2f} (target {TARGET})"
        )


if __name__ == "__main__":
    main()
