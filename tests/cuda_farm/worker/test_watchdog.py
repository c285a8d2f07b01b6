"""Real programs under a watchdog whose clock the test moves."""

import os
import socket
import sys
import textwrap
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from cuda_farm.report.stack_text import own_places, stacks_text
from cuda_farm.worker.environments.trial_folders import TrialFolders
from cuda_farm.worker.execution.processes import ProcessTree
from cuda_farm.worker.execution.program_log import ProgramLog
from cuda_farm.worker.execution.stopping import kill_tree
from cuda_farm.worker.execution.usage import Footprint, Use
from cuda_farm.worker.watching.signs_of_life import Signs
from cuda_farm.worker.watching.stacks import StackReader
from cuda_farm.worker.watching.trial_watch import TrialWatch, WatchSettings
from cuda_farm.worker.watching.watchdog import Watchdog
from tests.rehearsal.worker.fake_nvml import HAS_COMPILER

BIN = Path(sys.executable).parent
LOOK_SECONDS = 0.4


class Watched:
    """Each look comes a moment after the last, and five minutes later by the watchdog's clock."""

    def __init__(self, folder, script, *, prefix=(), stall_minutes=0, ready=1):
        prelude = "import os, subprocess, sys, threading, time\nfrom pathlib import Path\n"
        (folder / "train.py").write_text(prelude + textwrap.dedent(script))
        self.folders, self.footprint = TrialFolders(folder / "trial"), Footprint()
        self.folders.clear()
        env = os.environ | {"OUTPUT_DIR": str(self.folders.output), "PYTHONUNBUFFERED": "1"}
        self.tree = ProcessTree([*prefix, sys.executable, "train.py"], env=env, cwd=folder)
        log = ProgramLog(self.tree.root.stdout, self.folders.log, label="", secrets=[])
        while "".join(log.tail).count("ready") < ready:
            assert not self.tree.exited.wait(0.02), list(log.tail)
        self.minutes, self.suspicions = 0, []
        settings = WatchSettings(
            reader=StackReader(folder), stall_minutes=stall_minutes, clock=lambda: 60 * self.minutes
        )
        self.watch = TrialWatch(
            settings,
            self.tree,
            self.folders,
            self.footprint,
            printed=lambda: log.bytes_read,
            on_suspicion=self.suspicions.append,
        )

    def after(self, minutes):
        """Or as soon as it must be stopped."""
        while self.minutes < minutes and not self.watch.stall:
            assert not self.tree.exited.wait(LOOK_SECONDS), self.folders.log.read_text()
            self.minutes += 5
            self.watch.look()
        return self.watch.stall


@pytest.fixture
def watched(tmp_path):
    with ExitStack() as stack:

        def start(script, **options):
            program = Watched(tmp_path, script, **options)
            stack.callback(kill_tree, program.tree)
            return program

        yield start


