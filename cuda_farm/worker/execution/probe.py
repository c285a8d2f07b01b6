"""Run by a program's own Python, 3.7 or later, to print what it has. It imports no library."""

from __future__ import annotations

import json
import os
import platform
import re
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

MODULES = (
    "torch",
    "triton",
    "mpi4py",
    "jax",
    "tensorflow",
    "cupy",
    "papermill",
    "ipykernel",
    "pip",
)


def folder_of(module: str) -> str:
    spec = find_spec(module)
    return str(Path(spec.origin).parent) if spec and spec.origin else ""


def text_of(folder: str, name: str) -> str:
    file = Path(folder, name)
    return file.read_text(errors="replace") if folder and file.is_file() else ""


def torch_build(folder: str) -> str:
    """A CUDA version, `hip`, `xpu` or `cpu`. It is empty where the files don't say."""
    text = text_of(folder, "version.py")
    built: dict[str, str] = dict(re.findall(r"(?m)^(cuda|hip|xpu)\b.*= *['\"]?([\w.]+)", text))
    if built.get("cuda") != "None":
        return built.get("cuda", "")
    return next((kind for kind, version in built.items() if version != "None"), "cpu")


def torch_architectures(folder: str) -> list[str]:
    """As `torch.cuda.get_arch_list()` gives them, which takes seconds to import."""
    header = text_of(folder, "include/ATen/cuda/CUDAConfig.h")
    codes = " ".join(re.findall(r"code=(\[.*?\]|\w+)", header))
    return list(dict.fromkeys(re.findall(r"\b(?:sm|compute)_\d\d+[a-z]?\b", codes)))


def versions_in(site_folders: list[str]) -> dict[str, str]:
    """The first folder that has a package is the one that Python imports it from."""
    records = (p for folder in site_folders[::-1] for p in Path(folder).glob("*-*.dist-info"))
    pairs = (record.stem.split("-", 1) for record in records)
    return dict(
        sorted({name.lower().replace("_", "-"): version for name, version in pairs}.items())
    )


def import_folders(site_folders: list[str]) -> list[str]:
    """setuptools finds an editable package in a project's top folder without a path."""
    folders = [path for path in sys.path if path and path not in site_folders]
    for site_folder in site_folders:
        for record in Path(site_folder).glob("*.dist-info/direct_url.json"):
            text = record.read_text(errors="replace")
            found = re.search(r'"editable": *true', text) and re.search(r'"file://(.*?)"', text)
            if found and not any(path.startswith(unquote(found[1])) for path in folders):
                folders.append(unquote(found[1]))
    return folders


def main() -> None:
    folders = {name: folder_of(name) for name in MODULES}
    commands = {name: shutil.which(name) for name in ("mpiexec", *sys.argv[1:])}
    site_folders = [path for path in sys.path if path.endswith("-packages")]
    facts = {
        "python": sys.executable,
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "python_path": os.environ.get("PYTHONPATH", ""),
        "site_folders": site_folders,
        "import_folders": import_folders(site_folders),
        "packages": versions_in(site_folders),
        "has_headers": Path(sysconfig.get_paths()["include"], "Python.h").is_file(),
        "modules": {name: folder for name, folder in folders.items() if folder},
        "commands": {name: path for name, path in commands.items() if path},
        "torch_build": torch_build(folders["torch"]),
        "torch_architectures": torch_architectures(folders["torch"]),
    }
    print("\n" + json.dumps(facts))


if __name__ == "__main__":
    main()
