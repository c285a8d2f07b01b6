"""Small projects, written as people write them, and where their packages come from offline."""

import itertools
import os
import subprocess
import textwrap
import zipfile

from uv import find_uv_bin

from cuda_farm.core.conda import MIRROR_VARIABLE
from tests.rehearsal.conda_tools import MIRROR
from tests.rehearsal.worker.host import WHEELS

OFFLINE = {
    "PIP_CONFIG_FILE": os.devnull,
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": WHEELS.as_uri(),
    MIRROR_VARIABLE: MIRROR.as_uri(),
}
PYPROJECT = """
    [build-system]
    requires = ["setuptools", "setuptools-scm"]
    build-backend = "setuptools.build_meta"

    [project]
    name = "lab"
    dynamic = ["version"]
    requires-python = ">=3.10"
    dependencies = ["tiny"]
    optional-dependencies = {plots = ["other"]}
    scripts = {lab-train = "lab.train:main"}

    [tool.setuptools_scm]
    fallback_version = "0.1"
    [tool.uv]
    find-links = ["wheels"]
"""


SCRIPTS = """
    [project]
    name = "scripts"
    version = "1"
    dependencies = ["{}"]
    [tool.uv]
    find-links = ["wheels"]
"""
_SECONDS = itertools.count(1_700_000_000)


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return root


def write_wheel(folder, version, *, name="tiny", needs=(), files=None):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    contents = (files or {f"{name}.py": f"VERSION = '{version}'"}) | {
        f"{info}/METADATA": "\n".join([*about, *(f"Requires-Dist: {each}" for each in needs)]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in contents.items():
            wheel.writestr(member, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{member},,\n" for member in contents))
    return path


def git(root, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    # `git describe` miscounts where commits share a second, so each gets one of its own.
    env = os.environ | {"GIT_COMMITTER_DATE": f"@{next(_SECONDS)} +0000"}
    command = ["git", *identity, *arguments]
    return subprocess.check_output(command, cwd=root, env=env, text=True).strip()


def commit(root, files=None, *, tag=None):
    write_files(root, files or {})
    if not (root / ".git").exists():
        git(root, "init", "--quiet", "--initial-branch=main")
    git(root, "add", "--all")
    git(root, "commit", "--quiet", "--allow-empty", "--message=A change")
    if tag:
        git(root, "tag", "--annotate", tag, "--message=A release")
    return git(root, "rev-parse", "HEAD")


def lock(root):
    command = [find_uv_bin(), "lock", "--quiet", "--no-index", "--no-cache", "-f", WHEELS]
    subprocess.run(command, cwd=root, check=True)
