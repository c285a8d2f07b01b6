"""Lends a script's own model to the fast path for one `learn`, and leaves it as stock would."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .in_numpy.algorithms import STAND_INS
from .in_numpy.base import InNumpy
from .stand_in import optimizers_of

# In weights times samples. Such an update is about a millisecond of arithmetic for one core, which
# is less than a GPU takes to start its hundreds of kernels.
MAX_UPDATE_TO_LEAVE_A_GPU = 2**24
# What the fast path does in their place.
REPLACED_METHODS = (
    *("train", "collect_rollouts", "predict", "forward", "evaluate_actions"),
    *("_sample_action", "_store_transition", "_on_step", "_update_learning_rate"),
)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")


def borrow(model: Any, *, is_watched: bool, on_early_return: Callable[[Any, str], None]) -> str:
    """Returns why not, if the model stays as it is."""
    stock = type(model)
    if stock not in STAND_INS:
        return f"covers only {', '.join(kind.__name__ for kind in STAND_INS)} themselves"
    settings = {"shows_every_step": is_watched, "on_early_return": staticmethod(on_early_return)}
    # Callbacks log the name of its class.
    settings |= {"__module__": stock.__module__, "load": stock.load}
    model.__class__ = type(stock.__name__, (Borrowed, STAND_INS[stock]), settings)
    try:
        why = model._why_not_covered()
    except Exception as error:
        why = f"couldn't make sense of the model ({error!r})"
    if why:
        model.__class__ = stock
    else:
        model._begin()
    return str(why)


class Borrowed(InNumpy):
    on_early_return: Callable[[Any, str], None]

    def give_back(self) -> None:
        device, threads = self._as_lent
        for name in self._unsaved:
            del vars(self)[name]
        self.__class__ = self._stock_class()
        _move(self, device)
        torch.set_num_threads(threads)

    def train(self, *arguments: Any, **options: Any) -> None:
        if self.shows_every_step and self._identities() != self._taken_over:
            is_watched, on_early_return = self.shows_every_step, self.on_early_return
            self.give_back()
            if why := borrow(self, is_watched=is_watched, on_early_return=on_early_return):
                on_early_return(self, why)
            self.train(*arguments, **options)
        else:
            super().train(*arguments, **options)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: Any = False,
    ) -> Any:
        """Evaluating would otherwise take longer than training."""
        shape = (1, *(self.observation_space.shape or ()))
        greedy = getattr(self, "greedy_action", None)
        is_one = isinstance(observation, np.ndarray) and observation.shape == shape
        if deterministic and greedy and is_one:
            return greedy(observation), state
        return super().predict(observation, state, episode_start, deterministic)

    def _on_nan(self) -> None:
        """Stock then fails in its own way, which scripts catch."""
        self.on_early_return(self, "covers only losses that are finite")
        self.give_back()

    def _why_not_covered(self) -> str:
        if why := super()._why_not_covered():
            return why
        if not _is_as_built(self, self._stock_class()):
            return "covers only models that the script hasn't frozen, hooked or rebuilt"
        weights = sum(each.numel() for each in _trained(self))
        samples = vars(self).get("batch_size") or vars(self)["n_steps"] * self.n_envs
        if self.device.type != "cpu" and weights * samples > MAX_UPDATE_TO_LEAVE_A_GPU:
            return "is for the CPU, and this network is large enough for its GPU"
        return ""

    def _take_over(self) -> None:
        self._as_lent = self.device, torch.get_num_threads()
        torch.set_num_threads(1)  # its idle threads would spin on the cores that NumPy's need
        _move(self, torch.device("cpu"))
        super()._take_over()
        self._parts = optimizers_of(self), list(self.policy.parameters())
        self._taken_over = self._identities()

    def _identities(self) -> list[object]:
        """These change if a callback loads a state, freezes a layer or brings its own optimizer."""
        optimizers, parameters = self._parts
        found: list[object] = [id(self.policy), id(self.policy.__dict__.get("optimizer"))]
        found += [(id(each.state), len(each.param_groups)) for each in optimizers]
        return found + [each.requires_grad and each.data_ptr() for each in parameters]


def _is_as_built(model: Any, stock: type) -> bool:
    policy = model.policy
    with torch.random.fork_rng(devices=[]):
        spaces = model.observation_space, model.action_space
        new = model.policy_class(*spaces, model.lr_schedule, **_policy_arguments(model))
    owners = ((model, stock), (policy, type(policy)))
    trained = {id(each) for each in _trained(model)}
    return (
        repr(policy) == repr(new)
        and all(_is_stock(*owner, name) for owner in owners for name in REPLACED_METHODS)
        and not any(getattr(module, name) for module in policy.modules() for name in HOOKS)
        and all(
            each.requires_grad
            and each.dtype == torch.float32
            and not each._backward_hooks
            and (id(each) in trained or "target" in name)
            for name, each in policy.named_parameters()
        )
    )


def _policy_arguments(model: Any) -> dict[str, Any]:
    has_sde = hasattr(model, "rollout_buffer")  # the others keep it among their policy_kwargs
    return dict(model.policy_kwargs) | ({"use_sde": model.use_sde} if has_sde else {})


def _is_stock(owner: Any, kind: type, name: str) -> bool:
    method = inspect.getattr_static(kind, name, None)
    module = getattr(method, "__globals__", {}).get("__name__", "") if method else "torch."
    return name not in vars(owner) and module.startswith(("stable_baselines3.", "torch."))


def _trained(model: Any) -> list[torch.Tensor]:
    return [p for each in optimizers_of(model) for g in each.param_groups for p in g["params"]]


def _move(model: Any, device: torch.device) -> None:
    """Each tensor gets memory of its own, in the usual layout."""

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(device, copy=True, memory_format=torch.contiguous_format)

    for parameter in {*model.policy.parameters(), *_trained(model)}:
        gradient, parameter.grad = parameter.grad, None
        parameter.data = moved(parameter)
        parameter.grad = None if gradient is None else moved(gradient)
    for state in (state for each in optimizers_of(model) for state in each.state.values()):
        state.update({n: t.clone() if n == "step" else moved(t) for n, t in state.items()})
    if hasattr(model, "ent_coef_tensor"):
        model.ent_coef_tensor = moved(model.ent_coef_tensor)
    has_moved, model.device = model.device != device, device
    buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
    buffer.device = device
    if model.use_sde and has_moved:
        getattr(model, "actor", model.policy).reset_noise(model.n_envs)
