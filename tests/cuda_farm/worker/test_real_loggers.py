"""The metrics of Lightning, Keras and Transformers, each with its usual logger."""

import json

import pytest

from tests.cuda_farm.worker.jobs import Job
from tests.projects import write_files

pytestmark = pytest.mark.slow

LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        self.log("train_loss", loss := self.layer(batch).square().mean())
        return loss
    def validation_step(self, batch):
        self.log("val_loss", self.layer(batch).square().mean())
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
data = torch.utils.data.DataLoader(torch.ones(4, 1))
trainer = lightning.Trainer(
    max_epochs=3, log_every_n_steps=1, logger=lightning.pytorch.loggers.CSVLogger("logs")
)
trainer.fit(Model(), data, data)
tell(last=trainer.callback_metrics["val_loss"].item())
"""
KERAS = """
import keras, numpy
model, x = keras.Sequential([keras.layers.Dense(1)]), numpy.ones((4, 1))
model.compile("sgd", "mse")
log = keras.callbacks.{}
history = model.fit(x, x, epochs=3, validation_data=(x, x), callbacks=[log]).history
tell(last=history["val_loss"][-1])
"""
TRANSFORMERS = """
import torch, transformers
config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=4)
data = [dict.fromkeys(("input_ids", "labels"), torch.tensor([1, 2, 3]))] * 8
options = transformers.TrainingArguments(str(CKPT), eval_strategy="epoch", save_strategy="epoch")
model = transformers.GPT2LMHeadModel(config)
trainer = transformers.Trainer(model, options, train_dataset=data, eval_dataset=data)
trainer.train()
tell(last=[row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row][-1])
"""
TORCH = "accelerate==1.16.0\nlightning==2.6.6\ntransformers==5.27.1"


@pytest.mark.parametrize(
    ("script", "packages", "objective"),
    [
        (LIGHTNING, TORCH, "val_loss"),
        (TRANSFORMERS, TORCH, "eval_loss"),
        (KERAS.format("CSVLogger('training.log')"), "tensorflow-cpu", "val_loss"),
        (KERAS.format("TensorBoard('logs')"), "tensorflow-cpu", "validation/epoch_loss"),
    ],
    ids=["lightning", "transformers", "keras-csv", "keras-tensorboard"],
)
def test_its_held_out_loss_is_the_objective(
    tmp_path, tmp_path_factory, script, packages, objective
):
    env = {"XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache")}
    job = Job(tmp_path, script, env=env, Requirements=tmp_path / "r.txt")
    write_files(tmp_path, {"r.txt": packages})
    process = job.start()
    log, _ = process.communicate(timeout=1200)
    summary = job.report().summary
    assert (summary["status"], summary["objective"]["metric"]) == ("succeeded", objective), log
    assert summary["metrics"][objective] == pytest.approx(job.facts()["last"], rel=1e-5)
    curves = json.loads((job.output / "workers/curves/main.json").read_text())["curves"]
    assert len(curves[objective]["steps"]) == 3
