"""The .ply layout of the original 3D Gaussian splatting code, which other viewers read."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cuda_farm.core.errors import FarmError
from farm_splat.training.splats import Splats

LEAST_OPACITY = 1 / 255  # no renderer draws a fainter one
FULL_HARMONICS = 15  # some viewers read no other number
_END = b"end_header\n"


def sound_splats(splats: Splats) -> dict[str, Tensor]:
    """Those that can be seen and have finite values, with unit quaternions."""
    values = {name: each.detach() for name, each in splats.items()}
    values["quats"] = values["quats"] / values["quats"].norm(dim=1, keepdim=True)
    kept = values["opacities"].sigmoid() >= LEAST_OPACITY
    for each in (*values.values(), values["scales"].exp()):
        kept &= each[..., None].flatten(1).isfinite().all(dim=1)
    if not kept.any():
        raise FarmError("Training left no splat that can be seen. Try the other Strategy.")
    return {name: each[kept] for name, each in values.items()}


def write_ply(splats: Splats, path: Path) -> None:
    rest = splats["shN"].mT  # by colour, then by harmonic
    parts = {
        "x y z": splats["means"],
        "nx ny nz": torch.zeros_like(splats["means"]),
        _numbered("f_dc", 3): splats["sh0"],
        _numbered("f_rest", 3 * FULL_HARMONICS): torch.nn.functional.pad(
            rest, (0, FULL_HARMONICS - rest.shape[2])
        ),
        "opacity": splats["opacities"][:, None],
        _numbered("scale", 3): splats["scales"],
        _numbered("rot", 4): splats["quats"],
    }
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rest)}"]
    header += [f"property float {name}" for names in parts for name in names.split()]
    rows = torch.cat([each.flatten(1).cpu() for each in parts.values()], dim=1)
    with path.open("wb") as file:
        file.write("\n".join([*header, ""]).encode() + _END)
        rows.numpy().astype("<f4", copy=False).tofile(file)


def read_ply(path: Path) -> dict[str, Tensor]:
    """One that this module or nerfstudio wrote: all of its properties are floats."""
    with path.open("rb") as file:
        header = [line.decode().split() for line in iter(file.readline, _END)]
        names = [words[2] for words in header if words[0] == "property"]
        rows = torch.from_numpy(np.fromfile(file, "<f4").reshape(-1, len(names)))

    def columns(*starts: str) -> Tensor:
        return rows[:, [n for n, name in enumerate(names) if name.startswith(starts)]]

    return {
        "means": columns("x", "y", "z"),
        "scales": columns("scale_"),
        "quats": columns("rot_"),
        "opacities": columns("opacity")[:, 0],
        "sh0": columns("f_dc_")[:, None],
        "shN": torch.unflatten(columns("f_rest_"), 1, (3, -1)).mT,
    }


def _numbered(stem: str, count: int) -> str:
    return " ".join(f"{stem}_{number}" for number in range(count))
