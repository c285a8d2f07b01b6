"""Lightning finds the SLURM_* variables, and takes its ranks, its port and its signal from them."""

import re
import signal

import psutil
import pytest

from tests.cuda_farm.worker.test_nodes import TRY_AGAIN, Nodes
from tests.hooks.trainings import FRAMEWORKS, Start, finish, training_job, weights
from tests.slurm.scripts import running

TRAINING = """
import hashlib, os, sys, time, torch, lightning.pytorch as pl

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__(); self.net = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        return (self.net(batch) - 1).square().mean()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)
    def on_train_batch_end(self, *_):
        if self.trainer.is_global_zero: print("step", self.global_step)
        if self.global_step == 3: open(os.environ["SHARED"] + "/step-3", "w").close()
        if not os.path.exists(os.environ["SHARED"] + "/hurry"): time.sleep(0.2)

pl.seed_everything(1)
tasks, model = int(os.environ["SLURM_NTASKS"]), Model()
trainer = pl.Trainer(
    accelerator="cpu", devices=tasks, strategy="ddp" if tasks > 1 else "auto", max_epochs=30,
    logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=2, shuffle=True))
cluster = type(trainer._accelerator_connector.cluster_environment).__name__
print(f"{cluster} {trainer.global_rank} of {trainer.world_size}")
print("weights", hashlib.sha256(model.net.weight.detach().numpy().tobytes()).hexdigest())
"""


def lightning_job(folder, tasks, start="srun", **parameters):
    job = training_job(folder, "toy.py", env={"GLOO_SOCKET_IFNAME": "lo"}, **parameters)
    (job.code / "fit.py").write_text(TRAINING)
    script = f"#SBATCH --ntasks-per-node={tasks} --signal=SIGUSR1@90\n{start} python fit.py"
    return running(job, script)


def requeue_and_finish(job):
    """Sends srun the signal that the time limit would."""
    with Start(job) as start:
        start.until(lambda: len(start.steps()) > 2, "some steps")
        family = psutil.Process(start.process.pid).children(recursive=True)
        [srun] = [each for each in family if "srun" in each.cmdline()]
        srun.send_signal(signal.SIGUSR1)
        start.until(lambda: "It has requeued itself" in start.log, "the requeue")
        (job.shared / "hurry").touch()
        assert start.wait() == 0, start.log
    assert job.report().summary["status"] == "succeeded", start.log
    return start


@pytest.mark.long
@pytest.mark.parametrize("tasks", [1, 2])
def test_it_requeues_on_its_signal_and_repeats_no_step(tmp_path, tasks):
    start = requeue_and_finish(lightning_job(tmp_path, tasks))

    assert "Lightning continues from epoch 0" in start.log
    assert start.steps() == list(range(1, 480 // tasks + 1))
    ranks = sorted(re.findall(r"SLURMEnvironment (\d of \d)", start.log))
    assert ranks == [f"{rank} of {tasks}" for rank in range(tasks)]
    assert len(set(weights(start.log))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [1, 2])
def test_after_an_interruption_it_ends_with_the_same_weights(tmp_path, tasks):
    job, plain = (lightning_job(tmp_path / name, tasks) for name in ("stopped", "plain"))
    with Start(job) as start:
        start.until(lambda: len(start.steps()) > 2, "some steps")
        start.strike("SIGTERM")
    for each in (job, plain):
        (each.shared / "hurry").touch()
    last = finish(job.resumed())

    assert last.steps()[0] == start.steps()[-1] + 1
    assert weights(last.log) == weights(finish(plain).log)


@pytest.mark.slow
def test_without_the_hook_it_continues_from_its_own_requeue_checkpoint(tmp_path):
    job = lightning_job(tmp_path, 1, AutoResume="false")
    start = requeue_and_finish(job)

    assert job.file("hpc_ckpt_1.ckpt").is_file()
    assert start.steps().count(1) == 1


@pytest.mark.slow
def test_two_tasks_without_srun_fail_instead_of_waiting(tmp_path):
    job = lightning_job(tmp_path, 2, start="").run()

    assert "Put `srun` before the command." in job.trials["main"]["reason"]


@pytest.mark.slow
def test_on_two_nodes_it_continues_after_a_notice(tmp_path, machines, bucket):
    nodes = Nodes(tmp_path, machines, bucket, "")
    for job in nodes.jobs:
        text = TRAINING.replace("devices=tasks", "devices=1, num_nodes=2")
        (job.code / "fit.py").write_text(text)
        job.python = FRAMEWORKS / "newest/bin/python"
        job.env["PATH"] = f"{job.python.parent}:{job.env['PATH']}"
        running(job, "#SBATCH -N 2 --ntasks-per-node=1\nsrun python fit.py")
    nodes.start().first.await_file("step-3")
    nodes.processes[0].terminate()
    nodes.wait(143, TRY_AGAIN)
    (nodes.first.shared / "hurry").touch()
    job = nodes.start().wait(0, 0).report()

    assert job.summary["status"] == "succeeded", job.log
    assert "Lightning continues from epoch 0" in job.log
    assert "SLURMEnvironment 1 of 2" in job.log
    assert len(set(weights(job.log))) == 1
