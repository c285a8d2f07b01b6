"""The folders that a program finds at home, and whose files stay behind."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.code_files import is_clutter, is_environment
from cuda_farm.core.layout import holds_run
from cuda_farm.jobs.planning.uploads.code_folder import CodeFolder

MAX_INNER_FOLDERS = 1000
# Empty, these would pass for an installed package, a cache that is filled or a save.
_MISLEADING = re.compile(
    r".*\.(egg|dist)-info$|node_modules$|site-packages$|\.(tox|nox|eggs|cache|cuda-farm)$"
    r"|.*((checkpoint|ckpt|step|epoch|iter)[-_=]?\d|\d{6}|\d{4}-\d\d-\d\d)|(models|datasets)--",
    re.IGNORECASE,
)


def folders_left_out(code: CodeFolder) -> Iterator[Path]:
    """From the root. Of those inside a left-out folder, the nearest to its top come first."""
    with_files = {path.parent for path in code.sizes}
    yield from {path.parent for path in (*code.left_out, *code.credentials)} - with_files
    waiting, inner = deque(code.left_out), 0
    while waiting:
        if not _is_plain_folder(code.root / (folder := waiting.popleft())):
            continue
        yield folder
        with suppress(OSError), os.scandir(code.root / folder) as items:
            for item in items:
                if (inner := inner + item.is_dir(follow_symlinks=False)) > MAX_INNER_FOLDERS:
                    break
                waiting += [folder / item.name] * item.is_dir(follow_symlinks=False)


def _is_plain_folder(path: Path) -> bool:
    if not os.path.isdir(path) or _MISLEADING.match(path.name) or not path.name.isprintable():  # noqa: PTH112
        return False
    with suppress(OSError):
        return not (is_clutter(path) or is_environment(path) or holds_run(path))
    return False
