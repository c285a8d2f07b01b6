"""What the GPU cases import and start, on the CPU. If these fail too, the kit is at fault."""

import importlib.util
from dataclasses import replace

import pytest

from benchmarks import rl_gpu
from tests.cuda_farm.worker.jobs import Job
from tests.gpu_kit import splat_speed
from tests.job_bundles.gsplat_pipeline import test_real_gpu as splat
from tests.job_bundles.rl_training import test_real_gpu as rl


def test_the_worker_runs_two_ranks_under_mpi(tmp_path):
    script = """
    from mpi4py import MPI
    total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)
    MPI.COMM_WORLD.rank or tell(total=total)
    """
    job = Job(tmp_path, script, Ranks=2, Device="cpu").run()
    assert job.summary["status"] == "succeeded", job.log
    assert job.facts() == {"total": 3}


def test_mujoco_steps(tmp_path):
    script = """
    import mujoco
    model = mujoco.MjModel.from_xml_string("<mujoco/>")
    mujoco.mj_step(model, data := mujoco.MjData(model))
    tell(seconds=data.time)
    """
    job = Job(tmp_path, script, Device="cpu").run()
    assert job.summary["status"] == "succeeded", job.log
    assert job.facts()["seconds"] > 0


def test_sac_trains_and_continues(tmp_path):
    job = Job(tmp_path, "")
    for steps in (110, 120):
        rl.run(job, Algorithm="sac", Env="Pendulum-v1", Timesteps=steps, Device="cpu")
        assert job.summary["metrics"]["timesteps"] == steps
        log = job.log
        job.resumed()
    assert "Continuing from step 110" in log


@pytest.mark.skipif(not importlib.util.find_spec("cv2"), reason="OpenCV isn't installed")
def test_atari_trains(tmp_path):
    job = Job(tmp_path, "", sweep="grid: {n_steps: [64], n_epochs: [1]}")
    rl.run(job, Env="SpaceInvadersNoFrameskip-v4", Timesteps=64, Device="cpu")
    assert job.summary["metrics"]["timesteps"] == 64


@pytest.mark.parametrize("strategy", ["mcmc", "default"])
def test_splats_train_and_continue(prepared, tmp_path, strategy):
    job = Job(tmp_path, "")
    for steps in (60, 100):
        settings = {"Device": "cpu", "Strategy": strategy, "MaxSplats": 500}
        metrics = splat.train(job, prepared, MaxNumIterations=steps, **settings)
        assert metrics["psnr"] > metrics["psnr_baseline"]
        log = job.log
        job.resumed()
    assert "Continuing from step 60" in log


def test_the_benchmark_measures():
    case = rl_gpu.CASES["wide"]
    tiny = replace(case, steps=64, settings=case.settings | {"n_steps": 8}, device="cpu")
    assert "steps/s" in rl_gpu.compare(tiny, stock_device="cpu", rounds=1)


def test_the_splat_benchmark_measures(prepared, tmp_path):
    sizes = {"zoom": 2, "splats": 500, "steps": 20}
    assert "128 by 96" in splat_speed.compare(Job(tmp_path, ""), prepared, device="cpu", **sizes)
