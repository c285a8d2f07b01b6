"""Packs the GPU tests and benchmarks into one file. `make gpu-kit` runs this."""

import argparse
import io
import json
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path

from tests.gpu_kit.libraries import library_archives
from tests.gpu_kit.order import ordered_cases
from tests.gpu_kit.project import REPOSITORY, find_cases, gather, write_scene
from tests.gpu_kit.runner.main import MANIFEST
from tests.gpu_kit.runner.unpack import LIBRARIES, PROJECT

MOST_BYTES = 62_000_000
CACHE = REPOSITORY / "dist/gpu-kit-cache"


def build(kit, *, python):
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch).resolve()
        gather(project)
        cases = ordered_cases(find_cases(project))
        write_scene(project)
        libraries = library_archives(REPOSITORY / "constraints.txt", python=python, cache=CACHE)
        pack(kit, project=project, cases=cases, libraries=libraries, python=python)
    print(f"{kit}: {len(cases)} cases for Python {python}, {kit.stat().st_size / 1e6:.1f} MB")


def pack(kit, *, project, cases, libraries, python):
    kit.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(kit, "w") as archive:
        archive.writestr("__main__.py", "from runner.main import main\n\nmain()\n")
        for path in sorted(Path(__file__).with_name("runner").glob("*.py")):
            archive.write(path, f"runner/{path.name}")
        manifest = {"python": python, "cases": [asdict(case) for case in cases]}
        archive.writestr(MANIFEST, json.dumps(manifest, indent=1))
        archive.writestr(PROJECT, _compressed(project))
        for name, path in libraries.items():
            archive.write(path, f"{LIBRARIES}{name}.tar.xz")
    if (size := kit.stat().st_size) > MOST_BYTES:
        kit.unlink()
        sys.exit(
            f"The kit would take {size / 1e6:.1f} MB, and the limit is {MOST_BYTES / 1e6:.0f} MB. "
            "Leave something out in tests/gpu_kit/libraries.py."
        )


def _compressed(folder):
    """With no dates or owners, so that packing the same files again keeps their results."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as tar:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = path.stat().st_size
            tar.addfile(member, io.BytesIO(path.read_bytes()))
    return content.getvalue()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="dist/gpu-kit.pyz")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    options = parser.parse_args()
    # As pytest does for the tests, whose helpers make the scene.
    sys.path += map(str, REPOSITORY.glob("job_bundles/*/scripts"))
    build(options.output, python=options.python)
