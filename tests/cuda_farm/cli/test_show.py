"""show, compare, tensorboard and status, on runs that are running, ended and downloaded."""

import csv
import json
import re
import signal
import sys
import urllib.request
from contextlib import suppress

import pytest

import cuda_farm
from tests.farms import deploy
from tests.job_bundles.gsplat_pipeline.browser import opened
from tests.rehearsal.processes import wait_for
from tests.rehearsal.workstation import read_until
from tests.release.stored import unpack

TRAIN = """\
import argparse, os, time
parser = argparse.ArgumentParser()
for name, default in {"lr": 1.0, "epochs": 3, "gate": "", "note": ""}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
args = parser.parse_args()
if args.lr < 0:
    raise ValueError("lr is negative")
for epoch in range(args.epochs):
    while epoch == 2 and args.lr == 2 and args.gate and not os.path.exists(args.gate):
        time.sleep(0.05)
    print(f"val loss {args.lr / (epoch + 1):.4f}, width {args.lr}")
"""
METRICS = {"val_loss": "val loss ([0-9.]+)", "width": r"width (\S+)"}
OPTIONS = [word for name, pattern in METRICS.items() for word in ("--metric", f"{name}={pattern}")]


def served(url, run):
    with (
        suppress(OSError),
        urllib.request.urlopen(f"{url}data/plugin/scalars/scalars?tag=val_loss&run={run}") as reply,
    ):
        return [round(value, 3) for _, _, value in json.load(reply)]


@pytest.mark.long
def test_a_sweep_on_the_farm_is_seen_while_it_runs_and_afterwards(cloud, user, tmp_path):
    def show(*words, **options):
        lines = user.cuda_farm("show", *words, "--json", **options)
        return json.loads(lines[lines.index("{") :])

    farm, gate = deploy(cloud, "fleets: {cuda: {max_workers: 2}}"), tmp_path / "gate"
    (code := user.home / "code").mkdir()
    (code / "train.py").write_text(TRAIN)
    (code / "sweep.yaml").write_text("grid: {lr: [6, -1, 2]}")
    options = ["-p", "CondaPackages=", "-p", f"SweepFile={code}/sweep.yaml", "--workers", "2"]
    options += ["-p", "CheckpointSeconds=0.3", "--name", "First try", "--output", "out", *OPTIONS]
    options += ["--exclude", gate]  # so that the worker sees the very file
    with user.start("cuda-farm", "run", code / "train.py", *options, "--", "--gate", gate) as run:
        output = read_until(run, "2 of 3 trials, 1 failed")
        job = farm.latest_job().ids["jobId"]
        wait_for(lambda: show(job)["metrics"].get("val_loss") == 1, what="the running trial's loss")
        assert re.search(
            r"running +2/3 trials +val_loss 1 +root .* First try", user.cuda_farm("status")
        )
        with user.start("cuda-farm", "tensorboard", job, "--port", "0") as board:
            url = re.search(r"http://\S+", read_until(board, "TensorBoard is at"))[0]
            wait_for(lambda: served(url, "First%20try/trial-003") == [2, 1], what="the curve")
            gate.touch()
            output += run.communicate(timeout=120)[0]
            wait_for(lambda: served(url, "First%20try/trial-003") == [2, 1, 0.667], what="its end")
            board.send_signal(signal.SIGTERM)
            assert board.wait(30) == 0
        assert served(url, "First%20try/trial-003") is None
    assert "Trials: 2 succeeded, 1 failed." in output
    assert "cuda_farm_trials" not in output

    (user.project / "out").rename(user.project / "moved")
    started = cloud.state.jobs[job].fields["createdAt"]
    cloud.statistics.add_usage(job_id=job, start=started, hours=0.001, usd_per_hour=2000)
    from_store = show(job, "--maximize", "width", "--report", "page.html")
    assert from_store["cost_usd"] == pytest.approx(2)
    assert (from_store["best"], from_store["status"]) == ("trial-001", "partial")
    assert show("moved", env={"AWS_ACCESS_KEY_ID": None})["best"] == "trial-003"
    for path in ("page.html", "moved/report.html"):
        with opened(user.project / path, size=(1000, 800)) as page:
            assert page.locator("[aria-label=val_loss] polyline").count() == 2
            assert "ValueError: lr is negative" in page.inner_text("pre.error")


