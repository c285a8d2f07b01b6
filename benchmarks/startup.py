"""Times `cuda-farm --help` against `deadline --help`."""

import sys
from pathlib import Path

from benchmarks.timing import median_seconds

TARGET = 0.3


def main() -> None:
    commands = [
        [str(Path(sys.executable).with_name(name)), "--help"] for name in ("deadline", "cuda-farm")
    ]
    peer, ours = median_seconds(
        *commands, rounds=15, variables={"DEADLINE_CLOUD_TELEMETRY_OPT_OUT": "true"}
    )
    print(
        f"--help: deadline {peer:.3f} s, cuda-farm {ours:.3f} s, "
        f"ratio {ours / peer:.2f} (target {TARGET})"
    )


if __name__ == "__main__":
    main()
