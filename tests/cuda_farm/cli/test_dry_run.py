"""`run --dry-run`, and the price and the cap of a local run. Every rate here is made up."""

import json
import os
import subprocess

import pytest
from click.testing import CliRunner

from cuda_farm import FarmError, Local
from cuda_farm.cli import main
from tests.farms import deploy, path_parameter, step, tasks, write_bundle
from tests.made_up_secrets import HUGGING_FACE as TOKEN
from tests.projects import OFFLINE, commit, git, write_files

PROJECT = {
    "train.py": "print('trained')\n",
    "lab/model.py": "x" * 3000,
    "lab/loss.py": "x" * 72,
    "requirements.txt": "tiny\n",
    "sweep.yaml": "grid: {lr: [1, 2, 3]}\n",
    ".gitignore": "cache/\n",
    "cache/old.bin": "x",
    ".env": "A=1\n",
}
SENT = {".gitignore", "lab/loss.py", "lab/model.py", "requirements.txt", "sweep.yaml", "train.py"}


@pytest.fixture(scope="module")
def farm(cloud):
    return deploy(cloud, "fleets: {cuda: {max_workers: 2, usd_per_hour: 1.25}}")


@pytest.fixture
def project(tmp_path, monkeypatch):
    commit(folder := tmp_path.resolve() / "my projét", PROJECT)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    return folder


def everything_in(*folders):
    return {path: path.is_file() and path.read_bytes() for f in folders for path in f.rglob("*")}


def stored(cloud, farm):
    listing = cloud.client("s3").list_objects_v2(Bucket=farm.bucket)
    return [item["Key"] for item in listing["Contents"]], list(cloud.state.jobs)


def document(user, *arguments, cwd):
    words = ("cuda-farm", "run", "--dry-run", "--json", *arguments)
    with user.running(*words, cwd=cwd, stderr=subprocess.DEVNULL) as process:
        return json.load(process.stdout)


def test_it_describes_a_job_for_the_farm_and_leaves_nothing(cloud, farm, user, project):
    before = stored(cloud, farm), everything_in(project)
    options = ("-p", "SweepFile=sweep.yaml", "--workers", 2, "--max-cost", 10, "--env", "A=b c")
    output = user.cuda_farm("run", "train.py", "--dry-run", *options, "--", "-x", cwd=project)
    for line in (
        "Left out: cache.",
        "These look like credentials, and stay behind: .env.",
        "Would upload: 6 files, 3.0 KiB. Largest: lab/ (3.0 KiB), sweep.yaml (22 bytes),",
        "Command: python train.py -x\nVariables: 'A=b c'\n",
        "Environment: the conda packages python=3.12",
        f"and the packages of {project}/requirements.txt\n",
        "Work: 3 trials on 2 workers.",
        "Fleet: CUDA Linux Fleet (1 x a10g or l4).",
        "Price: $1.25 a worker hour, from `usd_per_hour` in farm.yaml.",
        "Cap: $10.00 buys about 4 h 0 min with 2 workers at once.",
        "Nothing was uploaded or started.",
    ):
        assert line in output
    assert "lab/loss.py" not in output
    assert (stored(cloud, farm), everything_in(project)) == before
    assert not list(user.home.rglob("receipts"))


def test_the_document_lists_the_code_the_data_and_what_the_command_names(farm, user, project):
    write_files(project.parent, {"data/a/1.csv": "123", "weights.bin": "12345"})
    weights = project.parent / "weights.bin"
    found = document(user, "train.py", "--data", "../data", "--", "--init", weights, cwd=project)
    files = {(file["kind"], file["path"]): file["size"] for file in found["files"]}
    assert {path for kind, path in files if kind == "code"} == SENT
    assert {key: size for key, size in files.items() if key[0] != "code"} == {
        ("named", str(weights)): 5,
        ("data", f"{project.parent}/data/a/1.csv"): 3,
    }
    assert found["size"] == sum(files.values())
    assert (found["left_out"], found["credentials"]) == (["cache"], [".env"])
    assert (found["price"]["usd_per_hour"], found["price"]["source"]) == (1.25, "farm.yaml")
    assert [fleet["id"] for fleet in found["fleets"]] == [farm.outputs["FleetIdCuda"]]


def test_a_bundle_shows_its_inputs_and_tasks_but_no_secret(farm, user, project):
    parameters = [path_parameter("In", "IN"), {"name": "ApiKey", "type": "STRING"}]
    steps = step("Draw", "true", parameterSpace=tasks(7)), step("Join", "true")
    bundle = write_bundle(user.home / "draw", *steps, parameters=parameters)
    words = ("run", bundle, "-p", "In=lab", "-p", "ApiKey=open-sesame", "--usd-per-hour", 2)
    output = user.cuda_farm(*words, "--dry-run", "--verbose", "--json", cwd=project)
    assert "Steps: Draw (7 tasks), Join (1 task)." in output
    assert "  72 bytes  lab/loss.py\n   2.9 KiB  lab/model.py\n" in output
    assert "Price: $2.00 a worker hour, from --usd-per-hour." in output
    assert "open-sesame" not in output


