"""What the parameters say to start from. It needs only the standard library."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import holds_run
from farm_splat.layout import DATASET, FRAMES, LEAST_IMAGES, MOST_IMAGES

PHOTO_TYPES = (".jpg", ".jpeg", ".png", ".heic", ".heif", ".tif", ".tiff", ".webp", ".bmp", ".avif")
MOST_PHOTOS = 50_000


@dataclass(frozen=True)
class Solved:
    model: Path
    images: Path


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    count: int
    downscale: float
    video: Path | None = None
    photos: list[Path] = field(default_factory=list)
    model: Solved | None = None


def read_source(parameters: dict[str, str]) -> Source:
    video, folder = parameters["InputVideoFile"], parameters["InputImageDir"]
    count, factor = int(parameters["ApproxImageCount"]), float(parameters["ImageDownscaleFactor"])
    if video and folder:
        raise FarmError("InputVideoFile and InputImageDir are both given. Keep one.")
    if not video and not folder:
        raise FarmError("Give a capture: -p InputVideoFile=VIDEO or -p InputImageDir=FOLDER.")
    if 0 < count < LEAST_IMAGES:
        raise FarmError(f"ApproxImageCount = {count}: use {LEAST_IMAGES} or more, or 0 to choose.")
    if 0 < factor < 1:
        raise FarmError(f"ImageDownscaleFactor = {factor:g}: it divides, so 2 means half the size.")
    path = Path(video or folder)
    if not path.exists():
        raise FarmError(f"{path.name} doesn't exist, or is an empty folder.")
    _check_room(Path(parameters["OutputDir"]), path)
    if video:
        return Source(name=path.name, count=count, downscale=factor, video=path)
    if model := find_model(path):
        return Source(name=path.name, count=count, downscale=factor, model=model)
    if any(path.glob("points3D.*")):
        raise FarmError(f"{path} is only a model. Give the folder that has images/ and sparse/.")
    photos = _photos_in(path)
    check_count(len(photos), f"{path.name} holds", f" Photos end in {', '.join(PHOTO_TYPES)}.")
    if len(photos) > (MOST_PHOTOS if count else MOST_IMAGES):
        raise FarmError(
            f"{path.name} holds more than {MOST_PHOTOS if count else MOST_IMAGES:,} photos. Set "
            f"ApproxImageCount, which chooses from up to {MOST_PHOTOS:,}."
        )
    return Source(name=path.name, count=count, downscale=factor, photos=photos)


def fingerprint(capture: Path) -> str:
    """Of the video's content or the photos', wherever they are and whatever they are called."""
    files = [capture] if capture.is_file() else _photos_in(capture)
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def _check_room(output: Path, capture: Path) -> None:
    """The steps empty these folders. On a worker, what is there already is of an earlier try."""
    for folder in (output / FRAMES, output / DATASET):
        is_users = "DEADLINE_WORKER_ID" not in os.environ and any(folder.glob("*"))
        if is_users or capture.resolve().is_relative_to(folder.resolve()):
            raise FarmError(
                f"The output folder already has {folder.name}/, which the job would replace. "
                "Choose a new one with --output."
            )


def check_count(count: int, subject: str, more: str = "") -> None:
    if count < LEAST_IMAGES:
        raise FarmError(
            f"{subject} only {counted(count, 'image')}, and a splat needs at least {LEAST_IMAGES}. "
            f"50 or more, from all around the subject, make a good one.{more}"
        )


def check_trainer(parameters: dict[str, str]) -> None:
    if parameters["Trainer"] == "nerfstudio" and parameters["Device"] == "cpu":
        raise FarmError("Trainer = nerfstudio needs a GPU. For a preview, use Trainer=gsplat.")
    if parameters["Trainer"] == "nerfstudio" and int(parameters["MaxSplats"]):
        raise FarmError("MaxSplats: splatfacto has no cap. Leave it out, or use Trainer=gsplat.")


def find_model(folder: Path) -> Solved | None:
    """The largest of a data set's models, where COLMAP and nerfstudio put them."""
    found = [
        file
        for place in ("sparse", "sparse/*", "colmap/sparse", "colmap/sparse/*")
        for name in ("images.bin", "images.txt")
        for file in folder.glob(f"{place}/{name}")
    ]
    if not found:
        return None
    images = next((path for path in folder.iterdir() if path.name.lower() == "images"), folder)
    return Solved(max(found, key=lambda file: file.stat().st_size).parent, images)


def _photos_in(folder: Path) -> list[Path]:
    """In the order of their numbers. Subfolders count only if the folder itself has too few."""

    def walk(*, deep: bool) -> Iterator[Path]:
        for parent, folders, names in os.walk(folder):
            folders[:] = [
                name
                for name in folders
                if deep
                and not name.startswith((".", "__", "@"))
                and not holds_run(Path(parent, name))
            ]
            photos = (n for n in names if n.lower().endswith(PHOTO_TYPES) and n[0] != ".")
            yield from (Path(parent, name) for name in photos)

    photos = list(islice(walk(deep=False), MOST_PHOTOS + 1))
    if len(photos) < LEAST_IMAGES:
        photos = list(islice(walk(deep=True), MOST_PHOTOS + 1))
    return sorted(photos, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), str(p).lower()))
