"""Reads a pip requirements file for what must travel with it, and for what can't be installed."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cuda_farm.core.environment_files import PROJECT_FILE
from cuda_farm.core.errors import FarmError

MAX_BYTES = 2**22
MAX_FILES = 100
_OPTION = re.compile(
    r"(?:-([rcfe])|--(r)equirement|--(c)onstraint|--(f)ind-links|--(e)ditable)[\s=]*(.+)"
)
_ARCHIVE = re.compile(r"\.(whl|zip|gz|bz2)(\[.*\])?$")
# `pip freeze` names the folder in which conda's package was built.
_BUILT_BY_CONDA = re.compile(r"file:///(croot|.*(conda-bld|feedstock_root|/croot))/")
# Each of these pins a PyTorch of its own, and was compiled against pip's build of it.
_WITH_OWN_PYTORCH = ("torchvision", "torchaudio", "vllm", "xformers")


@dataclass
class PipFile:
    """`needed` maps each file or folder that it names to whether git's rules apply in it."""

    needed: dict[Path, bool] = field(default_factory=dict)
    has_own_pytorch: bool = False
    _read: set[Path] = field(default_factory=set)

    def read(self, path: Path, *, cwd: Path) -> None:
        """pip takes a package's path from `cwd`, and that of another file from this one's."""
        if path.resolve() in self._read:
            return
        self._read.add(path.resolve())
        if path.stat().st_size > MAX_BYTES or len(self._read) > MAX_FILES:
            raise FarmError(
                f"{path}: larger than {MAX_BYTES >> 20} MiB, or one of over {MAX_FILES} files that "
                "include each other. Is it the right file?"
            )
        content = path.read_bytes()  # PowerShell's `>` writes UTF-16, which pip and uv read
        text = content.decode(json.detect_encoding(content), errors="replace")
        self.read_lines(re.sub(r"\\\r?\n", " ", text).splitlines(), path, cwd=cwd)

    def read_lines(self, lines: Iterable[str], file: Path, *, cwd: Path) -> None:
        for whole in lines:
            line = re.sub(r"(^|\s)#.*", "", whole).strip()
            try:
                self._read_line(line, file, cwd)
            except ValueError as error:
                raise FarmError(f"{file}: `{line[:200]}`: {error}") from None

    def _read_line(self, line: str, file: Path, cwd: Path) -> None:
        if option := _OPTION.fullmatch(line):
            letter, target = next(filter(None, option.groups())), option[6].strip("'\"")
            if letter == "e":
                self._package_at(target, cwd)
            elif path := _local(target, file.parent):
                self._other_file(path, is_folder=letter == "f", cwd=cwd)
        elif _BUILT_BY_CONDA.search(line):
            raise ValueError(
                "names a folder that only conda's builders had. Write the file with `pip list "
                "--format=freeze`, or give an environment.yml."
            )
        elif line and not line.startswith("-") and "${" not in line:
            self._requirement(line.partition(" --")[0].strip(), cwd)

    def _other_file(self, path: Path, *, is_folder: bool, cwd: Path) -> None:
        if is_folder:  # pip goes on without it
            self.needed |= {path: False} if path.exists() else {}
        elif not path.is_file():
            raise ValueError(f"{path} doesn't exist. Check the path.")
        else:
            self.needed[path] = False
            self.read(path, cwd=cwd)

    def _requirement(self, text: str, cwd: Path) -> None:
        if re.match(r"[.~/]|file:|[\w.-]+/", text) or ("@" not in text and _ARCHIVE.search(text)):
            self._package_at(text.partition(";")[0].strip(), cwd)
        elif re.match(r"[\w.-]+=[^=]", text):
            raise ValueError("pip needs `==`. For conda's packages, give an environment.yml.")
        elif re.fullmatch(r"[\w.:-]+(\s+[\w.-]+)+|[\w.-]+:", text):
            raise ValueError("not a requirement. Write one package a line, as in numpy==2.1.")
        with suppress(InvalidRequirement):  # an address, or a form that only the installers know
            wanted = Requirement(text)
            name, is_capped = (
                canonicalize_name(wanted.name),
                any(each.operator not in (">", ">=") for each in wanted.specifier),
            )
            is_own = name == "torch" and (is_capped or bool(wanted.url))
            self.has_own_pytorch |= is_own or name in _WITH_OWN_PYTORCH
            if wanted.url:
                self._package_at(wanted.url, cwd)

    def _package_at(self, target: str, cwd: Path) -> None:
        if not (path := _local(re.sub(r"\[[\w, -]*\]$|#.*", "", target), cwd)):
            return
        if not path.exists():
            raise ValueError(f"{path} doesn't exist. Paths start in {cwd}.")
        if path.is_dir() and not any(
            (path / name).is_file() for name in (PROJECT_FILE, "setup.py")
        ):
            raise ValueError(f"{path} has no {PROJECT_FILE} or setup.py. Paths start in {cwd}.")
        self.needed[path] = True


def _local(target: str, start: Path) -> Path | None:
    """None for an address, and for an absolute path, which may be one on the worker."""
    text = unquote(target.removeprefix("file:")) if target.startswith("file:") else target
    if re.match(r"[\w+]+:|[/~$]|\S+\s*@", text) or "${" in text:
        return None
    return Path(os.path.normpath(start / text))
