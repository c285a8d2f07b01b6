"""Our package of nerfstudio, run by the bundle's own commands. Only its CUDA kernel is replaced."""

import json
import os
import subprocess
import zipfile

import pytest

from farm_splat.results.libraries import MIRROR_VARIABLE
from tests.job_bundles.gsplat_pipeline.steps import BUNDLE, parameters
from tests.rehearsal.processes import wait_for

pytestmark = pytest.mark.slow

# Every Python of the environment imports this as it starts.
WITHOUT_A_GPU = """\
import sys
import gsplat.rendering
from farm_splat.training import plan, preview_rasterizer

def rasterization(*, sh_degree, render_mode, **given):
    names = "means quats scales opacities colors viewmats Ks width height".split()
    image, _, info = preview_rasterizer.rasterization(*map(given.get, names), sh_degree=sh_degree)
    centres = info["means2d"]
    if centres.requires_grad:
        centres.register_hook(lambda grad: setattr(centres, "absgrad", grad.abs()))
    return image, image[..., :1] * 0 + 1, info

gsplat.rendering.rasterization = rasterization
plan.choose_device = lambda *_, **__: "cpu"
if sys.orig_argv[1].endswith("ns-train"):
    sys.argv[2:2] = ["--machine.device-type=cpu", "--pipeline.model.num-downscales=0"]
"""


def test_splatfacto_trains_on_our_data_set_resumes_stops_and_exports(
    splat_commands, prepared, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_A_GPU)
    env = {"PATH": f"{splat_commands}:/usr/bin:/bin", "HOME": tmp_path, "CUDA_FARM_CORES": "1"}
    env["PYTHONPATH"] = f"{tmp_path}:{BUNDLE / 'scripts'}:{BUNDLE / 'worker.pyz'}"
    env[MIRROR_VARIABLE] = os.environ[MIRROR_VARIABLE]

    def train(worker, steps, *, stop_at=None):
        """Each worker has the checkpoint at another path."""
        (output := tmp_path / worker / "out").mkdir(parents=True)
        checkpoint = tmp_path / worker / "checkpoint"
        earlier = next(tmp_path.glob("*/checkpoint"), None)
        earlier.rename(checkpoint) if earlier else checkpoint.mkdir()
        given = parameters(prepared, Trainer="nerfstudio", MaxNumIterations=steps)
        command = ["python", BUNDLE / "scripts/train_splat.py", *map("=".join, given.items())]
        folders = {"OUTPUT_DIR": output, "CHECKPOINT_DIR": checkpoint}
        log = tmp_path / worker / "log"
        with (
            log.open("w") as file,
            subprocess.Popen(command, env=env | folders, stdout=file, stderr=file) as process,
        ):
            if stop_at:
                saved = f"**/step-{stop_at:09}.ckpt"
                wait_for(
                    lambda: any(map(zipfile.is_zipfile, checkpoint.glob(saved))),
                    what="a save",
                    seconds=900,
                )
                process.terminate()
        assert process.returncode == (143 if stop_at else 0), log.read_text()
        assert (output / "viewer.html").exists()
        return json.loads((output / "metrics.json").read_text()), log.read_text()

    first, _ = train("one", 20)
    second, log = train("two", 300)
    assert "Continuing from step 20." in log
    # Our own render of its export is scored, so this also shows that the coordinates are ours.
    assert second["psnr"] > max(first["psnr"], second["psnr_baseline"]) + 2

    _, log = train("three", 30_000, stop_at=1000)
    assert "Stopped. Exporting the checkpoint of step 1,001." in log
