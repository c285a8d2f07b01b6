"""Watches a run: its log, curve and checkpoints, and the request to stop."""

import signal
import time
from typing import Any

from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from cuda_farm.worker.program import ReturnReports, checkpoint_seconds, report_progress
from farm_rl.best import Best
from farm_rl.checkpoint import Checkpoint
from farm_rl.clock import EVALUATION, Clock, Enough
from farm_rl.environments import Timed

CURVE_POINTS = 200
TENSORBOARD_SECONDS = 0.5
LOG_SECONDS = 10
# A rollout that is under way when the signal comes gets this long, and is otherwise dropped.
ROLLOUT_GRACE_SECONDS = 5
# So that a large checkpoint takes at most a tenth of the time.
SAVE_SHARE = 0.1


class Progress(Clock):
    def __init__(self, env: Timed, checkpoint: Checkpoint, best: Best, *, timesteps: int) -> None:
        super().__init__(env)
        self._best = best
        self._checkpoint, self._timesteps = checkpoint, timesteps
        self._earlier: dict[str, float] = checkpoint.history.get("seconds", {})
        self.curve: list[tuple[int, float]] = checkpoint.history.get("curve", [])
        now = time.monotonic()
        self._due = {
            "tensorboard": now,
            "log": now + LOG_SECONDS,
            "save": now + checkpoint_seconds(),
        }
        self._rollout_start, self._reports = 0, ReturnReports()
        self._asked_to_stop_at: float | None = None
        signal.signal(signal.SIGTERM, self._ask_to_stop)

    @property
    def total_seconds(self) -> dict[str, float]:
        """Of this start of the program and the earlier ones."""
        return self._earlier | {p: own + self._earlier.get(p, 0) for p, own in self.seconds.items()}

    @property
    def steps_a_second(self) -> float:
        training = sum(spent for part, spent in self.total_seconds.items() if part != EVALUATION)
        return self.model.num_timesteps / max(training, 1e-9)

    @property
    def recent_return(self) -> float | None:
        episodes = self.model.ep_info_buffer
        return float(sum(each["r"] for each in episodes) / len(episodes)) if episodes else None

    @property
    def is_asked_to_stop(self) -> bool:
        return self._asked_to_stop_at is not None

    def between_rollouts(self) -> None:
        steps = self._rollout_start = self.model.num_timesteps
        if self.is_asked_to_stop:
            raise Enough
        if steps >= (self.curve[-1][0] if self.curve else 0) + self._timesteps / CURVE_POINTS:
            self._add_point()
        if self._best.is_due(steps):
            self._enter("evaluations")
            self._best.look(self.model, is_asked_to_stop=lambda: self.is_asked_to_stop)
            self._enter("bookkeeping")
        if time.monotonic() >= min(self._due.values()):
            self._write_what_is_due()

    def _write_what_is_due(self) -> None:
        if self._is_due("tensorboard", TENSORBOARD_SECONDS) and self.model.num_timesteps:
            self.model.dump_logs()
        if self._is_due("log", LOG_SECONDS):
            self._say()
        if (started := time.monotonic()) >= self._due["save"]:
            self.save()
            spent = time.monotonic() - started
            self._due["save"] = started + max(checkpoint_seconds(), spent / SAVE_SHARE)

    def finish(self) -> None:
        self._enter(None)
        self._add_point()
        self.model.dump_logs()
        self._say()
        self.save()

    def save(self) -> None:
        history = {"seconds": self.total_seconds, "curve": self.curve, "best": self._best.record}
        self._checkpoint.save(self.model, history)

    def _on_step(self) -> bool:
        asked_at = self._asked_to_stop_at
        if asked_at is not None and time.monotonic() > asked_at + ROLLOUT_GRACE_SECONDS:
            is_on_policy = isinstance(self.model, OnPolicyAlgorithm)
            # Only steps that it has learned from, or stored, count.
            self.model.num_timesteps = (
                self._rollout_start
                if is_on_policy
                else self.model.num_timesteps - self.model.n_envs
            )
            raise Enough
        return True

    def _ask_to_stop(self, *_: Any) -> None:
        self._asked_to_stop_at = self._asked_to_stop_at or time.monotonic()

    def _is_due(self, what: str, seconds: float) -> bool:
        if is_due := (now := time.monotonic()) >= self._due[what]:
            self._due[what] = now + seconds
        return is_due

    def _add_point(self) -> None:
        if (value := self.recent_return) is not None:
            self.curve.append((self.model.num_timesteps, value))
            self._reports.update(self.model.num_timesteps, self._timesteps, value)

    def _say(self) -> None:
        steps, value = self.model.num_timesteps, self.recent_return
        episodes = "no episode has ended" if value is None else f"recent return {value:.1f}"
        print(
            f"Step {steps:,} of {self._timesteps:,}: {episodes}, {self.steps_a_second:,.0f} steps/s"
        )
        report_progress(steps / self._timesteps)
