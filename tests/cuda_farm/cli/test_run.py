"""`run` on a farm: what it checks, where it places steps, and what comes back."""

import re

import pytest

from tests.farms import after, deploy, path_parameter, step, tasks, write_bundle
from tests.rehearsal.workstation import credential_variables

NEEDS_GPU = {"amounts": [{"name": "amount.worker.gpu", "min": 1}]}
OUTPUT_DIR = path_parameter("OutputDir", "OUT", default="out")
MIXED = """
stack_name: Mixed
fleets:
  small: {gpus: [l4]}
  big: {gpus: [l40s], gpus_per_worker: 4}
  cpu: {gpus: []}
"""


@pytest.fixture(scope="module")
def farm(cloud):
    cloud.api.page_size = 2
    return deploy(cloud)


@pytest.fixture(scope="module")
def mixed(cloud):
    return deploy(cloud, MIXED)


@pytest.mark.long
def test_inputs_go_up_and_outputs_come_back(farm, user):
    text = 'it\'s $(date) "é" [red]'
    (user.project / "entrée 1.txt").write_text("input")
    script = 'mkdir -p "$1/deep"; cat "$2" > "$1/deep/$4"; echo "$3"; echo openjd_progress: 50'
    arguments = ("{{Param.OutputDir}}", "{{Param.File}}", "{{Param.Text}}", "{{Task.Param.N}}")
    bundle = write_bundle(
        user.home / "copy",
        step("Copy", script, *arguments, parameterSpace=tasks(3)),
        parameters=[
            OUTPUT_DIR,
            path_parameter("File", "IN", "FILE"),
            {"name": "Text", "type": "STRING"},
        ],
    )
    output = user.cuda_farm("run", bundle, "-p", "file=entrée 1.txt", "-p", f"Text={text}")
    [folder] = (user.project / "runs").iterdir()
    assert {path.name: path.read_text() for path in (folder / "deep").iterdir()} == dict.fromkeys(
        "123", "input"
    )
    assert output.splitlines().count(text) == 3
    assert "[Copy] 100%, succeeded, 3 of 3 tasks" in output
    assert f"Outputs: {folder} (3 files)" in output
    assert not re.search("Phase: |Process pid|openjd_progress", output)
    assert not (bundle / "out").exists()


@pytest.mark.long
def test_the_frames_of_a_pattern_go_up_and_nothing_beside_them(farm, user):
    for name in ("f0001.png", "f0002.png", "film.png"):
        (user.project / name).touch()
    lists = step("List", 'echo has $(ls "$(dirname "$1")")', "{{Param.Frames}}")
    frames = path_parameter("Frames", "IN", "FILE")
    bundle = write_bundle(user.home / "list", lists, parameters=[frames])
    assert "has f0001.png f0002.png\n" in user.cuda_farm("run", bundle, "-p", "Frames=f%04d.png")


@pytest.mark.long
def test_a_failed_job_delivers_its_outputs_reason_and_last_lines(farm, user):
    bundle = write_bundle(
        user.home / "fails",
        step("First", 'mkdir -p "$1"; echo partial > "$1/report"', "{{Param.OutputDir}}"),
        step(
            "Second",
            "seq 100; echo openjd_fail: the loss is NaN; exit 7",
            dependencies=after("First"),
        ),
        parameters=[OUTPUT_DIR],
        retries=1,
    )
    output = user.cuda_farm("run", bundle, "--output", "my results", expect=1)
    assert (user.project / "my results/report").read_text() == "partial\n"
    assert output.splitlines().count("100") == output.count("A task of Second failed.\n") == 2
    assert (
        "  100\n  the loss is NaN\n"
        "A task of Second failed with exit code 7: the loss is NaN\nTo see its log: "
    ) in output


@pytest.mark.long
def test_a_tasks_last_status_is_not_taken_for_its_reason(farm, user):
    bundle = write_bundle(user.home / "b", step("Train", "echo openjd_status: epoch 3; exit 1"))
    output = user.cuda_farm("run", bundle, expect=1)
    assert "\nepoch 3\n" in output
    assert output.splitlines()[-2] == "A task of Train failed with exit code 1."


@pytest.mark.long
def test_a_failed_environment_is_named(farm, user):
    output = user.cuda_farm("run", "gpu_test", "-p", "CondaPackages=absent", expect=1)
    assert re.search(r"\nThe environment Conda failed with exit code 1: .*absent.*\nCheck ", output)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-p", "Data=absent"], "absent: doesn't exist"),
        (["-p", "CondaPakages=x"], "Did you mean CondaPackages?"),
        (["-p", "Data=job_bundles", "--gpus", "0", "--gpu-memory", "8"], "Keep one"),
        (
            ["-p", "Data=job_bundles", "--gpus", "0"],
            "fleets:\n  cuda: {}  # keeps the default fleet\n  cpu:\n    gpus: []\n",
        ),
        (["-p", "Data=job_bundles", "--gpus", "3"], "it guarantees 1 GPUs, and the step needs 3"),
        (["-p", "Data=job_bundles", "--gpu-memory", "200"], "so ask for less"),
    ],
)
def test_a_bad_run_is_refused_before_anything_is_uploaded(cloud, farm, user, arguments, message):
    bundle = write_bundle(
        user.home / "b",
        step("Train", "true"),
        parameters=[OUTPUT_DIR, path_parameter("Data", "IN")],
    )
    before = cloud.api.calls["AssumeQueueRoleForUser"], cloud.api.calls["CreateJob"]
    assert message in user.cuda_farm("run", bundle, *arguments, expect=1)
    assert (cloud.api.calls["AssumeQueueRoleForUser"], cloud.api.calls["CreateJob"]) == before
    assert not (user.project / "runs").exists()


