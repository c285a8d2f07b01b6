"""One program on two machines, each in a network namespace of its own, under torchrun and MPICH."""

import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from cuda_farm.worker.execution.failure_reason import LastWords, is_consequence
from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import generations
from tests.hooks.trainings import SCRIPTS, model_of
from tests.namespaces import can_make_machines, two_machines
from tests.rehearsal.processes import kill_marked, wait_for

TRY_AGAIN = 75
STEPS = 12
# Each rank saves a shard, a moment after the one before it, and rank 0 deletes older saves. The
# test holds the first run at step 8, in the middle of that save.
LOOP = """
def hold(step):
    if step == 8 and not (SHARED / "free").exists():
        (SHARED / "held").touch(); time.sleep(600)
"""
DDP = f"""
import shutil, torch, torch.distributed as dist
dist.init_process_group("gloo"); rank = dist.get_rank(); torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
noise, done = torch.Generator().manual_seed(rank), 0
for folder in sorted(CKPT.glob("step-*"))[-1:]:
    done = int(folder.name[5:]); model.load_state_dict(torch.load(folder / "model.pt"))
    noise.set_state(torch.load(folder / f"rank-{{rank}}.pt"))
print("from", done)
for step in range(done + 1, {STEPS} + 1):
    model.zero_grad(); (model(torch.randn(8, 4, generator=noise)) - 1).square().mean().backward()
    for weight in model.parameters(): weight.data -= 0.1 * weight.grad
    time.sleep(0.3)
    (folder := CKPT / f"step-{{step:02}}").mkdir(exist_ok=True)
    if rank: time.sleep(0.1); hold(step)
    else: torch.save(model.state_dict(), folder / "model.pt")
    torch.save(noise.get_state(), folder / f"rank-{{rank}}.pt"); dist.barrier()
    if not rank: shutil.rmtree(CKPT / f"step-{{step - 1:02}}", ignore_errors=True)
(OUT / "note.txt").write_text(f"of rank {{rank}}")
if not rank: metrics(result=sum(weight.sum().item() for weight in model.parameters()))
dist.destroy_process_group()
"""
LEARNER_AND_ACTOR = f"""
from mpi4py import MPI
world = MPI.COMM_WORLD; rank = world.rank; file = CKPT / f"shard-{{rank}}.json"
done, state = json.loads(file.read_text()) if file.exists() else (0, 1.0 + rank)
print("from", done)
for step in range(done + 1, {STEPS} + 1):
    if rank: state = (3 * state + world.recv(source=0)) % 7; world.send(state, dest=0)
    else: world.send(state, dest=1); state += 0.1 * world.recv(source=1)
    time.sleep(0.3)
    if rank: time.sleep(0.1); hold(step)
    file.write_text(json.dumps([step, state])); world.barrier()
(OUT / "note.txt").write_text(f"of rank {{rank}}")
if not rank: metrics(result=state)
"""
PROGRAMS = {"torchrun": LOOP + DDP, "mpi": LOOP + LEARNER_AND_ACTOR}
JOINS = "from mpi4py import MPI\nrank = MPI.COMM_WORLD.rank\n"


@pytest.fixture
def machines(bucket):
    if not can_make_machines():
        pytest.skip("this user can't make network namespaces")
    with two_machines(urlsplit(bucket.door.url).port) as prefixes:
        yield prefixes


class Nodes:
    """A job on each machine, with one folder that both see for the test's signals."""

    def __init__(self, folder, machines, bucket, script, **parameters):
        parameters |= {"Nodes": 2, "Workers": 2, "CheckpointSeconds": 0.2}
        self.jobs = [
            Job(folder / f"node {n}", script, env=bucket.job(), **parameters) for n in (1, 2)
        ]
        self.first = self.jobs[0]
        for job, prefix in zip(self.jobs, machines, strict=True):
            job.prefix, job.env["SHARED"] = prefix, str(self.first.shared)
            job.env["ON_NODE"] = str(job.folder)

    def start(self):
        self.processes = [job.start(worker=n) for n, job in enumerate(self.jobs, 1)]
        return self

    def wait(self, *codes):
        # All at once, since a full pipe would stall a node.
        pairs = zip(self.jobs, self.processes, codes, strict=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda each: each[0].wait(each[1], expect=each[2]), pairs))
        return self

    def switch_off(self, node):
        kill_marked("ON_NODE", self.jobs[node - 1].folder)

    def report(self):
        """After the download of each task's outputs."""
        shutil.copytree(self.jobs[1].output, self.first.output, dirs_exist_ok=True)
        return self.first.report()


