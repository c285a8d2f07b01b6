"""What a Lightning training has logged so far, which its own checkpoints leave out."""

from __future__ import annotations

import copy
import io
import pickle
import warnings
from pathlib import Path
from typing import Any

REWRITTEN_LOGS = ("metrics.csv", "hparams.yaml")


def kinds_of(*objects: Any) -> set[str]:
    return {kind.__name__ for each in objects for kind in type(each).__mro__}


def picked(owner: Any, *names: str) -> dict[str, Any]:
    return {name: vars(owner)[name] for name in names if name in vars(owner)}


class Metrics:
    """What `self.log` and TorchMetrics have gathered."""

    def __init__(self, trainer: Any) -> None:
        modules = trainer.lightning_module.named_modules()
        self._metrics = {name: each for name, each in modules if "Metric" in kinds_of(each)}
        self._live = {
            "strategy": trainer.strategy,
            **{f".{n}": m for n, m in self._metrics.items()},
        }
        self._connector = logged = trainer._logger_connector
        self._tables = [
            trainer.fit_loop.epoch_loop._results,
            logged._callback_metrics,
            logged._logged_metrics,
            logged._progress_bar_metrics,
        ]

    def dumps(self) -> bytes:
        names, file = {id(each): name for name, each in self._live.items()}, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                return names.get(id(value))

        sums = {n: picked(m, "_update_count", *m._defaults) for n, m in self._metrics.items()}
        # Without these, the next batch passes for an epoch's first, and clears the sums.
        place = picked(self._connector, "_first_loop_iter", "_current_fx")
        Pickler(file).dump(([dict(table) for table in self._tables], sums, place))
        return file.getvalue()

    def loads(self, data: bytes) -> None:
        live = self._live

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                return live[name]

        tables, sums, place = Unpickler(io.BytesIO(data)).load()
        vars(self._connector).update(place)
        for table, saved in zip(self._tables, tables):
            table.update(saved)
        for name, metric in self._metrics.items():
            # Those of a MetricCollection share their sums, and would each add to them.
            vars(metric).update(copy.deepcopy(sums.get(name, {})), _computed=None)


class Logs:
    """Keeps a continued training in its version_N folder, where its best checkpoint is."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._loggers = [
            x for x in trainer.loggers if kinds_of(x) & {"CSVLogger", "TensorBoardLogger"}
        ]
        self._saved: list[tuple[Any, Any]] = []
        self._returned: list[Any] = []
        self._following: list[Any] = []

    def state(self) -> list[Any]:
        states = []
        for logger in self._loggers:
            if "CSVLogger" in kinds_of(logger):
                logger.experiment.save()
            paths = [Path(logger.log_dir, name) for name in REWRITTEN_LOGS]
            files = {path.name: path.read_bytes() for path in paths if path.exists()}
            keys = getattr(logger.experiment, "metrics_keys", [])
            states.append((type(logger).__name__, logger.version, files, keys))
        return states

    def return_to(self, states: list[Any]) -> None:
        """Before the loggers start, as they then make their folders."""
        self._following = [
            each
            for each in self._trainer.checkpoint_callbacks
            if getattr(each, "dirpath", 1) is None
        ]
        for logger, (kind, version, *rest) in zip(self._loggers, states):
            if kind == type(logger).__name__ and logger._version in (None, version):
                self._saved.append((logger, rest))
                warnings.filterwarnings("ignore", "Experiment logs directory .* is not empty")
                if logger._version is None:
                    logger._version = version
                    self._returned.append(logger)

    def settle(self, *, is_continued: bool) -> None:
        """Puts back what the loggers wiped. A training that starts anew gets a new folder."""
        trainer = self._trainer
        for logger, (files, keys) in self._saved if trainer.is_global_zero else ():
            if is_continued or logger in self._returned:
                for name, content in files.items():
                    Path(logger.log_dir).mkdir(parents=True, exist_ok=True)
                    Path(logger.log_dir, name).write_bytes(content)
            if is_continued and keys:
                logger.experiment.metrics_keys = list(keys)
        if self._returned and not is_continued:
            for logger in self._returned:
                logger._version = logger._experiment = None
                logger._version = trainer.strategy.broadcast(logger.version)
                logger.log_hyperparams(trainer.lightning_module.hparams_initial)
                logger.save()
            for callback in self._following:
                callback.dirpath = None
                callback.setup(trainer, trainer.lightning_module, "fit")
