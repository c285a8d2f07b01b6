"""Carries a trainer through an interruption, in the folder that it began in.

Ultralytics's own `resume` goes back to the last epoch's end, and to its average in half precision.
"""

from __future__ import annotations

import functools
import itertools
import shutil
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Iterator
from weakref import WeakKeyDictionary

from .attributes import replaced
from .randomness import random_states, set_random_states
from .saves import Save
from .training import RESUMES_BY_ITSELF, Training, is_tested, step_aside

NAME, OLDEST, NEWEST = "Ultralytics", "8.3", "8.4"
STATE = "state.pt"
# A save keeps its own copies: after a kill, the run's may be ahead of it, or half written.
FILES = ("csv", "best", "last")
ATTRIBUTES = ("best_fitness", "fitness", "metrics", "loss", "loss_items", "loss_names", "tloss")
NOT_SETTINGS = (
    *("epochs", "time", "patience", "close_mosaic", "exist_ok", "cache", "cfg"),
    *("save", "save_period", "save_json", "plots", "profile", "val"),
)
# The model is made later than the folder is chosen. The first save corrects this.
ASSUMED_BYTES = 10 * 2**20
_runs: WeakKeyDictionary[Any, _Run] = WeakKeyDictionary()  # by trainer


class _HadFinished(Exception):
    pass


