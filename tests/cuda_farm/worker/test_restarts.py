"""What a run says of its restarts, and of a SIGTERM that a program takes for its end."""

import signal
import time

import pytest

from cuda_farm.core.layout import IGNORED_CHECKPOINT
from cuda_farm.report.restarts import restart_lines
from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import OFTEN, generations, lose_host
from tests.rehearsal.processes import wait_for

# Its first start saves, works on for three seconds, and waits for the blow.
FIRST = """
state = Path("out/ckpt.pt"); state.parent.mkdir(exist_ok=True)
if not (SHARED / "worked").exists():
    time.sleep(2); SAVE; time.sleep(3); (SHARED / "worked").touch(); time.sleep(600)
"""
SAVES = FIRST.replace("SAVE", "state.write_text('first')")
EXITS_WELL = """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
(SHARED / f"pid-{os.getpid()}").touch(); await_file("never")
"""


def restart_after_a_notice(job):
    process = job.start()
    job.await_file("worked")
    process.terminate()
    job.wait(process, expect=143)
    [restart] = job.resumed().run().trials["main"]["restarts"]
    return restart


@pytest.mark.long
def test_a_program_that_continues_loses_the_time_since_its_save(tmp_path):
    job = Job(tmp_path, SAVES + "state.write_text(state.read_text() + ' and more')")
    restart = restart_after_a_notice(job)
    assert (restart["cause"], restart["continued"]) == ("it was interrupted", True)
    assert restart["seconds_lost"] >= 3
    assert job.trials["main"]["resumed"]
    assert "It continued from its save" in (job.output / "report.html").read_text()


@pytest.mark.long
def test_a_program_that_neither_reads_nor_replaces_its_save_is_not_judged(tmp_path):
    job = Job(tmp_path, SAVES + "assert state.exists()")
    assert restart_after_a_notice(job)["continued"] is None
    assert "nothing shows whether it used it" in (job.output / "report.html").read_text()


@pytest.mark.long
def test_a_program_that_ignores_its_save_is_never_called_resumed(tmp_path):
    job = Job(tmp_path, SAVES + "state.write_text('anew')")
    restart = restart_after_a_notice(job)
    assert (restart["continued"], job.trials["main"]["resumed"]) == (False, False)
    assert restart["seconds_lost"] >= 5
    assert job.file(f"{IGNORED_CHECKPOINT}/project/out/ckpt.pt").read_text() == "first"
    assert "resumed" not in (job.output / "report.html").read_text().partition("</style>")[2]


def test_every_save_that_was_ignored_is_kept(tmp_path):
    job = Job(tmp_path, "Path('model.pt').write_text(ARGS['--n'])")
    for number in "123":
        job.parameters["Command"] = f"python train.py --n {number}"
        job.run().resumed()
    kept = job.file(IGNORED_CHECKPOINT).rglob("model.pt")
    assert sorted(path.read_text() for path in kept) == ["1", "2"]


@pytest.mark.long
def test_a_worker_that_is_lost_before_any_save_is_a_restart_too(tmp_path, bucket):
    job = Job(tmp_path, FIRST.replace("SAVE", "pass"), env=bucket.job(), **OFTEN)
    process = job.start()
    job.await_file("worked")
    [restart] = lose_host(job, process).run().trials["main"]["restarts"]
    assert (restart["cause"], restart["continued"]) == ("its worker was lost", False)
    assert restart["seconds_lost"] >= 3
    assert restart["seconds_waited"] > 0


@pytest.mark.long
def test_a_lost_worker_costs_the_work_since_the_stored_save(tmp_path, bucket):
    job = Job(tmp_path, SAVES + "state.read_text()", env=bucket.job(), **OFTEN)
    process = job.start()
    wait_for(lambda: generations(bucket), what="its save to be stored")
    job.await_file("worked")
    [restart] = lose_host(job, process).run().trials["main"]["restarts"]
    assert (restart["cause"], restart["continued"]) == ("its worker was lost", True)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"Command": "sh -c 'python train.py; echo done'"}, {"Ranks": 2, "Launcher": "mpi"}],
    ids=["alone", "in a shell", "ranks"],
)
def test_an_exit_with_0_after_anyones_sigterm_is_no_success(tmp_path, parameters):
    job = Job(tmp_path, EXITS_WELL, **parameters)
    process = job.start()
    wait_for(lambda: len(job.await_file("pid-*")) == parameters.get("Ranks", 1), what="its ranks")
    for each in job.processes():
        if (job.shared / f"pid-{each.pid}").exists():
            each.send_signal(signal.SIGTERM)
    job.wait(process)
    assert job.report().summary["status"] == "failed"
    assert "it hadn't finished when it exited" in job.summary["reason"]


