"""A restarted program finds its files where it left them, also outside CHECKPOINT_DIR."""

import json
import os
import subprocess

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import (
    OFTEN,
    generations,
    local_save,
    lose_host,
    on_another_worker,
    trial_states,
)
from tests.cuda_farm.worker.test_stopping import give_notice
from tests.rehearsal.processes import wait_for

AGAIN = "python train.py --again yes"
LISTS = """
def listing():
    found = {}
    for area, top in (("project", Path("..")), ("output", OUT), ("checkpoint", CKPT)):
        for path in top.rglob("*"):
            status, name = path.lstat(), f"{area}/{path.relative_to(top)}"
            if path.is_symlink(): found[name] = os.readlink(path)
            elif path.name not in ("code", "train.py"):
                found[name] = [status.st_mode, status.st_mtime_ns]
    return found
"""


def test_the_whole_tree_comes_back(tmp_path):
    script = """
if not ARGS:
    for top in (Path("."), Path(".."), OUT, CKPT):
        (top / "empty/too").mkdir(parents=True); (top / "private").mkdir(mode=0o700)
        for name, mode in (("tool.sh", 0o755), ("private/key", 0o600), (".hidden", 0o444)):
            (top / name).write_text(name); (top / name).chmod(mode); os.utime(top / name, (5, 7))
        for name, target in (("inner", "tool.sh"), ("outer", "/etc"), ("dangling", "later")):
            (top / name).symlink_to(target)
    for number in range(40): Path(f"empty/{number}.json").write_text(str(number))
    Path("shipped.txt").unlink(); Path("shipped/a").unlink(); Path("shipped").rmdir()
    Path("run.sh").chmod(0o700); Path("kept").chmod(0o700); Path("folds/0").mkdir(parents=True)
(SHARED / ("after" if ARGS else "before")).write_text(json.dumps(listing()))
"""
    job = Job(tmp_path, LISTS + script)
    for name in ("shipped.txt", "shipped/a", "run.sh", "kept/a"):
        (job.code / name).parent.mkdir(exist_ok=True)
        (job.code / name).write_text("mine")
    job.run().resumed(Command=AGAIN).run()
    before, after = (json.loads((job.shared / name).read_text()) for name in ("before", "after"))
    assert after == before
    assert {"project/code/outer", "output/empty/too", "project/private/key"} <= after.keys()
    assert not any("shipped" in name for name in after)
    assert not os.path.lexists(job.file("outer"))


@pytest.mark.long
def test_a_save_that_is_cut_between_two_files_gives_way_to_the_one_before(tmp_path, bucket):
    script = """
    out = Path("out")
    if out.exists(): sys.exit(tell(**{p.name: p.read_text() for p in out.iterdir() if p.is_file()},
                                   folders=[p.name for p in out.iterdir() if p.is_dir()]))
    out.mkdir()
    (out / "a.dat").write_text("1"); (out / "b.dat").write_text("1"); await_file("stored")
    (out / "a.dat").write_text("2"); (out / "step-2").mkdir(); Path("sample.png").write_text("new")
    time.sleep(600)
    """
    job = Job(tmp_path, script, env=bucket.job(), **OFTEN)
    process = job.start()
    wait_for(lambda: generations(bucket), what="the first save")
    (job.shared / "stored").touch()
    wait_for(lambda: "work/code/sample.png" in generations(bucket)[0], what="a later sync")
    assert lose_host(job, process).run().facts() == {"a.dat": "1", "b.dat": "1", "folders": []}
    assert job.file("sample.png").read_text() == "new"


@pytest.mark.long
@pytest.mark.parametrize("folder", ["CKPT", "Path('checkpoints')"])
def test_a_log_that_is_appended_with_each_save_rewinds_with_it(tmp_path, folder):
    script = f"""
    (c := {folder}).mkdir(exist_ok=True)
    done = int((c / "model.bin").read_text()) if (c / "model.bin").exists() else 0
    for step in range(done + 1, 5):
        (c / "model.bin").write_text(str(step))
        with (c / "history.jsonl").open("a") as file: print(step, file=file)
        if step == 3 and not done: time.sleep(0.5); os._exit(3)
        (c / "optimizer.bin").write_text(str(step)); time.sleep(0 if done else 2)
    tell(done=done, history=(c / "history.jsonl").read_text().split())
    """
    job = Job(tmp_path, script).run()
    assert job.summary["status"] == "failed"
    assert job.resumed().run().facts() == {"done": 2, "history": ["1", "2", "3", "4"]}


