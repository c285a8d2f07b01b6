"""Fails the job if an earlier step found the capture unusable. It runs on any Python 3."""

import sys
from pathlib import Path

from farm_splat.layout import PROBLEM

if __name__ == "__main__":
    problem = Path(sys.argv[1], PROBLEM)
    if problem.exists():
        sys.stdout.buffer.write(b"openjd_fail: " + problem.read_bytes() + b"\n")
        sys.exit(1)
