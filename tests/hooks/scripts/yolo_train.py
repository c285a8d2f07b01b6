"""An ordinary Ultralytics script, which prints enough to tell two runs apart."""

import ast
import hashlib
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
from ultralytics import YOLO

options = {name: ast.literal_eval(value) for name, value in (a.split("=") for a in sys.argv[1:])}
folds, workers = options.pop("folds", 1), options.pop("loaders", 0)
out = Path(os.environ["OUTPUT_DIR"])


def digest(*values):
    return hashlib.sha256(b"".join(np.asarray(v).tobytes() for v in values)).hexdigest()[:16]


def note_images(trainer):
    prepare = trainer.preprocess_batch

    def noting(batch):
        names = "-".join(Path(file).stem for file in batch["im_file"])
        print(f"\nimages {names} fold {fold} step {trainer.ema.updates}", flush=True)
        time.sleep(float(os.environ.get("PAUSE", 0.05)))
        return prepare(batch)

    trainer.preprocess_batch = noting


def own_fitness(trainer):
    """So short a training finds no object. This makes its second epoch the best."""
    stats = trainer.validator.get_stats
    trainer.validator.get_stats = lambda: stats() | {"fitness": 1 / (1 + abs(trainer.epoch - 1))}


def validating(validator):
    print("\nvalidating", flush=True)
    time.sleep(10 * float(os.environ.get("PAUSE", 0.05)))


def after_epoch(trainer):
    if trainer.stop and trainer.validator.training:
        state = [*trainer.model.state_dict().values(), *trainer.ema.ema.state_dict().values()]
        print(f"\nfold {fold} ends after {trainer.ema.updates} updates with", digest(*state))


for fold in range(folds):
    model = YOLO(os.environ["MODEL"])
    # Ultralytics gives a CPU no loader processes, and a GPU eight.
    model.add_callback("on_pretrain_routine_start", lambda t: setattr(t.args, "workers", workers))
    model.add_callback("on_pretrain_routine_end", note_images)
    model.add_callback("on_pretrain_routine_end", own_fitness)
    model.add_callback("on_val_batch_start", validating)
    model.add_callback("on_fit_epoch_end", after_epoch)
    if options.get("resume") and (last := out / "train/weights/last.pt").exists():
        model = YOLO(last)
    else:
        options.pop("resume", None)
    defaults = {"epochs": 5, "batch": 4, "nbs": 12, "imgsz": 64, "close_mosaic": 2, "seed": fold}
    defaults |= {"warmup_epochs": 0, "plots": False, "amp": False, "device": "cpu"}
    metrics = model.train(data=os.environ["DATA"], project=str(out), **defaults | options)
    results = [*model.model.state_dict().values(), list(metrics.results_dict.values())]
    print("\nweights", digest(*results, random.random(), np.random.random()), flush=True)
