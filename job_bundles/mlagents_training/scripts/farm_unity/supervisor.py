"""Runs between the trainer's steps: checkpoints by the clock, progress, and the stop.

ML-Agents has no hook for any of these, so this wraps methods of the one version that is pinned.
"""

import functools
import json
import signal
import time
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from mlagents.trainers import learn
from mlagents.trainers.stats import StatsReporter, StatsWriter
from mlagents.trainers.subprocess_env_manager import SubprocessEnvManager
from mlagents.trainers.trainer_controller import TrainerController

from cuda_farm.worker import program
from cuda_farm.worker.program import FarmError

RETURN = "Environment/Cumulative Reward"
RECENT_EPISODES = 100
CURVE_POINTS = 200
CURVES = "curves.jsonl"


class Supervisor(StatsWriter):  # type: ignore[misc]
    def __init__(self, run_folder: Path, *, networks: list[list[Any]]) -> None:
        self._run_folder, self._networks = run_folder, networks
        self._has_started = False
        self._history_file = run_folder / "history.json"
        history = json.loads(self._history_file.read_text()) if self._history_file.exists() else {}
        if history.get("networks", networks) != networks:  # it would start anew, at the old step
            raise FarmError(
                "The checkpoint was trained with another trainer_type or network_settings. Put "
                "those back, or start a new run."
            )
        self.curve: list[tuple[int, float]] = history.get("curve", [])
        # Seconds by method: in the program's earlier starts, and in this one.
        self._earlier: dict[str, float] = history.get("spent", {})
        self._spent: dict[str, float] = defaultdict(float)
        self._returns: deque[float] = deque(history.get("returns", []), RECENT_EPISODES)
        self._trainers: dict[str, Any] = {}
        self._save_at = time.monotonic() + program.checkpoint_seconds()
        self._reports = program.ReturnReports()
        self.is_asked_to_stop = False

    def install(self) -> None:
        signal.signal(signal.SIGTERM, self._ask_to_stop)
        StatsReporter.add_writer(self)
        for owner, name in (
            (SubprocessEnvManager, "_take_step"),
            (SubprocessEnvManager, "get_steps"),
            (TrainerController, "advance"),
        ):
            setattr(owner, name, self._timed(getattr(owner, name), name))
        advance, save_models = TrainerController.advance, TrainerController._save_models
        reset_env = TrainerController._reset_env

        def reset(controller: Any, env_manager: Any) -> None:
            reset_env(controller, env_manager)  # which also makes the trainers, and loads them
            self._trainers, self._has_started = controller.trainers, True

        def supervised(controller: Any, env_manager: Any) -> int:
            self._between_steps(controller)
            return int(advance(controller, env_manager))

        def save(controller: Any) -> None:
            if not self._has_started:  # after a failed load, this would replace the checkpoint
                return
            with program.saving(program.checkpoint_dir()):
                save_models(controller)
                learn.write_training_status(str(self._run_folder / "run_logs"))
                history = {
                    "curve": self.curve,
                    "spent": self._spent_in_all,
                    "returns": list(self._returns),
                }
                self._history_file.write_text(json.dumps(history | {"networks": self._networks}))

        TrainerController.advance = supervised
        TrainerController._save_models = self._timed(save, "save")
        TrainerController._reset_env = reset

    @property
    def steps(self) -> int:
        return sum(int(trainer.get_step) for trainer in self._trainers.values())

    @property
    def max_steps(self) -> int:
        return sum(int(trainer.get_max_steps) for trainer in self._trainers.values())

    @property
    def is_complete(self) -> bool:
        """It exits with 0 when it is interrupted, and when a player quits."""
        trainers = self._trainers.values()
        return bool(trainers) and all(each.get_step >= each.get_max_steps for each in trainers)

    @property
    def recent_return(self) -> float | None:
        return fmean(self._returns) if self._returns else None

    @property
    def steps_a_second(self) -> float:
        return self.steps / (self._spent_in_all.get("advance") or 1)

    @property
    def seconds(self) -> dict[str, float]:
        """Of this start of the program alone."""
        spent = self._spent
        return {
            "environment": spent["get_steps"] - spent["_take_step"],
            "inference": spent["_take_step"],
            "learning": spent["advance"] - spent["get_steps"],
            "checkpoints": spent["save"],
        }

    @property
    def _spent_in_all(self) -> dict[str, float]:
        own = {name: s + self._earlier.get(name, 0) for name, s in self._spent.items()}
        return self._earlier | own

    def on_add_stat(self, category: str, key: str, value: float, aggregation: Any = None) -> None:
        if key == RETURN:
            self._returns.append(float(value))

    def write_stats(self, category: str, values: dict[str, Any], step: int) -> None:
        program.report_progress(self.steps / max(1, self.max_steps))

    def _between_steps(self, controller: Any) -> None:
        if self.is_asked_to_stop:
            raise KeyboardInterrupt  # the one thing that makes it save. Here it breaks no update.
        last = self.curve[-1][0] if self.curve else 0
        is_point_due = self.steps >= last + self.max_steps / CURVE_POINTS
        is_save_due = time.monotonic() >= self._save_at and self.steps > 0
        if self._returns and is_point_due:
            self.curve.append((self.steps, fmean(self._returns)))
            self._reports.update(self.steps, self.max_steps, self.recent_return)
        if self._returns and (is_point_due or is_save_due):
            self._write_point()
        if is_save_due:
            controller._save_models()
            self._save_at = time.monotonic() + program.checkpoint_seconds()

    def _write_point(self) -> None:
        """ML-Agents writes to TensorBoard only every `summary_freq` steps, which may take long."""
        with (program.output_dir() / CURVES).open("a") as file:
            print(json.dumps({"step": self.steps, "mean_reward": self.recent_return}), file=file)

    def _ask_to_stop(self, *_: Any) -> None:
        self.is_asked_to_stop = True

    def _timed(self, method: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(method)
        def timed(*arguments: Any) -> Any:
            started = time.perf_counter()
            try:
                return method(*arguments)
            finally:
                self._spent[name] += time.perf_counter() - started

        return timed
