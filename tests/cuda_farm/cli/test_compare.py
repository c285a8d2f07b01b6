"""Which run won, what differed, and what a run keeps of its sources."""

import json
import subprocess
import urllib.request
from types import SimpleNamespace

import pytest

import cuda_farm
from cuda_farm.jobs.planning.provenance import fit_to_keep
from cuda_farm.jobs.tensorboard_data import Curves
from tests.job_bundles.gsplat_pipeline.browser import opened
from tests.projects import write_files
from tests.rehearsal.processes import wait_for

TRAIN = """\
import json, sys
lr = float(sys.argv[-1].rpartition("=")[2]) * json.load(open("config.json"))["scale"]
assert lr > 0, "lr is negative"
with open("metrics.csv", "w") as file:
    file.write(f"epoch,val_loss\\n0.5,2\\n1,{lr if lr < 9 else 'nan'}\\n")
print("accuracy:", lr / 2)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    write_files(code := tmp_path / "code", {"train.py": TRAIN, "config.json": '{"scale": 1}\n'})
    monkeypatch.chdir(code)
    return code


def git(*words):
    subprocess.run(
        ["git", "-c", "user.name=u", "-c", "user.email=u@example.com", *words], check=True
    )


def run(name, *arguments, **options):
    job = cuda_farm.Local().run("train.py", arguments, name=name, output=f"../{name}", **options)
    return job.wait().output


@pytest.mark.long
def test_the_winner_the_failures_and_the_changed_code_come_first(project, tmp_path):
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "-m", "First")
    runs = [run("a", "--lr", "0.5"), run("nan", "lr=10"), run("crash", "--lr=-1")]
    write_files(project, {"train.py": TRAIN + "# committed\n"})
    git("commit", "--quiet", "-am", "Second")
    write_files(project, {"config.json": '{"scale": 0.8}\n', "new file.py": "x = 1"})
    runs.append(run("b", "--lr", "0.5"))
    git("checkout", "--quiet", ".")
    (project / "new file.py").unlink()

    comparison = cuda_farm.Local().compare(*runs)
    assert comparison.outcome[:2] == [
        "Winner: b, with 0.4. That is 0.1 (20%) below a. "
        "Ranked by lowest val_loss, at its last value.",
        "nan diverged: val_loss stopped being finite.",
    ]
    assert comparison.outcome[2].endswith("AssertionError: lr is negative")
    assert comparison.settings["--lr"] == [0.5, 10, -1, 0.5]
    assert cuda_farm.Local().compare(*runs, maximize="val_loss").winner == "a"
    with opened(comparison.write_report(tmp_path / "c.html"), size=(390, 700)) as page:
        assert page.get_by_text("Winner: b").bounding_box()["y"] < 200
        added = [line.strip() for line in page.locator("ins").all_inner_texts()]
        assert added == ['+{"scale": 0.8}', "+x = 1", "+# committed"]
        assert "epoch" in page.locator("[aria-label=val_loss] text").all_text_contents()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    git("apply", runs[-1] / "changes.diff")
    assert [(project / name).read_text() for name in ("config.json", "new file.py")] == [
        '{"scale": 0.8}\n',
        "x = 1",
    ]


@pytest.mark.long
def test_runs_outside_git_differ_by_their_files_their_data_and_their_text(project):
    first = run("first", "0.5")
    write_files(project, {"config.json": '{"scale": 2}'})
    second = run("second", "0.5")
    local = cuda_farm.Local()
    assert local.compare(first, second).code[0][1].files == ["config.json"]
    pairs = (("a", "3.10", first), ("b", "3.1", second))
    uses = [run(n, "--v", v, "1", data=f"{source}:metrics.csv") for n, v, source in pairs]
    settings = local.compare(*uses).settings_as_text()
    assert list(settings) == ["--v", "Data", "Data's contents"]
    assert settings["--v"] == ["3.10 1", "3.1 1"]
    assert settings["Data"][1].startswith("second:trials/main/metrics.csv (second, local-")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.py", 'db_password = "{}"'),
        ("a.py", 'password: str = "{}"'),
        ("a.py", 'os.environ["DB_PASSWORD"] = "{}"'),
        ("a.py", 'os.getenv("DB_PASSWORD", "{}")'),
        ("a.py", 'parser.add_argument("--api-key", default="{}")'),
        ("a.py", 'headers = {{"Authorization": "Bearer 7c0e6f{}"}}'),
        ("a.yaml", "  api_key: {}"),
        ("a.json", '"password": "{}",'),
        ("a.sh", "curl https://me:{}@data.test"),
        (".env", "ANYTHING={}"),
    ],
)
def test_a_diff_holds_no_secret_even_one_that_was_removed(name, line):
    def part(name, line):
        return f"diff --git a/{name} b/{name}\n@@ -1 +0,0 @@\n-{line}\n"

    harmless = part("b.py", "login(password=password, api_key=args.api_key)")
    kept = fit_to_keep((part(name, line.format("0p3n5e5am37")) + harmless).encode(), [])
    assert "0p3n5e5am37" not in kept
    assert (name in kept, kept.endswith(harmless)) == (True, True)


@pytest.mark.long
def test_only_what_really_differs_is_shown(project):
    write_files(project, {"sweep.yaml": "grid: {lr: [0.2, 0.6]}"})
    one = run("one", "0.5", env={"MAX_TOKENS": "128", "DB": "pg://me@a.test", "MY_KEY": "abc"})
    env = {"MAX_TOKENS": "256", "DB": "pg://me@b.test", "MY_KEY": "def"}
    sweep = run("sweep", parameters={"SweepFile": "sweep.yaml"}, env=env)
    comparison = cuda_farm.Local().compare(one, sweep)
    assert {n: each for n, each in comparison.settings.items() if n.startswith("env")} == {
        "env MAX_TOKENS": [128, 256],
        "env DB": ["pg://[hidden]@a.test", "pg://[hidden]@b.test"],
    }
    assert not comparison.code


@pytest.mark.long
def test_another_spelling_competes_and_a_stopped_run_doesnt(project):
    first = run("first", "0.5")
    write_files(project, {"train.py": TRAIN.replace("val_loss", "val/loss")})
    second = run("second", "0.25")
    write_files(project, {"train.py": TRAIN + "import time; time.sleep(600)"})
    stopped = run("stopped", "0.125", max_hours=0.001)
    compare = cuda_farm.Local().compare
    assert (
        compare(first, second, stopped)
        .outcome[0]
        .startswith("Winner: second, with 0.25. That is 0.25 (50%) below first.")
    )
    assert (
        "with 0.5, and a run that was stopped doesn't count" in compare(first, stopped).outcome[0]
    )


@pytest.mark.long
def test_a_printed_metric_is_read_afterwards_and_ranks(project, tmp_path):
    write_files(tmp_path, {"sweep.yaml": "grid: {lr: [0.2, 0.6]}"})
    output, local = run("a", parameters={"SweepFile": tmp_path / "sweep.yaml"}), cuda_farm.Local()
    shown = local.show(output, metrics={"acc": r"accuracy: (\S+)"}, maximize="acc")
    assert (shown.best, shown.metrics) == ("trial-002", {"val_loss": 0.6, "acc": 0.3})
    assert {row["metric"] for row in shown.curves()} == {"val_loss", "acc"}
    with pytest.raises(cuda_farm.FarmError, match=r"no line of output\.log matches"):
        local.show(output, metrics={"acc": r"acc=(\S+)"})
    with pytest.raises(cuda_farm.FarmError, match="it could be loss, acc"):
        run(
            "b",
            parameters={"SweepFile": tmp_path / "sweep.yaml"},
            metrics={"loss": "(.)", "acc": "(.)"},
        )


@pytest.mark.long
def test_tensorboard_has_fractional_epochs_and_real_times_and_follows_a_resume(project):
    def served():
        address = f"{board.url}data/plugin/scalars/scalars?tag=val_loss&run=a"
        with urllib.request.urlopen(address) as reply:
            return json.load(reply)

    output = run("a", "--lr", "0.5")
    written_at = (output / "trials/main/metrics.csv").stat().st_mtime
    with cuda_farm.Local().tensorboard(output, port=0) as board:
        (early, *first), (late, *second) = served()
        assert (first, second) == ([0.5, 2], [1, 0.5])
        assert early < late == pytest.approx(written_at, abs=0.05)
        cuda_farm.Local().run(args=["--lr", "0.25"], resume=output).wait()
        wait_for(lambda: served()[-1][1:] == [1, 0.25], what="the resumed run's curve")
        with urllib.request.urlopen(f"{board.url}index.js") as reply:
            assert b"autoReload: true" in reply.read(200)


def test_tensorboard_doesnt_keep_the_earlier_trial_that_a_resume_shows_at_first():
    def show(status, made_by):
        files = SimpleNamespace(
            curves=lambda _: {"run": made_by, "curves": {}, "started_at": made_by}
        )
        trials = [{"name": "main", "status": "succeeded"}]
        curves.update("a", SimpleNamespace(id="later", status=status, trials=trials, files=files))
        return curves.list_runs()[0].start_time

    curves = Curves()
    assert [show("running", "earlier"), show("succeeded", "later")] == ["earlier", "later"]
