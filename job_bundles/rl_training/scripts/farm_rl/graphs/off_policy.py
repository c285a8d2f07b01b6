"""DQN, SAC and TD3, with the losses of Stable-Baselines3."""

from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from stable_baselines3 import DQN, SAC, TD3
from torch import Tensor, nn

from cuda_farm.worker.fast_sb3 import OffPolicySteps
from farm_rl.graphs.base import InGraphs, descend
from farm_rl.graphs.batches import Batch, Batches


class OffPolicy(InGraphs, OffPolicySteps):
    @cached_property
    def _batches(self) -> Batches:
        """Made for the first update, when a checkpoint's buffer has been loaded."""
        return Batches(self, self._sample, may_copy=self.may_copy_buffer)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_batches"]

    def _take_over(self) -> None:
        super()._take_over()
        self.may_copy_buffer = self._has_plain_rows
        self._acting = self._captured(torch.no_grad()(self.policy._predict))
        self._learn = self._captured(lambda *inputs: self._step(self._batches.batch(*inputs)))

    def _act(self, observations: Any) -> NDArray[Any]:
        return self._acting(observations).cpu().numpy()  # the step's one wait for the GPU

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._follow_schedule()
        for step in range(gradient_steps):
            self._n_updates += 1
            self._update(step, self._batches.draw(batch_size))

    def _update(self, step: int, inputs: list[Any]) -> None:
        raise NotImplementedError

    def _step(self, batch: Batch) -> Tensor:
        """The part of an update that is captured."""
        raise NotImplementedError


class GraphDQN(OffPolicy, DQN):
    def _update(self, step: int, inputs: list[Any]) -> None:
        self._losses["loss",] = self._learn(*inputs)

    def _step(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            next_values = self.q_net_target(batch.next_observations).amax(1)
        values = self.q_net(batch.observations).gather(1, batch.actions.long())[:, 0]
        loss = nn.functional.smooth_l1_loss(values, batch.rewards + batch.discounts * next_values)
        return descend(self.policy.optimizer, loss, self.max_grad_norm)[None]


class GraphSAC(OffPolicy, SAC):
    def _update(self, step: int, inputs: list[Any]) -> None:
        self._losses["ent_coef", "critic_loss", "actor_loss"] = self._learn(*inputs)
        if step % self.target_update_interval == 0:
            _follow(self.critic_target, self.critic, self.tau)

    def _step(self, batch: Batch) -> Tensor:
        actions, log_prob = self.actor.action_log_prob(batch.observations)
        if self.log_ent_coef is None:
            ent_coef = self.ent_coef_tensor
        else:
            ent_coef = self.log_ent_coef.detach().exp()[0]
            gap = log_prob.detach().mean() + float(self.target_entropy)
            descend(self.ent_coef_optimizer, -self.log_ent_coef[0] * gap)
        with torch.no_grad():
            planned, its_log_prob = self.actor.action_log_prob(batch.next_observations)
            next_values = _lowest(self.critic_target(batch.next_observations, planned))
            next_values -= ent_coef * its_log_prob
        errors = _squared_errors(self.critic, batch, next_values)
        critic_loss = descend(self.critic.optimizer, 0.5 * errors)
        actor_loss = ent_coef * log_prob - _lowest(self.critic(batch.observations, actions))
        return torch.stack(
            [ent_coef, critic_loss, descend(self.actor.optimizer, actor_loss.mean())]
        )


class GraphTD3(OffPolicy, TD3):
    def _take_over(self) -> None:
        super()._take_over()
        self._improve = self._captured(lambda *each: self._actor_step(self._batches.batch(*each)))

    def _update(self, step: int, inputs: list[Any]) -> None:
        self._losses["critic_loss",] = self._learn(*inputs)
        if self._n_updates % self.policy_delay == 0:
            self._losses["actor_loss",] = self._improve(*inputs)

    def _step(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            noise = torch.empty_like(batch.actions).normal_(0, self.target_policy_noise)
            noise = noise.clamp(-self.target_noise_clip, self.target_noise_clip)
            planned = (self.actor_target(batch.next_observations) + noise).clamp(-1, 1)
            next_values = _lowest(self.critic_target(batch.next_observations, planned))
        return descend(self.critic.optimizer, _squared_errors(self.critic, batch, next_values))[
            None
        ]

    def _actor_step(self, batch: Batch) -> Tensor:
        values = self.critic.q1_forward(batch.observations, self.actor(batch.observations))
        loss = descend(self.actor.optimizer, -values.mean())
        _follow(self.critic_target, self.critic, self.tau)
        _follow(self.actor_target, self.actor, self.tau)
        return loss[None]


def _lowest(values: tuple[Tensor, ...]) -> Tensor:
    return torch.cat(values, dim=1).min(dim=1).values


def _squared_errors(critic: nn.Module, batch: Batch, next_values: Tensor) -> Tensor:
    """The sum of each critic's mean."""
    targets = batch.rewards + batch.discounts * next_values
    errors = torch.cat(critic(batch.observations, batch.actions), dim=1) - targets[:, None]
    return errors.square().mean(0).sum()


@torch.no_grad()
def _follow(target: nn.Module, source: nn.Module, share: float) -> None:
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), share)
