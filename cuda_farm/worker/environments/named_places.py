"""Where, on this host, the program finds each file or folder that its job names."""

import os
import shutil
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from cuda_farm.core.cache import cache_root
from cuda_farm.core.contents import files_under, hash_of_listing, listing_of
from cuda_farm.core.errors import FarmError
from cuda_farm.core.named_paths import NamedPath
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.worker.environments.work_folders import WorkFolder

# Looking through more would delay the end of each trial by minutes.
MAX_WATCHED_FILES = 200_000
MAX_CLOCK_SKEW_NS = 60 * 10**9  # of a file server


class NamedPlaces:
    def __init__(self, paths: Sequence[NamedPath] = (), *, is_on_farm: bool = False) -> None:
        self._is_on_farm = is_on_farm
        self.more_links: dict[str, str] = {}  # which an earlier step made in the project
        self._in_place = [each for each in paths if _is_used_in_place(each)]
        used = set(map(id, self._in_place))
        self._placed = [each for each in paths if each["place"] and id(each) not in used]
        caches = (each for each in paths if each["role"] == "cache" and not each["place"])
        self._lacking_caches = [each for each in caches if not os.access(each["at_home"], os.W_OK)]

    @property
    def in_place(self) -> list[Path]:
        return [Path(each["at_home"]) for each in self._in_place]

    @property
    def inputs_of_host(self) -> list[tuple[str, Path]]:
        """Those whose contents the client hasn't seen."""
        unseen = (each for each in self._in_place if self._is_on_farm and not each["listing"])
        return [(e["at_home"], Path(e["at_home"])) for e in unseen if e["role"] != "output"]

    def lay_out(self, work: WorkFolder) -> None:
        links = {each["place"]: each["at_home"] for each in self._in_place if not _is_apart(each)}
        work.link(self.more_links | links)

    def replacements(self, work: WorkFolder) -> dict[str, str]:
        """For each absolute path as it was written, the one to give the program."""
        paths = [(each, each["at_home"]) for each in self._in_place]
        paths += [(each, str(work.place_of(each["place"]))) for each in self._placed]
        for each in self._lacking_caches:
            paths.append(
                (each, str(cache_root().with_name("cuda-farm-named") / each["at_home"].lstrip("/")))
            )
        return {text: path for each, path in paths for text in each["texts"]}

    def collect(self, work: WorkFolder, *, since_ns: int, output_dir: Path) -> Iterator[str]:
        """Copies what was written in place among the trial's files, and says what it can't."""
        for each in self._in_place:
            top = Path(each["at_home"])
            files = list(islice(files_under(top, without=output_dir), MAX_WATCHED_FILES + 1))
            if files[MAX_WATCHED_FILES:]:
                yield f"{top} has too many files to look through. What was written there stays."
                continue
            latest_ns = time.time_ns() + MAX_CLOCK_SKEW_NS
            new = (name for name, _, at in files if since_ns <= at < latest_ns)
            for name in (name for name in new if not looks_like_credentials(top / name)):
                copy = work.place_for_copies(top) / name
                try:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.unlink(missing_ok=True)
                    shutil.copy2(top / name, copy)
                except OSError as error:
                    copy.unlink(missing_ok=True)
                    yield f"{top / name} stays where it is, and can't be copied: {error.strerror}."


def _is_apart(named: NamedPath) -> bool:
    return not named["place"] or WorkFolder.is_outside(named["place"])


def _is_used_in_place(named: NamedPath) -> bool:
    path = Path(named["at_home"])
    match named["in_place"]:
        case "always" if not os.path.exists(path):  # noqa: PTH110
            raise FarmError(
                f"{path} wasn't sent, and this machine doesn't have it. Put it there, or send it "
                f"with --include {path}."
            )
        case "if there":
            return next(files_under(path), None) is not None
        case "if same":
            return hash_of_listing(listing_of(path)) == named["listing"]
    return named["in_place"] == "always"
