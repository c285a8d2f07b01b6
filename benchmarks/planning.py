"""What comparing a run's data by its whole contents costs, the first time and afterwards.

Usage: python -m benchmarks.planning [GB]. It writes that much data to the temporary folder.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.projects import medians
from tests.plans import plan
from tests.projects import commit

FILE_BYTES = 10**6


def write_data(folder: Path, count: int) -> None:
    block = os.urandom(FILE_BYTES)
    for number in range(count):
        (path := folder / str(number // 1000) / f"{number}.bin").parent.mkdir(exist_ok=True)
        path.write_bytes(number.to_bytes(4) + block[4:])
        os.utime(path, (10**9, 10**9))


def seconds_to_plan(**keywords: object) -> float:
    started = time.perf_counter()
    plan("train.py", **keywords)
    return time.perf_counter() - started


def main(gigabytes: float = 20) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = f"{folder}/settings"
        (data := Path(folder, "data")).mkdir()
        write_data(data, count := int(gigabytes * 10**9 / FILE_BYTES))
        commit(project := Path(folder, "project"), {"train.py": ""})
        os.chdir(project)
        ways: dict[str, dict[str, object]] = {
            "--data": {"data": str(data)},
            "an argument, locally": {"args": [str(data)], "is_local": True},
            "an argument, for the farm": {"args": [str(data)]},
        }
        first = seconds_to_plan(**ways["--data"])
        print(f"{gigabytes:g} GB in {count:,} files. The first plan took {first:.1f} s.")
        for name, keywords in ways.items():
            without, again = medians(seconds_to_plan, partial(seconds_to_plan, **keywords))
            print(f"Again, with {name}: {again:.2f} s, and {without:.2f} s with no data.")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
