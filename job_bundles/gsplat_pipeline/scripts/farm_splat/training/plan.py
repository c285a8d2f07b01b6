"""A run's settings, with the device chosen and the defaults that go with it."""

import os
from dataclasses import dataclass

import torch

from cuda_farm.core.errors import FarmError
from farm_splat.training.splats import render
from farm_splat.training.views import View

FULL_STEPS, PREVIEW_STEPS = 30_000, 1_000
FULL_SPLATS, PREVIEW_SPLATS = 1_000_000, 5_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    device: str
    steps: int
    most_splats: int
    strategy: str

    @property
    def is_preview(self) -> bool:
        return self.device == "cpu"

    @property
    def degree(self) -> int:
        return 1 if self.is_preview else 3

    @property
    def haste(self) -> float:
        """Multiplies the learning rates, as the usual ones would leave a short run unfinished."""
        return float(min(max(FULL_STEPS / self.steps, 1) ** 0.5, 4))

    def scaled(self, step: int) -> int:
        """A step of the usual schedule, in this run's."""
        return max(1, step * self.steps // FULL_STEPS)


def make_plan(parameters: dict[str, str]) -> Plan:
    device = choose_device(parameters["Device"], needs_gpu=parameters["Trainer"] != "gsplat")
    is_cpu = device == "cpu"
    most = int(parameters["MaxSplats"]) or (PREVIEW_SPLATS if is_cpu else FULL_SPLATS)
    return Plan(
        device=device,
        steps=int(parameters["MaxNumIterations"]) or (PREVIEW_STEPS if is_cpu else FULL_STEPS),
        most_splats=most,
        strategy=parameters["Strategy"],
    )


def choose_device(asked: str, *, needs_gpu: bool = False) -> str:
    """On the farm the step has asked for a GPU, and a preview would waste it."""
    if asked == "cpu":
        return "cpu"
    if not (problem := _why_no_cuda()):
        return "cuda"
    if asked == "cuda" or needs_gpu or "DEADLINE_WORKER_ID" in os.environ:
        raise FarmError(
            f"CUDA doesn't work here: {problem} For a small preview without it, use the gsplat "
            "trainer with --gpus 0 or Device=cpu."
        )
    print(f"Training a preview on the CPU, as {problem}")
    return "cpu"


def _why_no_cuda() -> str:
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU." if torch.version.cuda else "this PyTorch has no CUDA."
    shapes = {"means": [3], "scales": [3], "quats": [4], "opacities": [], "sh0": [1, 3]}
    try:
        splat = {name: torch.ones(1, *shape).cuda() for name, shape in shapes.items()}
        splat["shN"] = torch.ones(1, 0, 3).cuda()
        view = View(name="", pixels=torch.zeros(4, 4, 3), lens=torch.eye(3), pose=torch.eye(4))
        said = "" if render(splat, view.to("cuda"))[0].max() > 0 else "they draw nothing"
    except Exception as error:  # with no kernels at all, gsplat raises AttributeError
        said = str(error).partition("\n")[0]
    fix = "`cuda-farm build gsplat` compiles them for the farm's chips."
    return said and f"gsplat's kernels don't run ({said}). {fix}"
