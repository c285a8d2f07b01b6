"""Says what of an ended trial's files doesn't come back."""

from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from cuda_farm.core.console import listed, size_text
from cuda_farm.core.file_kinds import looks_like_checkpoint
from cuda_farm.core.layout import TEMPORARY, delivered_name
from cuda_farm.worker.environments.output_links import broken_links
from cuda_farm.worker.environments.trial_folders import TrialFolders

MIN_NAMED_BYTES = 2**20
MAX_NAMED_FILES = 3


def what_stays_behind(folders: TrialFolders, *, copied: Container[Path]) -> Iterator[str]:
    """`copied` are the files that come back in place of a link."""
    if links := broken_links(folders):
        described = [f"{delivered_name(name)} -> {to}" for name, to in sorted(links.items())]
        yield f"Links that lead out of its outputs don't come back: {first_few(described)}."
    if temporary := folders.temporary:
        large = [
            (version.size, name)
            for name, version in temporary.left_behind().items()
            if version.size >= MIN_NAMED_BYTES or looks_like_checkpoint(f"{TEMPORARY}/{name}")
            if not version.link and temporary.path / name not in copied
        ]
        if described := [f"{name} ({size_text(size)})" for size, name in sorted(large)[::-1]]:
            yield (
                f"Dropped with its temporary folder: {first_few(described)}. To keep a file, write "
                "it in the project or in OUTPUT_DIR."
            )


def first_few(names: Sequence[str]) -> str:
    return listed(names, MAX_NAMED_FILES)
