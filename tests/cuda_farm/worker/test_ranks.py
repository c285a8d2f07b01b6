"""Real two-rank jobs under MPICH and torchrun."""

import json
import os

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import local_save
from tests.rehearsal.processes import wait_for

JOIN = {
    "mpi": """
from mpi4py import MPI
rank, total = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.allreduce
""",
    "torchrun": """
import atexit, torch, torch.distributed as dist
dist.init_process_group("gloo")
atexit.register(dist.destroy_process_group)
rank = dist.get_rank()
def total(n):
    dist.all_reduce(tensor := torch.tensor(n))
    return tensor.item()
""",
}
LAUNCHERS = pytest.mark.parametrize("launcher", JOIN)
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.long
@LAUNCHERS
def test_each_rank_has_its_own_gpu_and_cores(tmp_path, gpus, launcher):
    script = """
cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
(OUT / str(rank)).write_text(json.dumps({
    "sum": total(rank + 1), "card": cards[int(os.environ.get("LOCAL_RANK", 0))],
    "cpus": sorted(os.sched_getaffinity(0)), "threads": os.environ["OMP_NUM_THREADS"],
    "argv": sys.argv[1:],
}))
"""
    env = gpus(*["23034 ok L4"] * 3) | ON_LOOPBACK
    command = "python -u train.py --r ': $(a) b' : -n"
    job = Job(tmp_path, JOIN[launcher] + script, env=env, Ranks=2, Command=command).run()
    assert job.summary["status"] == "succeeded", job.log
    first, second = (json.loads(job.file(rank).read_text()) for rank in "01")
    assert (first["sum"], first["argv"]) == (3, ["--r", ": $(a) b", ":", "-n"])
    assert (first["card"], second["card"]) == ("0", "1")
    if len(os.sched_getaffinity(0)) > 1:
        assert not set(first["cpus"]) & set(second["cpus"])
        assert int(first["threads"]) <= len(first["cpus"])


@pytest.mark.long
@LAUNCHERS
def test_one_ranks_failure_ends_the_job(tmp_path, launcher):
    script = "if rank: raise ValueError('rank one broke')\ntime.sleep(600)"
    job = Job(tmp_path, JOIN[launcher] + script, env=ON_LOOPBACK, Ranks=2).run()
    assert "ValueError: rank one broke" in job.summary["reason"]
    assert not job.processes()


@pytest.mark.long
@LAUNCHERS
def test_every_rank_gets_time_to_save(tmp_path, launcher):
    script = """
stop = []
signal.signal(signal.SIGTERM, lambda *_: stop.append(1))
total(0); (SHARED / "ready").touch()
while not total(len(stop)): time.sleep(0.05)
time.sleep(1 + rank)
(CKPT / str(rank)).write_text(str(len(stop)))
"""
    job = Job(tmp_path, JOIN[launcher] + script, env=ON_LOOPBACK, Ranks=2)
    process = job.start()
    job.await_file("ready")
    process.terminate()
    job.wait(process, expect=143)
    assert [job.file(f"checkpoint/{rank}").read_text() for rank in "01"] == ["1", "1"]


@pytest.mark.long
def test_a_rank_that_is_killed_in_its_save_spoils_no_checkpoint(tmp_path):
    script = """
if (CKPT / "state").exists() and "--read" in ARGS:
    tell(state=(CKPT / "state").read_text()); sys.exit()
if os.environ["LOCAL_RANK"] == "1":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(time.sleep(3))); time.sleep(600)
(CKPT / "state").write_text("whole"); await_file("go")
file = (CKPT / "state").open("w"); file.write("half!"); file.flush(); os.kill(os.getpid(), 9)
"""
    job = Job(tmp_path, script, Ranks=2, CheckpointSeconds=0.1)
    process = job.start()
    wait_for(lambda: local_save(job), what="a sync")
    (job.shared / "go").touch()
    job.wait(process)
    assert job.resumed(Ranks=1, Command="python train.py --read it").run().facts() == {
        "state": "whole"
    }
