"""Finished work is reused only while all that it was made from is the same."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from cuda_farm.core import contents
from cuda_farm.core.contents import Hasher
from tests.projects import commit, write_files

SWEEP = "grid: {x: [%s]}\nminimize: loss\nmetrics: {loss: 'loss (.+)'}"
PROJECT = {
    "t.py": "import sys; print('loss', float(open('scale.txt').read()) * float(sys.argv[-1]))",
    "scale.txt": "1",
    "README.md": "A sweep.",
    "sweep.yaml": SWEEP % "2, 3",
    "job.yaml": "run: t.py\nargs: ../named.bin\ndata: ../data\nparameters: {SweepFile: sweep.yaml}",
    "../named.bin": "a",
    "../data/scans.bin": "a" * 200_000,
}


@pytest.fixture
def run(laptop, tmp_path):
    def run(*arguments, expect=0):
        arguments = arguments or ("--resume", "../out")
        run.log = laptop.cuda_farm("run", "--local", *arguments, cwd=tmp_path / "p", expect=expect)
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        return {trial["name"]: trial for trial in summary["trials"]}

    return run


@pytest.mark.long
def test_a_sweep_runs_again_after_a_change_that_can_matter_and_after_no_other(run, tmp_path):
    first = commit(project := tmp_path / "p", PROJECT)
    run("job.yaml", "--output", "../out")

    harmless = {"README.md": "Better.", "docs/a.md": "", "look.ipynb": "{}", "run.log": "output"}
    second = commit(project, harmless | {"sweep.yaml": SWEEP % "2, 3, 1"})
    os.utime(project / "t.py")
    trials = run()
    assert "2 of the trials have already finished" in run.log
    assert [trials[f"trial-00{n}"]["commit"] for n in (1, 2, 3)] == [first, first, second]

    middle = "a" * 100_000 + "b" + "a" * 99_999
    for files, named in (
        ({"scale.txt": "100"}, "scale.txt"),
        ({"../data/scans.bin": middle}, "the data"),
        ({"../named.bin": "b", "lib.py": "", "job.yaml": ""}, "lib.py (new), ../named.bin"),
    ):
        write_files(project, files)
        trials = run()
        assert f"Changed since the resumed run: {named}. " in run.log
        assert "already finished" not in run.log
        assert sorted(each["metrics"]["loss"] for each in trials.values()) == [100, 200, 300]
    assert {each["commit"] for each in trials.values()} == {f"{second}-dirty"}


@pytest.mark.long
def test_so_it_does_after_a_package_has_changed_but_not_after_one_was_added(run, tmp_path):
    def install(name, version):
        about = f"Name: {name}\nVersion: {version}"
        [site] = environment.glob("lib/*/site-packages")
        write_files(site, {f"{name}-{version}.dist-info/METADATA": about})

    environment = write_files(tmp_path / "p", {"t.py": "print('trained')"}) / ".venv"
    subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", environment])
    install("torch", 1)
    run("--output", "../out", "--", ".venv/bin/python", "t.py")
    install("plots", 1)
    run()
    assert "Nothing is left to run" in run.log
    shutil.rmtree(next(environment.rglob("torch-1.dist-info")))
    install("torch", 2)
    run()
    assert "Changed since the resumed run: the package torch. " in run.log
    assert "\ntrained\n" in run.log


@pytest.mark.long
def test_a_result_with_no_checkpoint_is_not_passed_off_as_the_new_codes(run, tmp_path):
    script = "import os; os.path.exists('answer.csv') or open('answer.csv', 'w').write('%s')"
    write_files(tmp_path / "p", {"t.py": script % "wrong"})
    run("t.py", "--output", "../out")
    write_files(tmp_path / "p", {"t.py": script % "right"})
    run()
    assert (tmp_path / "out/trials/main/answer.csv").read_text() == "right"


@pytest.mark.long
def test_a_ranking_says_which_trials_began_under_other_code(run, tmp_path):
    script = """
        import os, sys
        model = open("model.pt").read() if os.path.exists("model.pt") else "%s"
        open("model.pt", "w").write(model); print("loss", model)
    """
    first = commit(tmp_path / "p", {"t.py": script % 1, "s.yaml": SWEEP % "1"})
    run("t.py", "--output", "../out", "-p", "SweepFile=s.yaml")
    commit(tmp_path / "p", {"t.py": script % 5, "s.yaml": SWEEP % "1, 2"})
    trials = run()

    assert [trials[name].get("began_at") for name in sorted(trials)] == [first, None]
    said = f"trial-001 began before a change to the code, data or settings, at commit {first[:12]}"
    assert said in run.log
    assert said in (tmp_path / "out/report.html").read_text()


def test_a_file_is_read_again_only_once_its_size_or_time_has_changed(tmp_path, monkeypatch):
    data, read = write_files(tmp_path / "data", {"a": "1", "b/c": "2", "new": "3"}), []
    (data / "loop").symlink_to(data)
    for name in ("a", "b/c"):
        os.utime(data / name, (1000, 1000))
    monkeypatch.setattr(contents, "_hash", lambda p, f=contents._hash: read.append(p.name) or f(p))
    before = Hasher(tmp_path / "cache").of_path(data)

    read.clear()
    assert Hasher(tmp_path / "cache").of_path(data) == before
    assert read == ["new"]  # which could have changed again within the clock's tick
    (data / "a").write_text("9")
    assert Hasher(tmp_path / "cache").of_path(data) != before


def test_only_documents_and_logs_in_their_usual_places_are_passed_over():
    passed_over = "README.md sub/README LICENSE NOTES.md docs/a/b.png train.log .vscode/a.json"
    counted = "prompt.md data/notes.txt data/docs/a.md data/hdfs.log notes.py docs/conf.py logger"
    assert not any(map(contents.can_change_a_result, passed_over.split()))
    assert all(map(contents.can_change_a_result, counted.split()))
