"""Makes Transformers' Trainer, and so TRL's trainers, save and continue.

The Trainer's own checkpoints stay the script's. From a save it is told only which step to count
from. The rest is loaded here, since its own resume shuffles and draws random numbers differently.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any, Iterator

from . import pytorch
from .attributes import wrapped
from .saves import Save
from .training import RESUMES_BY_ITSELF, Training, is_tested, step_aside

NAME, OLDEST, NEWEST = "Transformers", "4.46", "5.27"
# Before it, the Trainer can't count from the middle of an epoch whose last step is a short one.
COUNTS_SHORT_STEPS = (4, 57)
TENSORS, COUNTERS = "tensors.pt", "trainer_state.json"
ARGUMENTS = """learning_rate weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm optim
    optim_args lr_scheduler_type lr_scheduler_kwargs warmup_steps warmup_ratio train_batch_size
    gradient_accumulation_steps seed data_seed fp16 bf16 label_smoothing_factor neftune_noise_alpha
    dataloader_drop_last group_by_length train_sampling_strategy metric_for_best_model"""
# The last two are TRL's.
TOTALS = """_total_loss_scalar _globalstep_last_logged current_flos _initial_global_step
    _initial_num_input_tokens_seen _total_train_tokens _metrics"""
PROGRESS = """epoch global_step num_input_tokens_seen total_flos log_history best_metric
    best_global_step best_model_checkpoint stateful_callbacks"""


def install(module: Any) -> None:
    loop = module.Trainer._inner_training_loop

    @functools.wraps(loop)
    def hooked(trainer: Any, *args: Any, **options: Any) -> Any:
        if not is_tested(NAME, module.__version__, OLDEST, NEWEST):
            return loop(trainer, *args, **options)
        with Training(NAME) as training:
            try:
                if not (why := _why_not(module, trainer, options)):
                    run = _Run(module, trainer, training)
            except Exception as error:
                why = f"its hook failed with {error!r}"
            if not why:
                return run.train(functools.partial(loop, trainer, *args, **options))
        step_aside(NAME, why)
        return loop(trainer, *args, **options)

    module.Trainer._inner_training_loop = hooked


def _why_not(module: Any, trainer: Any, options: dict[str, Any]) -> str:
    args, own_loop = trainer.args, type(trainer)._inner_training_loop
    split = getattr(trainer.accelerator, "parallelism_config", None)
    reasons = {
        RESUMES_BY_ITSELF: options.get("resume_from_checkpoint"),
        "this is a trial of a hyperparameter search": options.get("trial") is not None,
        "auto_find_batch_size is on": args.auto_find_batch_size,
        "it uses DeepSpeed": trainer.is_deepspeed_enabled,
        "it uses FSDP": trainer.is_fsdp_enabled or trainer.is_fsdp_xla_enabled,
        "its model is split between ranks": getattr(split, "non_data_parallel_size", 1) > 1
        or (getattr(trainer.model, "tp_size", None) or 1) > 1
        or getattr(trainer, "is_distributed_loading_by_transformers", False),
        f"it trains on {args.device.type}": args.device.type not in ("cpu", "cuda"),
        "its optimizer works layer by layer": "layerwise" in args.optim or "lomo" in args.optim,
        "its Trainer has a loop of its own": own_loop is not module.Trainer._inner_training_loop,
        "before 4.57 it can't continue unless gradient_accumulation_steps divides an epoch": (
            _version(module) < COUNTS_SHORT_STEPS and _has_a_short_step(trainer)
        ),
    }
    return next((why for why, applies in reasons.items() if applies), "")


def _version(module: Any) -> tuple[int, ...]:
    return tuple(map(int, module.__version__.split(".")[:2]))


def _length(data: Any) -> int:
    try:
        return len(data)
    except TypeError:
        return 0


def _has_a_short_step(trainer: Any) -> bool:
    args = trainer.args
    batches = _length(trainer.train_dataset) / (args.train_batch_size * args.world_size)
    rounded = math.floor(batches) if args.dataloader_drop_last else math.ceil(batches)
    return bool(rounded % args.gradient_accumulation_steps)


def _settings(module: Any, trainer: Any) -> dict[str, Any]:
    args, model = trainer.args, trainer.model
    settings = {name: getattr(args, name, None) for name in ARGUMENTS.split()}
    for name, value in vars(args).items():  # such as those that TRL adds
        if type(value) is float and name not in module.TrainingArguments.__dataclass_fields__:
            settings[name] = value
    for config in (getattr(model, "config", {}), *getattr(model, "peft_config", {}).values()):
        entries = config.to_dict() if hasattr(config, "to_dict") else {}
        settings.update({f"the model's {n}": v for n, v in entries.items() if "version" not in n})
    if trainer.optimizer is not None:
        settings.update(pytorch.optimizer_settings(trainer.optimizer))
    return {
        "the version of Transformers": _version(module),
        "the number of samples": _length(trainer.train_dataset),
        **settings,
        **pytorch.model_settings(model),
    }


def _pick(owner: Any, names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names.split() if hasattr(owner, name)}


class _AlreadyFinished(BaseException):
    """Leaves the loop once it has made the optimizer and wrapped the model."""


class _Run:
    def __init__(self, module: Any, trainer: Any, training: Training) -> None:
        self._module, self._trainer, self._training, args = module, trainer, training, trainer.args
        self._is_adapter = hasattr(trainer.model, "peft_config")
        trained = (p for p in trainer.model.parameters() if p.requires_grad or not self._is_adapter)
        by_steps = args.max_steps > 0
        # It is None again once the loop has caught up with it.
        self._save = training.begin(
            settings=_settings(module, trainer),
            limits={"step": args.max_steps} if by_steps else {"epoch": args.num_train_epochs},
            size=pytorch.save_size(trained),
            device=args.device if args.world_size > 1 else None,
        )
        self._epochs = self._steps_in_epoch = self._last_step = 0
        self._loss = self._unlogged_loss = self._output = None
        self._epoch: Any = None
        self._loaders: list[Any] = []
        self._replayed: Iterator[Any] | None = None

    def train(self, loop: Any) -> Any:
        trainer, save = self._trainer, self._save
        callbacks = wrapped(
            trainer.callback_handler,
            on_train_begin=self._on_train_begin,
            on_epoch_begin=self._on_epoch_begin,
        )
        steps = wrapped(
            trainer,
            get_train_dataloader=self._note_loader,
            get_batch_samples=self._get_batches,
            _maybe_log_save_evaluate=self._after_step,
            # eval_on_start has had its turn.
            _evaluate=lambda evaluate, *a, **k: None if self._save else evaluate(*a, **k),
        )
        try:
            with callbacks, steps:
                self._output = loop(resume_from_checkpoint=str(save.folder) if save else None)
        except _AlreadyFinished:
            return self._end_again(self._save)
        self._steps_in_epoch = 0
        self._training.finish(self._position(), self._write)
        return self._output

    def _note_loader(self, original: Any) -> Any:
        """The loop makes its own first. A callback may make others."""
        loader = original()
        self._loaders = self._loaders or [loader]
        return loader

    def _position(self) -> dict[str, int]:
        return {"epoch": self._epochs, "step": self._trainer.state.global_step}

    def _on_train_begin(self, original: Any, *args: Any, **options: Any) -> Any:
        if save := self._save:
            self._load(save)
        control = original(*args, **options)
        self._attributes = pytorch.Attributes(
            callback
            for callback in self._trainer.callback_handler.callbacks
            if self._is_exportable(callback) or not self._is_built_in(callback)
        )
        self._training.hold_signal()
        if save:
            self._restore_loose_state(save)
            if save.is_finished:
                self._training.continued(save)
                raise _AlreadyFinished
        return control

    def _on_epoch_begin(self, original: Any, *args: Any, **options: Any) -> Any:
        control = original(*args, **options)
        self._epoch, self._replayed = pytorch.Epoch(self._loaders), None
        return control

    def _get_batches(self, original: Any, batches: Any, *args: Any, **options: Any) -> Any:
        save, self._save, loader = self._save, None, self._loaders[0]

        def set_epoch() -> None:
            if hasattr(loader, "set_epoch"):
                loader.set_epoch(self._epochs)

        if save and self._steps_in_epoch:
            set_epoch()
            self._epoch = save.state["epoch"]
            self._replayed = self._epoch.replay(self._loaders, lambda: iter(loader))
            self._restore_loose_state(save)
        elif not (self._epoch.batches or _length(loader)):
            set_epoch()  # the Trainer counts a stream's epochs from 0 at each start
        if save:
            self._training.continued(save)
        return original(self._noted(self._replayed or batches), *args, **options)

    def _noted(self, batches: Iterator[Any]) -> Iterator[Any]:
        def fetch() -> Any:
            self._epoch.note_batch(self._loaders, reads_ahead=True)
            return next(batches)

        return iter(fetch, object())

    def _after_step(self, original: Any, loss: Any, *args: Any, **options: Any) -> None:
        """The Trainer calls it after each step, and once more after each epoch."""
        if self._unlogged_loss is not None:
            loss += self._unlogged_loss
        self._loss, self._unlogged_loss = loss, None
        original(loss, *args, **options)
        step, control = self._trainer.state.global_step, self._trainer.control
        if step == self._last_step:
            self._epochs, self._steps_in_epoch = self._epochs + 1, 0
        else:
            self._last_step, self._steps_in_epoch = step, self._steps_in_epoch + 1
            # It would continue in the next epoch, without this one's evaluation.
            if control.should_epoch_stop or self._steps_in_epoch == self._steps_per_epoch():
                return
        if not control.should_training_stop:
            self._training.between_steps(self._position(), self._write)

    def _steps_per_epoch(self) -> int:
        """0 for a stream."""
        batches_a_step: int = self._trainer.args.gradient_accumulation_steps
        return math.ceil(_length(self._loaders[0]) / batches_a_step)

    def _stateful(self) -> dict[str, Any]:
        trainer = self._trainer
        parts = {"optimizer": trainer.optimizer, "schedule": trainer.lr_scheduler}
        parts["scaler"] = trainer.accelerator.scaler
        return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}

    def _write(self, folder: Path) -> Any:
        trainer, model, state = self._trainer, self._trainer.model, self._trainer.state
        if trainer.is_world_process_zero():
            weights = model.state_dict()
            if self._is_adapter:  # the script loads the frozen model itself
                kept = {name for name, p in model.named_parameters() if p.requires_grad}
                kept.update(name for name, _ in model.named_buffers())
                weights = {name: tensor for name, tensor in weights.items() if name in kept}
            parts = {name: part.state_dict() for name, part in self._stateful().items()}
            pytorch.store({"model": weights, **parts}, folder / TENSORS)
            step = self._epochs * self._steps_per_epoch() + self._steps_in_epoch
            counters = dataclasses.replace(
                state,
                global_step=step,
                log_history=[],
                stateful_callbacks={},
                best_model_checkpoint=None,
            )
            counters.save_to_json(str(folder / COUNTERS))
        evaluated = getattr(trainer, "_eval_dataloaders", {}).items()
        return {
            "totals": _pick(trainer, TOTALS),
            "progress": _pick(state, PROGRESS),
            "loss": 0.0 if self._loss is None else self._loss.item(),
            "steps in epoch": self._steps_in_epoch,
            "epoch": self._epoch,
            "random": pytorch.random_states_with(self._loaders),
            "evaluated": [key for key, loader in evaluated if pytorch.has_kept_workers(loader)],
            "attributes": self._attributes.changes(),
            "modes": pytorch.modes_of(model),
            "output": self._output,
        }

    def _load(self, save: Save) -> None:
        trainer, state, args = self._trainer, self._trainer.state, self._trainer.args
        tensors = pytorch.load(save.folder / TENSORS)
        trainer.model.load_state_dict(tensors.pop("model"), strict=not self._is_adapter)
        for name, part in self._stateful().items():
            part.load_state_dict(tensors.pop(name))
        vars(trainer).update(save.state["totals"])
        exported = [*trainer.callback_handler.callbacks, trainer.control]
        fresh = type(state)(stateful_callbacks=[c for c in exported if self._is_exportable(c)])
        vars(state).update(save.state["progress"])
        state.stateful_callbacks = {**fresh.stateful_callbacks, **state.stateful_callbacks}
        for name in ("logging_steps", "eval_steps", "save_steps"):  # a resume may change them
            if (steps := getattr(args, name)) is not None:
                setattr(state, name, math.ceil(steps * state.max_steps) if steps < 1 else steps)
        if best := state.best_model_checkpoint:  # the output folder may have moved
            places = (str(Path(args.output_dir, Path(best).name)), best)
            state.best_model_checkpoint = next((p for p in places if Path(p).exists()), None)
            if not state.best_model_checkpoint:  # a better one, made after the save, replaced it
                state.best_metric = state.best_global_step = None
        if hasattr(trainer, "_tr_loss"):
            trainer._tr_loss += save.state["loss"]
        else:
            self._unlogged_loss = save.state["loss"]
        for key in save.state["evaluated"]:
            pytorch.start_workers(trainer.get_eval_dataloader(None if key == "eval" else key))
        self._epochs, self._last_step = save.position["epoch"], save.position["step"]
        self._steps_in_epoch = save.state["steps in epoch"]

    def _restore_loose_state(self, save: Save) -> None:
        self._attributes.restore(save.state["attributes"])
        pytorch.set_modes(self._trainer.model, save.state["modes"])
        pytorch.set_random_states_with(self._loaders, save.state["random"])

    def _end_again(self, save: Any) -> Any:
        """The script's own callbacks have ended once, and what they did is in the save."""
        trainer = self._trainer
        for callback in filter(self._is_built_in, trainer.callback_handler.callbacks):
            if type(callback).__name__.endswith(("ProgressCallback", "TensorBoardCallback")):
                callback.on_train_end(trainer.args, trainer.state, trainer.control)
        if handle := vars(trainer).pop("neftune_hook_handle", None):
            handle.remove()
        if not trainer.args.skip_memory_metrics:
            trainer._memory_tracker.stop("train")
        trainer.is_in_train, trainer.control.should_training_stop = False, True
        return save.state["output"]

    def _is_exportable(self, callback: Any) -> bool:
        return isinstance(callback, self._module.ExportableState)

    @staticmethod
    def _is_built_in(callback: Any) -> bool:
        return type(callback).__module__.startswith(("transformers.", "trl."))