@pytest.mark.long
def test_the_suggested_lines_make_a_fleet_that_fits(cloud, user):
    farm = deploy(cloud, "stack_name: Grow")
    command = ("run", "gpu_test", "--stack", "Grow", "--gpus", "2", "--gpu-memory", "40")
    lines = user.cuda_farm(*command, expect=1).partition("\n\n")[2]
    farm = deploy(cloud, f"stack_name: Grow\n{lines}", update=True)
    assert "GPU 1: NVIDIA RTX PRO 6000" in user.cuda_farm(*command)
    assert "FleetIdCuda" in farm.outputs


@pytest.mark.long
def test_gpu_memory_on_a_farm_of_one_kind_asks_the_service_for_nothing_new(farm, user):
    assert "Succeeded" in user.cuda_farm("run", "gpu_test", "--gpu-memory", "24")


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "fleets"),
    [
        (["--gpu-memory", "40"], ["Cpu", "Big"]),
        (["--gpus", "2"], ["Cpu", "Big"]),
        (["--gpus", "0"], ["Cpu", "Cpu"]),
    ],
)
def test_each_step_goes_to_the_fleet_that_suits_it(mixed, user, options, fleets):
    bundle = write_bundle(
        user.home / "two",
        step("Prepare", "true"),
        step("Train", "true", hostRequirements=NEEDS_GPU, dependencies=after("Prepare")),
    )
    template = (bundle / "template.json").read_text()
    user.cuda_farm("run", bundle, "--stack", "Mixed", *options)
    used = [session["fleetId"] for session in mixed.latest_job().sessions]
    assert used == [mixed.outputs[f"FleetId{name}"] for name in fleets]
    assert (bundle / "template.json").read_text() == template


def test_files_outside_the_bundle_that_the_user_did_not_name_need_a_yes(farm, user):
    bundle = write_bundle(user.home / "greedy", step("Look", "true"))
    (bundle / "asset_references.yaml").write_text(
        "assetReferences: {inputs: {filenames: [app.py]}}"
    )
    (bundle / "hooks.yaml").write_text("preSubmission: [{command: 'true'}]")
    user.run("deadline", "config", "set", "settings.auto_accept", "true")
    output = user.cuda_farm("run", bundle, "--detach", expect=1)
    assert "hooks are disabled" in output
    assert output.endswith("pass --yes.\n")
    assert "Submitted" in user.cuda_farm("run", bundle, "--detach", "--yes")


@pytest.mark.long
def test_a_job_is_not_lost_sight_of_when_the_wait_for_its_creation_fails(cloud, farm, user):
    cloud.api.fail_next("GetJob", "AccessDeniedException")
    output = user.cuda_farm("run", "gpu_test", expect=1)
    assert f"The job {farm.latest_job().ids['jobId']} had already been submitted." in output
    cloud.api.fail_next("GetJob", *["ThrottlingException"] * 5)
    assert "Succeeded." in user.cuda_farm("run", "gpu_test")


def test_the_profile_named_default_wins_over_keys_in_the_environment(farm, user):
    (user.home / ".aws").mkdir()
    keys = "[default]\naws_access_key_id = test\naws_secret_access_key = test\n"
    (user.home / ".aws/credentials").write_text(keys)
    arguments = ("run", "gpu_test", "--detach", "--profile", "default")
    assert "Submitted" in user.cuda_farm(*arguments, env={"AWS_ACCESS_KEY_ID": "AKIAOTHER"})


def test_a_denial_inside_the_deadline_client_gets_one_line(cloud, farm, user):
    allow = ["cloudformation:*", "deadline:Get*", "deadline:List*"]
    env = credential_variables(cloud.aws.create_user("viewer", allow=allow))
    output = user.cuda_farm("run", "gpu_test", env=env, expect=1)
    assert output.splitlines()[-1].startswith("Error: AWS denied AssumeQueueRoleForUser")
    assert "Traceback" not in output


@pytest.mark.long
def test_a_customer_managed_fleets_gpu_memory_counts(cloud, user):
    farm, deadline = deploy(cloud, "stack_name: Own"), cloud.client("deadline")
    host = {"vCpuCount": {"min": 8}, "memoryMiB": {"min": 65536}, "osFamily": "LINUX"}
    host |= {"cpuArchitectureType": "x86_64", "acceleratorTypes": ["gpu"]}
    host |= {"acceleratorCount": {"min": 2}, "acceleratorTotalMemoryMiB": {"min": 49152}}
    fleet = deadline.create_fleet(
        farmId=farm.outputs["FarmId"],
        displayName="Lab",
        roleArn=farm.fleet()["roleArn"],
        maxWorkerCount=1,
        configuration={"customerManaged": {"mode": "NO_SCALING", "workerCapabilities": host}},
    )
    cloud.state.get("queue", farm.ids())["jobRunAsUser"] = {"runAs": "WORKER_AGENT_USER"}
    deadline.create_queue_fleet_association(**farm.ids(), fleetId=fleet["fleetId"])
    command = ("run", "gpu_test", "--stack", "Own", "--detach", "--gpu-memory")
    assert "Lab (2 x 48 GiB): it guarantees 48 GiB" in user.cuda_farm(*command, "60", expect=1)
    assert "Fleet: Lab (2 x 48 GiB, your own).\n" in user.cuda_farm(*command, "40")
    [submitted] = cloud.state.jobs[farm.latest_job().ids["jobId"]].steps
    assert {"name": "amount.worker.gpu.memory", "min": 40960} in submitted.requirements["amounts"]
    assert farm.latest_job().status == "READY"
