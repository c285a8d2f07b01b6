"""Splats and a view to draw them in."""

import torch

from farm_splat.training.views import View

LENS = torch.tensor([[30.0, 0, 11], [0, 32, 7], [0, 0, 1]])


def random_splats(count, harmonics=0):
    torch.manual_seed(0)
    return {
        "means": torch.rand(count, 3) - 0.5 + torch.tensor([0, 0, 3]),
        "scales": torch.randn(count, 3) * 0.5 - 2.5,
        "quats": torch.randn(count, 4),
        "opacities": torch.randn(count) * 2,
        "sh0": torch.rand(count, 1, 3) * 3 - 1.5,
        "shN": torch.randn(count, harmonics, 3) * 0.2,
    }


def view_of(width, height):
    return View(name="", pixels=torch.zeros(height, width, 3), lens=LENS, pose=torch.eye(4))
