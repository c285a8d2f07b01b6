"""Finds what a large file has in common with one that is stored, such as a frozen backbone.

Files are compared in chunks that are counted from their ends. PyTorch's and safetensors' formats
start with a header whose length varies, and keep each tensor at a fixed distance from the end.
"""

import itertools
import operator
from array import array
from collections import deque
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

MIN_BYTES = 2**23
MIN_CHUNK_BYTES, MAX_CHUNKS = 2**16, 2**15
# A patch keeps its whole base in the store, so it must save a good share.
MIN_SHARE_IN_COMMON = 0.25
MAX_BASES, MAX_SPANS = 64, 1000


class Chunks(NamedTuple):
    size: int  # of the file
    each: int  # of a chunk
    hashes: "array[int]"  # the last chunk's first


class Span(NamedTuple):
    start: int  # in the file
    size: int
    offset: int  # in the object that holds it


def chunks_of(path: Path) -> Chunks:
    size = path.stat().st_size
    each = max(MIN_CHUNK_BYTES, 1 << (size // MAX_CHUNKS).bit_length())
    with path.open("rb") as file:
        file.seek(size % each)
        hashes = array("Q", map(xxh3_64_intdigest, iter(lambda: file.read(each), b"")))
    return Chunks(size, each, hashes[::-1])


class Bases:
    """The last objects that were sent whole. A patch is never a base, so there are no chains."""

    def __init__(self) -> None:
        self._known: deque[tuple[str, Chunks]] = deque(maxlen=MAX_BASES)

    def add(self, name: str, chunks: Chunks) -> None:
        self._known.append((name, chunks))

    def best_for(self, new: Chunks, stored: Container[str]) -> tuple[str, list[Span]] | None:
        """Its name, and what it has of the new file, in order."""
        usable = [(n, old) for n, old in self._known if n in stored and old.each == new.each]
        if not usable:
            return None
        name, old = max(usable, key=lambda base: sum(map(operator.eq, base[1].hashes, new.hashes)))
        spans, back = [], 0
        for is_same, run in itertools.groupby(map(operator.eq, old.hashes, new.hashes)):
            back += (size := new.each * len(list(run)))
            spans += [Span(new.size - back, size, old.size - back)] * is_same
        spans = sorted(sorted(spans, key=lambda span: -span.size)[:MAX_SPANS])
        pays = sum(span.size for span in spans) >= MIN_SHARE_IN_COMMON * new.size
        return (name, spans) if pays else None
