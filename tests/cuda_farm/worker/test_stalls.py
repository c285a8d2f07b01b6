"""What the runtime does with a trial that hangs, is stopped or has cost enough."""

import json
import signal
import time

import pytest

from cuda_farm.store.run import Run
from cuda_farm.worker.watching.spending import Spent, seconds_left
from tests.cuda_farm.worker.jobs import Job

IMPATIENT = {"CUDA_FARM_PATIENCE_MINUTES": "0.03"}
HANGS = """
    import threading
    def wait_for_batch(): threading.Event().wait()
    save = CKPT / "last.pt"
    start = int(save.read_text()) if save.exists() else 0
    print("from", start)
    for step in range(start, 6):
        if step == 3 and ({}): wait_for_batch()
        save.write_text(str(step + 1))
        Path(os.environ["CHECKPOINT_COMPLETE"]).touch()
        time.sleep(0.1)
"""


def test_a_trial_that_hangs_continues_from_its_save(tmp_path):
    job = Job(tmp_path, HANGS.format("not start"), env=IMPATIENT).run()
    assert job.summary["status"] == "succeeded"
    assert job.file("output.log").read_text() == "from 0\nfrom 3\n"
    [restart], [stacks] = (job.trials["main"][key] for key in ("restarts", "stacks"))
    assert restart["cause"].startswith(
        "it had done nothing for 1.8 s, in wait_for_batch (train.py:"
    )
    assert stacks["when"] == "it stalled"
    assert "def wait_for_batch(): threading.Event().wait()" in stacks["text"]
    assert "Where it was when it stalled:\n  python" in job.log


@pytest.mark.long
def test_the_second_time_fails_it_and_no_other_trial(tmp_path):
    sweep = "grid: {hangs: [0, 1]}"
    job = Job(tmp_path, HANGS.format("ARGS['--hangs'] == '1'"), env=IMPATIENT, sweep=sweep).run()
    good, hung = job.summary["trials"]
    assert (good["status"], hung["status"], hung["attempts"]) == ("succeeded", "failed", 2)
    assert hung["reason"].startswith("it stalled twice. The second time, it had done nothing")
    assert "stacks" not in good
    assert (job.output / "report.html").read_text().count("when it stalled") == 2
    assert not job.processes()


@pytest.mark.long
def test_ranks_that_spin_on_their_gpus_are_reported_with_their_stacks(tmp_path, gpus):
    script = """
        use_gpu(900, 100)
        Path(os.environ["FAKE_NVML"], "spins").touch()
        def read_loss(): sum(range(10**14))
        read_loss()
    """
    env = gpus("8000 ok A", "8000 ok B")
    job = Job(tmp_path, script, env=env, Ranks=2, Launcher="mpi", StallMinutes=0.04).run()
    assert (
        "its ranks had waited for each other for 2.4 s, ranks 0, 1 in read_loss"
        in job.summary["reason"]
    )
    assert "(ranks 0, 1, pids " in job.trials["main"]["stacks"][0]["text"]


def test_a_suspect_goes_on_by_default(tmp_path, gpus):
    script = """
        use_gpu(900, 0)
        def prepare():
            while not (SHARED / "enough").exists(): print("."); time.sleep(0.1)
        prepare()
    """
    job = Job(tmp_path, script, env=gpus("8000 ok A") | IMPATIENT)
    process = job.start()
    said = next(line for line in process.stdout if "Warning" in line)
    (job.shared / "enough").touch()
    job.wait(process)
    assert "may be hanging, as it has held its GPU unused for 1.8 s, in prepare (train.py" in said
    assert job.report().summary["status"] == "succeeded"
    assert job.trials["main"]["stacks"][0]["when"] == "it seemed to hang"


WAITS = """
    def wait_for_batch():
        (SHARED / "started").touch()
        time.sleep(200)
    wait_for_batch()
"""


def in_a_runtime_that(job, runs_first):
    runs = "import runpy, sys; sys.argv[:2] = []; runpy.run_path(sys.argv[0], run_name='__main__')"
    job.prefix = (job.python, "-c", f"{runs_first}\n{runs}")


@pytest.mark.long
def test_one_that_is_killed_when_ram_runs_out_leaves_those_from_just_before(tmp_path):
    script = """
        def load_all():
            data = b"x" * 2**28
            time.sleep(5)
            os.kill(os.getpid(), 9)
        load_all()
    """
    job = Job(tmp_path, script)
    small = "import psutil; m = psutil.virtual_memory()._replace(total=2**28)\n"
    in_a_runtime_that(job, small + "psutil.virtual_memory = lambda: m")
    [stacks] = job.run().trials["main"]["stacks"]
    assert (stacks["when"], "load_all" in stacks["text"]) == (
        "RAM ran low, before it was killed",
        True,
    )


