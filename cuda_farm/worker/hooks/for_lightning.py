"""Makes Lightning's Trainer.fit save and continue.

Lightning's own restart starts the loader anew, and repeats or skips an epoch's end depending on its
version. So its loops aren't told of a restart: the epoch starts as usual, and is then moved on.
"""

from __future__ import annotations

import functools
import importlib
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import protocol, pytorch
from .attributes import wrapped
from .lightning_logs import Logs, Metrics, kinds_of, picked
from .notice import TERMINATED
from .saves import Save
from .training import RESUMES_BY_ITSELF, Training, is_tested, step_aside

NAME, OLDEST, NEWEST = "Lightning", "2.2", "2.6"
CHECKPOINT, LOGS = "checkpoint.pt", "logs.pickle"
STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy")
FINDERS = {"LearningRateFinder", "BatchSizeFinder"}
# These rebuild the model or the optimizer, before the hook knows whether its save fits.
REBUILDERS = {"BaseFinetuning", "StochasticWeightAveraging", "ModelPruning", *FINDERS}
_LIMIT = re.compile(r"(max_|num_|n_)?(train_)?epochs|max_steps")
_runs: list[_Run] = []


def install(module: Any) -> None:
    package = module.__name__.rsplit(".", 2)[0]
    fetcher = importlib.import_module(f"{package}.loops.fetchers")._DataFetcher
    fit, start_fetching = module.Trainer._fit_impl, fetcher.__iter__

    @functools.wraps(fit)
    def hooked(trainer: Any, *args: Any, **options: Any) -> Any:
        call, version = functools.partial(fit, trainer, *args, **options), module.pl.__version__
        is_tuning = any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)
        if is_tuning or trainer.fast_dev_run or not is_tested(NAME, version, OLDEST, NEWEST):
            return call()
        if why := _why_not(trainer):
            step_aside(NAME, why)
            return call()
        path = args[4] if len(args) > 4 else options.get("ckpt_path")
        is_given = trainer._checkpoint_connector._user_managed and trainer.ckpt_path
        resumes = bool(path or is_given or _has_requeue_checkpoint(trainer))
        with Training(NAME) as training:
            return _Run(trainer, training, version, resumes=resumes).fit(call)

    def noting_the_start(self: Any) -> Any:
        for run in _runs:
            run.note_start(self)
        return start_fetching(self)

    module.Trainer._fit_impl, fetcher.__iter__ = hooked, noting_the_start


def _why_not(trainer: Any) -> str:
    strategy = trainer.strategy
    if (name := type(strategy).__name__) not in STRATEGIES:
        return f"it uses {name}"
    if getattr(strategy, "_start_method", "popen") != "popen":
        return 'it starts its ranks with multiprocessing, unlike strategy="ddp"'
    device = strategy.root_device.type
    return "" if device in ("cpu", "cuda") else f"it trains on {device}"


def _has_requeue_checkpoint(trainer: Any) -> bool:
    """Under Slurm, Lightning loads an hpc_ckpt_N.ckpt without being asked."""
    return "SLURM_NTASKS" in os.environ and bool(trainer._checkpoint_connector._hpc_resume_path)