def uninterrupted(folder, launcher):
    job = Job(folder, PROGRAMS[launcher], env={"GLOO_SOCKET_IFNAME": "lo"}, Ranks=2)
    (job.shared / "free").touch()
    (job.code / "train.py").write_text(
        (job.code / "train.py").read_text().replace("sleep(0.", "sleep(0.00")
    )
    return job.run().summary["metrics"]["result"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("launcher", "lost"), [pytest.param("torchrun", 2, marks=pytest.mark.slow), ("mpi", 1)]
)
def test_a_lost_node_changes_nothing_in_the_result(tmp_path, machines, bucket, launcher, lost):
    nodes = Nodes(tmp_path, machines, bucket, PROGRAMS[launcher]).start()
    nodes.first.await_file("held")
    wait_for(lambda: generations(bucket), what="a stored save")
    nodes.switch_off(lost)
    nodes.wait(*(-signal.SIGKILL if n == lost else TRY_AGAIN for n in (1, 2)))
    (nodes.first.shared / "free").touch()
    job = nodes.start().wait(0, 0).report()

    assert job.summary["metrics"]["result"] == uninterrupted(tmp_path / "plain", launcher)
    starts = re.findall(r"\[rank(\d)\]: from ([1-9]\d*)", job.log + nodes.jobs[1].log)
    assert [rank for rank, _ in sorted(starts)] == ["0", "1"]
    assert len({step for _, step in starts}) == 1
    assert job.file("nodes/2/note.txt").read_text() == "of rank 1"
    saved = {path.name for path in job.file("checkpoint").rglob("*.*")}
    assert saved in ({"shard-0.json", "shard-1.json"}, {"model.pt", "rank-0.pt", "rank-1.pt"})
    assert len(list(job.file("checkpoint").glob("step-*"))) <= 1
    assert {finding["worker"] for finding in job.summary["verdict"]} == {1, 2}
    assert not job.processes()


@pytest.mark.long
def test_a_hooked_training_saves_every_ranks_state_and_continues(tmp_path, machines, bucket):
    script = """
import random, threading, torch.distributed as dist, toy
dist.init_process_group("gloo"); random.seed(dist.get_rank())
threading.Timer(0.5, (SHARED / "ready").touch).start()
tell(model=toy.fit(200, device="cpu")); dist.destroy_process_group()
"""
    nodes = Nodes(tmp_path, machines, bucket, script, Launcher="torchrun")
    for job in nodes.jobs:
        shutil.copy(SCRIPTS / "toy.py", job.code)
    nodes.start().first.await_file("ready")
    nodes.processes[1].terminate()
    job = nodes.wait(TRY_AGAIN, TRY_AGAIN).start().wait(0, 0).report()
    for node in nodes.jobs:
        assert re.findall(r"  step (\d+)\n", node.log) == [str(n) for n in range(1, 201)]
    other = json.loads(job.file("nodes/2/facts.json").read_text())
    assert [job.facts()["model"], other["model"]] == [model_of(0, 200), model_of(1, 200)]


@pytest.mark.long
def test_a_signal_to_one_node_lets_every_rank_save(tmp_path, machines, bucket):
    script = """
if (CKPT / "rank-0").exists():
    sys.exit(tell(found=sorted(path.name for path in CKPT.iterdir())))
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
MPI.COMM_WORLD.barrier(); (SHARED / "ready").touch()
while not MPI.COMM_WORLD.allreduce(len(stop)): time.sleep(0.05)
time.sleep(rank / 4); (CKPT / f"rank-{rank}").write_text("saved")
"""
    nodes = Nodes(tmp_path, machines, bucket, JOINS + script, Ranks=2).start()
    nodes.first.await_file("ready")
    nodes.processes[1].terminate()
    job = nodes.wait(TRY_AGAIN, TRY_AGAIN).start().wait(0, 0).report()
    every = {"found": [f"rank-{rank}" for rank in range(4)]}
    assert job.facts() == json.loads(job.file("nodes/2/facts.json").read_text()) == every


