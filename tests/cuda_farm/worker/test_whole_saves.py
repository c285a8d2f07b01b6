"""Saves that are cut short, what is kept of them, and what a resume starts from."""

import shutil
import zipfile

import pytest

from cuda_farm.core.files import Version
from cuda_farm.worker import scratch_folders
from cuda_farm.worker.checkpoints.resumption import latest_in
from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import (
    OFTEN,
    RESTORES,
    await_stored,
    generations,
    local_save,
    lose_host,
    on_another_worker,
)
from tests.cuda_farm.worker.test_stopping import give_notice
from tests.rehearsal.processes import wait_for

DOUBTFUL = "checkpoint-maybe-half-written"
PAIR = """
def save(step, between=lambda: None):
    (CKPT / "model").write_text(str(step)); between(); (CKPT / "optimizer").write_text(str(step))
def pause():
    (SHARED / "between").touch(); time.sleep(600)
"""
ZIP = """
import zipfile
def best(between=lambda: None):
    with zipfile.ZipFile(OUT / "best.pt", "w") as archive:
        archive.writestr("a", bytes(99_999)); between(); archive.writestr("b", bytes(99_999))
"""


def is_provisional(job):
    return local_save(job)["snapshots"][0]["save"]["provisional"]


@pytest.mark.long
def test_a_finished_save_survives_a_notice_during_the_next_which_is_kept_aside(tmp_path, bucket):
    """No sync has come yet, and the second save overwrites the first."""
    script = RESTORES + PAIR + "save(1); time.sleep(2.5); save(2, pause)"
    job = Job(tmp_path, script, env=bucket.job())
    process = job.start()
    job.await_file("between")
    assert "Its last save may be half-written" in give_notice(job, process, seconds=12)
    assert on_another_worker(job).run().facts() == {"model": "1", "optimizer": "1"}
    assert job.file(f"{DOUBTFUL}/model").read_text() == "2"


@pytest.mark.long
def test_an_exception_between_two_files_leaves_no_half_of_a_folder(tmp_path):
    script = """
    if found := sorted(CKPT.iterdir()):
        tell(**{p.name: len(list(p.iterdir())) for p in found}); sys.exit()
    for step in (1, 2):
        (folder := CKPT / f"checkpoint-{step}").mkdir(); (folder / "model").write_text("m")
        assert step == 1
        (folder / "optimizer").write_text("o"); time.sleep(2.5)
    """
    job = Job(tmp_path, script).run()
    assert [path.name for path in job.file("checkpoint").iterdir()] == ["checkpoint-1"]
    assert job.file(f"{DOUBTFUL}/checkpoint-2/model").exists()
    assert job.resumed().run().facts() == {"checkpoint-1": 2}


@pytest.mark.long
def test_a_first_save_is_provisional_until_the_program_goes_on(tmp_path):
    job = Job(tmp_path, PAIR + "save(1); await_file('go'); save(2); time.sleep(600)", **OFTEN)
    process = job.start()
    wait_for(lambda: local_save(job), what="a sync")
    assert is_provisional(job)
    (job.shared / "go").touch()
    wait_for(lambda: not is_provisional(job), what="the second save")
    assert local_save(job)["pattern"]["groups"] == [["checkpoint/model", "checkpoint/optimizer"]]
    lose_host(job, process)


@pytest.mark.long
def test_a_resumed_run_knows_what_its_saves_look_like(tmp_path):
    script = """
if "--read" in ARGS: tell(**{p.name: p.read_text() for p in CKPT.iterdir()}); sys.exit()
if (CKPT / "model").exists() and (CKPT / "model").read_text():
    save(2, lambda: (time.sleep(2.5), pause()))
save(1)
"""
    job = Job(tmp_path, PAIR + script, **OFTEN).run()
    process = job.resumed(Command="python train.py --more work").start()
    job.await_file("between")
    process.kill()
    job.wait(process, expect=-9)
    assert job.resumed(Command="python train.py --read it").run().facts()["model"] == "1"


@pytest.mark.long
def test_only_a_marked_save_counts_once_the_program_marks_them(tmp_path, bucket):
    script = """
mark = Path(os.environ["CHECKPOINT_COMPLETE"])
(CKPT / "state").write_text("1"); mark.touch()
while mark.exists(): time.sleep(0.02)
(CKPT / "state").write_text("2"); time.sleep(2.5); (SHARED / "unmarked").touch(); time.sleep(600)
"""
    job = Job(tmp_path, RESTORES + script, env=bucket.job(), **OFTEN)
    process = job.start()
    job.await_file("unmarked")
    assert lose_host(job, process).run().facts() == {"state": "1"}
    assert "provisional" not in job.log


@pytest.mark.long
def test_a_file_that_stays_open_does_not_hold_up_the_others(tmp_path, bucket):
    script = """
database = (CKPT / "database").open("wb", buffering=0)
for step in "123":
    time.sleep(0.7); database.write(b"row"); (CKPT / "state").write_text(step)
time.sleep(600)
"""
    job = Job(tmp_path, RESTORES + script, env=bucket.job(), **OFTEN)
    process = job.start()
    await_stored(bucket, "3")
    give_notice(job, process)
    assert on_another_worker(job).run().facts()["state"] == "3"