def _moved(value: Any, moves: list[tuple[str, str]]) -> Any:
    """With each path changed to where its file now is."""
    if isinstance(value, dict):
        return {_moved(key, moves): _moved(item, moves) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    paths = (new + value[len(old) :] for old, new in moves if value.startswith(old))
    return next(filter(os.path.lexists, paths), value)


def _without_lost(state: dict[str, Any]) -> dict[str, Any]:
    """Better checkpoints, made after the save, may have replaced those that it names."""
    best = state.get("best_k_models", {})
    kept = {path: score for path, score in best.items() if "://" in path or Path(path).exists()}
    if len(kept) == len(best):
        return state
    path = state["best_model_path"] if state["best_model_path"] in kept else next(iter(kept), "")
    return {
        **state,
        "best_k_models": kept,
        "best_model_path": path,
        "best_model_score": kept.get(path),
    }


class _Run:
    def __init__(self, trainer: Any, training: Training, version: str, *, resumes: bool) -> None:
        self._trainer, self._training, self._version = trainer, training, version
        self._resumes, self._loop, self._logs = resumes, trainer.fit_loop, Logs(trainer)
        self._save: Save | None = None  # until the loop has caught up with it
        self._epoch: Any = None
        self._attributes: Any = None

    def fit(self, call: Any) -> Any:
        trainer = self._trainer
        ranks = wrapped(trainer.strategy, setup_environment=self._before_loggers_start)
        signals = wrapped(
            trainer._signal_connector,
            register_signal_handlers=self._keep_sigterm,
            _slurm_sigusr_handler_fn=self._requeue,
        )
        epochs = wrapped(self._loop, run=self._run, on_run_start=self._on_train_start)
        steps = wrapped(
            self._loop.epoch_loop,
            on_run_start=self._on_epoch_start,
            advance=self._before_batch,
            on_advance_end=self._after_batch,
        )
        _runs.append(self)
        try:
            with ranks, signals, epochs, steps:
                return call()
        finally:
            _runs.remove(self)

    def note_start(self, fetcher: Any) -> None:
        if fetcher is self._loop._data_fetcher:
            self._epoch = pytorch.Epoch(self._loaders)

    @property
    def _loaders(self) -> list[Any]:
        return list(getattr(self._loop._combined_loader, "flattened", []))

    @property
    def _validation_loaders(self) -> list[Any]:
        return list(getattr(self._loop.epoch_loop.val_loop._combined_loader, "flattened", []))

    def _position(self) -> dict[str, int]:
        return {"epoch": self._trainer.current_epoch, "step": self._trainer.global_step}

    def _before_loggers_start(self, original: Any) -> None:
        original()
        trainer, logs = self._trainer, []
        if trainer.is_global_zero and not self._resumes:
            with suppress(Exception):  # `begin` will tell of a save that can't be read
                if save := self._training.newest_save(ranks=trainer.world_size):
                    logs = pickle.loads((save.folder / LOGS).read_bytes())
        self._logs.return_to(trainer.strategy.broadcast(logs))

    def _keep_sigterm(self, original: Any) -> None:
        """Lightning's handler broadcasts, which deadlocks with whatever the other ranks are at."""
        handler = signal.getsignal(signal.SIGTERM)
        original()
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
        self._training.hold_signal()

    def _requeue(self, original: Any, *args: Any) -> None:
        """Lightning would save in the middle of a step. The requeue's notice has the hook save."""
        if not (self._training.is_saving and protocol.SLURM_VARIABLE in os.environ):
            original(*args)
        elif self._trainer.is_global_zero:
            subprocess.call(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])

    def _run(self, original: Any) -> None:
        self._loop.setup_data()
        device = self._trainer.strategy.root_device if self._trainer.world_size > 1 else None
        try:
            if not (why := self._why_not_save()):
                self._save = self._begin(device)
        except Exception as error:
            why = f"its hook failed with {error!r}"
        if why:
            step_aside(NAME, why)
            self._training.begin_without_saving(device)
        self._logs.settle(is_continued=bool(self._save))
        if save := self._save:
            self._load(save)
            if save.is_finished:
                self._watch_attributes()
                self._restore_loose_state(save)
                return
        original()
        self._training.finish(self._position(), self._write)
        self._end_if_stopped()

    def _why_not_save(self) -> str:
        kinds = kinds_of(*self._trainer.callbacks, self._loop._data_fetcher)
        if self._resumes or "OnExceptionCheckpoint" in kinds:
            return RESUMES_BY_ITSELF
        if "_DataLoaderIterDataFetcher" in kinds:
            return "its training_step reads from the loader itself"
        return f"it uses {min(kinds & REBUILDERS)}" if kinds & REBUILDERS else ""

    def _begin(self, device: Any) -> Save | None:
        trainer, model = self._trainer, self._trainer.lightning_module
        settings = {"the version of Lightning": self._version.split(".")[:2]}
        for hparams in (model.hparams, getattr(trainer.datamodule, "hparams", {})):
            settings.update({str(n): v for n, v in hparams.items() if not _LIMIT.fullmatch(str(n))})
        for number, optimizer in enumerate(trainer.optimizers):
            title = f"optimizer {number + 1}" if number else "the optimizer"
            settings.update(pytorch.optimizer_settings(optimizer, title))
        for number, config in enumerate(trainer.lr_scheduler_configs):
            title = f"scheduler {number + 1}" if number else "the scheduler"
            for name, value in {"class": type(config.scheduler), **vars(config.scheduler)}.items():
                if isinstance(value, (int, float, type)) and not name.startswith("_"):
                    settings[f"{title}'s {name}"] = value  # type: ignore[assignment]
        loader = next(iter(self._loaders), None)
        more: dict[str, Any] = {
            "the batch size": getattr(loader, "batch_size", None),
            "the number of batches": min(trainer.num_training_batches, sys.maxsize),
            "accumulate_grad_batches": trainer.accumulate_grad_batches,
            "gradient_clip_val": trainer.gradient_clip_val,
            "precision": trainer.precision,
            "the seed": os.environ.get("PL_GLOBAL_SEED") and int(os.environ["PL_GLOBAL_SEED"]),
        }
        if trainer.num_training_batches < sys.maxsize:
            with suppress(AttributeError, TypeError):
                more["the number of samples"] = len(loader.dataset)  # type: ignore[union-attr]
        limits = {"epoch": trainer.max_epochs, "step": trainer.max_steps}
        return self._training.begin(
            settings={**settings, **more, **pytorch.model_settings(model)},
            limits={unit: limit for unit, limit in limits.items() if limit not in (None, -1)},
            size=pytorch.save_size(model.parameters()),
            starts_at=trainer.global_step,
            device=device,
        )

    def _on_train_start(self, original: Any) -> None:
        original()
        self._watch_attributes()

    def _watch_attributes(self) -> None:
        model = self._trainer.lightning_module
        built_in = ("lightning.", "pytorch_lightning.")
        own = [c for c in self._trainer.callbacks if not type(c).__module__.startswith(built_in)]
        # Lightning's and PyTorch's own.
        ignored = [
            "training",
            "_current_fx_name",
            "_metric_attributes",
            "_param_requires_grad_state",
        ]
        plain = [c for c in own if not kinds_of(c) & {"ModelCheckpoint", "ProgressBar"}]
        self._attributes = pytorch.Attributes([model, *plain], ignored)

    def _on_epoch_start(self, original: Any, fetcher: Any) -> None:
        original(fetcher)
        save, self._save = self._save, None
        if save:
            self._load(save)  # again, as the hooks of the epoch's start have now run twice
            epoch = save.state["epoch"]
            epoch.replay(self._loaders, lambda: iter(fetcher))
            self._epoch, (fetcher.fetched, fetcher.done) = epoch, save.state["fetched"]
            self._restore_loose_state(save)

    def _before_batch(self, original: Any, fetcher: Any) -> None:
        if self._training.is_saving:
            self._epoch.note_batch(self._loaders, reads_ahead=fetcher.length is None)
        original(fetcher)

    def _after_batch(self, original: Any, *args: Any) -> None:
        """Any validation that was due is over by now."""
        original(*args)
        trainer = self._trainer
        is_over = 0 <= trainer.max_steps <= trainer.global_step or (
            trainer.should_stop and self._loop._can_stop_early
        )
        if not (is_over or self._loop._should_accumulate()):
            self._training.between_steps(self._position(), self._write)
            self._end_if_stopped()

    def _end_if_stopped(self) -> None:
        """Lightning ends at a SIGTERM even if the script's own handler returns."""
        if self._training.has_stopped:
            raise SystemExit(TERMINATED)

    def _write(self, folder: Path) -> Any:
        trainer, model, loop = self._trainer, self._trainer.lightning_module, self._loop
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        if trainer.is_global_zero:
            pytorch.store(checkpoint, folder / CHECKPOINT)
            (folder / LOGS).write_bytes(pickle.dumps(self._logs.state()))
        # A script that optimizes by hand may be in the middle of accumulating them.
        by_hand = [] if model.automatic_optimization else model.named_parameters()
        return {
            "epoch": self._epoch,
            "fetched": (loop._data_fetcher.fetched, loop._data_fetcher.done),
            "reloaded at": loop._last_train_dl_reload_epoch,
            "should stop": trainer.should_stop,
            "random": pytorch.random_states_with(self._loaders),
            "validated": [pytorch.has_kept_workers(each) for each in self._validation_loaders],
            "gradients": {name: p.grad.cpu() for name, p in by_hand if p.grad is not None},
            "attributes": self._attributes.changes() if self._attributes else {},
            "modes": pytorch.modes_of(model),
            "cwd": str(Path.cwd()),
            "last saved": {
                each.state_key: picked(each, "_last_global_step_saved", "_last_checkpoint_saved")
                for each in trainer.checkpoint_callbacks
            },
            "metrics": Metrics(trainer).dumps(),
        }

    def _load(self, save: Save) -> None:
        trainer, connector = self._trainer, self._trainer._checkpoint_connector
        connector._loaded_checkpoint = checkpoint = pytorch.load(save.folder / CHECKPOINT)
        for callback in trainer.checkpoint_callbacks:  # it forgets its best if its folder moves
            key, states = callback.state_key, checkpoint["callbacks"]
            if old := states.get(key, {}).get("dirpath"):
                moves = [(str(old), str(callback.dirpath)), (save.state["cwd"], str(Path.cwd()))]
                state = trainer.strategy.broadcast(_without_lost(_moved(states[key], moves)))
                states[key] = {**state, "dirpath": callback.dirpath}
                vars(callback).update(_moved(save.state["last saved"][key], moves))
                callback.current_score = states[key].get("current_score")
        for callback in trainer.early_stopping_callbacks:  # a resume may change it
            checkpoint["callbacks"].get(callback.state_key, {})["patience"] = callback.patience
        connector.restore_model()
        connector.restore_datamodule()
        connector.restore_callbacks()
        connector.restore_training_state()
        connector._loaded_checkpoint = {}
        loops = [self._loop]
        for loop in loops:
            flags = ("_restarting", "_loaded_from_state_dict", "_resuming_from_checkpoint")
            vars(loop).update(dict.fromkeys(picked(loop, *flags), False))
            loops.extend(part for part in vars(loop).values() if "_Loop" in kinds_of(part))
        Metrics(trainer).loads(save.state["metrics"])

    def _restore_loose_state(self, save: Save) -> None:
        state, model = save.state, self._trainer.lightning_module
        self._trainer.should_stop = state["should stop"]
        self._loop._last_train_dl_reload_epoch = state["reloaded at"]
        for loader, had_workers in zip(self._validation_loaders, state["validated"]):
            if had_workers:
                pytorch.start_workers(loader)
        for name, gradient in state["gradients"].items():
            model.get_parameter(name).grad = gradient.to(model.get_parameter(name).device)
        self._attributes.restore(state["attributes"])
        pytorch.set_modes(model, state["modes"])
        pytorch.set_random_states_with(self._loaders, state["random"])
        self._training.continued(save)