LOCK = """
    lock = threading.Lock()
    lock.acquire()
    print("ready")
    lock.acquire()
"""
DEAD_LOADER = """
    import multiprocessing
    def load(number):
        if number == 3: os.kill(os.getpid(), 9)
        return number
    with multiprocessing.Pool(2) as pool:
        for batch in pool.imap(load, range(9)):
            if batch == 2: print("ready")
"""
AT_EXIT = """
    def prefetch(): threading.Event().wait()
    threading.Thread(target=prefetch, name="fetcher").start()
    print("ready")
"""
STUCK_LOADER = """
    import torch
    class Data:
        def __len__(self): return 9
        def __getitem__(self, n): return threading.Event().wait() if n == 3 else n
    for batch in torch.utils.data.DataLoader(Data(), num_workers=2):
        if batch == 2: print("ready")
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "place"),
    [
        (LOCK, "in <module> (train.py:7)"),
        (DEAD_LOADER, "in <module> (train.py:9)"),
        (STUCK_LOADER, "in <module> (train.py:8), in Data.__getitem__ (train.py:7)"),
        (
            AT_EXIT,
            "with its script over and the thread fetcher in prefetch (train.py:4) keeping it alive",
        ),
    ],
    ids=["lock", "dead loader", "stuck loader", "at exit"],
)
def test_a_program_that_does_nothing_is_stopped_after_thirty_minutes(
    script, place, watched, tmp_path
):
    program = watched(script)
    assert not program.after(30)
    assert program.after(120) == "it has done nothing for 30 min"
    assert not program.suspicions
    stacks = program.watch.stacks()
    assert own_places(stacks).replace(f"{tmp_path}/", "") == place
    assert ("a data loader's worker (pid" in stacks_text(stacks)) == (script is STUCK_LOADER)


def test_a_monitor_that_logs_beside_it_hides_no_hang(watched):
    program = watched("""
        subprocess.Popen("exec top -b -d 0.1 > $OUTPUT_DIR/use.log", shell=True)
        print("ready")
        threading.Event().wait()
    """)
    assert program.after(120) == "it has done nothing for 30 min"
    assert (program.folders.output / "use.log").stat().st_size


@pytest.mark.long
def test_a_rank_that_sleeps_at_a_barrier_which_the_other_never_reaches_is_stopped(watched):
    program = watched(
        """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        print("ready")
        dist.barrier() if dist.get_rank() else threading.Event().wait()
        """,
        prefix=[BIN / "torchrun", "--nproc_per_node=2", "--master_addr=127.0.0.1", "--no_python"],
        ready=2,
    )
    assert program.after(180) == "it has done nothing for 30 min"


SPINNING = """
    from mpi4py import MPI
    comm = MPI.COMM_WORLD
    print("ready")
    if comm.rank == 0:
        {}
    comm.Barrier()
