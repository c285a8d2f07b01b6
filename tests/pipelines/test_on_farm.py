"""A pipeline in the rehearsal cloud, as one job whose steps are the service's."""

import pytest

from tests.farms import deploy
from tests.pipelines.lab import Lab, id_in
from tests.rehearsal.processes import wait_for

ALL_REUSED = dict.fromkeys(("prepare", "train", "compare"), "reused")


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, "fleets: {cuda: {market: spot}, cpu: {gpus: []}}")


def fleets_by_step(cloud, job):
    names = {step["stepId"]: step["name"] for step in job.listing("list_steps", "steps")}
    return {
        names[action["definition"]["taskRun"]["stepId"]]: session["fleetId"]
        for session in job.sessions
        for action in job.listing(
            "list_session_actions", "sessionActions", sessionId=session["sessionId"]
        )
        if "taskRun" in action["definition"]
    }


@pytest.mark.long
def test_it_goes_on_detached_through_a_spot_notice_and_is_then_reused(cloud, farm, user, tmp_path):
    (pause := tmp_path / "pause").touch()
    lab = Lab(user, "--env", f"PAUSE={pause}", "--exclude", pause, "-p", "CheckpointSeconds=0.3")
    assert "train runs on" in lab.run("--dry-run")
    first = id_in(lab.run("--detach").partition("Submitted")[2])
    job = farm.latest_job()
    assert list(job.steps) == ["prepare", "train", "compare", "Outcome"]
    job.wait_for_line("[trial-001] paused")
    wait_for(lambda: "checkpoint.pt" in lab.cuda_farm("ls", first), what="a sync")
    assert "It waits for train." in lab.cuda_farm("show", first)
    job.host.give_spot_notice()
    job.wait_for_line("[trial-001] seed 1 starts at 2")
    pause.unlink()
    assert job.wait() == "SUCCEEDED"

    assert "A task of train was interrupted." in lab.cuda_farm("follow", first)
    assert lab.file("compare", "table.txt") == "6 12 18"
    assert "trial-003" in (lab.out / "steps/train/report.html").read_text()
    cpu, gpu = (farm.outputs[f"FleetId{key}"] for key in ("Cpu", "Cuda"))
    assert fleets_by_step(cloud, job) == {
        "prepare": cpu,
        "train": gpu,
        "compare": cpu,
        "Outcome": cpu,
    }
    log = lab.cuda_farm("logs", first, "--step", "prepare")
    assert ("prepared" in log, "seed" in log) == (True, False)
    # A CUDA build wouldn't solve where there is no GPU.
    lent = [line for line in job.log() if line.startswith("The rehearsal has no conda-forge")]
    assert ["cuda" in line.partition(" for ")[2] for line in (lent[0], lent[1])] == [False, True]

    jobs = len(cloud.state.jobs)
    second = id_in((output := lab.run()).partition("Every step is reused")[2])
    assert f"prepare: reused (from {first})" in output
    assert (lab.outcomes, len(cloud.state.jobs)) == (ALL_REUSED, jobs)
    assert user.json_of("show", "job")["id"] == second

    assert f"stays for now, for the sake of {second}" in lab.cuda_farm("rm", first, "--yes")
    lab.edit("compare.py", '" ".join', '1 / 0 and " ".join')
    assert "ZeroDivisionError: division by zero\nTo see its log: " in lab.run(expect=1)
    assert lab.outcomes == ALL_REUSED | {"compare": "failed"}
    job = farm.latest_job()
    assert (list(job.steps), job.status) == (
        ["compare", "Outcome"],
        "FAILED",
    )

    lab.edit("compare.py", '1 / 0 and " ".join', '",".join')
    failed = lab.out
    lab.run("--resume", failed, what=())
    assert lab.file("compare", "table.txt") == "6,12,18"
    assert lab.file("train", "model.pt", "trial-003") == "18"


@pytest.mark.long
def test_a_step_whose_packages_fail_is_named(farm, user):
    job = """
    retries: 0
    gpus: 0
    steps:
      good: {command: "true", parameters: {CondaPackages: ""}}
      bad: {needs: good, command: "true", parameters: {CondaPackages: no-such-package}}
    """
    lab = Lab(user, files={"job.yaml": job})
    assert "The environment of the step bad failed" in lab.run(expect=1)
    assert "no-such-package" in lab.cuda_farm("logs", lab.out, "--step", "bad")
    assert lab.outcomes == {"good": "succeeded", "bad": "stopped"}


@pytest.mark.long
def test_named_inputs_reach_a_worker_from_this_machine_and_from_a_job(farm, user):
    lab = Lab(
        user, "-p", "CondaPackages=", "--gpus", "0", files={"raw/a.txt": "a\n", "b.txt": "b\n"}
    )
    script = """echo {n} > model.pt; echo '{ "loss": {n} }' > metrics.json"""
    lab.run("--each", "n=2,1", "--name", "sweep", "--", script, what=())
    sources = ("first=raw", "second=b.txt", "model=sweep:best/model.pt")
    options = [word for source in sources for word in ("--data", source)]
    lab.run(*options, "--", "cat", "{data.first}/a.txt", "{data.second}", "{data.model}", what=())
    assert (lab.out / "trials/main/output.log").read_text() == "a\nb\n1\n"