@pytest.mark.long
def test_results_that_are_the_programs_only_state_are_all_kept(tmp_path, bucket):
    """Its settings are the only file that could be a save, and they are older than all results."""
    script = """
    if Path("answers.jsonl").exists():
        sys.exit(tell(lines=len(open("answers.jsonl").readlines()), files=len(os.listdir("parts"))))
    Path("settings.json").write_text("{}"); os.mkdir("parts")
    for number in range(300):
        with open("answers.jsonl", "a") as file: print(number, file=file)
        Path(f"parts/{number}.pt").write_text("features"); time.sleep(0.005)
    (SHARED / "written").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script, env=bucket.job(), **OFTEN)
    process = job.start()
    job.await_file("written")
    give_notice(job, process)
    assert on_another_worker(job).run().facts() == {"lines": 300, "files": 300}


@pytest.mark.parametrize("name", ["preds/{}.json", "models/{}.pt"])
def test_a_list_of_finished_items_names_none_that_is_missing(tmp_path, bucket, name):
    """They follow each other too closely for any save to be seen as over."""
    script = f"""
    done = open("done.log").read().split() if Path("done.log").exists() else None
    if done is not None:
        sys.exit(tell(listed=len(done), lost=[p for p in done if not Path(p).exists()]))
    for letter in "ghijklmnopqrstuvwxyz":
        (path := Path("{name}".format(letter))).parent.mkdir(exist_ok=True); path.write_text("x")
        with open("done.log", "a") as file: print(path, file=file)
        time.sleep(0.3)
    time.sleep(600)
    """

    def has_listed_three():
        files = (state["snapshots"][0]["files"] for state in trial_states(bucket))
        return any(each.get("work/code/done.log", {}).get("size", 0) > 30 for each in files)

    job = Job(tmp_path, script, env=bucket.job(), **OFTEN)
    process = job.start()
    wait_for(has_listed_three, what="a sync")
    facts = lose_host(job, process).run().facts()
    assert facts["lost"] == []
    assert facts["listed"] >= 3 or name.endswith(".pt")


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_open_database_keeps_its_committed_rows(tmp_path, bucket, journal):
    script = f"""
    import sqlite3
    db = sqlite3.connect("results.db"); db.execute("pragma journal_mode={journal}")
    db.execute("create table if not exists rows (n)")
    if rows := db.execute("select count(*) from rows").fetchone()[0]: sys.exit(tell(rows=rows))
    db.executemany("insert into rows values (?)", [(1,), (2,)]); db.commit()
    db.execute("insert into rows values (3)"); Path("later.png").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script, env=bucket.job(), **OFTEN)
    process = job.start()

    def has_synced():
        return any(
            "work/code/later.png" in s["snapshots"][0]["files"] for s in trial_states(bucket)
        )

    wait_for(has_synced, what="a sync")
    give_notice(job, process) if journal == "delete" else lose_host(job, process)
    assert on_another_worker(job).run().facts() == {"rows": 2}


def test_the_users_edit_wins_and_an_untouched_file_is_the_runs(tmp_path):
    script = """
    tell(**{path.name: path.read_text() for path in Path().iterdir() if not path.suffix})
    for name in ("edited", "untouched", "made"): Path(name).write_text("the run's")
    Path("deleted").unlink(missing_ok=True)
    """
    job = Job(tmp_path, script)
    for name in ("edited", "untouched", "deleted"):
        (job.code / name).write_text("first")
    job.run()
    for name in ("edited", "made", "deleted"):
        (job.code / name).write_text("mine")
    os.utime(job.code / "untouched")
    mine = dict.fromkeys(("edited", "made", "deleted"), "mine")
    assert job.resumed(Command=AGAIN).run().facts() == mine | {"untouched": "the run's"}
    assert [f"You have changed {name} since" in job.log for name in (*mine, "untouched")] == [
        *(True, True, True, False)
    ]
    assert job.file("before-your-edits/project/edited").read_text() == "the run's"
    # An edit wins once. After that it is what the run started from.
    assert job.resumed(Command="python train.py").run().facts()["edited"] == "the run's"
    assert "You have changed" not in job.log


def test_a_program_that_refuses_its_leftovers_starts_clean(tmp_path):
    script = "os.mkdir('out'); Path('out/model.pt').write_text(str(ARGS))"
    job = Job(tmp_path, script).run().resumed(Command=AGAIN).run()
    assert job.summary["status"] == "succeeded"
    assert job.file("out/model.pt").read_text() == "{'--again': 'yes'}"
    assert job.file("checkpoint-that-failed/project/out/model.pt").read_text() == "{}"


def test_a_program_that_ignores_its_own_save_is_told_on_and_one_that_reads_it_late_is_not(tmp_path):
    script = """
    Path("model_config.json").write_text("{}"); save = Path("model.pt")
    if "--from" in ARGS: time.sleep(1.5); tell(found=Path(ARGS["--from"]).read_text()[:5])
    save.write_text(ARGS["--name"] * 99)
    """
    job = Job(tmp_path, script, Command="python train.py --name first", **OFTEN).run()
    job.resumed(Command="python train.py --name second", OnResume="--from {latest}").run()
    assert (job.facts(), "started over" in job.log) == ({"found": "first"}, False)
    assert (
        "started over" in job.resumed(Command="python train.py --name third", OnResume="").run().log
    )
    assert job.file("checkpoint-before-resume/project/model.pt").read_text().startswith("second")


@pytest.mark.long
def test_a_local_checkpoint_takes_its_room_once_and_an_edit_of_it_is_used(tmp_path):
    script = """
    save = CKPT / "model.pt"
    tell(found=save.read_bytes()[:4].hex() if save.exists() else None)
    for _ in range(2):
        save.write_bytes(os.urandom(2**22)); time.sleep(0 if ARGS else 1.5)
    """

    def mebibytes():
        return int(subprocess.check_output(["du", "-sk", job.output]).split()[0]) // 1024

    job = Job(tmp_path, script, **OFTEN).run()
    assert (mebibytes(), len(local_save(job)["snapshots"])) == (4, 1)
    job.file("checkpoint/model.pt").write_bytes(b"mine")
    assert job.resumed(Command=AGAIN).run().facts() == {"found": b"mine".hex()}
    assert "You have changed checkpoint/model.pt since" in job.log
    assert mebibytes() == 4
