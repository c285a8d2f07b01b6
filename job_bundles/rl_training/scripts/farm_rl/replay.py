"""Saves a replay buffer in chunks, so that a checkpoint rewrites and uploads only the new ones."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

CHUNK_BYTES = 2**26
ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
WHOLE = "replay_buffer.pkl"


class ReplayFiles:
    def __init__(self, model: OffPolicyAlgorithm, folder: Path) -> None:
        self._model, self._folder = model, folder
        self._saved_steps = model.num_timesteps
        # The other kinds keep more than these arrays, and are pickled whole.
        self._is_plain = type(model.replay_buffer) in (ReplayBuffer, NStepReplayBuffer)

    def save(self) -> None:
        model, buffer = self._model, self._model.replay_buffer
        if not (self._is_plain and buffer):
            model.save_replay_buffer(self._folder / WHOLE)
            return
        added = (model.num_timesteps - self._saved_steps) // buffer.n_envs
        is_new = np.zeros(buffer.buffer_size, bool)
        # One row more at each end: some settings write the next observation ahead, and a restore
        # marks the row before.
        count = min(added + 2, buffer.buffer_size)
        is_new[(buffer.pos - np.arange(count)) % buffer.buffer_size] = True
        filled = buffer.buffer_size if buffer.full else buffer.pos + 1
        for path, rows, array in self._chunks(buffer, filled):
            if is_new[rows].any():
                np.save(path, array[rows])
        (self._folder / "replay.json").write_text(json.dumps([buffer.pos, buffer.full]))
        self._saved_steps = model.num_timesteps

    def load(self) -> None:
        buffer = self._model.replay_buffer
        if not (self._is_plain and buffer):
            self._model.load_replay_buffer(self._folder / WHOLE)
            return
        buffer.pos, buffer.full = json.loads((self._folder / "replay.json").read_text())
        filled = buffer.buffer_size if buffer.full else buffer.pos + 1
        for path, rows, array in self._chunks(buffer, filled):
            array[rows] = np.load(path)
        # New episodes start now, so a return over several steps mustn't run on from the last row.
        if buffer.handle_timeout_termination and (buffer.pos or buffer.full):
            is_open = buffer.dones[buffer.pos - 1] == 0
            buffer.dones[buffer.pos - 1, is_open] = buffer.timeouts[buffer.pos - 1, is_open] = 1

    def _chunks(
        self, buffer: ReplayBuffer, filled: int
    ) -> Iterator[tuple[Path, slice, np.ndarray]]:
        for name in ARRAYS:
            if (array := getattr(buffer, name, None)) is not None:
                step = max(1, CHUNK_BYTES // array[0].nbytes)
                for start in range(0, filled, step):
                    rows = slice(start, min(start + step, filled))
                    yield self._folder / f"replay-{name}-{start // step}.npy", rows, array