@pytest.mark.long
def test_a_torn_output_gives_way_to_its_last_whole_version(tmp_path, bucket):
    script = "best(); (CKPT / 'state').write_text('1'); await_file('go'); best(pause)"
    job = Job(tmp_path, RESTORES + PAIR + ZIP + script, env=bucket.job(), **OFTEN)
    process = job.start()
    wait_for(lambda: any("output/best.pt" in each for each in generations(bucket)), what="a sync")
    (job.shared / "go").touch()
    job.await_file("between")
    assert "best.pt may be half-written" in give_notice(job, process, seconds=12)
    assert zipfile.is_zipfile(on_another_worker(job).run().file("best.pt"))


@pytest.mark.long
def test_the_signal_waits_for_an_output_that_is_being_written(tmp_path):
    script = "best(lambda: ((SHARED / 'between').touch(), time.sleep(1.5))); time.sleep(600)"
    job = Job(tmp_path, ZIP + script)
    process = job.start()
    job.await_file("between")
    give_notice(job, process)
    assert zipfile.ZipFile(job.file("best.pt")).namelist() == ["a", "b"]


@pytest.mark.long
def test_the_log_rewinds_with_the_checkpoint(tmp_path, bucket):
    script = """
    start = int((CKPT / "step").read_text()) if (CKPT / "step").exists() else 0
    for step in range(start + 1, 5):
        time.sleep(0.3); print("step", step); time.sleep(0.3)
        if step == 2: (CKPT / "step").write_text("2")
        if step == 3 and not start: (SHARED / "beyond").touch(); time.sleep(600)
    """
    job = Job(tmp_path, script, env=bucket.job())
    process = job.start()
    job.await_file("beyond")
    log = give_notice(job, process)
    assert "The checkpoint is stored. It is checkpoint/step, saved at " in log
    assert "after the line `step 2`" in log
    on_another_worker(job).run()
    assert job.file("output.log").read_text() == "step 1\nstep 2\nstep 3\nstep 4\n"
    assert job.file("output-repeated.log").read_text() == "step 3\n"


@pytest.mark.long
def test_a_retry_with_no_checkpoint_finds_its_files_and_keeps_the_earlier_log(tmp_path, bucket):
    script = """
    print("found", os.listdir(OUT)); (OUT / "part").write_text("1")
    if not (SHARED / "second").exists(): time.sleep(600)
    """
    job = Job(tmp_path, script, env=bucket.job(), **OFTEN)
    process = job.start()
    wait_for(lambda: generations(bucket), what="a sync")
    give_notice(job, process)
    (job.shared / "second").touch()
    on_another_worker(job).run()
    assert job.file("output.log").read_text() == "found ['part']\n"
    assert job.file("output-repeated.log").read_text() == "found []\n"


FALLS_BACK = """
state = (CKPT / "state").read_text() if (CKPT / "state").exists() else "none"
print("loaded", state)
if state in ARGS.get("--fails-on", ""): sys.exit("can't load it")
if "--save" in ARGS: (CKPT / "state").write_text(ARGS["--save"])
tell(state=state)
"""


def two_generations(tmp_path, env=None):
    job = Job(tmp_path, FALLS_BACK, Command="python train.py --save old", env=env).run()
    return job.resumed(Command="python train.py --save new").run()


@pytest.mark.long
def test_a_program_that_fails_at_once_gets_the_save_before_and_both_are_kept(tmp_path):
    job = two_generations(tmp_path).resumed(Command="python train.py --fails-on new").run()
    assert (job.summary["status"], job.facts()) == ("succeeded", {"state": "old"})
    assert "It failed at once on its checkpoint" in job.log
    assert job.file("checkpoint-that-failed/state").read_text() == "new"
    assert job.file("checkpoint-that-failed/output/facts.json").exists()


@pytest.mark.long
def test_if_that_fails_too_the_newer_save_stays(tmp_path):
    job = two_generations(tmp_path).resumed(Command="python train.py --fails-on old,new").run()
    assert (job.summary["status"], job.log.count("\nloaded ")) == ("failed", 2)
    assert job.file("checkpoint/state").read_text() == "new"
    assert job.resumed(Command="python train.py").run().facts() == {"state": "new"}


@pytest.mark.long
def test_a_checkpoint_that_was_ignored_survives(tmp_path, bucket):
    script = """
    state = CKPT / "ckpt.pt"
    done = state.read_text() if "--init_from=resume" in sys.argv else ""
    state.write_text(done + sys.argv[1])
    """
    job = Job(tmp_path, script, env=bucket.job(), Command="python train.py first").run()
    for earlier, name, on_resume in (
        ("job-1", "second", "--init_from=resume"),
        ("second", "third", ""),
    ):
        job.env |= bucket.job(name)
        assert "started over" not in job.log
        on_another_worker(job).resumed(
            Resume=earlier, Command=f"python train.py {name}", OnResume=on_resume
        ).run()
    assert "seems to have started over" in job.log
    assert job.file("checkpoint/ckpt.pt").read_text() == "third"
    assert job.file("checkpoint-before-resume/ckpt.pt").read_text() == "firstsecond"


