"""Sends and restores a file that is made of spans of several objects."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cuda_farm.core.hashes import hash_of, new_hash
from cuda_farm.store.patches import Span
from cuda_farm.store.snapshot import Part
from cuda_farm.store.store import Store
from cuda_farm.store.upload_meter import UploadMeter

READ_BYTES = 2**20


def starts_with(path: Path, size: int, digest: str) -> bool:
    found = new_hash(like=digest)
    with path.open("rb") as file:
        for chunk in _read(file, 0, size):
            found.update(chunk)
    return bool(found.hexdigest() == digest)


def send_end(store: Store, path: Path, earlier: list[Part]) -> list[Part]:
    """Each part stays larger than the next, which keeps their number logarithmic."""
    total, kept = path.stat().st_size, list(earlier)
    size = total - sum(size for _, size, _ in kept)
    while kept and kept[-1][1] < 2 * size:
        size += kept.pop()[1]
    with _excerpt(path, [(total - size, size)]) as end:
        store.upload(name := hash_of(end), end)
    return [*kept, (name, size, 0)]


def send_patch(
    store: Store, path: Path, base: str, in_common: list[Span], meter: UploadMeter
) -> list[Part]:
    """All that the base lacks goes into one object."""
    spans = [*in_common, Span(path.stat().st_size, 0, 0)]
    ends = [0, *(span.start + span.size for span in in_common)]
    gaps = [(end, span.start - end) for end, span in zip(ends, spans, strict=True)]
    with _excerpt(path, gaps) as patch:
        meter.skip(sum(span.size for span in spans))
        store.upload(name := hash_of(patch), patch, meter.advance)
    parts, offset = [], 0
    for (_, size), span in zip(gaps, spans, strict=True):
        parts += [(name, size, offset), (base, span.size, span.offset)]
        offset += size
    return [part for part in parts if part[1]]


def assemble(store: Store, parts: list[Part], path: Path) -> bool:
    """False if an object is missing."""
    spans: dict[str, list[Span]] = defaultdict(list)
    total = 0
    for name, size, offset in parts:
        spans[name].append(Span(total, size, offset))
        total += size
    # The main object's bytes usually lie where they belong, and then needn't be copied.
    main = max(spans, key=lambda name: sum(span.size for span in spans[name]))
    if all(span.start == span.offset for span in spans[main]):
        del spans[main]
        if not store.download(main, path):
            return False
    path.touch()
    with path.open("r+b") as file, tempfile.TemporaryDirectory(dir=path.parent) as folder:
        file.truncate(total)
        for name, own in spans.items():
            if not store.download(name, copy := Path(folder, "part")):
                return False
            with copy.open("rb") as source:
                for span in own:
                    file.seek(span.start)
                    file.writelines(_read(source, span.offset, span.size))
    return True


def _read(file: BinaryIO, start: int, size: int) -> Iterator[bytes]:
    file.seek(start)
    for done in range(0, size, READ_BYTES):
        yield file.read(min(READ_BYTES, size - done))


@contextmanager
def _excerpt(path: Path, spans: Iterable[tuple[int, int]]) -> Iterator[Path]:
    """A file of the spans with those starts and sizes. The usual temporary folder may be RAM."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with path.open("rb") as file, (excerpt := Path(folder, "excerpt")).open("wb") as copy:
            for start, size in spans:
                copy.writelines(_read(file, start, size))
        yield excerpt
