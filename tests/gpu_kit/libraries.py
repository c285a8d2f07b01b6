"""Fetches the wheels that the kit's cases need, and repacks each as a smaller archive."""

import hashlib
import io
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# PyTorch and what it requires, such as Jinja, are the machine's. So is OpenCV, a 58 MB wheel.
NEEDED_BY = {
    "pytest": "pytest iniconfig packaging pluggy pygments",
    "the worker": "boto3 botocore jmespath nvidia-ml-py psutil python-dateutil pyyaml regex "
    "s3transfer tzdata urllib3 xxhash",
    "its ranks": "mpi4py mpich",
    "its rendering": "glfw mujoco mujoco-core pyopengl",
    "rl_training": "absl-py ale-py cloudpickle farama-notifications gymnasium numpy pillow "
    "protobuf stable-baselines3 tensorboard threadpoolctl",
    "gsplat_pipeline": "gsplat jaxtyping markdown-it-py mdurl ninja rich scipy wadler-lindig",
}
NAMES = sorted(" ".join(NEEDED_BY.values()).split())
UNUSED = re.compile(
    r"(numpy|scipy)/(.*/)?tests/"
    r"|botocore/data/(?!s3/|secretsmanager/|sts/)[^/]+/"
    r"|gsplat/.*/glm/(doc|test)/"
    r"|tensorboard/webfiles\.zip"
    r"|OpenGL/DLLS/"
)
# pip matches these exactly. The newest is the glibc that the machine must have.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{n}_x86_64" for n in range(17, 29))]


def library_archives(constraints, *, python, cache):
    """Returns the archive of each name. They are kept in `cache`, as xz takes minutes."""
    lines = constraints.read_text().splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)
    recipe = hashlib.sha256(UNUSED.pattern.encode()).hexdigest()[:8]
    archives = {name: cache / f"{name}-{pins[name]}-py{python}-{recipe}.tar.xz" for name in NAMES}
    if missing := [name for name in NAMES if not archives[name].exists()]:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
            wheels = _download([f"{name}=={pins[name]}" for name in missing], python, Path(folder))
            list(pool.map(lambda name: repack(wheels[name], archives[name]), missing))
    return archives


def repack(wheel, archive):
    """Lays the wheel out as installed, since the machine may have no pip."""
    draft = archive.with_suffix(".draft")
    with zipfile.ZipFile(wheel) as source, tarfile.open(draft, "w:xz") as target:
        for entry in source.infolist():
            name = re.sub(r"^[^/]+\.data/scripts/", "bin/", entry.filename)
            name = re.sub(r"^[^/]+\.data/\w+/", "", name)
            if entry.is_dir() or UNUSED.match(name):
                continue
            member = tarfile.TarInfo(name)
            is_program = name.startswith("bin/") or entry.external_attr >> 16 & 0o100
            member.size, member.mode = entry.file_size, 0o755 if is_program else 0o644
            member.mtime = 1  # ninja takes 0 to mean that a file is missing
            target.addfile(member, io.BytesIO(source.read(entry)))
    draft.replace(archive)


def _download(requirements, python, folder):
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    command += ["--only-binary=:all:", "--implementation=cp", f"--python-version={python}"]
    command += [f"--platform={platform}" for platform in PLATFORMS]
    subprocess.run([*command, *requirements], check=True)
    return {path.name.split("-")[0].lower().replace("_", "-"): path for path in folder.iterdir()}
