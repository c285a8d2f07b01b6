"""Lightning's `num_nodes` must be the job's. `test_nodes.py` checks that ranks are told that."""

import pytest

from cuda_farm.worker.hooks.protocol import NODES_VARIABLE
from tests.hooks.plain_runs import quoted
from tests.hooks.trainings import training_job


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "trainer", "advice"),
    [
        ({NODES_VARIABLE: "2"}, {}, "num_nodes=1. Write Trainer(num_nodes=2), with a strategy"),
        ({}, {"num_nodes": 3}, "Write Trainer(num_nodes=1), or pass --nodes 3."),
    ],
)
def test_another_number_fails_before_the_first_step(tmp_path, env, trainer, advice):
    job = training_job(tmp_path, "with_lightning.py", f"--trainer {quoted(trainer)}", env=env).run()
    assert advice in job.summary["reason"], job.log
    assert "step 1" not in job.log


@pytest.mark.long
def test_fabric_is_checked_too_and_the_right_number_passes(tmp_path):
    job = training_job(tmp_path, "toy.py", env={NODES_VARIABLE: "2"}, AutoResume="false")
    (job.code / "toy.py").write_text(
        "import lightning\n"
        "lightning.fabric.plugins.environments.MPIEnvironment.detect = lambda: False\n"
        "class Alone(lightning.fabric.strategies.SingleDeviceStrategy): num_nodes = 2\n"
        "lightning.Fabric(strategy=Alone()).launch(); print('It began.')\n"
        "lightning.Fabric().launch()"
    )
    assert "Write Fabric(num_nodes=2)" in job.run().summary["reason"], job.log
    assert "It began." in job.log
