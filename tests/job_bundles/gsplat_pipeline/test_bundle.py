"""The whole pipeline. The worker agent gives each step a new folder with only its inputs."""

import json

import numpy as np
import pytest
from scipy.spatial import procrustes

from cuda_farm.jobs.planning.bundle import load_bundle
from farm_splat.results.ply import read_ply
from farm_splat.scene import Scene, camera_centres
from tests.conda_packages import publish
from tests.farms import deploy, step
from tests.job_bundles.gsplat_pipeline.captures import true_poses, write_capture
from tests.rehearsal.processes import wait_for

SMALL = ("ImageDownscaleFactor=5", "MaxNumIterations=150", "MaxSplats=500")
# For these the rehearsal lends the project's own environment, which has gsplat.
LENT = "CondaPackages=python pytorch"


def options(*assignments):
    return [word for assignment in assignments for word in ("-p", assignment)]


@pytest.mark.long
def test_from_a_video_through_an_interruption_to_a_splat(cloud, user):
    farm = deploy(cloud, "fleets: {cpu: {gpus: []}, cuda: {}}")
    write_capture(user.project / "my garden é.MOV")
    given = options("InputVideoFile=my garden é.MOV", *SMALL, LENT, "Device=cpu")
    with user.start("cuda-farm", "run", "gsplat_pipeline", *given, "--output", "out") as process:
        wait_for(lambda: cloud.state.jobs, what="the job")
        job = farm.latest_job()
        logs = "sessions/*/scratch*/main/output.log"
        wait_for(
            lambda: any(
                "Step " in log.read_text()
                for host in cloud.autoscaler.hosts
                for log in host.folder.glob(logs)
            ),
            what="training",
            seconds=240,
        )
        job.host.give_spot_notice()
        output, _ = process.communicate(timeout=240)
    assert process.returncode == 0, output
    assert job.attempts == [*["SUCCEEDED"] * 3, "INTERRUPTED", *["SUCCEEDED"] * 3]
    assert "Continuing from step " in output

    out = user.project / "out"
    metrics = json.loads((out / "summary.json").read_text())["metrics"]
    assert (metrics["registered_images"], metrics["total_images"]) == (12, 12)
    assert metrics["psnr"] > metrics["psnr_baseline"] + 3
    assert len(read_ply(out / "splat.ply")["means"]) == metrics["splats"] <= 500
    viewer = (out / "viewer.html").read_text()
    assert ("(preview)" in viewer, "data:text/javascript" in viewer) == (True, True)
    assert "data:image/jpeg" in (out / "report.html").read_text()
    steps = json.loads((out / "trials/main/details.json").read_text())["earlier_steps"]
    assert list(steps) == ["Frames", "Cameras"]
    assert 0 < steps["Frames"] < steps["Cameras"]
    poses = Scene.load(out / "dataset").poses
    assert procrustes(camera_centres(true_poses()), camera_centres(poses))[2] < 1e-3
    # Upright: each camera sees the world's down where it truly is.
    assert np.abs(poses[:, :3, 1] - true_poses()[:, :3, 1]).max() < 0.05


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ([], "Give a capture"),
        (["InputVideoFile=app.py", "InputImageDir=stacks"], "are both given"),
        (["InputVideoFile=app.py"], "app.py isn't a video"),
    ],
)
def test_the_command_refuses_before_anything_starts(laptop, assignments, message):
    output = laptop.cuda_farm("run", "gsplat_pipeline", "--local", *options(*assignments), expect=1)
    assert message in output
    assert not (laptop.project / "runs").exists()


@pytest.mark.slow
def test_a_problem_on_the_farm_ends_the_job_before_a_gpu_starts(cloud, user):
    farm = deploy(cloud, "fleets: {cpu: {gpus: []}, cuda: {}}\nstack_name: Fresh")
    write_capture(user.project / "a.mp4")
    given = options("InputVideoFile=a.mp4", "Trainer=nerfstudio")
    given += ["--stack", "Fresh", "--output", "out"]
    output = user.cuda_farm("run", "gsplat_pipeline", *given, expect=1)
    assert "`cuda-farm build nerfstudio`" in output.splitlines()[-2]
    assert farm.fleet()["fleetId"] not in {host.fleet_id for host in cloud.autoscaler.hosts}
    summary = json.loads((user.project / "out/summary.json").read_text())
    assert (summary["status"], summary["job_id"]) == ("failed", farm.latest_job().ids["jobId"])
    assert summary["reason"].endswith("or use Trainer=gsplat.")
    assert "or use Trainer=gsplat." in (user.project / "out/report.html").read_text()


@pytest.mark.long
def test_the_trainers_packages_come_from_the_farms_channel(cloud, user):
    farm = deploy(cloud, "stack_name: Own")
    publish(farm.as_queue("Build", "s3"), farm.bucket, "trainer", "2")
    template = load_bundle(user.project / "job_bundles/gsplat_pipeline").document
    [train] = [each for each in template["steps"] if each["name"] == "Train"]
    template["steps"] = [step("Train", "trainer", stepEnvironments=train["stepEnvironments"])]
    (user.project / "job_bundles/gsplat_pipeline/template.yaml").write_text(json.dumps(template))
    given = options("TrainerPackages=trainer")
    submit = ("deadline", "bundle", "submit", "job_bundles/gsplat_pipeline", "--yes")
    user.run(*submit, *given, *farm.submit_options())
    job = farm.latest_job()
    assert (job.wait(), "trainer 2" in job.log()) == ("SUCCEEDED", True)
