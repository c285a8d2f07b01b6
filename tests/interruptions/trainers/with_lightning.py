"""An ordinary Lightning script: a tiny network learns to add."""

import argparse
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment


class Sums(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        time.sleep(0.025)  # a real step takes a while
        terms = torch.rand(8, generator=torch.Generator().manual_seed(index))
        return terms, terms.sum(0, keepdim=True)


class Adder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(8, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 1)
        )

    def training_step(self, batch):
        terms, total = batch
        loss = torch.nn.functional.mse_loss(self.net(terms), total)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def on_train_start(self):
        self.announced = self.global_step
        print(f"starting at step {self.global_step}", flush=True)

    def on_train_batch_start(self, *_):
        # Lightning has no hook for the end of a save.
        if self.global_step > self.announced and self.global_step % self.save_steps == 0:
            print(f"saved step {self.global_step}", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--ckpt_path")
    parser.add_argument("--max_steps", type=int, required=True)
    parser.add_argument("--save_steps", type=int, required=True)
    args = parser.parse_args()

    model = Adder()
    model.save_steps = args.save_steps
    trainer = lightning.Trainer(
        default_root_dir=args.output_dir,
        max_steps=args.max_steps,
        callbacks=[ModelCheckpoint(every_n_train_steps=args.save_steps, save_last=True)],
        log_every_n_steps=5,
        accelerator="cpu",
        plugins=[LightningEnvironment()],  # else it starts MPI wherever mpi4py is installed
        enable_progress_bar=False,
    )
    trainer.fit(model, torch.utils.data.DataLoader(Sums(), batch_size=2), ckpt_path=args.ckpt_path)
    updates = min(int(state["step"]) for state in trainer.optimizers[0].state.values())
    print(f"finished at step {trainer.global_step} after {updates} updates")


if __name__ == "__main__":
    main()
