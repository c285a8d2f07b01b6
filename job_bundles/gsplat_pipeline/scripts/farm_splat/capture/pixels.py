"""Opens a photo of any depth as eight-bit colour."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

UNREADABLE = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    Image.DecompressionBombError,
    av.FFmpegError,
)
# A file doesn't say how much of its range a sensor used: 0 to 1, or 8 to 16 bits, or 32.
WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16, 32)]
PHOTOS_SAMPLED = 20
pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = 220_000_000  # phones take 200 megapixels


def white_of(paths: Sequence[Path]) -> float:
    """One for a whole capture, or a dark photo would be brightened. 0 if it has eight bits."""
    brightest = 0.0
    for path in paths[:: -(-len(paths) // PHOTOS_SAMPLED)]:
        with suppress(*UNREADABLE):
            if (deep := _deep_pixels(path)) is not None:
                brightest = max(brightest, _highlights(deep))
    return brightest and _white_for(brightest)


def open_photo(path: Path, white: float) -> Image.Image:
    """As it is stored, with its EXIF data."""
    deep = _deep_pixels(path)
    if deep is None:
        with Image.open(path) as file:
            image, exif = _opaque(file), file.getexif().tobytes()
    else:
        scaled = deep * np.float32(255 / (white or _white_for(_highlights(deep))))
        image, exif = _opaque(Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))), b""
        with suppress(UnidentifiedImageError), Image.open(path) as file:
            exif = file.getexif().tobytes()
    image.info = {"exif": exif} if exif else {}
    return image


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:  # over black, as the splat is rendered
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("RGB")


def _deep_pixels(path: Path) -> NDArray[Any] | None:
    """Pillow clips deep grey, drops the low byte of deep colour, and can't read float colour."""
    try:
        with Image.open(path) as file:
            if file.mode[0] in "IF":
                return np.asarray(np.nan_to_num(np.asarray(file)))
            if file.has_transparency_data or not any(";16" in str(t.args) for t in file.tile):
                return None
    except UnidentifiedImageError:
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            is_float = "f32" in frame.format.name
            return np.nan_to_num(frame.to_ndarray(format=None if is_float else "rgb48le")[..., :3])
    raise EOFError(path)


def _highlights(pixels: NDArray[Any]) -> float:
    return float(np.percentile(pixels[::4, ::4], 99.9))


def _white_for(brightest: float) -> float:
    """A render's floats go somewhat past 1."""
    return 1 if brightest < 16 else next((w for w in WHITES if brightest <= w), brightest)
