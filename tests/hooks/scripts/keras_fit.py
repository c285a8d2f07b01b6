"""An ordinary Keras script, which prints enough to tell whether two runs learnt the same."""

import argparse
import hashlib
import os
import random
import time

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--data", default="arrays")
parser.add_argument("--model", default="sequential")
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--rate", type=float, default=0.01)
parser.add_argument("--folds", type=int, default=1)
parser.add_argument("--patience", type=int, default=99)
parser.add_argument("--at-once", type=int, default=1)
parser.add_argument("--pause", type=float, default=float(os.environ.get("PAUSE", 0.03)))
parser.add_argument("--resumes", choices=["backup", "initial_epoch"])
parser.add_argument("--mirrored", action="store_true")
args = parser.parse_args()

if os.environ["KERAS_BACKEND"] == "tensorflow":
    import tensorflow as tf
    from tensorflow import keras
else:
    import keras


def digest(*values):
    return hashlib.sha256(b"".join(np.asarray(v).tobytes() for v in values)).hexdigest()[:16]


class Progress(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.steps = 0

    def on_train_batch_end(self, batch, logs=None):
        self.steps += 1
        print(f"rank {rank} fold {fold} step {self.steps}", flush=True)
        time.sleep(args.pause)

    def on_test_batch_end(self, batch, logs=None):
        print("validating", flush=True)
        time.sleep(args.pause * 4)


class Batches(keras.utils.PyDataset if hasattr(keras.utils, "PyDataset") else object):
    def __init__(self):
        super().__init__()
        self.order = np.arange(len(x))

    def __len__(self):
        return len(x) // 8

    def __getitem__(self, index):
        rows = self.order[8 * index : 8 * index + 8]
        return x[rows], y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


def endless():
    generator = np.random.default_rng(0)
    while True:
        rows = generator.integers(len(x), size=8)
        yield x[rows], y[rows]


def data():
    if args.data == "arrays":
        return {"x": x, "y": y, "batch_size": 8}
    if args.data == "generator":
        return {"x": endless(), "steps_per_epoch": 12}
    if args.data == "PyDataset":
        return {"x": Batches()}
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices((x, y))
    rows = rows.filter(lambda *_: True) if args.data == "unsized" else rows
    return {"x": rows.shuffle(96, seed=3).batch(8).prefetch(2)}


class TwoOptimizers(keras.Model):
    """Like a GAN, it has no `call`, and nothing of it is built before its first step."""

    def __init__(self):
        super().__init__()
        self.parts = [keras.layers.Dense(8, "tanh"), keras.layers.Dense(1)]
        self.second_optimizer = keras.optimizers.RMSprop()

    def test_step(self, batch):
        return {"loss": tf.reduce_mean((self.parts[1](self.parts[0](batch[0])) - batch[1]) ** 2)}

    def train_step(self, batch):
        with tf.GradientTape(persistent=True) as tape:
            logs = self.test_step(batch)
        for part, optimizer in zip(
            self.parts, [self.optimizer, self.second_optimizer], strict=True
        ):
            optimizer.apply(tape.gradient(logs["loss"], part.weights), part.weights)
        return logs


def new_model():
    layers = keras.layers
    model = (
        keras.Sequential(
            [
                layers.Dense(8, "tanh"),
                layers.BatchNormalization(),
                layers.Dropout(0.3),
                layers.Dense(1),
            ]
        )
        if args.model == "sequential"
        else TwoOptimizers()
    )
    optimizer = keras.optimizers.Adam(args.rate)
    goals = {"loss": "mse", "metrics": ["mae"]} if args.model == "sequential" else {}
    model.compile(optimizer, steps_per_execution=args.at_once, **goals)
    return model


rank = int(os.environ.get("CUDA_FARM_RANK", 0))
keras.utils.set_random_seed(1 + rank)
x = np.random.normal(size=(96, 4)).astype("float32")
y = x[:, :1] * x[:, 1:2] + x[:, 2:3]
for fold in range(args.folds):
    name = f"{os.environ['OUTPUT_DIR']}/{rank}-{fold}"
    if args.mirrored:
        with tf.distribute.MirroredStrategy().scope():
            model = new_model()
    else:
        model = new_model()
    # Fitting the training data makes this loss worse, so the first epoch stays the best.
    validation = {"validation_data": (x[:24], -y[:24]), "validation_batch_size": 8}
    stopping = keras.callbacks.EarlyStopping(
        min_delta=0.001, patience=args.patience, restore_best_weights=args.patience < 99
    )
    callbacks = [
        Progress(),
        stopping,
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate) * 0.9),
        keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5),
        keras.callbacks.CSVLogger(f"{name}.csv"),
    ]
    if args.model == "sequential":
        best = keras.callbacks.ModelCheckpoint(name + "-{epoch}.keras", save_best_only=True)
        callbacks.append(best)
    if args.resumes == "backup":
        model.build((None, 4))
        callbacks.append(keras.callbacks.BackupAndRestore(f"{name}-backup"))
    has_run = args.resumes == "initial_epoch" and os.path.exists(f"{name}.csv")  # noqa: PTH110
    history = model.fit(
        **data(),
        **validation,
        epochs=args.epochs,
        initial_epoch=args.epochs - 1 if has_run else 0,
        callbacks=callbacks,
        verbose=2,
    )
    state = [v.numpy() for v in [*model.variables, *model.optimizer.variables]]
    results = [history.epoch, *history.history.values(), stopping.stopped_epoch]
    print("weights", digest(*state, *results, random.random(), np.random.random()), flush=True)
