"""An ordinary Transformers script: a tiny language model learns from random tokens."""

import argparse
import hashlib
import json
import random
import shutil
import time

import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("--folds", type=int, default=1)
parser.add_argument("--samples", type=int, default=44)
parser.add_argument("--arguments", type=json.loads, default={})
for flag in ("best", "stream", "sft", "lora", "augment", "resume", "tidy"):
    parser.add_argument(f"--{flag}", action="store_true")
options = parser.parse_args()


def sample(index):
    tokens = torch.randint(2, 30, (8,), generator=torch.Generator().manual_seed(index))
    if options.augment:
        tokens[random.randrange(8)] = torch.randint(2, 30, ())
    return {"input_ids": tokens, "labels": tokens}


class Samples(torch.utils.data.Dataset):
    def __init__(self, indices):
        self.indices = indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, index):
        return sample(self.indices[index])


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(sample, range(options.samples))


class Progress(transformers.TrainerCallback):
    def __init__(self, fold):
        self.fold, self.epochs = fold, []

    def on_step_end(self, args, state, control, **_):
        if state.is_world_process_zero:
            print(f"fold {self.fold} step {state.global_step}", flush=True)
        time.sleep(0.08)  # a real step takes a while

    def on_epoch_end(self, args, state, control, **_):
        self.epochs.append(state.global_step)


def make_trainer(model, arguments, callbacks):
    if not options.sft:
        return transformers.Trainer(
            model,
            transformers.TrainingArguments(**arguments),
            train_dataset=Stream() if options.stream else Samples(range(options.samples)),
            eval_dataset=Samples(range(1000, 1008)),
            callbacks=callbacks,
        )
    import datasets
    import tokenizers
    import trl

    vocabulary = {"<pad>": 0, "<end>": 1} | {str(n): n for n in range(2, 30)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    texts = [" ".join(map(str, sample(n)["labels"].tolist())) for n in range(options.samples)]
    return trl.SFTTrainer(
        model,
        trl.SFTConfig(**arguments, bf16=False),
        train_dataset=datasets.Dataset.from_dict({"text": texts}),
        processing_class=transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, eos_token="<end>", pad_token="<pad>"
        ),
        callbacks=callbacks,
    )


def train(fold):
    if options.tidy:
        shutil.rmtree(f"fold-{fold}", ignore_errors=True)
    sizes = {"n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(vocab_size=30, bos_token_id=1, eos_token_id=1, **sizes)
    model = transformers.GPT2LMHeadModel(config)
    if options.lora:
        import peft

        adapter = peft.LoraConfig(target_modules=["c_attn", "c_fc"], lora_dropout=0.1)
        model = peft.get_peft_model(model, adapter)
    arguments = {
        "output_dir": f"fold-{fold}",
        "num_train_epochs": 5,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 3,
        "learning_rate": 0.03,
        "logging_steps": 3,
        "eval_strategy": "no" if options.sft else "epoch",
        "save_strategy": "no",
        "report_to": [],
        "use_cpu": True,
        "disable_tqdm": True,
    }
    progress = Progress(fold)
    callbacks = [progress]
    if options.best:
        arguments |= {"eval_strategy": "steps", "eval_steps": 3, "metric_for_best_model": "loss"}
        arguments |= {"save_strategy": "steps", "save_steps": 3, "save_total_limit": 2}
        arguments |= {"load_best_model_at_end": True}
        callbacks.append(transformers.EarlyStoppingCallback(4))
    trainer = make_trainer(model, arguments | options.arguments, callbacks)
    last = options.resume and transformers.trainer_utils.get_last_checkpoint(f"fold-{fold}")
    output = trainer.train(resume_from_checkpoint=last)

    arrays = (each.detach().cpu().numpy() for each in model.parameters())
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays))
    history = [
        {name: round(value, 3) for name, value in entry.items() if "loss" in name or name == "step"}
        for entry in trainer.state.log_history
    ]
    if trainer.is_world_process_zero():
        print("weights", digest.hexdigest(), flush=True)
        best, loss = trainer.state.best_model_checkpoint, round(output.training_loss, 3)
        print("result", output.global_step, loss, best, progress.epochs, history, flush=True)


transformers.set_seed(1)
for fold in range(options.folds):
    train(fold)
