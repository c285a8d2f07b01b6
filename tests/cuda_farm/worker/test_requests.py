"""Requests to a running task, from its submitter and from others who can write to its store."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cuda_farm.config.request_key import keys_folder, own_public_key, private_key
from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.inside import Inside
from cuda_farm.jobs.vitals import vitals_of
from cuda_farm.store.mailbox import Slot, beats
from cuda_farm.store.run import Run
from tests.cuda_farm.worker.jobs import Job
from tests.made_up_secrets import HUGGING_FACE

SCRIPT = """
    import threading
    def slow_part():
        end = time.monotonic() + 0.2
        while time.monotonic() < end: pass
    def load(): time.sleep(0.01)
    def upload(): threading.Event().wait()
    threading.Thread(target=upload, name="uploader", daemon=True).start()
    Path("notes.txt").write_text("mine")
    (SHARED / f"started-{os.environ['CUDA_FARM_TRIAL']}").touch()
    while not (SHARED / "enough").exists():
        slow_part()
        load()
    sys.exit(int(ARGS.get("--code", 0)))
"""


class Running:
    def __init__(self, folder, script=SCRIPT, **options):
        self.job = Job(folder, script, RequestKey=own_public_key(), **options)
        self.process = self.job.start()
        self.job.await_file("started-*")
        self.run = Run.in_folder(self.job.output)
        self.inside = Inside("It", self._status, lambda: self.run)

    def _status(self):
        return "running" if self.process.poll() is None else "succeeded"

    def exec(self, command, **options):
        return self.inside.execute(command, **{"trial": None, "timeout": 60} | options)

    def end(self):
        (self.job.shared / "enough").touch()
        self.job.wait(self.process)
        return self.job.report()


@pytest.fixture(scope="module")
def shared_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(folder / "settings"))
        typed = json.dumps({"PASSWORD": "correct horse"})
        run = Running(
            folder,
            env={"CUDA_FARM_TYPED_SECRETS": typed, "HF_TOKEN": HUGGING_FACE},
            Variables="PASSWORD={secret.PASSWORD} LR=0.1 MY_TOKEN=hunter2hunter2",
        )
    yield run
    assert run.end().summary["status"] == "succeeded"


@pytest.fixture
def running(shared_job, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(shared_job.job.folder / "settings"))
    return shared_job


def test_stack_shows_each_thread_with_its_own_lines(running):
    stacks = running.inside.stacks(trial=None, seconds=None)
    assert str(stacks).startswith("python train.py (pid ")
    assert "<module> (train.py:" in str(stacks)
    assert "Thread uploader, waiting\n" in str(stacks)
    assert "def upload(): threading.Event().wait()" in str(stacks)


def test_with_seconds_it_shows_where_the_time_goes(running):
    [row] = running.inside.stacks(trial=None, seconds=3).trials
    first = row["processes"][0]["places"][0]
    assert (first["own"]["function"], first["is_waiting"]) == ("slow_part", False)
    assert sum(place["share"] for place in row["processes"][0]["places"]) == pytest.approx(1, 0.02)


def test_a_task_says_what_its_trials_use(running):
    while not (rows := [row for row in vitals_of(running.run) if row["cores"]]):
        time.sleep(0.1)
    assert (rows[0]["trial"], rows[0]["quiet_seconds"], rows[0]["gpu_percent"]) == ("main", 0, None)
    assert rows[0]["ram_mib"] > 5


def test_exec_runs_in_the_trials_folder_and_environment(running):
    done = running.exec('cat notes.txt; echo " $LR $CUDA_FARM_TRIAL"; echo oh >&2; exit 7')
    assert (done.exit_status, done.stdout, done.stderr) == (7, "mine 0.1 main\n", "oh\n")
    assert running.exec(["echo", "$LR; a  b"]).stdout == "$LR; a  b\n"
    assert running.exec("pwd|wc").exit_status == 0
    assert "isn't all text" in running.exec(["printf", r"\377"]).notes[0]
    assert running.exec(["no-such-program"]).exit_status == 127


def test_secrets_stay_masked_and_nothing_of_a_request_stays_in_the_store(running):
    done = running.exec(["python", "-c", "import os; print(*os.environ.items())"])
    assert "('PASSWORD', '[secret]')" in done.stdout
    assert "('HF_TOKEN', '[secret]')" in done.stdout
    assert "('MY_TOKEN', '[secret]')" in done.stdout
    keys = [key for key in running.run.store.all_keys() if key.startswith("re")]
    assert {running.run.read(key) for key in keys} == {""}


def test_a_command_is_ended_with_its_children_when_its_time_is_up(running):
    done = running.exec("echo so far; sleep 987 & wait", timeout=0.5)
    assert (done.exit_status, done.stdout) == (124, "so far\n")
    assert not [each for each in running.job.processes() if "987" in each.info["cmdline"]]


def test_requests_at_once_each_get_their_own_reply(running):
    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(
            running.exec, "touch $SHARED/a; until [ -e $SHARED/b ]; do sleep .1; done"
        )
        running.job.await_file("a")
        assert running.exec("touch $SHARED/b; echo quick").stdout == "quick\n"
        assert slow.result().exit_status == 0
    words = list("aabbcdef")
    with ThreadPoolExecutor(len(words)) as pool:
        replies = pool.map(lambda word: running.exec(["printf", word]).stdout, words)
        assert list(replies) == words


def reply_to(slot):
    while (reply := slot.reply()) is None:
        time.sleep(0.05)
    return reply


@pytest.mark.long
def test_a_forged_an_altered_and_a_replayed_request_are_refused(running):
    run, ran = running.run, running.job.shared / "ran"
    while not (beat := beats(run)[1])["trials"]:
        time.sleep(0.05)
    session = beat["session"]
    request = {"kind": "exec", "trial": "main", "seconds": 9}
    request["command"] = ["sh", "-c", "echo once >> $SHARED/ran"]

    def sent(letter):
        number = len(run.names(f"requests/{session}")) + 1
        run.write(f"requests/{session}/{number}", letter)
        return reply_to(Slot(run, session, number))

    assert (
        "isn't signed"
        in reply_to(Slot.post(run, session, request, Ed25519PrivateKey.generate()))["refusal"]
    )
    assert not ran.exists()
    genuine = Slot.post(run, session, request, private_key(beat["key"]))
    assert reply_to(genuine)["exit_status"] == 0
    letter = genuine.letter().decode()
    for_another_attempt = Slot.post(run, "0" * 32, request, private_key(beat["key"])).letter()
    for copy in (letter, letter.replace("once", "twice"), for_another_attempt.decode(), "[", "7"):
        assert "isn't signed" in sent(copy)["refusal"]
    assert ran.read_text() == "once\n"
    assert running.exec("true").exit_status == 0
    for key in run.store.all_keys():  # as their senders would have
        if key.startswith("re"):
            run.write(key, "")


def test_a_request_that_was_withdrawn_is_never_run(running):
    running.exec("true")
    session = beats(running.run)[1]["session"]
    slot = Slot(running.run, session, len(running.run.names(f"requests/{session}")) + 1)
    assert slot.withdraw()
    request = {"kind": "exec", "trial": "main", "seconds": 9, "command": ["touch", "late"]}
    Slot.post(running.run, session, request, private_key(own_public_key()))
    assert running.exec("sleep 0.3; test -e late").exit_status == 1
    slot.forget()


def test_someone_without_the_key_is_told_so_and_only_its_owner_can_read_it(
    running, monkeypatch, tmp_path
):
    assert [path.stat().st_mode & 0o777 for path in keys_folder().iterdir()] == [0o600]
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    with pytest.raises(FarmError, match="Only whoever submitted a job"):
        running.exec("true")


@pytest.mark.long
def test_only_the_first_failure_of_a_sweep_is_held_until_it_is_released(tmp_path):
    sweep = "grid: {code: [3, 4]}"
    running = Running(tmp_path, sweep=sweep, HoldMinutes=60, CoresPerTrial=0.1)
    while len(vitals_of(running.run)) < 2:
        time.sleep(0.1)
    with pytest.raises(FarmError, match=r"Choose one of its trials with --trial: \S+, \S+\."):
        running.exec("true")
    with pytest.raises(FarmError, match="isn't held"):
        running.inside.release(trial=vitals_of(running.run)[0]["trial"])
    (running.job.shared / "enough").touch()
    while [row["state"] for row in vitals_of(running.run)] != ["held"]:
        time.sleep(0.1)
    assert running.exec("cat notes.txt; echo found > clue.txt").stdout == "mine"
    running.inside.release(trial=None)
    job = running.end()
    assert sorted(trial["exit_code"] for trial in job.summary["trials"]) == [3, 4]
    assert len(list(job.output.glob("trials/*/clue.txt"))) == job.log.count("is held for") == 1
    with pytest.raises(FarmError, match="has ended, so there is nothing to look into"):
        running.exec("true")
