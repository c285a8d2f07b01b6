"""How far a render is from its photo. Both are [height, width, 3], from 0 to 1."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

SSIM_SHARE = 0.2
WINDOW, SIGMA = 11, 1.5


def photo_loss(image: Tensor, photo: Tensor) -> Tensor:
    return (1 - SSIM_SHARE) * (image - photo).abs().mean() + SSIM_SHARE * (1 - ssim(image, photo))


def psnr(image: Tensor, photo: Tensor) -> float:
    return float(-10 * (image.clamp(0, 1) - photo).square().mean().clamp_min(1e-10).log10())


def ssim(image: Tensor, photo: Tensor) -> Tensor:
    """Wang et al. 2004, where the whole window fits."""
    size = min(WINDOW, *image.shape[:2])
    bell = (-((torch.arange(size, device=image.device) - size // 2) ** 2) / (2 * SIGMA**2)).exp()
    bell = (bell / bell.sum()).repeat(12, 1, 1, 1)
    maps = torch.cat([image, photo, image * image + photo * photo, image * photo], dim=2)
    maps = conv2d(maps.permute(2, 0, 1)[None], bell, groups=12)
    one, other, squares, product = conv2d(maps, bell.mT, groups=12)[0].chunk(4)
    both, each = one * other, one * one + other * other
    brightness = (2 * both + 0.01**2) / (each + 0.01**2)
    structure = (2 * (product - both) + 0.03**2) / (squares - each + 0.03**2)
    return torch.mean(brightness * structure)
