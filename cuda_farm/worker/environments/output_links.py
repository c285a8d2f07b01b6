"""Makes the links among a finished trial's outputs usable once they have been delivered."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.core.files import Version, place, scan
from cuda_farm.core.layout import UNDELIVERED, area_of, delivered_name
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.worker.environments.trial_folders import TrialFolders


def replace_links(folders: TrialFolders, *, is_on_farm: bool) -> set[Path]:
    """A link that would break becomes the files that it leads to, if those are the trial's own.

    Returns those files. The worker agent uploads nothing through a link to a folder.
    """
    copied: set[Path] = set()
    for name, target in list(_breaking(folders, is_on_farm=is_on_farm)):
        link = folders.locate(name)
        if sources := _own_files_at(target, link, folders):
            folders.replaced_links.append(link)
            link.unlink()
            for relative, source in sources.items():
                place(source, Version.of(source.stat()), link / relative)
            copied.update(sources.values())
    return copied


def broken_links(folders: TrialFolders) -> dict[str, str]:
    """By name, with what each leads to."""
    loose = folders.changes().loose_links
    return {
        name: to
        for name, to in loose.items()
        # W&B links each run to a debug log in its cache.
        if area_of(name) not in UNDELIVERED and "/wandb/" not in name
    }


def _breaking(folders: TrialFolders, *, is_on_farm: bool) -> Iterator[tuple[str, Path]]:
    changes = folders.changes()
    files = {n: v for n, v in changes.files.items() if area_of(n) not in UNDELIVERED}
    links = {name: version.link for name, version in files.items() if version.link}
    delivered = set(map(delivered_name, files)) if links else set()
    delivered |= {str(parent) for name in delivered for parent in Path(name).parents}
    for name, to in links.items():
        end = posixpath.normpath(posixpath.join(posixpath.dirname(delivered_name(name)), to))
        target = Path(os.path.realpath(folders.locate(name)))
        if end not in delivered or (is_on_farm and (target.is_dir() or "/." in f"/{end}")):
            yield name, target
    for name in (name for name in changes.loose_links if area_of(name) not in UNDELIVERED):
        yield name, Path(os.path.realpath(folders.locate(name)))


def _own_files_at(target: Path, link: Path, folders: TrialFolders) -> dict[str, Path]:
    """By their paths under the link. Of a folder, only those that didn't come with the code."""
    work = folders.work
    places = [folders.root, *(side.path for side in folders.sides), *([work.path] if work else [])]
    if link.is_relative_to(target) or not any(map(target.is_relative_to, places)):
        return {}
    if target.is_file():
        return {} if looks_like_credentials(target) else {"": target}
    paths = {name: (target / name).resolve() for name in scan(target)}
    return {
        name: path
        for name, path in paths.items()
        if path.is_file()
        and not (looks_like_credentials(path) or (work and work.came_with_code(path)))
    }