def install(module: Any) -> None:
    get_save_dir, train = module.get_save_dir, module.BaseTrainer._do_train

    @functools.wraps(get_save_dir)
    def earlier_save_dir(args: Any, *more: Any, **kwargs: Any) -> Any:
        """The trainer writes into its folder as it is made, so this is where its save is found."""
        folder, trainer = get_save_dir(args, *more, **kwargs), sys._getframe(1).f_locals.get("self")
        version = sys.modules["ultralytics"].__version__
        if isinstance(trainer, module.BaseTrainer) and is_tested(NAME, version, OLDEST, NEWEST):
            try:
                if not (why := _why_not(module, args)):
                    _runs[trainer] = run = _Run(module, args, version)
                    return run.earlier_folder(folder)
            except Exception as error:
                why = f"its hook failed with {error!r}"
            _runs.pop(trainer, None)
            step_aside(NAME, why)
        return folder

    @functools.wraps(train)
    def resumable_train(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        run = _runs.pop(trainer, None)
        original = functools.partial(train, trainer, *args, **kwargs)
        return run.train(trainer, original) if run else original()

    module.get_save_dir, module.BaseTrainer._do_train = earlier_save_dir, resumable_train


def _why_not(module: Any, args: Any) -> str:
    if args.resume:
        return RESUMES_BY_ITSELF
    if module.RANK != -1 or "," in str(args.device).strip("[](), "):
        return "its hook isn't tested with several GPUs"
    if getattr(args, "quantize", None) == 8 or getattr(args, "distill_model", None):
        return "its hook isn't tested with quantization or distillation"
    return ""


class _Run:
    def __init__(self, module: Any, args: Any, version: str) -> None:
        self._module, self._torch, self._name = module, module.torch, args.name
        settings = {name: value for name, value in vars(args).items() if name not in NOT_SETTINGS}
        settings["the version of Ultralytics"] = version.split(".")[:2]
        weights = Path(str(args.model))
        is_known = weights.suffix == ".pt" and weights.is_file()
        # It leaves the signal alone again until the first step, as a dataset may take long to load.
        with Training(NAME) as self._training:
            self._save = self._training.begin(
                settings=settings,
                limits={} if args.time else {"epoch": args.epochs},
                size=16 * weights.stat().st_size if is_known else ASSUMED_BYTES,
            )
            self._is_saving = self._training.is_saving
        self._position: dict[str, int] = {}
        self._order: tuple[int, Any] = (0, None)  # the epoch and state that the loader started at
        self._is_resumed, self._batches, self._updated_at = False, 0, -1

    def earlier_folder(self, folder: Path) -> Path:
        """A script that names its run anew at each start expects the files under that name."""
        earlier = self._save.state if self._save else {}
        is_same = earlier and earlier["name"] == self._name
        return folder.with_name(earlier["folder"]) if is_same else folder

    def train(self, trainer: Any, original: Any) -> None:
        self._trainer, self._run_callbacks = trainer, trainer.run_callbacks
        self._update, self._close = trainer.optimizer_step, trainer._close_dataloader_mosaic
        if self._save:  # a batch size that was found by trying might come out differently
            trainer.args.batch = trainer.batch_size = self._save.state["batch"]
        with self._training, ExitStack() as self._changes:
            self._replace(
                trainer, run_callbacks=self._on_event, _close_dataloader_mosaic=self._close_mosaic
            )
            with suppress(_HadFinished):
                original()
            if self._save and self._save.is_finished:
                trainer.final_eval()  # it makes the metrics that `train` returns
                self._run_callbacks("on_train_end")
                self._save.restore_random_states()
            elif self._position:
                self._training.finish(self._position, self._write_result)

    def _on_event(self, event: str) -> None:
        trainer = self._trainer
        if event == "on_train_start":
            self._start()
        elif event == "on_train_batch_end":
            self._after_batch()
        elif event == "on_train_epoch_start":
            self._batches = 0
        self._run_callbacks(event)
        if event == "on_train_start" and self._save and self._save.is_finished:
            raise _HadFinished
        if event == "on_train_batch_end" and not trainer.stop:
            self._training.between_steps(self._position, self._write)
        elif event == "on_train_epoch_start" and self._save and not self._is_resumed:
            self._is_resumed, self._bar = True, self._module.TQDM
            self._changes.callback(setattr, self._module, "TQDM", self._bar)
            self._module.TQDM = self._shortened_bar

    def _start(self) -> None:
        self._training.begin_without_saving()
        self._training.is_saving = self._is_saving
        validator = self._trainer.validator
        self._run_validator_callbacks = validator.run_callbacks
        self._replace(validator, run_callbacks=self._on_validator_event)
        if self._save:
            self._load(self._save)
            self._training.continued(self._save)

    def _after_batch(self) -> None:
        """The loop counts batches since an update in a local, so after a resume this updates."""
        trainer, length = self._trainer, len(self._trainer.train_loader)
        number, self._batches = trainer.epoch * length + self._batches, self._batches + 1
        if not 0 < number - self._updated_at < trainer.accumulate:
            self._updated_at = number
            if self._is_resumed:
                self._update()
        self._position = {"epoch": trainer.epoch + 1, "batch": self._batches}
        self._before_validation = self._passing_state() if self._batches == length else {}

    def _on_validator_event(self, event: str) -> None:
        self._run_validator_callbacks(event)
        if (
            event == "on_val_batch_end"
            and self._trainer.validator.training
            and not self._trainer.stop
        ):
            self._training.between_steps(self._position, self._write)

    def _close_mosaic(self) -> None:
        """The loader starts anew after this."""
        self._close()
        self._order = (
            self._trainer.epoch,
            self._trainer.train_loader.generator.get_state().tolist(),
        )

    def _passing_state(self) -> dict[str, Any]:
        """What an epoch's end changes. A save during validation goes on from before that."""
        criterion = getattr(self._bare_model(), "criterion", None)
        weights = getattr(criterion, "__dict__", {}) if hasattr(criterion, "update") else {}
        numbers = {name: value for name, value in weights.items() if type(value) in (int, float)}
        return {"random": random_states(), "criterion": numbers}

    def _write(self, folder: Path) -> dict[str, Any]:
        trainer = self._trainer
        state = {
            **(self._before_validation or self._passing_state()),
            **{name: part.state_dict() for name, part in self._parts().items()},
            "gradients": [parameter.grad for parameter in trainer.model.parameters()],
            "counts": (self._updated_at, trainer.accumulate, trainer.ema.updates, trainer.epochs),
            "stopper": {n: v for n, v in vars(trainer.stopper).items() if n != "patience"},
            "order": self._order,
            "mosaic": list(getattr(trainer.train_loader.dataset, "buffer", [])),
        }
        return self._write_result(folder, state)

    def _write_result(self, folder: Path, state: Any = None) -> dict[str, Any]:
        trainer = self._trainer
        attributes = {name: getattr(trainer, name, None) for name in (*ATTRIBUTES, "lr")}
        self._torch.save({"attributes": attributes, **(state or {})}, folder / STATE)
        for name in FILES:
            with suppress(FileNotFoundError):
                shutil.copyfile(getattr(trainer, name), folder / name)
        return {
            "name": self._name,
            "folder": trainer.save_dir.name,
            "batch": trainer.batch_size,
            "device": str(trainer.device),
            "seconds": time.time() - trainer.train_time_start,
            "fit": self._fit(),
        }

    def _fit(self) -> str:
        """What isn't known yet when a save is chosen. Epochs may decide the optimizer."""
        trainer = self._trainer
        return f"{len(trainer.train_loader.dataset)} images with {type(trainer.optimizer).__name__}"

    def _load(self, save: Save) -> None:
        trainer, about = self._trainer, save.state
        if about["fit"] != self._fit():
            raise ValueError(f"The save is for {about['fit']}, and this is {self._fit()}.")
        device = None if about["device"] == str(trainer.device) else trainer.device
        self._saved = self._torch.load(save.folder / STATE, map_location=device, weights_only=False)
        vars(trainer).update(self._saved["attributes"])
        self._position, trainer.epoch = save.position, save.position["epoch"] - 1
        trainer.train_time_start -= about["seconds"]
        for name in FILES:
            getattr(trainer, name).unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(save.folder / name, getattr(trainer, name))
        if save.is_finished:
            return
        self._updated_at, trainer.accumulate, trainer.ema.updates, epochs = self._saved["counts"]
        for group, own in zip(
            self._saved["optimizer"]["param_groups"], trainer.optimizer.param_groups
        ):
            group.update({name: own[name] for name in ("fused", "foreach") if name in own})
        if trainer.args.time:  # it sets the number of epochs as it goes
            trainer.epochs = trainer.args.epochs = epochs
            trainer._setup_scheduler()
        for name, part in self._parts().items():
            if self._saved[name]:  # a scaler that is off has no state
                part.load_state_dict(self._saved[name])
        vars(trainer.stopper).update(self._saved["stopper"])
        if self._saved["criterion"] or save.position["batch"] == len(trainer.train_loader):
            self._bare_model().criterion = self._bare_model().init_criterion()
            vars(self._bare_model().criterion).update(self._saved["criterion"])
        trainer.start_epoch, trainer.scheduler.last_epoch = trainer.epoch, trainer.epoch - 1
        self._replace(trainer, optimizer_step=lambda: None)

    def _shortened_bar(self, _: Any, **options: Any) -> Any:
        """The loop takes its batches, and their numbers, from its progress bar."""
        self._module.TQDM = self._bar
        return self._bar(self._rest_of_epoch(), initial=self._position["batch"], **options)

    def _rest_of_epoch(self) -> Iterator[Any]:
        """The epoch's start has cleared the gradients and the losses, and has set the rates."""
        trainer, saved, done = self._trainer, self._saved, self._position["batch"]
        loader, self._saved, self._batches = trainer.train_loader, {}, done
        trainer.start_epoch, trainer.tloss = 0, saved["attributes"]["tloss"]
        for parameter, gradient in zip(trainer.model.parameters(), saved["gradients"]):
            if gradient is not None:
                parameter.grad = self._torch.empty_like(parameter).copy_(gradient)
        for group, before in zip(
            trainer.optimizer.param_groups, saved["optimizer"]["param_groups"]
        ):
            group["lr"] = before["lr"]
        self._wind_on(loader, saved["order"], done)
        for index in saved["mosaic"]:  # a mosaic draws on the images that were loaded last
            loader.dataset.load_image(index)
        getattr(loader.dataset, "buffer", [])[:] = saved["mosaic"]
        set_random_states(saved["random"])
        self._before_validation = {"random": saved["random"], "criterion": saved["criterion"]}
        del saved
        yield from enumerate(itertools.islice(loader, len(loader) - done), done)

    def _wind_on(self, loader: Any, order: tuple[int, Any], done: int) -> None:
        """It draws the numbers of the images so far again, and loads none of them."""
        trainer, (since, state) = self._trainer, order
        self._order = order
        if state is None:
            loader.generator.manual_seed(loader.generator.initial_seed())
        else:
            loader.generator.set_state(
                self._torch.tensor(state, dtype=self._torch.uint8, device="cpu")
            )
            if trainer.epoch >= trainer.epochs - trainer.args.close_mosaic:
                self._close()
        drawn = (trainer.epoch - since) * len(loader) + done
        with replaced(loader, batch_sampler=itertools.islice(loader.batch_sampler, drawn, None)):
            loader.iterator = loader._get_iterator()

    def _parts(self) -> dict[str, Any]:
        trainer = self._trainer
        parts = {"model": self._bare_model(), "average": trainer.ema.ema}
        return {**parts, "optimizer": trainer.optimizer, "scaler": trainer.scaler}

    def _bare_model(self) -> Any:
        return getattr(self._trainer.model, "_orig_mod", self._trainer.model)  # if compiled

    def _replace(self, owner: Any, **attributes: Any) -> None:
        self._changes.enter_context(replaced(owner, **attributes))
