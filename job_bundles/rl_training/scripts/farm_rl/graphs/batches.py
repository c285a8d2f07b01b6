"""Replay batches for a graph: from a copy of the buffer on the card, or else sent one by one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import Tensor

from farm_rl.graphs.base import fits_on_the_card
from farm_rl.graphs.captured import upload, zeros_like


class Batch(NamedTuple):
    observations: Tensor
    actions: Tensor
    next_observations: Tensor
    rewards: Tensor
    discounts: Tensor  # 0 where the episode ended


class Batches:
    """`draw` gives a graph's inputs, and `batch` reads them inside it.

    The buffer in RAM stays the original, which checkpoints save.
    """

    def __init__(
        self, model: OffPolicyAlgorithm, sample: Callable[[int], Any], *, may_copy: bool
    ) -> None:
        assert model.replay_buffer
        self._model, self._buffer, self._sample = model, model.replay_buffer, sample
        self._on_card: list[Tensor] = []
        self._copied_steps = 0
        if may_copy and fits_on_the_card(self._stored()):
            self._on_card = list(map(zeros_like, [*self._stored(), self._buffer.dones]))

    def draw(self, size: int) -> list[Any]:
        buffer = self._buffer
        if self._on_card:
            self._copy_new_rows()
            return [np.random.randint(0, most, size) for most in (buffer.size(), buffer.n_envs)]
        drawn = self._sample(size)
        discounts = self._model.gamma if drawn.discounts is None else drawn.discounts
        discounts = ((1 - drawn.dones) * discounts).astype(np.float32)
        return [
            drawn.observations,
            drawn.actions,
            drawn.next_observations,
            drawn.rewards,
            discounts,
        ]

    def batch(self, *inputs: Tensor) -> Batch:
        parts = [each[inputs] for each in self._on_card] or list(inputs)
        return Batch(parts[0], parts[1], parts[2], parts[3].flatten(), parts[4].flatten())

    def _stored(self) -> list[Any]:
        buffer = self._buffer
        return [buffer.observations, buffer.actions, buffer.next_observations, buffer.rewards]

    def _copy_new_rows(self) -> None:
        buffer, steps = self._buffer, self._model.num_timesteps
        start = buffer.pos - min((steps - self._copied_steps) // buffer.n_envs, buffer.buffer_size)
        self._copied_steps = steps
        spans = [slice(max(start, 0), buffer.pos)] + [slice(start, None)] * (start < 0)
        for rows in (span for span in spans if span.start != span.stop):
            discounts = self._model.gamma * (1 - buffer.dones[rows] * (1 - buffer.timeouts[rows]))
            arrays = [*(array[rows] for array in self._stored()), discounts]
            for on_card, array in zip(self._on_card, arrays, strict=True):
                upload(on_card[rows], array)