def test_it_refuses_what_only_the_submission_would(farm, user, project):
    bundle = write_bundle(user.home / "linked", step("Look", "true"))
    (bundle / "link").symlink_to(project / "train.py")
    dry, real = (user.cuda_farm("run", bundle, *more, expect=1) for more in (["--dry-run"], []))
    assert "outside" in dry
    assert dry.splitlines()[-1] == real.splitlines()[-1]


def test_a_local_one_prints_no_secret(project):
    words = ["run", "train.py", "--local", "--dry-run", "--json", "-v", "--env", f"HF={TOKEN}"]
    result = CliRunner().invoke(main, [*words, "--", "--token", TOKEN])
    assert json.loads(result.stdout)["command"][:3] == ["python", "train.py", "--token"]
    assert "Price: unknown" in result.stderr
    assert "stays  .env" in result.stderr
    assert TOKEN not in result.output


def test_it_asks_nothing_and_says_what_a_run_would_ask(project, monkeypatch):
    monkeypatch.setattr("cuda_farm.jobs.start.ASK_ABOVE_BYTES", 1000)
    preview = Local().run("train.py", dry_run=True, yes=pytest.fail)
    assert preview.questions[0].startswith("Most of it is lab (3.0 KiB)")
    assert {file.path for file in preview.files} == SENT
    assert not preview.output.parent.exists()


def with_a_secret_in_git(project):
    git(project, "tag", "v1", "--message", TOKEN)
    return {}


def with_a_used_folder(project):
    return {"output": write_files(project.parent / "used", {"summary.json": "{}"})}


def with_a_file_in_the_way(project):
    return {"output": project / "train.py" / "out"}


def with_an_unreadable_file(project):
    (project / "lab/loss.py").chmod(0)
    if os.access(project / "lab/loss.py", os.R_OK):
        pytest.skip("This user can read every file.")
    return {}


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (with_a_secret_in_git, "in git holds what looks like a secret"),
        (with_a_used_folder, "holds another run"),
        (with_a_file_in_the_way, "train.py: Not a directory"),
        (with_an_unreadable_file, "loss.py: Permission denied"),
    ],
)
def test_it_refuses_what_a_real_run_does(project, prepare, message):
    options = prepare(project)
    for dry_run in (True, False):
        with pytest.raises(FarmError, match=message):
            Local().run("train.py", dry_run=dry_run, **options)


@pytest.mark.long
def test_a_dry_resume_moves_and_copies_nothing(laptop, project):
    def run(*words):
        return laptop.cuda_farm("run", "--local", *words, cwd=project, env=OFFLINE)

    assert "Price" not in run("train.py", "--output", "out")
    (project / "train.py").write_text("print('again')\n")
    [receipts] = laptop.home.rglob("receipts")
    before = everything_in(project, receipts)
    for more in ((), ("--output", "elsewhere")):
        output = run("--resume", "out", "--dry-run", *more)
        assert "Changed since the resumed run: train.py." in output
        assert "Resumes: local-" in output
    assert everything_in(project, receipts) == before
    assert "Price: $0.125 a worker hour" in run("--resume", "out", "--usd-per-hour", "0.125")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train.py", "--max-cost", "5"], "with --usd-per-hour, or `usd_per_hour` in a job file"),
        (["train.py", "-p", "MaxCost=5"], "--max-cost 5: this machine has no price"),
        (["capped.yaml"], "--max-cost 5: this machine has no price"),
        (["train.py", "--max-cost", "0"], "--max-cost 0: give a number of dollars above 0, such"),
        (["train.py", "--max-cost", "-1.5"], "--max-cost -1.5: give a number of dollars"),
        (["train.py", "--max-cost", "nan"], "--max-cost nan: give a number of dollars"),
        (["train.py", "--usd-per-hour", "1,10"], "--usd-per-hour '1,10': give a number of dollars"),
        (["zero.yaml"], "max_cost = 0: too small. Use more than 0."),
        (["gpu_test", "--max-cost", "5", "--usd-per-hour", "1"], "has no parameter MaxCost"),
    ],
)
def test_a_cap_that_cannot_be_counted_is_refused(project, words, message):
    job = "run: train.py\nmax_cost: "
    write_files(project, {"capped.yaml": f"{job}5", "zero.yaml": f"{job}0"})
    result = CliRunner().invoke(main, ["run", "--local", *words])
    assert result.exit_code
    assert message in result.stderr
    assert not (project / "runs").exists()
