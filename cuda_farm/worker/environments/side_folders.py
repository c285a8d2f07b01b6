"""A trial's own temporary folder and, on a worker, its own `~`, so that what it writes is kept."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.code_files import is_environment
from cuda_farm.core.file_kinds import RANDOM_NAME, is_named_as_save, is_watched
from cuda_farm.core.files import Version, empty, scan
from cuda_farm.core.layout import HOME, TEMPORARY
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.worker.environments.changes import Changes, ChangeTracker

# Every trial shares these with the worker's own home, as it does whatever is already there.
HOME_CACHES = (
    *(".cache", ".config", ".keras", ".local", ".nv", ".triton"),
    *("gensim-data", "nltk_data", "scikit_learn_data", "seaborn-data", "tensorflow_datasets"),
)
# What libraries and launchers keep in the temporary folder.
_LIBRARY_SCRATCH = re.compile(
    r"(pymp|pip|uv|torchelastic|torchinductor|torch[-_]shm|ipykernel|ompi|prte|hydra|matplotlib"
    r"|joblib|wandb|apptainer|__autograph)[-_.]|ray$|.*cache(s|_dir)?$",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(r"(?<![a-z])(token|secrets?|passwords?|credentials?|api_?key)(\.\w+)?$")
# More than this under one name in the temporary folder is unpacked data, and isn't stored.
MAX_TEMPORARY_FILES, MAX_TEMPORARY_BYTES = 10_000, 10 * 2**30


class SideFolder:
    """Hidden files at its top, caches and credentials are never among its changes."""

    area: str
    variable: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tracker = ChangeTracker(
            path, f"{self.area}/".__add__, is_watched=is_watched, is_left_out=self._is_left_out
        )

    def clear(self) -> None:
        empty(self.path)
        self.path.chmod(0o700)

    def changes(self, *, is_quick: bool = False) -> Changes:
        return self._tracker.changes(is_quick=is_quick)

    def watched(self, open_paths: Collection[Path] = ()) -> dict[str, Version]:
        return self._tracker.watched(open_paths)

    def _is_left_out(self, relative: str, is_folder: bool) -> bool:
        path = self.path / relative
        if is_folder and is_environment(path):
            return True
        is_secret = not is_folder and _SECRET_NAME.search(path.name.lower())
        return relative.startswith(".") or bool(is_secret) or looks_like_credentials(path)


class Home(SideFolder):
    area, variable = HOME, "HOME"

    def __init__(self, path: Path, *, shared: Path) -> None:
        super().__init__(path)
        self._shared, self._linked = shared, set[str]()

    def clear(self) -> None:
        super().clear()
        for name in HOME_CACHES:
            with suppress(OSError):  # a read-only home
                (self._shared / name).mkdir(exist_ok=True)
        with suppress(OSError):
            self._linked = {path.name for path in self._shared.iterdir()}
        for name in self._linked:
            (self.path / name).symlink_to(self._shared / name)

    def _is_left_out(self, relative: str, is_folder: bool) -> bool:
        is_cache = is_folder and relative.lower().endswith(("cache", "caches", "cache_dir"))
        return relative in self._linked or is_cache or super()._is_left_out(relative, is_folder)


class Temporary(SideFolder):
    area, variable = TEMPORARY, "TMPDIR"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.too_large: set[str] = set()

    def changes(self, *, is_quick: bool = False) -> Changes:
        found, counts, sizes = super().changes(is_quick=is_quick), Counter[str](), Counter[str]()
        for name, version in found.files.items():
            top = name.split("/")[1]
            counts[top] += 1
            sizes[top] += 0 if is_named_as_save(name) else version.size
        for top, count in counts.items():
            if count > MAX_TEMPORARY_FILES or sizes[top] > MAX_TEMPORARY_BYTES:
                self.too_large.add(top)
                found = found.without(f"{TEMPORARY}/{top}")
        return found

    def left_behind(self) -> dict[str, Version]:
        """All but the libraries' own, whether or not it is stored."""
        return scan(self.path, skip=lambda folder: bool(_LIBRARY_SCRATCH.match(folder)))

    def _is_left_out(self, relative: str, is_folder: bool) -> bool:
        """No program finds a file with a random name again, and it may well hold a secret."""
        return (
            relative in self.too_large
            or ("/" not in relative and bool(_LIBRARY_SCRATCH.match(relative)))
            or (not is_folder and bool(RANDOM_NAME.match(relative.rpartition("/")[2])))
            or super()._is_left_out(relative, is_folder)
        )
