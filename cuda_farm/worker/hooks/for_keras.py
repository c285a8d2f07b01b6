"""Carries `Model.fit` through an interruption, on TensorFlow, JAX and PyTorch.

It adds no callback: one that watches batches would make Keras wait for the GPU at each of them.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import pickle
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType
from typing import Any, Callable, Iterable, Iterator

from .attributes import Changes, replaced
from .randomness import random_states, set_random_states
from .training import RESUMES_BY_ITSELF, Training, is_tested, step_aside

NAME, OLDEST, NEWEST = "Keras", "3.6", "3.16"
STATE = "state.pickle"
# For reading the data of finished epochs again, so that it goes on in the same order.
MAX_REPLAY_SECONDS = 20
# These describe files and profilers that one process has opened.
NOT_CARRIED = ("append_header", "_is_tracing", "_profiler_started", "_prev_summary_state")
_fits: dict[int, _Fit] = {}  # by the model's id, so that nothing of ours is saved with a model


def install(keras: Any) -> None:
    fit, on_train_begin = keras.Model.fit, keras.callbacks.CallbackList.on_train_begin

    @functools.wraps(fit)
    def resumable_fit(model: Any, *args: Any, **kwargs: Any) -> Any:
        if id(model) in _fits or not is_tested(NAME, keras.__version__, OLDEST, NEWEST):
            return fit(model, *args, **kwargs)
        with Training(NAME) as training, ExitStack() as changes:
            _fits[id(model)] = this = _Fit(keras, model, training, changes)
            changes.callback(_fits.pop, id(model))
            changes.callback(vars(this).clear)  # so that the data is freed as soon as without it
            history = fit(model, *args, **kwargs)
            this.finish()
            return history

    @functools.wraps(on_train_begin)
    def begin_and_resume(callbacks: Any, *args: Any, **kwargs: Any) -> None:
        begin = functools.partial(on_train_begin, callbacks, *args, **kwargs)
        frame = sys._getframe(1)
        this = _fits.get(id(frame.f_locals.get("self")))
        if this:
            this.begin(frame, begin)
        else:
            begin()

    keras.Model.fit, keras.callbacks.CallbackList.on_train_begin = resumable_fit, begin_and_resume


class _Fit:
    def __init__(self, keras: Any, model: Any, training: Training, changes: ExitStack) -> None:
        self._keras, self._model, self._training, self._changes = keras, model, training, changes
        self._is_on = self._had_finished = False
        self._saved: dict[str, Any] = {}
        self._position: dict[str, int] = {}
        self._before_validation: dict[str, Any] = {}

    def begin(self, frame: FrameType, begin_callbacks: Callable[[], None]) -> None:
        """`frame` is that of Keras's own `fit`, which has made its data and its callbacks."""
        try:
            self._frame, self._callbacks = frame, frame.f_locals["callbacks"]
            self._data = _Data(frame.f_locals["epoch_iterator"], self._keras.backend.backend())
            first, last = int(frame.f_locals["initial_epoch"]), int(frame.f_locals["epochs"])
            if not (why := self._why_not()):
                size = 3 * 4 * sum(math.prod(variable.shape) for variable in self._model.weights)
                save = self._training.begin(
                    settings=self._settings(), limits={"epoch": last}, size=size, starts_at=first
                )
        except Exception as error:
            self._training.end()  # or it would hold a SIGTERM back to the end
            why = f"its hook failed with {error!r}"
        if why:
            step_aside(NAME, why)
            begin_callbacks()
            return
        with ExitStack() as appending:
            if save:
                self._saved = pickle.loads((save.folder / STATE).read_bytes())
                for logger, rows in zip(self._csv_loggers(), self._saved["rows"]):
                    Path(logger.filename).write_bytes(rows)
                    appending.enter_context(replaced(logger, append=True))
            begin_callbacks()
        self._is_on, self._theirs = True, Changes(self._callbacks.callbacks, but=NOT_CARRIED)
        self._replace(self._data.iterator, **{self._data.method: self._steps})
        self._on_test_begin = self._callbacks.on_test_begin
        self._on_test_batch_begin = self._callbacks.on_test_batch_begin
        self._replace(
            self._callbacks, on_test_begin=self._validate, on_test_batch_begin=self._validate_batch
        )
        if save:
            self._position, self._had_finished = save.position, save.is_finished
            self._resume(first, last)
            self._training.continued(save)

    def finish(self) -> None:
        if self._had_finished:
            self._load()  # the end of `fit` and the callbacks may have changed it a second time
            set_random_states(self._saved["random"])
        elif self._is_on and self._position:
            self._before_validation = {}
            self._training.finish(self._position, functools.partial(self._write, "training_logs"))

    def _why_not(self) -> str:
        keras, ranks = self._keras, sys.modules.get("torch.distributed")
        if self._data.backend not in ("tensorflow", "jax", "torch"):
            return f"its hook isn't tested with the {self._data.backend} backend"
        if any(isinstance(c, keras.callbacks.BackupAndRestore) for c in self._callbacks.callbacks):
            return RESUMES_BY_ITSELF
        is_distributed = (
            keras.distribution.distribution()
            or getattr(self._model, "_distribute_strategy", None)
            or (ranks and ranks.is_available() and ranks.is_initialized())
            or "horovod" in sys.modules
        )
        return "its hook isn't tested with a distribution strategy" if is_distributed else ""

    def _settings(self) -> dict[str, Any]:
        adapter = self._data.iterator.data_adapter
        settings = {
            "the version of Keras": self._keras.__version__.split(".")[:2],
            "the backend": self._data.backend,
            "the model": [_outline(layer) for layer in self._model._flatten_layers()],
            "the batch size": adapter.batch_size,
            "the number of samples": getattr(adapter, "_num_samples", None),
            "the number of steps in an epoch": self._data.length,
            "steps_per_execution": self._model.steps_per_execution,
            "the seed": self._global("global_random_seed"),
        }
        for name, optimizer in self._optimizers().items():
            optimizer = getattr(optimizer, "inner_optimizer", optimizer)
            settings[f"the {name}"] = type(optimizer).__name__
            for key, value in optimizer.get_config().items():
                # A float32 would read 0.0010000000474974513.
                value = float(f"{value:.7g}") if isinstance(value, float) else value
                if key not in ("name", "optimizers"):
                    settings[f"the {name}'s {key}"] = value
        return settings

    def _resume(self, first: int, last: int) -> None:
        epoch, saved = self._position["epoch"] - 1, self._saved
        self._data.pass_over_epochs(epoch - first)
        set_random_states(saved["random at the epoch's start"])
        shapes = [value.shape for value in saved["variables"]]
        # Some variables exist only once a step has made them.
        is_built = shapes == [tuple(variable.shape) for variable in self._variables()]
        self._rest = self._data.epoch_after(
            self._position["step"], build=None if is_built else self._model.train_function
        )
        self._load()
        self._replace(self._model, _initial_epoch=last if self._had_finished else epoch)
        if self._had_finished:
            self._data.pass_over(self._rest)
            end = self._callbacks.on_train_end
            self._replace(self._callbacks, on_train_end=lambda logs=None: end(saved["logs"]))

    def _steps(self) -> Iterator[Any]:
        """Stands in for Keras's own enumeration of an epoch."""
        epoch, saved = self._frame.f_locals["epoch"] + 1, self._saved
        self._before_validation, self._epoch_random = {}, random_states()
        if saved and epoch == self._position["epoch"]:
            self._load()  # the epoch's start has reset the metrics, and may have moved a schedule
            steps, self._epoch_random = self._rest, saved["random at the epoch's start"]
            yield from self._step_that_only_returns(saved["logs"])
            if not saved["was_validating"]:
                set_random_states(saved["random"])
                self._saved = {}
        else:
            steps, self._saved = self._data.enumerate(), {}
        write = functools.partial(self._write, "logs")
        for step in steps:
            yield step
            self._position = {"epoch": epoch, "step": step[0] + self._data.steps_at_once}
            self._training.between_steps(self._position, write)

    def _step_that_only_returns(self, logs: Any) -> Iterator[Any]:
        """An epoch that was saved after its last step would end without that step's logs."""

        def returning(state: Any, *_: Any) -> Any:
            return (logs, state) if self._data.backend == "jax" else logs

        quiet = dict.fromkeys(("on_train_batch_begin", "on_train_batch_end"), lambda *_: None)
        with replaced(self._model, train_function=returning), replaced(self._callbacks, **quiet):
            yield (*self._data.skipped[:-1], itertools.repeat(None))

    def _validate(self, *args: Any, **kwargs: Any) -> None:
        """A save during validation goes on from before it, as the two share their metrics."""
        if self._saved:
            set_random_states(self._saved["random"])
        self._saved, self._before_validation = {}, self._passing_state()
        self._on_test_begin(*args, **kwargs)

    def _validate_batch(self, *args: Any, **kwargs: Any) -> None:
        if self._before_validation and self._position:
            self._training.between_steps(self._position, functools.partial(self._write, "logs"))
        self._on_test_batch_begin(*args, **kwargs)

    def _passing_state(self) -> dict[str, Any]:
        return {"metrics": _values(self._model.metrics_variables), "random": random_states()}

    def _write(self, logs: str, folder: Path) -> None:
        for future in getattr(self._callbacks, "_futures", ()):
            future.result()
        for name in ("jax_state_sync", "state_sync"):  # JAX trains on copies of the variables
            getattr(self._model, name, lambda: None)()
        files = [Path(logger.filename) for logger in self._csv_loggers()]
        seeds = self._global("global_seed_generator")
        state = {
            **(self._before_validation or self._passing_state()),
            "was_validating": bool(self._before_validation),
            "random at the epoch's start": self._epoch_random,
            "variables": _values(self._variables()),
            "seeds": _values([seeds.state] if seeds else []),
            "logs": self._keras.tree.map_structure(self._number, self._frame.f_locals[logs] or {}),
            "callbacks": self._theirs.since(),
            "rows": [file.read_bytes() for file in files],
        }
        with (folder / STATE).open("wb") as file:
            pickle.dump(state, file, protocol=5)

    def _load(self) -> None:
        variables = [*self._variables(), *self._model.metrics_variables]
        values = [*self._saved["variables"], *self._saved["metrics"]]
        if len(variables) != len(values):
            raise ValueError(f"The save has {len(values)} variables, not {len(variables)}.")
        for variable, value in zip(variables, values):
            variable.assign(value)
        for value in self._saved["seeds"]:
            sys.modules["keras.src.random.seed_generator"].global_seed_generator().state.assign(
                value
            )
        self._theirs.apply(self._saved["callbacks"])

    def _variables(self) -> list[Any]:
        optimizers = self._optimizers().values()
        return [*self._model.variables, *(v for each in optimizers for v in each.variables)]

    def _optimizers(self) -> dict[str, Any]:
        """A model with its own `train_step` may have several."""
        kind = self._keras.optimizers.Optimizer
        return {n: v for n, v in sorted(vars(self._model).items()) if isinstance(v, kind)}

    def _number(self, value: Any) -> Any:
        is_tensor = self._keras.ops.is_tensor(value)
        return self._keras.ops.convert_to_numpy(value) if is_tensor else value

    def _csv_loggers(self) -> list[Any]:
        kind = self._keras.callbacks.CSVLogger
        return [
            c for c in self._callbacks.callbacks if isinstance(c, kind) and "://" not in c.filename
        ]

    def _global(self, name: str) -> Any:
        return sys.modules["keras.src.backend.common.global_state"].get_global_attribute(name)

    def _replace(self, owner: Any, **attributes: Any) -> None:
        self._changes.enter_context(replaced(owner, **attributes))


