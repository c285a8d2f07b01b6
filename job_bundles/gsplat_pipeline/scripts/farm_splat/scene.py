"""A data set's cameras and points, as training reads them. World y points down, as in COLMAP."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

FORMAT = 1
FILE = "scene.npz"
IMAGES = "images"
HOLD_OUT_EVERY = 8

Floats = NDArray[np.floating]


@dataclass(frozen=True, kw_only=True)
class Scene:
    names: list[str]
    sizes: NDArray[np.integer]  # [images, 2]: width and height
    lenses: Floats  # [images, 3, 3]: intrinsic matrices
    poses: Floats  # [images, 4, 4]: world to camera
    points: Floats  # [points, 3]
    colours: NDArray[np.uint8]  # [points, 3]
    total_images: int  # with those that weren't placed
    method: str
    is_size_chosen: bool  # by the user, so that a preview keeps it

    @property
    def held_out(self) -> list[int]:
        """From the middle of each stretch, as the ends of a walk have neighbours on one side."""
        return list(range(HOLD_OUT_EVERY // 2, len(self.names), HOLD_OUT_EVERY))

    @property
    def trained_on(self) -> list[int]:
        return sorted(set(range(len(self.names))) - set(self.held_out))

    @property
    def extent(self) -> float:
        """As gsplat's reference trainer takes it. Steps and size limits are in proportion."""
        centres = camera_centres(self.poses)
        return 1.1 * float(np.linalg.norm(centres - centres.mean(axis=0), axis=1).max())

    def save(self, folder: Path) -> None:
        np.savez(folder / FILE, format=FORMAT, **vars(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / FILE) as file:
            arrays = {field.name: file[field.name] for field in fields(cls)}
        return cls(**{name: a.tolist() if a.ndim < 2 else a for name, a in arrays.items()})


def camera_centres(poses: Floats) -> Floats:
    return np.linalg.inv(poses)[:, :3, 3]


def fitted(size: tuple[int, int], side: float) -> tuple[int, int]:
    """`size`, made smaller if its longer side is above `side`."""
    scale = min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
