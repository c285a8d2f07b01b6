"""The Python API, on this machine."""

import asyncio
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import cuda_farm
from cuda_farm.jobs.events import LogLines, Notice
from cuda_farm.jobs.planning.uploads import code_folder
from tests.farms import step, write_bundle
from tests.rehearsal.processes import wait_for

TRAIN = """\
import json, os, pathlib, sys, time
state = pathlib.Path(os.environ["CHECKPOINT_DIR"], "state")
if "--wait" in sys.argv and not state.exists():
    state.write_text("1"); print("waiting"); time.sleep(600)
lr = float(sys.argv[2])
print("lr is", lr, os.environ.get("NOTE"))
pathlib.Path(os.environ["OUTPUT_DIR"], "metrics.json").write_text(json.dumps({"loss": 1 / lr}))
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(TRAIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


def waiting_job(**options):
    job = cuda_farm.Local().run("code/train.py", ["--lr", 4, "--wait"], **options)
    wait_for(lambda: "waiting" in job.logs(), what="the program to start")
    return job


def test_importing_it_loads_no_heavy_library():
    program = "import sys, cuda_farm; cuda_farm.FarmError; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aws_cdk", "boto3", "botocore", "deadline", "jsii", "openjd"} & set(loaded)


@pytest.mark.long
def test_a_run_gives_a_result_and_prints_nothing(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("It installed a handler."))
    local = cuda_farm.Local()
    options = {"parameters": {"coresPerTrial": 0.5, "Workers": 1e0}, "env": {"NOTE": "a b"}}
    job = local.run(tmp_path / "code/train.py", args=["--lr", 0.5], output="runs/a", **options)
    result = job.wait()
    monkeypatch.undo()
    assert (result.succeeded, result.status, result.reason) == (True, "succeeded", "")
    assert (result.metrics, result.output) == ({"loss": 2}, tmp_path / "runs/a")
    assert [trial["name"] for trial in result.trials] == ["main"]
    assert "\nlr is 0.5 a b\n" in job.logs()
    assert len(job.logs(tail=2).splitlines()) == 2
    assert capfd.readouterr() == ("", "")

    copy = job.get(output=tmp_path / "copy")
    (copy / "report.html").write_text("mine")
    job.get(output=copy)
    assert (copy / "report.html").read_text() == "mine"
    assert (copy / "report (1).html").read_text() == result.report.read_text()


@pytest.mark.long
def test_a_job_that_fails_is_a_result_and_events_come_on_request(capfd):
    events = []
    result = cuda_farm.Local().run("code/train.py", ["--lr", 0], on_event=events.append).wait()
    assert (result.succeeded, result.status) == (False, "failed")
    assert "ZeroDivisionError" in result.reason
    assert isinstance(events[0], Notice)
    assert any(isinstance(e, LogLines) and "lr is 0.0 None" in e.lines for e in events)
    cuda_farm.Local().run("code/train.py", ["--lr", 1], show=True).wait()
    assert "\nlr is 1.0 None\n" in capfd.readouterr().out


@pytest.mark.long
def test_it_returns_at_once_and_the_job_is_found_cancelled_and_resumed():
    job, local = waiting_job(output="out"), cuda_farm.Local()
    with pytest.raises(TimeoutError, match="It goes on"):
        job.wait(timeout=0.1)
    assert [found.id for found in (*local.jobs(), local.job("out"), local.job(job.id[:9]))] == [
        job.id
    ] * 3
    assert job.status == "running"
    local.job("out").cancel()
    result = job.wait()
    assert (result.status, result.succeeded, job.status) == ("cancelled", False, "cancelled")
    assert local.run("code/train.py", resume=result).wait().metrics == {"loss": 0.25}


@pytest.mark.long
def test_it_works_from_several_threads_inside_an_event_loop():
    local = cuda_farm.Local()

    async def notebook_cell():
        with ThreadPoolExecutor() as pool:
            jobs = list(pool.map(lambda lr: local.run("code/train.py", ["--lr", lr]), (1, 2, 4)))
        return jobs, [job.wait() for job in jobs]

    jobs, results = asyncio.run(notebook_cell())
    assert [result.metrics["loss"] for result in results] == [1, 0.5, 0.25]
    assert len({result.output for result in results}) == 3
    assert [job.logs().count("lr is") for job in jobs] == [1, 1, 1]


@pytest.mark.long
@pytest.mark.parametrize(("detach", "status"), [(True, "succeeded"), (False, "cancelled")])
def test_a_job_outlives_its_python_unless_told_otherwise(laptop, tmp_path, detach, status):
    write_bundle(tmp_path / "b", step("Wait", f"until test -e {tmp_path}/go; do sleep 0.1; done"))
    program = f"import cuda_farm; print(cuda_farm.Local().run('b', detach={detach}).id)"
    job_id = subprocess.check_output([sys.executable, "-c", program], text=True).strip()
    if detach:
        (tmp_path / "go").touch()
    follow = [
        sys.executable,
        "-c",
        "from cuda_farm.cli import main; main()",
        "follow",
        job_id,
        "--json",
    ]
    assert json.loads(subprocess.run(follow, capture_output=True).stdout)["status"] == status


def test_a_job_whose_runner_was_killed_has_failed(tmp_path):
    job = cuda_farm.Local().run(
        write_bundle(tmp_path / "b", step("Long", "echo started; sleep 600"))
    )
    wait_for(lambda: "started" in job.logs(), what="the task")
    alive = [p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE]
    [runner] = [p for p in alive if job.id in " ".join(p.cmdline())]
    for process in (runner, *runner.children(recursive=True)):
        process.kill()
    assert job.wait().reason == "The process that ran it was killed, or the machine went down."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": "--lr 1"}, "give a list of words"),
        ({"parameters": ["Ranks=2"]}, "give a dictionary"),
        ({"parameters": {"Rank": 2}}, "Did you mean Ranks?"),
        ({"parameters": {"CondaPackages": ["a", "b"]}}, "give text, a number or a path"),
        ({"workers": 0}, "1 or more"),
        ({"gpus": 1.5}, "a whole number"),
        ({"max_hours": float("nan")}, "a number of hours"),
        ({"env": {"A=B": 1}}, "holds no `=`"),
        ({"resume": "local-00"}, "has no job local-00"),
        ({"output": "code/train.py/out"}, "Not a directory"),
    ],
)
def test_a_mistake_raises_and_starts_nothing(tmp_path, options, message):
    with pytest.raises(cuda_farm.FarmError, match=message):
        cuda_farm.Local().run("code/train.py", **options)
    assert cuda_farm.Local().jobs() == []
    assert not (tmp_path / "runs").exists()


@pytest.mark.long
def test_it_never_asks_but_says_what_it_would_have(monkeypatch):
    monkeypatch.setattr(code_folder.CodeFolder, "size", 2**31)
    with pytest.raises(cuda_farm.FarmError, match=r"Most of it is code .* pass yes=True"):
        cuda_farm.Local().run("code/train.py")
    assert cuda_farm.Local().run("code/train.py", ["--lr", 1], yes=True).wait().succeeded


def test_json_is_one_document_and_all_else_goes_to_standard_error(laptop, tmp_path):
    command = ("cuda-farm", "run", "code/train.py", "--local", "--json", "--", "--lr", "2")
    with laptop.start(*command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        document, rest = process.communicate()
    document = json.loads(document)
    assert (document["status"], document["metrics"]) == ("succeeded", {"loss": 0.5})
    assert document["id"].startswith("local-")
    assert (tmp_path / document["output"] / "trials" / document["trials"][0]["name"]).is_dir()
    assert rest.endswith("Succeeded.\n")
