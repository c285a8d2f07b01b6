"""The children that a program leaves running. Here, a minute of idleness takes two seconds."""

import socket

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_stopping import give_notice

DONE = '\n(OUT / f\'model{ARGS.get("--n", "")}\').touch()'
LONGER_THAN_IDLE = "end = time.monotonic() + 4\nwhile time.monotonic() < end: "


def shell_job(folder, line, script="", **options):
    job = Job(folder, script, Command="bash run.sh", **options)
    (job.code / "run.sh").write_text(line)
    return job


def test_they_are_waited_for_however_they_were_started(tmp_path):
    lines = """
        python train.py --n 1 &
        nohup python train.py --n 2 > /dev/null 2>&1 &
        setsid -f python train.py --n 3 > /dev/null 2>&1
        (sleep 1.5; python train.py --n 4) & disown
    """
    job = shell_job(tmp_path, lines, "time.sleep(1)" + DONE, env={"CUDA_FARM_IDLE_SECONDS": "60"})
    assert job.run().summary["status"] == "succeeded"
    assert all(job.file(f"model{n}").exists() for n in range(1, 5))


@pytest.mark.long
@pytest.mark.parametrize(
    "work",
    [
        LONGER_THAN_IDLE + "pass",
        LONGER_THAN_IDLE + "print('a burst', flush=True); time.sleep(0.7)",
        "import socket\nline = socket.create_connection(('127.0.0.1', int(ARGS['--port'])))\n"
        "time.sleep(4)",
    ],
    ids=["computes", "prints", "downloads"],
)
def test_work_keeps_one_alive(tmp_path, work):
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f"python train.py --port {server.getsockname()[1]} &"
        job = shell_job(tmp_path, line, work + DONE).run()
    assert job.file("model").exists()


@pytest.mark.long
def test_waiting_on_the_gpu_is_work(tmp_path, gpus):
    script = "use_gpu(500, 100); time.sleep(4)" + DONE
    job = shell_job(tmp_path, "python train.py &", script, env=gpus("23034 ok L4")).run()
    assert job.file("model").exists()


@pytest.mark.long
def test_idle_ones_and_servers_are_ended_and_named(tmp_path):
    lines = """
        python train.py &
        while true; do date >> dates.txt; sleep 0.5; done &
    """
    serves = "import socket\nserver = socket.create_server(('127.0.0.1', 0))\n"
    job = shell_job(tmp_path, lines, serves + "while True: print('alive'); time.sleep(0.5)").run()
    assert job.summary["status"] == "succeeded"
    assert "`python train.py`" in job.log.partition("which did no work:")[2]
    assert not job.processes()


def test_helpers_and_tensorboard_are_not_waited_for(tmp_path):
    script = """
        import multiprocessing
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=time.sleep, args=[600]).start()
            subprocess.Popen(["tensorboard", "--logdir", OUT, "--host", "127.0.0.1", "--port=0"])
            os._exit(0)
    """
    job = Job(tmp_path, script, env={"CUDA_FARM_IDLE_SECONDS": "600"}).run()
    assert job.summary["status"] == "succeeded"
    assert " tensorboard`." in job.log


def test_one_that_fails_fails_the_run_after_the_others_have_ended(tmp_path):
    script = "time.sleep(float(ARGS['--n']))\nassert ARGS['--n'] == '1', 'no data'" + DONE
    job = shell_job(tmp_path, "python train.py --n 0.3 & python train.py --n 1 &", script).run()
    said = "`python train.py`, which it left running, exited with code 1: AssertionError: no data"
    assert (job.summary["status"], job.trials["main"]["reason"]) == ("failed", said)
    assert job.file("model1").exists()


def test_one_that_the_script_kills_has_not_failed(tmp_path):
    script = """
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), sys.exit(143)))
        (SHARED / "ready").touch(); time.sleep(600)
    """
    line = "python train.py & until [ -e $SHARED/ready ]; do sleep 0.05; done; kill $!"
    assert shell_job(tmp_path, line, script).run().summary["status"] == "succeeded"


def test_a_helper_that_dies_of_its_programs_end_has_not_failed(tmp_path):
    script = """
        helper = "import sys, time; sys.stdin.read(); time.sleep(0.2); sys.exit(1)"
        child = subprocess.Popen([sys.executable, "-c", helper], stdin=subprocess.PIPE)
        time.sleep(1.5)
    """
    assert (
        shell_job(tmp_path, "python train.py; true", script).run().summary["status"] == "succeeded"
    )


def test_a_failed_script_is_not_waited_for(tmp_path):
    job = shell_job(tmp_path, "python train.py & sleep 0.3; exit 4", "while True: pass").run()
    assert job.trials["main"]["exit_code"] == 4
    assert "what it left running is ended: `python train.py`" in job.log


@pytest.mark.long
def test_a_loop_that_only_logs_does_not_run_for_ever(tmp_path):
    line = "while true; do echo tick; sleep 0.05; done &"
    job = shell_job(tmp_path, line, env={"CUDA_FARM_IDLE_SECONDS": "0.1"}).run()
    assert job.summary["status"] == "failed"
    assert "did little but wait and write" in job.summary["reason"]


def test_a_stop_notice_during_the_wait_keeps_their_work(tmp_path):
    script = """
        if (CKPT / "step").exists(): sys.exit(metrics(step=int((CKPT / "step").read_text())))
        signal.signal(signal.SIGTERM, lambda *_: ((CKPT / "step").write_text("7"), sys.exit()))
        time.sleep(0.5); (SHARED / "ready").touch(); time.sleep(600)
    """
    job = shell_job(tmp_path, "python train.py &", script, env={"CUDA_FARM_IDLE_SECONDS": "60"})
    process = job.start()
    job.await_file("ready")
    assert "The checkpoint is stored." in give_notice(job, process)
    assert job.resumed().run().summary["metrics"] == {"step": 7}
