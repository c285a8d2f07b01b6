"""The splats' parameters, by gsplat's names, and how they are drawn."""

import math
from collections.abc import Mapping
from typing import Any

import gsplat
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from farm_splat.scene import Scene
from farm_splat.training import preview_rasterizer
from farm_splat.training.views import View

# means [N, 3], scales [N, 3] as logarithms, quats [N, 4], opacities [N] as logits, and the
# spherical harmonics sh0 [N, 1, 3] and shN [N, K, 3].
Splats = Mapping[str, Tensor]

SH0 = 0.5 / math.sqrt(math.pi)


def first_splats(
    scene: Scene, *, most: int, degree: int, opacity: float, width: float = 1
) -> dict[str, Tensor]:
    """One at each of COLMAP's points, `width` times the gaps to its neighbours."""
    kept = np.random.default_rng(0).permutation(len(scene.points))[:most]
    points = scene.points[kept]
    gaps = KDTree(points).query(points, k=[2, 3, 4])[0].mean(axis=1).clip(1e-4, 1)
    return {
        "means": torch.tensor(points).float(),
        "scales": torch.tensor(gaps * width).float().log()[:, None].repeat(1, 3),
        "quats": torch.randn(len(kept), 4),
        "opacities": torch.full([len(kept)], opacity).logit(),
        "sh0": (torch.tensor(scene.colours[kept])[:, None] / 255 - 0.5) / SH0,
        "shN": torch.zeros(len(kept), (degree + 1) ** 2 - 1, 3),
    }


def degree_of(splats: Splats) -> int:
    return math.isqrt(splats["shN"].shape[1] + 1) - 1


def render(splats: Splats, view: View, *, degree: int = 3) -> tuple[Tensor, dict[str, Any]]:
    """[height, width, 3] over black, and what a densification strategy needs to know of it."""
    draw = gsplat.rasterization if splats["means"].is_cuda else preview_rasterizer.rasterization
    height, width, _ = view.pixels.shape
    images, _, info = draw(
        splats["means"],
        splats["quats"],
        splats["scales"].exp(),
        splats["opacities"].sigmoid(),
        torch.cat([splats["sh0"], splats["shN"]], dim=1),
        view.pose[None],
        view.lens[None],
        width,
        height,
        sh_degree=min(degree, degree_of(splats)),
        packed=False,
    )
    return images[0], info
