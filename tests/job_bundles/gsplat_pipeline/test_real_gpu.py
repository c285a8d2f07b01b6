"""The CUDA path. `make test-gpu` runs these; without our package, gsplat first compiles."""

import importlib

import pytest
import torch

from cuda_farm.core.cache import cache_root
from farm_splat.results.libraries import MIRROR_VARIABLE
from farm_splat.training.loss import photo_loss
from farm_splat.training.splats import render
from tests.cuda_farm.worker.jobs import ARCHIVE, Job
from tests.job_bundles.gsplat_pipeline.samples import random_splats, view_of

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU"),
]

TRAIN = ARCHIVE.parents[1] / "gsplat_pipeline/scripts/train_splat.py"


def train(job, prepared, **parameters):
    parameters |= {"OutputDir": prepared, "JobName": "Scene", "Trainer": "gsplat"}
    job.program = ["python", TRAIN, *(f"{name}={value}" for name, value in parameters.items())]
    job.env.setdefault(MIRROR_VARIABLE, job.folder.as_uri())  # the GPU kit mustn't ask the CDN
    print(job.run().log)
    assert job.summary["status"] == "succeeded"
    return job.summary["metrics"]


def test_gsplats_kernels_and_the_preview_agree_on_the_picture_and_its_gradients():
    results = []
    for device in ("cpu", "cuda"):
        splats = {k: v.to(device).requires_grad_() for k, v in random_splats(300, 15).items()}
        image, _ = render(splats, view_of(22, 15).to(device))
        photo_loss(image, torch.full_like(image, 0.3)).backward()
        results.append([image.detach().cpu(), *(each.grad.cpu() for each in splats.values())])
    for preview, cuda in zip(*results, strict=True):
        assert (preview - cuda).norm() < 0.02 * cuda.norm()


@pytest.mark.parametrize("strategy", ["mcmc", "default"])
def test_it_trains_and_its_checkpoint_continues(prepared, tmp_path, strategy):
    importlib.import_module("gsplat.cuda._backend")  # a job has no time to compile the kernels
    job = Job(tmp_path, "", env={"XDG_CACHE_HOME": str(cache_root().parent)})
    settings = {"Device": "cuda", "Strategy": strategy, "MaxSplats": 5000}
    for steps in (1000, 2000):
        metrics = train(job, prepared, MaxNumIterations=steps, **settings)
        assert metrics["psnr"] > metrics["psnr_baseline"] + 5
        assert (metrics["iterations"], metrics["splats"] <= 5000) == (steps, True)
        assert ("Continuing from step 1,000" in job.log) == (steps == 2000)
        job.resumed()
