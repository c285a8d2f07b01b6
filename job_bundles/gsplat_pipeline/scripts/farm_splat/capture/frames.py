"""The chosen images, as Frames leaves them for Cameras."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from farm_splat.layout import FULL_SIDE
from farm_splat.scene import fitted

LIST = "frames.json"
JPEG = {"quality": 95, "subsampling": 0}
SHARPNESS_SIDE = 640


@dataclass(frozen=True, kw_only=True)
class Chosen:
    image: Image.Image
    origin: str  # a file's name, or a time in the video
    lens: str = ""  # images of one size and lens share a camera
    focal_35mm: int = 0


@dataclass(frozen=True, kw_only=True)
class Frame:
    name: str
    origin: str
    camera: str
    shrunk_by: float


class FrameWriter:
    """Cameras are found at full detail, however small the images are to be for training."""

    def __init__(self, folder: Path, *, downscale: float) -> None:
        self._folder, self._downscale = folder, downscale
        self.frames: list[Frame] = []

    def add(self, chosen: Chosen) -> None:
        size, name = chosen.image.size, f"{len(self.frames) + 1:04}.jpg"
        side = max(FULL_SIDE, max(size) / self._downscale if self._downscale else 0)
        image = chosen.image.resize(fitted(size, side), Image.Resampling.LANCZOS, reducing_gap=3)
        exif = Image.Exif()  # nothing else is kept, least of all where the photo was taken
        if chosen.focal_35mm:
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = chosen.focal_35mm
        image.save(self._folder / name, exif=exif, **JPEG)  # type: ignore[arg-type]
        camera, shrunk_by = f"{size} {chosen.lens}", max(size) / max(image.size)
        self.frames.append(
            Frame(name=name, origin=chosen.origin, camera=camera, shrunk_by=shrunk_by)
        )

    def finish(self, *, is_video: bool) -> None:
        content = {"is_video": is_video, "frames": list(map(asdict, self.frames))}
        (self._folder / LIST).write_text(json.dumps(content, indent=1))


def read_frames(folder: Path) -> tuple[list[Frame], bool]:
    """They, and whether they are of a video."""
    content = json.loads((folder / LIST).read_bytes())
    return [Frame(**frame) for frame in content["frames"]], content["is_video"]


def sharpness(grey: NDArray[np.generic]) -> float:
    """The variance of the Laplacian."""
    g = grey.astype(np.float32)
    return float(
        (g[1:-1, :-2] + g[1:-1, 2:] + g[:-2, 1:-1] + g[2:, 1:-1] - 4 * g[1:-1, 1:-1]).var()
    )
