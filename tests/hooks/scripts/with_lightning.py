"""An ordinary Lightning script: a tiny network learns to add."""

import argparse
import hashlib
import importlib
import json
import os
import time
from pathlib import Path

import torch
import torchmetrics

parser = argparse.ArgumentParser()
parser.add_argument("--package", default="lightning.pytorch")
parser.add_argument("--folds", type=int, default=1)
parser.add_argument("--rate", type=float, default=0.03)
parser.add_argument("--trainer", type=json.loads, default={})
parser.add_argument("--loader", type=json.loads, default={})
for flag in ("best", "stream", "augment", "resume", "generator", "manual", "tidy"):
    parser.add_argument(f"--{flag}", action="store_true")
options = parser.parse_args()
pl = importlib.import_module(options.package)


def sample(index):
    terms = torch.rand(8, generator=torch.Generator().manual_seed(index))
    return terms + (torch.randn(8) / 100 if options.augment else 0), terms.sum(0, keepdim=True)


class Sums(torch.utils.data.Dataset):
    def __init__(self, indices):
        self.indices = indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        return sample(self.indices[index])


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(sample, range(44))


class Adder(pl.LightningModule):
    def __init__(self, fold, rate):
        super().__init__()
        self.save_hyperparameters()
        layers = torch.nn.Linear(8, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 1)
        self.net, self.error = torch.nn.Sequential(*layers), torchmetrics.MeanAbsoluteError()
        self.automatic_optimization, self.epochs, self.shown = not options.manual, [], 0

    def training_step(self, batch, index):
        guess = self.net(batch[0])
        loss = torch.nn.functional.mse_loss(guess, batch[1])
        self.error(guess, batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        self.log("error", self.error, on_step=False, on_epoch=True)
        if options.manual:
            self.manual_backward(loss)
            if index % 3 == 2:
                self.optimizers().step()
                self.optimizers().zero_grad()
        return loss

    def validation_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("val_loss", loss, sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.rate)
        schedules = torch.optim.lr_scheduler
        plateau = schedules.ReduceLROnPlateau(optimizer, patience=0, factor=0.9)
        return [optimizer], [
            {"scheduler": schedules.ExponentialLR(optimizer, 0.99), "interval": "step"},
            {"scheduler": schedules.ExponentialLR(optimizer, 0.9), "interval": "epoch"},
            {"scheduler": plateau, "monitor": "loss_epoch"},
        ]

    def on_train_batch_end(self, *_):
        if self.global_step != self.shown:
            self.shown = self.global_step
            if self.trainer.is_global_zero:
                print(f"fold {self.hparams.fold} step {self.global_step}", flush=True)
            time.sleep(0.08)  # a real step takes a while

    def on_train_epoch_end(self):
        self.epochs.append(self.global_step)


def train(fold, generator):
    model, callbacks = Adder(fold, options.rate), []
    if options.best:
        callbacks.append(pl.callbacks.ModelCheckpoint(monitor="val_loss", save_last=True))
        callbacks.append(pl.callbacks.EarlyStopping("val_loss", patience=3, min_delta=0.2))
    # Otherwise it starts MPI wherever mpi4py is installed.
    environments = importlib.import_module(f"{options.package}.plugins.environments")
    is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    cluster = (
        environments.TorchElasticEnvironment if is_torchrun else environments.LightningEnvironment
    )
    arguments = {
        "max_epochs": 5,
        "accumulate_grad_batches": 1 if options.manual else 3,
        "accelerator": "cpu",
        "enable_checkpointing": options.best,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "log_every_n_steps": 2,
        "logger": [pl.loggers.CSVLogger("csv"), pl.loggers.TensorBoardLogger("board")],
    }
    trainer = pl.Trainer(**arguments | options.trainer, callbacks=callbacks, plugins=[cluster()])
    data = (
        {"dataset": Stream()} if options.stream else {"dataset": Sums(range(44)), "shuffle": True}
    )
    trainer.fit(
        model,
        torch.utils.data.DataLoader(**data, batch_size=2, generator=generator, **options.loader),
        torch.utils.data.DataLoader(Sums(range(1000, 1008)), batch_size=2, **options.loader),
        ckpt_path="last" if options.resume else None,
    )

    arrays = (each.detach().cpu().numpy() for each in model.parameters())
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays))
    metrics = sorted((name, float(value)) for name, value in trainer.callback_metrics.items())
    best = options.best and os.path.relpath(callbacks[0].best_model_path)
    if trainer.is_global_zero:
        print("weights", digest.hexdigest(), flush=True)
        where = trainer.current_epoch, trainer.global_step
        print("result", *where, best, model.epochs, metrics, flush=True)


if __name__ == "__main__":
    for checkpoint in Path().rglob("*.ckpt") if options.tidy else ():
        checkpoint.unlink()
    pl.seed_everything(1)
    generator = torch.Generator().manual_seed(2) if options.generator else None
    for fold in range(options.folds):
        train(fold, generator)
