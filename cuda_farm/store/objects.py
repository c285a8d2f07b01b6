"""The content of a trial's files, in objects that are named by their hashes.

A file is usually one object. Many small files share a pack, since each object costs a request. A
growing log, or a save that is much like an earlier one, is a list of parts, and only the new ones
are sent.
"""

import functools
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_128_hexdigest

from cuda_farm.core.hashes import has_content
from cuda_farm.store import parts, patches
from cuda_farm.store.snapshot import FileEntry, Manifest, Part, Place
from cuda_farm.store.store import FolderStore, Store
from cuda_farm.store.upload_meter import Abandoned, UploadMeter

Item = TypeVar("Item")
Locate = Callable[[str], str | Path]

BLOBS = "blobs"
FILES_AT_ONCE = 4
MAX_PACKED_FILE_BYTES, PACK_BYTES = 2**16, 2**22
# A pack is kept until none of its files is needed, so a few files aren't worth one.
MIN_PACKED_FILES, MAX_PACKED_FILES = 16, 2000
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_CAN_SET_BY_HANDLE = {os.chmod, os.utime} <= os.supports_fd


class Damaged(Exception):
    """A snapshot names content that the store has lost."""

    def __init__(self, problem: str, objects: Iterable[str] = ()) -> None:
        super().__init__(problem)
        self.objects = set(objects)


def objects_of(entry: FileEntry) -> list[str]:
    if "parts" in entry:
        return list(dict.fromkeys(name for name, *_ in entry["parts"]))
    return [entry.get("pack") or entry["hash"]] if "hash" in entry else []


class Objects:
    def __init__(self, run_store: Store, trial_key: str) -> None:
        self.store = run_store.inside(f"{BLOBS}/{trial_key}")
        self._reading: dict[str, threading.Lock] = {}  # by pack
        self._bases = patches.Bases()

    def pieces_of(self, entry: FileEntry) -> list[tuple[str, int, int]]:
        """The address, offset and length of each piece of a file."""
        return [(f"{self.store.address}/{name}", at, size) for name, size, at in _parts_of(entry)]

    def fetch(self, manifest: Manifest, locate: Locate) -> list[str]:
        """Writes its files and links. Returns those that the user has edited in the store."""
        if any(name.startswith("/") or "/../" in f"/{name}/" for name in manifest):
            raise Damaged("a path leads out of its folder")
        paths = {name: str(locate(name)) for name in manifest}
        # Folders first and links last, so that nothing is written through a link.
        for folder in {path.rpartition(os.sep)[0] for path in paths.values()}:
            Path(folder).mkdir(parents=True, exist_ok=True)
        packs: dict[str, list[str]] = defaultdict(list)
        for name, entry in manifest.items():
            if "hash" in entry:
                packs[entry.get("pack", "")].append(name)
        alone, edited = packs.pop("", []), []

        def download(name: str) -> None:
            if self._download(name, manifest[name], Path(paths[name])):
                edited.append(name)

        def unpack(pack: str) -> None:
            with self._reading.setdefault(pack, threading.Lock()):
                content = _read_pack(self, pack)
            for name in packs[pack]:
                _write_packed(content, manifest[name], paths[name])

        for_each(download, alone)
        for_each(unpack, list(packs))
        for name in (name for name, entry in manifest.items() if "link" in entry):
            Path(paths[name]).unlink(missing_ok=True)
            Path(paths[name]).symlink_to(manifest[name]["link"])
        return edited

    def send(
        self,
        files: Mapping[str, tuple[Path, int]],
        on_sent: Callable[[str, Place], None],
        meter: UploadMeter,
        *,
        bases: Container[str] | None = None,
    ) -> None:
        """Takes each content's file and size by its hash, and tells its place once it is sent.

        `bases` are the objects that a file may be sent as a patch to.
        """
        small = [digest for digest, (_, size) in files.items() if size <= MAX_PACKED_FILE_BYTES]
        small = small if len(small) >= MIN_PACKED_FILES else []
        pack, offsets = bytearray(), {}
        for digest in small:
            offsets[digest] = len(pack)
            pack += files[digest][0].read_bytes()
            if len(pack) >= PACK_BYTES or len(offsets) >= MAX_PACKED_FILES or digest == small[-1]:
                self.store.write(name := xxh3_128_hexdigest(pack), bytes(pack))
                for each, at in offsets.items():
                    on_sent(each, Place(pack=name, offset=at))
                pack, offsets = bytearray(), {}

        def upload(digest: str) -> None:
            if meter.give_up.is_set():
                raise Abandoned
            path, size = files[digest]
            # A folder's store links to a whole file, which costs nothing.
            if bases is None or size < patches.MIN_BYTES or isinstance(self.store, FolderStore):
                self.store.upload(digest, path, meter.advance)
                on_sent(digest, Place())
            else:
                on_sent(digest, self._send_or_patch(digest, path, bases, meter))

        alone = sorted(files.keys() - set(small))
        with meter.measuring(sum(files[digest][1] for digest in alone)):
            for_each(upload, alone)

    def send_end(self, path: Path, earlier: FileEntry) -> Place | None:
        """Sends only what was appended to `earlier`. None if the file doesn't start with that."""
        has_grown = MAX_PACKED_FILE_BYTES < earlier["size"] < path.stat().st_size
        if has_grown and parts.starts_with(path, earlier["size"], earlier["hash"]):
            return Place(parts=parts.send_end(self.store, path, _parts_of(earlier)))
        return None

    def _send_or_patch(
        self, digest: str, path: Path, bases: Container[str], meter: UploadMeter
    ) -> Place:
        chunks = patches.chunks_of(path)
        if found := self._bases.best_for(chunks, bases):
            with suppress(OSError):  # the disk has no room for the patch
                return Place(parts=parts.send_patch(self.store, path, *found, meter))
        self.store.upload(digest, path, meter.advance)
        self._bases.add(digest, chunks)
        return Place()

    def _download(self, name: str, entry: FileEntry, path: Path) -> bool:
        """Returns whether it is the user's edited version."""
        path.unlink(missing_ok=True)
        digest, its_parts = entry["hash"], entry.get("parts")
        if its_parts:
            is_found = parts.assemble(self.store, its_parts, path)
        else:
            is_found = self.store.download(digest, path)
        is_intact = is_found and has_content(path, digest)
        is_shared = is_found and not its_parts
        if not (
            is_intact or (is_shared and self.store.was_edited(digest, after_ns=entry["mtime_ns"]))
        ):
            raise Damaged(f"{name} is {'corrupt' if is_found else 'missing'}", objects_of(entry))
        set_mode_and_time(path, entry)
        return not is_intact


