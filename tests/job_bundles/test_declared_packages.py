"""Each bundle on a worker with no GPU driver, which has only what the bundle declares."""

import json

import pytest

from tests.farms import deploy
from tests.job_bundles.gsplat_pipeline.captures import write_capture
from tests.job_bundles.mlagents_training.builds import write_build

pytestmark = pytest.mark.slow

RANKS = """\
import json, os, numpy, torch
from mpi4py import MPI
total = MPI.COMM_WORLD.allreduce(float(torch.from_numpy(numpy.ones(3)).sum()))
if MPI.COMM_WORLD.rank == 0:
    json.dump({"total": total}, open(os.environ["OUTPUT_DIR"] + "/metrics.json", "w"))
"""


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, "fleets: {cpu: {gpus: []}}")


@pytest.fixture
def run(farm, user, real_packages):
    def metrics_of(*arguments):
        log = user.cuda_farm("run", *arguments, "--gpus", "0", "--output", "out", timeout=1500)
        assert "lends" not in log
        return json.loads((user.project / "out/summary.json").read_text())["metrics"]

    return metrics_of


def test_run_script(run, user):
    (user.home / "ranks.py").write_text(RANKS)
    (user.home / ".gitignore").write_text(".*")
    assert run(user.home / "ranks.py", "-p", "Ranks=2") == {"total": 6}


def test_rl_training(run, user):
    sweep = "grid: {Env: [CartPole-v1, Hopper-v5, ALE/Pong-v5]}"
    (user.project / "sweep.yaml").write_text(sweep)
    (user.project / "short.yml").write_text("default: {n_steps: 64, n_envs: 1, n_epochs: 1}")
    options = ("-p", "SweepFile=sweep.yaml", "-p", "Hyperparameters=short.yml")
    run("rl_training", *options, "-p", "Timesteps=128", "-p", "EvaluationEpisodes=1")
    trials = json.loads((user.project / "out/summary.json").read_text())["trials"]
    assert [(trial["status"], trial["reason"]) for trial in trials] == [("succeeded", "")] * 3


def test_mlagents_training(run, user):
    assert run("mlagents_training", *write_build(user.project))["timesteps"] >= 6000


def test_gsplat_pipeline(run, user):
    write_capture(user.project / "walk.mp4")
    options = ("-p", "InputVideoFile=walk.mp4", "-p", "MaxNumIterations=150")
    metrics = run("gsplat_pipeline", *options)
    assert metrics["psnr"] > metrics["psnr_baseline"] + 2