@pytest.mark.long
@pytest.mark.parametrize("launcher", PROGRAMS)
def test_one_ranks_failure_ends_all_and_is_the_reason(tmp_path, machines, bucket, launcher):
    joins = JOINS if launcher == "mpi" else "rank = int(os.environ['RANK'])\n"
    script = joins + "if rank: raise ValueError('rank one broke')\ntime.sleep(600)"
    job = Nodes(tmp_path, machines, bucket, script).start().wait(0, 0).report()
    assert job.summary["status"] == "failed"
    assert "ValueError: rank one broke" in job.summary["reason"]
    assert not job.processes()


@pytest.mark.long
def test_a_node_that_stays_alone_frees_its_machine_and_then_says_what_is_missing(
    tmp_path, machines, bucket
):
    nodes = Nodes(tmp_path, machines, bucket, "", NodeWaitMinutes=0.005)
    first, second = nodes.jobs
    for _ in range(2):
        assert "node 2 hasn't come" in first.wait(first.start(), expect=TRY_AGAIN)
    first.wait(first.start())
    assert "never all ran at once" in second.wait(second.start(worker=2))
    assert "after 3 waits" in nodes.report().summary["reason"]


@pytest.mark.long
def test_only_a_node_with_the_jobs_key_is_let_in(tmp_path, machines, bucket):
    nodes = Nodes(tmp_path, machines, bucket, JOINS + "metrics(ranks=MPI.COMM_WORLD.size)")
    leader = nodes.first.start()
    [key] = wait_for(lambda: bucket.keys("nodes"), what="the leader's record")
    port = json.load(bucket.s3.get_object(Bucket=bucket.name, Key=key)["Body"])["port"]
    stranger = (
        "import socket; from cuda_farm.worker.channel import Channel; "
        f"Channel(socket.create_connection(('10.77.0.1', {port})), b'wrong', is_leader=False)"
    )
    result = subprocess.run([*machines[1], sys.executable, "-c", stranger], capture_output=True)
    assert b"it doesn't have this job's key" in result.stderr
    nodes.processes = [leader, nodes.jobs[1].start(worker=2)]
    assert nodes.wait(0, 0).report().summary["metrics"] == {"ranks": 2}


def test_mpis_proxy_is_no_cause_of_a_failure():
    words = LastWords()
    words.add(["[proxy:1@b] main (pmip.c:123): demux engine error waiting for event"], now=0)
    assert words.reason().is_guess
    assert is_consequence(words.reason().text)


@pytest.mark.long
def test_ranks_are_told_their_nodes_and_exactly_one_interface(tmp_path, machines, bucket):
    script = JOINS + "if not rank: tell(**os.environ)"
    told = Nodes(tmp_path, machines, bucket, script).start().wait(0, 0).report().facts()
    assert told["CUDA_FARM_NODES"] == "2"
    assert told["NCCL_SOCKET_IFNAME"] == f"={told['GLOO_SOCKET_IFNAME']}"


@pytest.mark.long
def test_a_node_at_work_keeps_the_others_alive_and_a_hang_restarts_all(tmp_path, machines, bucket):
    script = """
        def wait_for_data(): time.sleep(600)
        if not (SHARED / "worked").exists():
            if os.environ["RANK"] == "1":
                for _ in range(30): print("preparing"); time.sleep(0.2)
                (SHARED / "worked").touch()
            wait_for_data()
    """
    nodes = Nodes(tmp_path, machines, bucket, script, Launcher="torchrun", StallMinutes=0.04)
    job = nodes.start().wait(0, 0).report()
    assert job.summary["status"] == "succeeded"
    [stacks] = job.trials["main"]["stacks"]
    assert "node 2: python train.py (rank 1, " in stacks["text"]
    assert stacks["text"].count("wait_for_data (train.py") == 2
