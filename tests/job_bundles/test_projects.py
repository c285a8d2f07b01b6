"""Whole projects, run by the real command on this machine and on a farm."""

import json
import textwrap

import pytest

from tests.cuda_farm.worker.jobs import PRELUDE
from tests.farms import deploy
from tests.projects import OFFLINE, PYPROJECT, commit, git, lock, write_wheel
from tests.rehearsal.workstation import read_until

TRAIN = """
import importlib.metadata, lab
def git(*words): return subprocess.check_output(["git", *words], text=True).strip()
config = (lab.ROOT / "configs/a.yaml").read_text()
(lab.ROOT / "results").mkdir(); (lab.ROOT / "results/model.pt").write_text("weights")
Path("notes.txt").write_text("here"); Path("../above.txt").write_text("above")
tell(config=config, described=git("describe", "--dirty"), words=len(sys.argv),
     version=importlib.metadata.version("lab"), has_env=(lab.ROOT / ".env").exists())
"""
EVALUATE = """
data = Path(os.environ["DATA_DIR"])
tell(**{str(p.relative_to(data)): p.read_text() for p in data.rglob("*") if p.is_file()})
"""


def write_project(root):
    files = {
        "pyproject.toml": PYPROJECT,
        "src/lab/__init__.py": "import pathlib; ROOT = pathlib.Path(__file__).parents[2]",
        "src/lab/train.py": PRELUDE + TRAIN,
        "tools/eval/evaluate.py": PRELUDE + EVALUATE,
        "configs/a.yaml": "lr: 0.1",
        ".gitignore": "*.egg-info\nruns\nout*",
        ".env": "KEY=private",
    }
    for name in ("tiny", "other"):
        write_wheel(root / "wheels", "1", name=name)
    commit(root, files, tag="v1.2")
    lock(root)
    return commit(root)


def facts_in(folder):
    return json.loads((folder / "trials/main/facts.json").read_text())


def check_training(root, head, output):
    assert facts_in(output) == {
        "config": "lr: 0.1",
        "described": git(root, "describe"),
        "words": 401,
        "version": f"1.3.dev1+g{head[:9]}",
        "has_env": False,
    }
    files = sorted(
        str(p.relative_to(output / "trials/main")) for p in output.glob("trials/main/**/*.*")
    )
    assert files == ["above.txt", "facts.json", "notes.txt", "output.log", "results/model.pt"]
    summary = json.loads((output / "summary.json").read_text())
    assert (summary["commit"], summary["dirty"]) == (head, False)
    assert head[:12] in (output / "report.html").read_text()


@pytest.mark.long
def test_a_locked_project_trains_on_the_farm_and_its_output_is_evaluated_there(cloud, user):
    def run(*words, **options):
        return user.cuda_farm(
            "run", "--env", "SHARED=/", *words, cwd=root / "tools/eval", **options
        )

    farm, head = deploy(cloud), write_project(root := user.home / "lab")
    output = run("--output", root / "out", "-m", "lab.train", "--", *["a-long-word"] * 400)
    assert "Packages: from ../../uv.lock." in output
    assert "lends" not in str(farm.latest_job().log())
    check_training(root, head, root / "out")

    (root / "out/trials/main/results/model.pt").unlink()
    trained = farm.latest_job().ids["jobId"]
    assert "Did you mean results?" in run("evaluate.py", "--data", f"{trained}:result", expect=1)
    run("evaluate.py", "--data", f"{root}/out:results", "--output", root / "out2")
    assert facts_in(root / "out2") == {"model.pt": "weights"}


@pytest.mark.slow
def test_a_cancelled_jobs_checkpoint_is_data_too(cloud, user):
    def run(*words):
        return (
            "cuda-farm",
            "run",
            "--stack=Other",
            "-p",
            "CondaPackages=",
            "--env=SHARED=/",
            *words,
        )

    farm = deploy(cloud, "stack_name: Other")
    saves = """
    (CKPT / "step-1.pt").write_text("weights"); (CKPT / "last.pt").symlink_to("step-1.pt")
    Path(os.environ["CHECKPOINT_COMPLETE"]).touch(); print("saved"); time.sleep(600)
    """
    (code := user.home / "code").mkdir()
    (code / "train.py").write_text(PRELUDE + textwrap.dedent(saves))
    (code / "evaluate.py").write_text(PRELUDE + EVALUATE)
    with user.start(*run(code / "train.py")) as process:
        read_until(process, "saved")
        source = f"{farm.latest_job().ids['jobId']}:checkpoint/last.pt"
        evaluate = run(code / "evaluate.py", "--data", source, "--output", "out")
        assert "hasn't ended" in user.run(*evaluate, expect=1)
        user.cuda_farm("cancel", "--stack=Other", source.partition(":")[0])
        process.communicate(timeout=120)
    user.run(*evaluate)
    assert facts_in(user.project / "out") == {"last.pt": "weights"}


@pytest.mark.long
def test_a_local_run_builds_the_same_environment_when_it_is_named(laptop):
    def run(*words):
        words = ("run", "--local", "--env", "SHARED=/", *words)
        return laptop.cuda_farm(*words, cwd=root / "tools/eval", env=OFFLINE)

    head = write_project(root := laptop.home / "lab")
    options = ("-p", "Requirements=../../uv.lock", "--output", root / "out")
    run(*options, "--", "python", "-m", "lab.train", *["a-long-word"] * 400)
    check_training(root, head, root / "out")
    run("evaluate.py", "--data", "../../out:results/model.pt", "--output", root / "out2")
    assert facts_in(root / "out2") == {"model.pt": "weights"}


@pytest.mark.long
def test_a_local_run_finds_nothing_above_its_copy(laptop):
    script = """
    above = [str(p) for p in Path.cwd().parents if (p / ".env").exists()]
    tell(above=above, git=subprocess.run(["git", "rev-parse", "HEAD"]).returncode)
    """
    commit(root := laptop.home / "lab", {"t.py": PRELUDE + textwrap.dedent(script), ".env": ""})
    options = ("--local", "--env", "SHARED=/", "--exclude", ".git", "--output", "out")
    laptop.cuda_farm("run", "t.py", *options, cwd=root)
    assert facts_in(root / "out") == {"above": [], "git": 128}