@pytest.mark.long
def test_a_trial_that_is_stopped_leaves_its_stacks_even_where_py_spy_is_refused(tmp_path):
    job = Job(tmp_path, WAITS, MaxHours=0.001)
    # As under a kernel that lets no process read another.
    refusing = "import shutil; shutil.which = lambda n, _w=shutil.which, **k: "
    in_a_runtime_that(job, refusing + "'/bin/false' if n == 'py-spy' else _w(n, **k)")
    job.run()
    assert job.summary["status"] == "stopped"
    for text in (job.log, (job.output / "report.html").read_text()):
        assert "wait_for_batch (train.py:15): time.sleep(200)" in text


def test_so_does_one_that_is_cancelled(tmp_path):
    job = Job(tmp_path, WAITS)
    process = job.start()
    job.await_file("started")
    process.send_signal(signal.SIGTERM)
    assert "wait_for_batch (train.py:" in job.wait(process, expect=143)
    run = Run.in_folder(job.output)
    [key] = run.names("starts")
    assert "wait_for_batch" in run.latest_starts(key)["stacks"][0]["text"]


@pytest.mark.long
def test_a_cap_stops_a_run_and_keeps_its_work(tmp_path):
    script = HANGS.format("not start")
    job = Job(tmp_path, script, MaxCost=0.005, UsdPerHour=3.6).run()
    assert job.summary["status"] == "stopped"
    assert job.summary["reason"] == "The cost cap was reached with the run unfinished."
    assert job.resumed().run().summary["status"] == "succeeded"
    assert job.file("output.log").read_text() == "from 0\nfrom 3\n"


@pytest.mark.long
def test_a_trial_that_is_being_stopped_for_a_stall_at_the_cap_keeps_its_record(tmp_path):
    script = """
        def late(*_):
            await_file("enough"); sys.exit(1)
        signal.signal(signal.SIGTERM, late)
        time.sleep(200)
    """
    job = Job(tmp_path, script, StallMinutes=0.02, MaxCost=0.012, UsdPerHour=3.6)
    process = job.start()
    next(line for line in process.stdout if "Saving and stopping" in line)
    (job.shared / "enough").touch()
    job.wait(process)
    assert (
        job.report()
        .summary["reason"]
        .startswith("The cost cap was reached with the run unfinished")
    )
    assert job.trials["main"]["stacks"]


def test_it_counts_what_other_workers_and_earlier_attempts_have_spent(tmp_path, bucket):
    spent = Spent(seconds=3500, at=time.time(), has_ended=True)
    key = "Root/Checkpoints/job-1/spent/earlier"
    bucket.s3.put_object(Bucket=bucket.name, Key=key, Body=json.dumps(spent))
    job = Job(tmp_path, WAITS, env=bucket.job(), MaxCost=2, UsdPerHour=2).run()
    assert job.trials["main"]["reason"] == "the cost cap was reached before it started"
    assert not list(job.shared.iterdir())
    assert len(bucket.keys("spent")) == 2


@pytest.mark.long
def test_it_breaks_into_an_install_that_hangs(tmp_path):
    job = Job(tmp_path, "", MaxCost=0.008, UsdPerHour=3.6, Requirements=tmp_path / "my code/r.txt")
    (job.code / "r.txt").write_text("./slow\n")
    (job.code / "slow").mkdir()
    (job.code / "slow/backend.py").write_text("import time; time.sleep(200)")
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (job.code / "slow/pyproject.toml").write_text(build)
    assert job.run().summary["reason"] == "The cost cap was reached with the run unfinished."
    assert not job.processes()


@pytest.mark.long
def test_and_into_a_download_that_a_thread_has_under_way(tmp_path, bucket):
    bucket.s3.put_object(Bucket=bucket.name, Key="set/a", Body=b"a")
    data = f"s3://{bucket.name}/set"
    job = Job(tmp_path, "", env=bucket.job(), MaxCost=0.008, UsdPerHour=3.6, DataUri=data)
    endless = """if sys.argv[3] == "run":
        sys.path.insert(0, sys.argv[2])
        import concurrent.futures, time, cuda_farm.worker.environments.data as data
        def fetch(_):
            with concurrent.futures.ThreadPoolExecutor() as p: p.submit(time.sleep, 999).result()
        data.fetch_data = fetch"""
    in_a_runtime_that(job, f"import sys\n{endless}")
    assert job.run().summary["reason"] == "The cost cap was reached with the run unfinished."


def test_a_cap_with_no_price_is_refused(tmp_path):
    assert "needs a price. Set UsdPerHour" in Job(tmp_path, "", MaxCost=2).run().summary["reason"]


def test_a_lost_worker_is_counted_until_its_next_note_was_due_and_a_live_one_until_now():
    lost, live = (Spent(seconds=1000, at=at, has_ended=False) for at in (0, 4990))
    assert seconds_left(10_000, [lost], 5000) == 10_000 - 1060
    assert seconds_left(10_000, [lost, live], 5000) == 10_000 - 1060 - 1010 - 120
