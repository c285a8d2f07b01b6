"""Reads a folder's photos as a viewer shows them, and takes the sharpest of each stretch."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cuda_farm.core.console import say
from farm_splat.capture.frames import SHARPNESS_SIDE, Chosen, sharpness
from farm_splat.capture.not_photos import is_mask_or_blank, only_photos
from farm_splat.capture.pixels import UNREADABLE, open_photo, white_of
from farm_splat.scene import fitted

SMALLEST_SIDE = 64


def choose_photos(paths: list[Path], count: int) -> Iterator[Chosen]:
    paths = only_photos(paths)
    white = white_of(paths)
    count = min(count or len(paths), len(paths))
    for stretch, numbers in groupby(range(len(paths)), lambda n: n * count // len(paths)):
        readable = filter(None, (_read(paths[number], white) for number in numbers))
        if best := max(readable, key=_sharpness, default=None):
            say(f"openjd_progress: {100 * stretch / count:.0f}")
            yield best


def _read(path: Path, white: float) -> Chosen | None:
    try:
        image = open_photo(path, white)
        exif = image.getexif()
        tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
        ImageOps.exif_transpose(image, in_place=True)
    except UNREADABLE:
        say(f"Left out {path.name}, which isn't a whole image.")
        return None
    if min(image.size) < SMALLEST_SIDE:
        say(f"Left out {path.name}, which is only {image.width} by {image.height} pixels.")
        return None
    if is_mask_or_blank(image):
        say(f"Left out {path.name}, which is a mask or blank.")
        return None
    focal_35mm = tags.get(ExifTags.Base.FocalLengthIn35mmFilm)
    return Chosen(
        image=image,
        origin=path.name,
        lens=f"{tags.get(ExifTags.Base.Model)} {tags.get(ExifTags.Base.FocalLength)} {focal_35mm}",
        focal_35mm=focal_35mm if isinstance(focal_35mm, int) else 0,
    )


def _sharpness(chosen: Chosen) -> float:
    size = fitted(chosen.image.size, SHARPNESS_SIDE)
    return sharpness(np.asarray(chosen.image.resize(size, Image.Resampling.BOX).convert("L")))