@pytest.mark.long
def test_local_runs_are_compared_and_listed_and_a_crash_is_no_success(laptop):
    def run(name, *arguments, **options):
        words = ("--local", "--name", name, "--output", name, *OPTIONS, "--", *arguments)
        return laptop.cuda_farm("run", "train.py", *words, **options)

    (laptop.project / "train.py").write_text(TRAIN)
    run("a", "--epochs", "2", "--lr", "3e-1")
    run("=b", "--epochs", "2", "--lr=0.5", "--note", "@<b>x")
    output = run("crash", "--lr", "-1", expect=1)
    assert "The run failed: " in output
    assert not re.search("100%|succeeded", output)

    output = laptop.cuda_farm("compare", "a", "=b", "--csv", "c.csv", "--report", "c.html")
    lines = [line.split() for line in output.splitlines()]
    assert output.startswith("Winner: a, with 0.15. That is 0.1 (40%) below =b.")
    assert lines[8:11] == [["Setting", "a", "=b"], ["--lr", "3e-1", "0.5"], ["--note", "@<b>x"]]
    assert ["val_loss", "(last)", "0.15", "0.25"] in lines
    with (laptop.project / "c.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert (rows[0][3:6], rows[2][0], rows[2][3:6]) == (
        ["'--lr", "'--note", "val_loss"],
        "'=b",
        ["0.5", "'@<b>x", "0.25"],
    )
    with opened(laptop.project / "c.html", size=(390, 700)) as page:
        assert page.locator("[aria-label=val_loss] polyline").count() == 2
        assert "@<b>x" in page.inner_text("body")

    output = laptop.cuda_farm("status")
    assert re.search(
        r"failed +1/1 trials .* crash\n.*\n.*succeeded +1/1 trials +val_loss 0.15 .* a\n", output
    )
    assert "Did you mean val_loss?" in laptop.cuda_farm(
        "show", "a", "--minimize", "vloss", expect=1
    )


@pytest.mark.long
def test_the_api_gives_curves_as_rows(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    local = cuda_farm.Local()
    job = local.run(
        tmp_path / "train.py",
        ["--epochs", 2],
        metrics=METRICS,
        output=tmp_path / "a",
        env={"MY_KEY": "k3y"},
    )
    job.wait()
    assert job.curves()[1] == {"trial": "main", "metric": "val_loss", "step": 2, "value": 0.5}
    run = local.show(tmp_path / "a")
    assert (run.metrics, run.settings["env MY_KEY"]) == ({"val_loss": 0.5, "width": 1}, "[hidden]")
    assert run.packages["python"] == sys.version.split()[0]
    assert job.cost() is None


def test_runs_of_the_first_release_open(tmp_path):
    local, old = cuda_farm.Local(), unpack(tmp_path)
    runs = local.compare(old / "sweep", old / "rl")
    assert runs.runs[0].trials
    assert "<h1>" in runs.runs[0].write_report(tmp_path / "old.html").read_text()
    assert runs.write_report(tmp_path / "both.html").exists()


@pytest.mark.parametrize(
    ("metric", "message"),
    [("loss", "write NAME=REGEX"), ("loss=loss [0-9]+", "has no group"), ("a=(", "not a regular")],
)
def test_a_pattern_that_cant_work_is_refused(tmp_path, metric, message):
    (tmp_path / "t.py").touch()
    with pytest.raises(cuda_farm.FarmError, match=message):
        cuda_farm.Local().run(tmp_path / "t.py", parameters={"Metrics": f"'{metric}'"})
