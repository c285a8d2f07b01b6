"""gsplat's `rasterization` for one camera in plain PyTorch, for a small preview on a CPU."""

import ctypes
import platform
from typing import Any

import torch
from gsplat.cuda import _torch_impl as reference
from torch import Tensor

TILE = 4
LEAST_ALPHA, MOST_ALPHA = 1 / 255, 0.999  # as in gsplat's kernel
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


def keep_freed_memory() -> None:
    """glibc would hand each step's tensors back to the system, which takes a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_TRIM_THRESHOLD, 2**30), (_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)


def rasterization(
    means: Tensor,
    quats: Tensor,
    scales: Tensor,
    opacities: Tensor,
    colors: Tensor,
    viewmats: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    *,
    sh_degree: int,
    packed: bool = False,
) -> tuple[Tensor, None, dict[str, Any]]:
    covariances, _ = reference._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    radii, centres, depths, conics, _ = reference._fully_fused_projection(
        means, covariances, viewmats, Ks, width, height
    )
    directions = means - torch.linalg.inv(viewmats[0])[:3, 3]
    harmonics = colors[:, : (sh_degree + 1) ** 2]
    rgb = (reference._spherical_harmonics(sh_degree, directions, harmonics) + 0.5).clamp_min(0)

    columns, rows = -(-width // TILE), -(-height // TILE)
    splat, tile = _overlaps(centres[0], radii[0], depths[0], conics[0], opacities, columns, rows)
    # From here on, the last axis is of (splat, tile) pairs, by tile and then front to back.
    each = torch.cat([centres[0], conics[0], opacities[:, None], rgb], dim=1).T
    x, y, xx, xy, yy, opacity, *channels = each.index_select(1, splat)
    within = torch.arange(TILE)[:, None] + 0.5
    dx, dy = within + (tile % columns * TILE - x), within + (tile // columns * TILE - y)
    # [row, column, pairs]
    power = (opacity.log() - yy / 2 * dy * dy)[:, None] - xx / 2 * dx * dx - dy[:, None] * (xy * dx)
    alpha = torch.threshold(power.flatten(0, 1).exp(), LEAST_ALPHA, 0).clamp_max(MOST_ALPHA)
    weights = alpha * _sums_before(torch.log1p(-alpha), tile).exp()
    tiles = torch.stack(
        [torch.zeros(TILE**2, rows * columns).index_add(1, tile, weights * c) for c in channels]
    )
    image = tiles.view(3, TILE, TILE, rows, columns).permute(3, 1, 4, 2, 0)
    image = image.reshape(1, rows * TILE, columns * TILE, 3)[:, :height, :width]
    info = {"means2d": centres, "radii": radii, "width": width, "height": height}
    return image, None, info | {"n_cameras": 1, "gaussian_ids": None}


@torch.no_grad()
def _overlaps(
    centres: Tensor,
    radii: Tensor,
    depths: Tensor,
    conics: Tensor,
    opacities: Tensor,
    columns: int,
    rows: int,
) -> tuple[Tensor, Tensor]:
    """The splat and the tile of each pair where the splat may show."""
    shown = ((radii > 0).all(dim=1) & (opacities > LEAST_ALPHA)).nonzero()[:, 0]
    shown = shown[depths[shown].argsort()]
    xx, xy, yy = conics[shown].T
    variances = torch.stack([yy, xx], dim=1) / (xx * yy - xy * xy).clamp_min(1e-12)[:, None]
    reach = (2 * (opacities[shown, None] / LEAST_ALPHA).log() * variances).sqrt()
    reach = torch.fmin(reach, radii[shown])
    grid, nothing = torch.tensor([columns, rows]), torch.tensor(0)
    first = ((centres[shown] - reach + 0.5) // TILE).long().clamp(nothing, grid)
    spans = ((centres[shown] + reach - 0.5) // TILE + 1).long().clamp(first, grid) - first
    counts = spans.prod(dim=1)
    owner = torch.repeat_interleave(counts)
    place = torch.arange(len(owner)) - (counts.cumsum(0) - counts)[owner]
    across = spans[owner, 0]
    tile = (first[owner, 1] + place // across) * columns + first[owner, 0] + place % across
    tile, order = tile.sort(stable=True)
    return shown[owner[order]], tile


def _sums_before(values: Tensor, tile: Tensor) -> Tensor:
    """For each pair, the sum over the earlier pairs of its tile."""
    is_first = tile.diff(prepend=tile[:1] - 1) > 0
    starts, number = is_first.nonzero()[:, 0], is_first.cumsum(0) - 1
    # Each tile's total is taken off as the next begins, or float32 would lose the small terms.
    totals = torch.zeros(len(values), len(starts)).index_add(1, number, values)
    return values.index_add(1, starts[1:], totals[:, :-1], alpha=-1).cumsum(1) - values
