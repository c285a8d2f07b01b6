"""Writes viewer.html. A page opened from disk may read no other file, so it holds the splats."""

import base64
import gzip
import html
import json
import math
import struct
from pathlib import Path
from string import Template
from typing import Any

import torch
from torch import Tensor

from farm_splat.results.libraries import with_libraries
from farm_splat.training.splats import Splats, degree_of
from farm_splat.training.views import View, Views

PAGE = Path(__file__).with_name("viewer.html")
# Chromium's strings end at 512 MiB, and a splat takes up to 85 characters.
MOST_SPLATS = 4_000_000
FRACTION_BITS = 14  # of 24, which leaves 512 times the cameras' distance on each side
DOWN = torch.tensor([0.0, 1, 0])


def write_viewer(splats: Splats, views: Views, path: Path, *, title: str) -> None:
    splats = {name: each.cpu() for name, each in splats.items()}
    near = splats["means"].abs().amax(dim=1) < 2 ** (23 - FRACTION_BITS) - 1
    weights = splats["opacities"].sigmoid() * splats["scales"].exp().sum(dim=1)
    shown = near.nonzero()[:, 0]
    shown = shown[weights[shown].argsort(descending=True)[:MOST_SPLATS]].sort().values
    packed = base64.b64encode(spz({name: each[shown] for name, each in splats.items()})).decode()
    count = f"{len(shown):,} of " * (len(shown) < len(near)) + f"{len(near):,}"
    camera = _camera(views[first_view(views)].to("cpu"), torch.tensor(views.scene.points).float())
    page = Template(with_libraries(PAGE.read_text("utf-8"))).substitute(
        title=html.escape(title),
        count=count,
        camera=json.dumps(camera),
        splats=packed,
        length=len(packed),
    )
    path.write_text(page, "utf-8", errors="replace")


def first_view(views: Views) -> int:
    """Of the training cameras, one that was held level and has the middle of the scene in view."""

    def fault(number: int) -> float:
        pose = views.scene.poses[number]
        off_centre = math.atan2(math.hypot(*pose[:2, 3]), pose[2, 3])
        return float(4 * abs(pose[0, 1]) + off_centre - pose[1, 1] / 2)

    return min(views.scene.trained_on, key=fault)


def spz(splats: Splats) -> bytes:
    """Version 2 of Niantic's format, which takes a tenth of a .ply's space."""
    quats = splats["quats"] * torch.where(splats["quats"][:, :1] < 0, -1, 1)
    fixed = (splats["means"] * 2**FRACTION_BITS).round().int()
    parts = (
        torch.stack([fixed & 255, fixed >> 8 & 255, fixed >> 16 & 255], dim=2),
        splats["opacities"].sigmoid() * 255,
        (splats["sh0"] * 0.15 + 0.5) * 255,
        (splats["scales"] + 10) * 16,
        (quats[:, 1:] + 1) * 127.5,
        splats["shN"] * 128 + 128,
    )
    header = struct.pack("<4sIIBBxx", b"NGSP", 2, len(fixed), degree_of(splats), FRACTION_BITS)
    content = (part.float().round().clamp(0, 255).byte().numpy().tobytes() for part in parts)
    return gzip.compress(b"".join([header, *content]), compresslevel=3, mtime=0)


def _camera(view: View, points: Tensor) -> dict[str, Any]:
    right, _, forward = view.pose[:3, :3]
    position = torch.linalg.inv(view.pose)[:3, 3]
    depths = (points - position) @ forward
    distance = depths[depths > 0].median() if (depths > 0).any() else 1
    # The world's own, less the camera's roll, so that the first picture is the photo's.
    down = DOWN - right * (right @ DOWN) if view.pose[1, 1] > 0.2 else view.pose[1, :3]
    height, width, _ = view.pixels.shape
    return {
        "position": position.tolist(),
        "target": (position + distance * forward).tolist(),
        "up": (-down / down.norm()).tolist(),
        "focal": float(view.lens[1, 1]),
        "width": width,
        "height": height,
    }