class _Data:
    """Winds Keras's data on. A step is its number, and then its batches or an iterator of them."""

    def __init__(self, iterator: Any, backend: str) -> None:
        self.iterator, self.backend, self.length = iterator, backend, iterator.num_batches
        self.steps_at_once: int = iterator.steps_per_execution
        is_recent = hasattr(iterator, "_enumerate_iterator")
        self.method = "_enumerate_iterator" if is_recent else "enumerate_epoch"
        self.enumerate = getattr(iterator, self.method)
        parameters = inspect.signature(iterator.data_adapter.get_jax_iterator).parameters
        is_stacked = backend == "jax" and "super_batch" in parameters
        self._items_in_a_step = 1 if is_stacked else self.steps_at_once

    def pass_over_epochs(self, count: int) -> None:
        """One batch moves a shuffle on. With `steps_per_epoch`, epochs are parts of one stream."""
        give_up_at = time.monotonic() + MAX_REPLAY_SECONDS
        for _ in range(count):
            steps = self.enumerate()
            for step in itertools.islice(steps, self.iterator.steps_per_epoch or 1):
                if time.monotonic() > give_up_at:
                    break
                self._read(step)
            self.pass_over(steps)

    def pass_over(self, steps: Iterator[Any]) -> None:
        """Ends an epoch without reading its batches."""
        for step in steps:
            if not self.length or isinstance(step[-1], list):
                self.iterator.data_adapter.on_epoch_end()
                return

    def epoch_after(self, done: int, *, build: Any) -> Iterator[Any]:
        steps: Iterator[Any] = self.enumerate()
        for number, step in enumerate(itertools.islice(steps, -(-done // self.steps_at_once))):
            if build and not number:
                build(step[-1] if self.backend == "tensorflow" else self._read(step))
            else:
                self._read(step)
            self.skipped = step
        return steps

    def _read(self, step: Any) -> list[Any]:
        return list(itertools.islice(step[-1], self._items_in_a_step))


def _values(variables: Iterable[Any]) -> list[Any]:
    return [variable.numpy() for variable in variables]


def _outline(layer: Any) -> list[Any]:
    """Without names, which Keras numbers as it goes, and seeds, which may be drawn anew."""
    outline = [type(layer).__name__, layer.trainable]
    outline += [tuple(variable.shape) for variable in layer._trainable_variables]
    if not layer._layers:
        with suppress(Exception):
            config = layer.get_config()
            outline += [v for k, v in config.items() if k != "seed" and type(v) in (int, float)]
            outline += [config.get("activation")]
    return outline
