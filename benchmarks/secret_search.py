"""What looking for secrets adds to planning, and how many ordinary files it takes for one."""

import os
import random
import shutil
import sysconfig
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.projects import medians
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.jobs.planning.uploads import code_folder
from tests.plans import plan

FILES = 10_000


def installed_files() -> list[Path]:
    """Real source, settings, data and libraries, in their real sizes."""
    paths = Path(sysconfig.get_path("purelib")).rglob("*")
    return sorted(path for path in paths if path.suffix != ".pyc" and path.is_file())


def no_secret(path: Path) -> None:
    return None


def seconds_to_plan(root: Path, *, looks: bool) -> float:
    with nullcontext() if looks else mock.patch.object(code_folder, "secret_in_file", no_secret):
        start = time.perf_counter()
        plan(command=["true"], folder=root, output=root.with_name("out"))
        return time.perf_counter() - start


def main() -> None:
    files = installed_files()
    taken = [path for path in files if looks_like_credentials(path)]
    print(f"Of {len(files):,} installed files, {len(taken)} are taken for secrets", *taken)

    folder = Path(tempfile.mkdtemp(dir="/var/tmp")).resolve()
    os.environ |= {"XDG_CACHE_HOME": str(folder / "cache"), "XDG_CONFIG_HOME": str(folder)}
    small = [path for path in files if path.stat().st_size < 2**22 and path not in taken]
    root, sample = folder / "code", random.Random(0).sample(small, FILES)
    try:
        for number, path in enumerate(sample):
            (place := root / f"part{number // 25}").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, place / f"file{number}{path.suffix}")
        without, looking = medians(
            *(partial(seconds_to_plan, root, looks=x) for x in (False, True))
        )
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    mib = sum(path.stat().st_size for path in sample) / 2**20
    print(
        f"Planning {FILES:,} files of {mib:.0f} MiB: {without:.2f} s, and {looking:.2f} s with a "
        f"look for secrets: {looking / without:.2f}x, {looking - without:.2f} s more"
    )


if __name__ == "__main__":
    main()
