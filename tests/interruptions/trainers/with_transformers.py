"""An ordinary Transformers script: a tiny GPT-2 learns to count."""

import argparse
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments


class Counting(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        time.sleep(0.025)  # a real step takes a while
        tokens = torch.arange(index, index + 8) % 32
        return {"input_ids": tokens, "labels": tokens}


class Progress(TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        print(f"starting at step {state.global_step}", flush=True)

    def on_save(self, args, state, control, **_):
        print(f"saved step {state.global_step}", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--output_dir", required=True)
    parser.add_argument("--resume_from_checkpoint")
    parser.add_argument("--max_steps", type=int, required=True)
    parser.add_argument("--save_steps", type=int, required=True)
    args = parser.parse_args()

    config = GPT2Config(
        vocab_size=32, n_positions=8, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    trainer = Trainer(
        model=GPT2LMHeadModel(config),
        args=TrainingArguments(
            output_dir=args.output_dir,
            max_steps=args.max_steps,
            save_steps=args.save_steps,
            save_total_limit=2,
            per_device_train_batch_size=2,
            use_cpu=True,
            disable_tqdm=True,
            report_to="none",
        ),
        train_dataset=Counting(),
        callbacks=[Progress()],
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    updates = min(int(state["step"]) for state in trainer.optimizer.state.values())
    print(f"finished at step {trainer.state.global_step} after {updates} updates")


if __name__ == "__main__":
    main()
