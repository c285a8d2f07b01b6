"""A batch script on two machines, each in a network namespace of its own."""

import re

import pytest

from tests.cuda_farm.worker.test_nodes import TRY_AGAIN, Nodes
from tests.slurm.scripts import lines_of, running


def on_two_nodes(folder, machines, bucket, script, python=""):
    nodes = Nodes(folder, machines, bucket, python)
    for job in nodes.jobs:
        running(job, script)
    return nodes.start()


@pytest.mark.long
def test_the_script_runs_once_and_srun_reaches_both_nodes(tmp_path, machines, bucket):
    script = """
        #SBATCH --nodes=2 --ntasks-per-node=2
        hosts=($(scontrol show hostnames $SLURM_JOB_NODELIST)); export DRAWN=$RANDOM$RANDOM
        echo "script $DRAWN $SLURM_TASKS_PER_NODE"
        [ "$(srun -N1 -n1 -w ${hosts[1]} hostname --ip-address)" = ${hosts[1]} ] || exit 9
        srun python "$SLURM_SUBMIT_DIR/train.py" "$OUTPUT_DIR"
        [ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; srun sleep 600; }
        srun sh -c 'exit $((SLURM_NODEID * 5))' || echo "status $?"
    """
    python = """
        facts = [os.environ[name] for name in ("SLURM_PROCID", "SLURM_NODEID", "DRAWN")]
        print("task", *facts, os.environ["ON_NODE"][-1], Path(sys.argv[1]) == OUT)
    """
    job = on_two_nodes(tmp_path, machines, bucket, script, python).wait(0, 0).report()

    assert job.summary["status"] == "succeeded", job.log
    drawn = re.findall(r"script (\d+) 2\(x2\)", job.log)
    assert len(drawn) == 2
    assert lines_of(job, "task ") == sorted(
        f"task {rank} {rank // 2} {each} {rank // 2 + 1} True"
        for rank in range(4)
        for each in drawn
    )
    assert lines_of(job, "status") == ["status 5"]


@pytest.mark.slow
def test_srun_torchrun_continues_after_a_notice(tmp_path, machines, bucket):
    script = """
        #SBATCH --nodes=2 --ntasks-per-node=1
        head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
        srun torchrun --nnodes $SLURM_NNODES --nproc_per_node 1 --rdzv_id $RANDOM \\
            --rdzv_backend c10d --rdzv_endpoint $head:29500 train.py
    """
    python = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo"); total = torch.ones(1); dist.all_reduce(total)
        if (state := CKPT / f"state-{dist.get_rank()}").exists():
            print("sum", int(total), state.read_text()); dist.destroy_process_group()
        else:
            signal.signal(signal.SIGTERM, lambda *_: (state.write_text("saved"), os._exit(0)))
            (SHARED / f"ready-{dist.get_rank()}").touch(); time.sleep(600)
    """
    nodes = on_two_nodes(tmp_path, machines, bucket, script, python)
    for rank in (0, 1):
        nodes.first.await_file(f"ready-{rank}")
    nodes.processes[1].terminate()
    job = nodes.wait(TRY_AGAIN, TRY_AGAIN).start().wait(0, 0).report()

    assert job.summary["status"] == "succeeded", job.log
    assert lines_of(job, "sum") == ["sum 2 saved"] * 2