def test_a_shutdown_that_signals_the_program_first_is_an_interruption(tmp_path):
    job = Job(tmp_path, EXITS_WELL)
    process = job.start()
    pid = int(job.await_file("pid-*")[0].name[4:])
    next(each for each in job.processes() if each.pid == pid).terminate()
    time.sleep(0.2)
    process.terminate()
    assert "Succeeded" not in job.wait(process, expect=143)
    (job.shared / "never").touch()
    [restart] = job.resumed().run().trials["main"]["restarts"]
    assert restart["cause"] == "it was interrupted"


@pytest.mark.parametrize(
    "command",
    [
        "python driver.py",
        "sh -c 'python train.py & until ls $SHARED/pid-*; do sleep 0.1; done; kill $!; wait'",
    ],
)
def test_a_program_may_end_its_own_server_with_sigterm(tmp_path, command):
    job = Job(tmp_path, EXITS_WELL, Command=command)
    (job.code / "driver.py").write_text(
        "import os, subprocess, sys, time\n"
        "server = subprocess.Popen([sys.executable, 'train.py'], start_new_session=True)\n"
        "while not os.listdir(os.environ['SHARED']): time.sleep(0.02)\n"
        "server.terminate(); server.wait()"
    )
    assert job.run().summary["status"] == "succeeded"


@pytest.mark.long
@pytest.mark.parametrize(
    ("on_spot", "save", "warnings"),
    [("true", "", 1), ("false", "", 0), ("true", "Path('model.pt').write_text('1')", 0)],
)
def test_a_job_on_spot_that_saves_nothing_is_told_the_cost_once(tmp_path, on_spot, save, warnings):
    settings = {"OnSpot": on_spot, "CheckpointSeconds": 0.6, "CoresPerTrial": 0.1}
    job = Job(tmp_path, f"{save}\ntime.sleep(4)", sweep="grid: {n: [1, 2]}", **settings).run()
    assert job.log.count("An interruption would cost all the work so far") == warnings


def test_the_lines_about_restarts():
    lost = {"cause": "its worker was lost", "continued": False, "seconds_lost": 95}
    noticed = {"cause": "a notice", "continued": True, "seconds_lost": 0.4, "seconds_waited": 130}
    assert list(restart_lines([{"name": "main", "restarts": [noticed]}])) == [
        "Restart: a notice. It continued from its save. Lost 0.4 s of work, and waited 2 min 10 s."
    ]
    trials = [{"name": "a", "restarts": [noticed] * 11}, {"name": "b", "restarts": [lost]}, {}]
    lines = list(restart_lines([{"name": "c"} | trial for trial in trials]))
    assert lines[0] == "12 restarts, 1 not from a save, and 1 min 39 s of work lost."
    assert lines[-2:] == [
        "  b, restart 1: its worker was lost. It had no save to continue from. "
        "Lost 1 min 35 s of work.",
        "  summary.json has the other 2.",
    ]


@pytest.mark.long
def test_on_resume_is_taken_back_if_what_passed_for_a_checkpoint_was_prepared_data(tmp_path):
    script = """
    Path("out").mkdir(exist_ok=True)
    if "--init_from=resume" in sys.argv: tell(found=Path("out/ckpt.pt").read_text()); sys.exit()
    Path("train.bin").write_text("tokens")
    if ARGS["--until"] != "prepared": Path("out/ckpt.pt").write_text("weights")
    """
    job = Job(tmp_path, script, Command="python train.py --until prepared")
    job.run().resumed(Command="python train.py --until saved", OnResume="--init_from=resume").run()
    assert job.file("out/ckpt.pt").read_text() == "weights"
    assert job.resumed(Command="python train.py --until end").run().facts() == {"found": "weights"}