def _parts_of(entry: FileEntry) -> list[Part]:
    whole = objects_of(entry)[0], entry["size"], entry.get("offset", 0)
    return list(entry.get("parts") or [whole])


def set_mode_and_time(path: int | str | Path, entry: FileEntry) -> None:
    if "mode" in entry:
        os.chmod(path, entry["mode"] & 0o777)  # noqa: PTH101
    # Programs find their newest save by its time.
    os.utime(path, ns=(entry["mtime_ns"], entry["mtime_ns"]))


@functools.lru_cache(FILES_AT_ONCE)
def _read_pack(objects: Objects, name: str) -> memoryview:
    """A client asks for a pack's files one at a time."""
    content = objects.store.read(name)
    if content is None or xxh3_128_hexdigest(content) != name:
        problem = "missing" if content is None else "corrupt"
        raise Damaged(f"a pack of small files is {problem}", [name])
    return memoryview(content)


def _write_packed(pack: memoryview, entry: FileEntry, path: str) -> None:
    """With the fewest system calls, since there may be very many such files."""
    try:
        handle = os.open(path, _NEW_FILE, 0o600)
    except FileExistsError:
        Path(path).unlink()
        handle = os.open(path, _NEW_FILE, 0o600)
    try:
        content = pack[entry["offset"] : entry["offset"] + entry["size"]]
        while content:
            content = content[os.write(handle, content) :]
        set_mode_and_time(handle if _CAN_SET_BY_HANDLE else path, entry)
    finally:
        os.close(handle)


def in_threads(action: Callable[[str], Item], names: list[str]) -> Iterator[Item]:
    if len(names) <= 1:
        yield from map(action, names)
        return
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        yield from pool.map(action, names)  # the first failure cancels those that haven't started


def for_each(action: Callable[[str], object], names: list[str]) -> None:
    list(in_threads(action, names))
