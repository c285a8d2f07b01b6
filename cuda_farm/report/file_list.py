"""Lists a trial's files for a page: what matters first, and nothing left out unsaid."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from cuda_farm.core.console import counted, size_text
from cuda_farm.core.layout import LOG

_RESULTS = (
    ".html",
    ".ipynb",
    ".safetensors",
    ".pt",
    ".pth",
    ".ckpt",
    ".onnx",
    ".zip",
    ".keras",
    ".h5",
    ".ply",
)
# A folder with more files is one entry.
FOLDER_FILES_SHOWN = 5


@dataclass(frozen=True)
class FileList:
    entries: list[tuple[str, str]]  # a path, and its size or contents
    left_out: int


def file_list(sizes: Mapping[str, int], *, at_most: int) -> FileList:
    tops = Counter(name.partition("/")[0] for name in sizes if "/" in name)
    totals: Counter[str] = Counter()
    for name, size in sizes.items():
        top = name.partition("/")[0]
        totals[f"{top}/" if tops[top] > FOLDER_FILES_SHOWN else name] += size
    families = Counter(re.sub(r"\d+", "", name) for name in totals)

    def place(name: str) -> tuple[bool, bool, bool, list[str]]:
        is_one_of_many = families[re.sub(r"\d+", "", name)] > 2
        is_result = PurePosixPath(name).suffix.lower() in _RESULTS or name.endswith("/")
        in_order = [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
        return is_one_of_many, not is_result, name != LOG, in_order

    names = sorted(totals, key=place)
    entries = [
        (
            name,
            f"{counted(tops[name[:-1]], 'file')}, " * name.endswith("/") + size_text(totals[name]),
        )
        for name in names[:at_most]
    ]
    return FileList(entries, len(names) - len(entries))
