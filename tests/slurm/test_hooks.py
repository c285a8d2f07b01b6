"""The framework hooks, under srun."""

import re
import shutil

import pytest

from tests.hooks.trainings import SCRIPTS, Start, finish, model_of
from tests.slurm.scripts import batch_job


@pytest.mark.long
def test_tasks_that_each_train_a_model_find_their_own_saves(tmp_path):
    python = """
        import random, toy
        random.seed(rank := int(os.environ["SLURM_PROCID"]))
        print("model", rank, toy.fit(40, pause=0.04))
    """
    job = batch_job(tmp_path, "#SBATCH -n 2\nsrun -l python train.py --id $SLURM_JOB_ID", python)
    shutil.copy(SCRIPTS / "toy.py", job.code)
    with Start(job) as first:
        first.until(lambda: first.steps("0: .*") and first.steps("1: .*"), "a step of each")
        first.strike("SIGTERM")
    last = finish(job.resumed())

    for rank in (0, 1):
        assert first.steps(f"{rank}: .*") + last.steps(f"{rank}: .*") == [*range(1, 41)]
        assert float(re.search(rf"model {rank} (\S+)", last.log)[1]) == model_of(rank)