"""
MPI = {"prefix": [BIN / "mpiexec", "-n", "2"], "ready": 2}
WAITED = "its ranks have waited for each other for 30 min"


@pytest.mark.long
def test_one_that_spins_there_is_reported_once_and_goes_on(watched):
    program = watched(SPINNING.format("threading.Event().wait()"), **MPI)
    assert not program.after(80)
    assert program.suspicions == [WAITED]
    assert program.watch.vitals()["suspicion"] == WAITED


@pytest.mark.long
def test_and_is_stopped_under_stall_minutes(watched):
    program = watched(SPINNING.format("c = comm; c.recv(source=1)"), stall_minutes=30, **MPI)
    assert program.after(120) == WAITED


def test_ranks_that_spin_while_one_computes_are_left_alone(watched):
    program = watched(SPINNING.format("while True: sum(range(1000))"), stall_minutes=10, **MPI)
    assert (program.after(35), program.suspicions) == ("", [])


def slow_server(bytes_at_once):
    server = socket.create_server(("127.0.0.1", 0))

    def serve():
        with server, server.accept()[0] as connection:
            while connection.send(bytes(bytes_at_once), socket.MSG_NOSIGNAL) and not time.sleep(
                0.05
            ):
                pass

    def quietly():
        with pytest.raises(OSError, match=r"reset|pipe"):
            serve()

    threading.Thread(target=quietly, daemon=True).start()
    return server.getsockname()


AT_WORK = {
    "quiet but busy": "while True: sum(range(1000))",
    "one long call": "sum(range(10**14))",
    "compile": """
        Path("a.c").write_text("".join(f"int f{n}(int x){{return x*{n};}}" for n in range(300)))
        subprocess.run("while cc -O2 -c a.c -o /dev/null; do :; done", shell=True)
    """,
    "download into memory": """
        import socket
        connection = socket.create_connection(ADDRESS)
        while connection.recv(2**16): pass
    """,
    "upload by W&B": """
        Path("wandb-core").symlink_to(sys.executable)
        Path("send.py").write_text(f'''
        import socket
        connection = socket.create_connection({ADDRESS})
        while connection.recv(2**16): pass''')
        subprocess.run(["./wandb-core", "send.py"])
    """,
    "dots": "while True: print('.', end=''); time.sleep(0.1)",
    "output that a filter holds back": """
        grep = subprocess.Popen(["grep", "-v", "Warning"], stdin=subprocess.PIPE, text=True)
        while True: print("polled", file=grep.stdin, flush=True); time.sleep(0.2)
    """,
    "a log elsewhere": """
        while True:
            with open("elsewhere.log", "a") as file: print("polled", file=file)
            time.sleep(0.2)
    """,
    "metrics": """
        with open(Path(os.environ["OUTPUT_DIR"], "log.csv"), "w") as file:
            while True: print(1, file=file, flush=True); time.sleep(0.1)
    """,
}


@pytest.mark.parametrize("kind", AT_WORK)
def test_slow_or_quiet_work_is_never_stopped_or_suspected(kind, watched):
    if kind == "compile" and not HAS_COMPILER:
        pytest.skip("there is no C compiler")
    address = slow_server(4000 if "W&B" in kind else 100) if "load" in kind else None
    script = f"ADDRESS = {address}\nprint('ready')\n{textwrap.dedent(AT_WORK[kind])}"
    program = watched(script, stall_minutes=15)
    assert (program.after(40), program.suspicions) == ("", [])
    assert program.watch.vitals()["quiet_seconds"] < 900


@pytest.mark.long
def test_a_loop_that_sleeps_between_brief_requests_is_not_stopped(watched):
    with socket.create_server(("127.0.0.1", 0), backlog=512) as server:
        program = watched(f"""
            import socket
            print("ready")
            while True:
                with socket.socket() as connection: connection.connect({server.getsockname()})
                time.sleep(0.3)
        """)
        assert not program.after(55)


def test_a_secret_in_a_childs_command_is_hidden_before_that_is_shortened(watched, tmp_path):
    secret = "first-part/" + "x7" * 40
    program = watched(f"""
        words = ["fetch", "https://host/model?t={secret}", "-"]
        child = subprocess.Popen(words, executable="cat", stdin=subprocess.PIPE)
        print("ready")
        child.wait()
    """)
    text = stacks_text(StackReader(tmp_path, [secret]).read(program.tree.members()))
    assert "fetch model?t=[secret] (pid" in text
    assert "x7x7" not in text


@pytest.mark.long
def test_a_connection_that_has_gone_silent_is_no_work(watched):
    with socket.create_server(("127.0.0.1", 0)) as server:
        program = watched(f"""
            import socket
            connection = socket.create_connection({server.getsockname()})
            print("ready")
            connection.recv(1)
        """)
        assert program.after(120) == "it has done nothing for 30 min"


@pytest.mark.long
def test_a_gpu_at_work_is_progress_and_a_held_one_is_only_reported(watched):
    program = watched("print('ready')\nwhile True: sum(range(1000))", stall_minutes=10)
    program.footprint.now = Use(holds_gpu=True)
    assert not program.after(35)
    assert program.suspicions == ["it has held its GPU unused for 30 min"]
    sleeper = watched("print('ready')\nthreading.Event().wait()")
    sleeper.footprint.now = Use(holds_gpu=True, is_gpu_working=True)
    assert (sleeper.after(45), sleeper.suspicions) == ("", [])


@pytest.mark.parametrize(("stall_seconds", "must_stop"), [(0, False), (1800, True)])
def test_what_only_stirs_is_a_suspect(stall_seconds, must_stop):
    watchdog = Watchdog(0, patience=1800, stall_seconds=stall_seconds)
    stirring = Signs(is_stirring=True, has_idle_gpu=True)
    assert watchdog.look(stirring, 1799) is None
    text = "it has held its GPU unused, with no progress, for 30 min"
    assert watchdog.look(stirring, 1800) == (text, must_stop)
    assert watchdog.look(Signs(has_progressed=True), 1801) is None
