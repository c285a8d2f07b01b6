"""Reads a folder's photos as a viewer shows them, and takes the sharpest of each stretch."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps

from cuda_farm.worker.console import say
from farm_splat.capture.frames import SHARPNESS_SIDE, Chosen, sharpness
from farm_splat.scene import fitted

SMALLEST_SIDE = 64
pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = 220_000_000  # phones take 200 megapixels


def choose_photos(paths: list[Path], count: int) -> Iterator[Chosen]:
    count = min(count or len(paths), len(paths))
    for stretch, numbers in groupby(range(len(paths)), lambda n: n * count // len(paths)):
        readable = filter(None, (_read(paths[number]) for number in numbers))
        if best := max(readable, key=_sharpness, default=None):
            say(f"openjd_progress: {100 * stretch / count:.0f}")
            yield best


def in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # over black, as the splat is rendered
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")


def _read(path: Path) -> Chosen | None:
    try:
        with Image.open(path) as file:
            exif = file.getexif()
            tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
            image = in_eight_bits(ImageOps.exif_transpose(file))
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError):
        say(f"Left out {path.name}, which isn't a whole image.")
        return None
    if min(image.size) < SMALLEST_SIDE:
        say(f"Left out {path.name}, which is only {image.width} by {image.height} pixels.")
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