def test_on_resume_names_the_latest_save_and_only_when_there_is_one(tmp_path):
    script = """
    tell(argv=sys.argv[1:])
    for step in (9, 10):
        (folder := CKPT / f"checkpoint-{step}").mkdir(exist_ok=True); time.sleep(0.05)
        (folder / "model").write_text("m")
    """
    job = Job(tmp_path, script, OnResume="--from {latest}").run()
    assert job.facts()["argv"] == []
    *words, latest = job.resumed(Command="python train.py -v").run().facts()["argv"]
    assert (words, latest.split("/")[-2:]) == (["-v", "--from"], ["checkpoint", "checkpoint-10"])


def test_a_changed_input_folder_runs_finished_trials_again(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "rows").write_text("aaa")
    script = "tell(rows=Path(os.environ['DATA_DIR'], 'rows').read_text())"
    job = Job(tmp_path, script, DataDir=data).run()
    moved = shutil.copytree(data, tmp_path / "moved")
    assert "Nothing is left to run" in job.resumed(DataDir=moved).run().log
    (moved / "rows").write_text("bbb")
    assert job.resumed().run().facts() == {"rows": "bbb"}
    assert "Changed since the resumed run: the data." in job.log


@pytest.mark.long
def test_a_first_save_that_was_cut_short_gives_way_to_a_fresh_start(tmp_path):
    script = """
if (CKPT / "model").exists():
    time.sleep(2); print((CKPT / "model").read_text(), (CKPT / "optimizer").read_text())
save(1, (lambda: None) if (SHARED / "between").exists() else pause)
"""
    job = Job(tmp_path, PAIR + script, **OFTEN)
    process = job.start()
    wait_for(lambda: local_save(job), what="a sync")
    process.kill()
    job.wait(process, expect=-9)
    assert job.resumed().run().summary["status"] == "succeeded"
    assert "Trying once from the beginning." in job.log
    assert [path.name for path in job.file("checkpoint-that-failed").iterdir()] == ["model"]


def test_small_files_may_follow_the_mark(tmp_path, bucket):
    script = """
(CKPT / "state").write_text("weights" * 9); Path(os.environ["CHECKPOINT_COMPLETE"]).touch()
time.sleep(0.01); (CKPT / "latest").write_text("state")
for n in range(10**6): (CKPT / "status").write_text(str(n)); time.sleep(0.02)
"""
    job = Job(tmp_path, script, env=bucket.job(), **OFTEN)
    process = job.start()
    await_stored(bucket, "weights" * 9)
    lose_host(job, process)


def test_a_handlers_first_save_is_certain_and_survives_a_pipe(tmp_path):
    script = """
    def save(*_):
        time.sleep(0.3); print("saving"); (CKPT / "state").write_text("1"); sys.exit()
    signal.signal(signal.SIGTERM, save)
    (SHARED / "ready").touch(); time.sleep(600)
    """
    for name, command in (
        ("plain", "python train.py"),
        ("piped", "sh -c 'python train.py | tee a.log'"),
    ):
        job = Job(tmp_path / name, script, Command=command)
        process = job.start()
        job.await_file("ready")
        give_notice(job, process)
        assert job.file("checkpoint/state").read_text() == "1"
        assert name == "piped" or not is_provisional(job)


def test_the_checkpoint_folder_keeps_its_real_path(tmp_path):
    job = Job(tmp_path, "tell(path=str(CKPT.resolve()))")
    assert job.run().facts() == job.resumed(Command="python train.py -v").run().facts()


def test_so_it_does_on_any_worker_unless_another_task_has_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_FARM_SCRATCH", str(tmp_path / "home"))
    with (
        scratch_folders.worker_scratch(tmp_path) as first,
        scratch_folders.worker_scratch(tmp_path) as other,
    ):
        assert other.path != first.path
        (first.path / "left").touch()
    with scratch_folders.worker_scratch(tmp_path) as later:
        assert (later.path, list(later.path.iterdir())) == (first.path, [])


@pytest.mark.parametrize(
    ("sizes", "latest"),
    [
        (
            {"checkpoint-9/model": 5, "checkpoint-10/model": 5, "model.safetensors": 9},
            "checkpoint-10",
        ),
        ({"model.pt": 5, "optimizer.pt": 20, "state.json": 1}, "model.pt"),
        (
            {"42/checkpoints/last.ckpt": 5, "42/checkpoints/best.ckpt": 5},
            "42/checkpoints/last.ckpt",
        ),
    ],
)
def test_what_latest_stands_for(sizes, latest):
    state = {f"checkpoint/{n}": Version(size, at, at) for at, (n, size) in enumerate(sizes.items())}
    assert latest_in(state) == f"checkpoint/{latest}"
