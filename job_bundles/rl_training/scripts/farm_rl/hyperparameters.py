"""Checks hyperparameters in the format of RL Baselines3 Zoo, without importing PyTorch."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cuda_farm.worker.program import suggestion
from farm_rl.expressions import read_expression

Reader = Callable[[Any], Any]


@dataclass(frozen=True)
class Linear:
    """`lin_3e-4`: falls from that to 0 over the run."""

    start: float


def number(least: float = -math.inf, most: float = math.inf, *, whole: bool = False) -> Reader:
    def read(value: Any) -> float:
        try:
            found = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            found = math.nan
        if math.isfinite(found) and least <= found <= most and (found.is_integer() or not whole):
            return int(found) if whole else found
        span = f" from {least:g} to {most:g}" if most < math.inf else f", {least:g} or more"
        kind = "a whole number" if whole else "a number"
        raise ValueError(f"must be {kind}{span if least > -math.inf else ''}.")

    return read


def flag(value: Any) -> bool:
    meanings = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    if str(value).lower() not in meanings:
        raise ValueError("must be true or false.")
    return meanings[str(value).lower()]


def schedule(value: Any) -> float | Linear:
    is_linear = str(value).lower().startswith("lin_")
    try:
        start = float(number(0)(value[4:] if is_linear else value))
    except ValueError:
        raise ValueError("must be a number, 0 or more, or a schedule such as lin_3e-4.") from None
    return Linear(start) if is_linear else start


def mapping(value: Any) -> dict[str, Any]:
    found = read_expression(value) if isinstance(value, str) else value
    if not isinstance(found, dict):
        raise ValueError('must be a mapping, or text such as "dict(net_arch=[64, 64])".')
    return found


def or_none(read: Reader) -> Reader:
    return lambda value: None if str(value).lower() == "none" else read(value)


def or_auto(value: Any) -> float | str:
    is_auto = re.fullmatch(r"auto(_[\d.e-]+)?", str(value).lower())
    return is_auto[0] if is_auto else float(number()(value))


def value_clip(value: Any) -> float | Linear | None:
    """The Zoo turns it off with a negative number."""
    return None if str(value).startswith("-") or str(value).lower() == "none" else schedule(value)


def normalization(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict) or re.match(r"\s*(dict|\{)", str(value)):
        return mapping(value)
    return {} if flag(value) else None


def frequency(value: Any) -> tuple[int, str]:
    value = read_expression(value) if str(value).startswith("(") else value
    count, unit = value if isinstance(value, list | tuple) and len(value) == 2 else (value, "step")
    if unit not in ("step", "episode"):
        raise ValueError("must be a number of steps, or [1, episode].")
    return COUNT(count), unit


def class_name(value: Any) -> str:
    if not isinstance(value, str) or not value.replace(".", "_").isidentifier():
        raise ValueError("must be the name of a class, such as package.module.Class.")
    return value


def classes(value: Any) -> list[tuple[str, dict[str, Any]]]:
    """Each is a name, or a name with its arguments."""
    found = []
    for item in value if isinstance(value, list) else [value]:
        has_arguments = isinstance(item, dict) and len(item) == 1
        name, arguments = next(iter(item.items())) if has_arguments else (item, {})
        found.append((class_name(name), mapping(arguments or {})))
    return found


def noise_type(value: Any) -> str:
    if str(value).lower() not in ("normal", "ornstein-uhlenbeck"):
        raise ValueError("must be normal or ornstein-uhlenbeck.")
    return str(value).lower()


COUNT = number(1, whole=True)
FRACTION = number(0, 1)
# The Zoo's own, which shape the environment and the run rather than the algorithm.
OF_THE_ZOO: dict[str, Reader] = {
    "n_timesteps": COUNT,
    "n_envs": number(1, 4096, whole=True),
    "policy": class_name,
    "normalize": normalization,
    "frame_stack": COUNT,
    "env_wrapper": classes,
    "vec_env_wrapper": classes,
    "callback": classes,
    "env_kwargs": mapping,
    "monitor_kwargs": mapping,
}
_COMMON = {
    "learning_rate": schedule,
    "gamma": FRACTION,
    "policy_kwargs": mapping,
    "stats_window_size": COUNT,
}
_SDE = {"use_sde": flag, "sde_sample_freq": number(-1, whole=True)}
_ON_POLICY = {
    **_COMMON,
    **_SDE,
    "n_steps": COUNT,
    "gae_lambda": FRACTION,
    "ent_coef": number(),
    "vf_coef": number(0),
    "max_grad_norm": number(0),
    "normalize_advantage": flag,
}
_OFF_POLICY = {
    **_COMMON,
    "buffer_size": COUNT,
    "learning_starts": number(0, whole=True),
    "batch_size": COUNT,
    "tau": FRACTION,
    "train_freq": frequency,
    "gradient_steps": number(-1, whole=True),
    "n_steps": COUNT,
    "optimize_memory_usage": flag,
    "replay_buffer_class": class_name,
    "replay_buffer_kwargs": mapping,
}
_NOISE = {"noise_type": noise_type, "noise_std": number(0)}
# A test holds these to the signatures of Stable-Baselines3.
OF_ALGORITHM: dict[str, dict[str, Reader]] = {
    "ppo": {
        **_ON_POLICY,
        "batch_size": COUNT,
        "n_epochs": COUNT,
        "clip_range": schedule,
        "clip_range_vf": value_clip,
        "target_kl": or_none(number(0)),
    },
    "a2c": {**_ON_POLICY, "rms_prop_eps": number(0), "use_rms_prop": flag},
    "dqn": {
        **_OFF_POLICY,
        "target_update_interval": COUNT,
        "exploration_fraction": FRACTION,
        "exploration_initial_eps": FRACTION,
        "exploration_final_eps": FRACTION,
        "max_grad_norm": number(0),
    },
    "sac": {
        **_OFF_POLICY,
        **_SDE,
        **_NOISE,
        "ent_coef": or_auto,
        "target_entropy": or_auto,
        "target_update_interval": COUNT,
        "use_sde_at_warmup": flag,
    },
    "td3": {
        **_OFF_POLICY,
        **_NOISE,
        "policy_delay": COUNT,
        "target_policy_noise": number(0),
        "target_noise_clip": number(0),
    },
}


def read_hyperparameter(algorithm: str, name: str, value: Any) -> Any:
    """Raises ValueError, with the fix."""
    readers = OF_ALGORITHM[algorithm] | OF_THE_ZOO
    if name.lower() not in readers:
        owners = [other for other, names in OF_ALGORITHM.items() if name.lower() in names]
        advice = f"It belongs to {' and '.join(owners)}." if owners else suggestion(name, readers)
        raise ValueError(f"{name}: {algorithm} has no such hyperparameter. {advice}")
    try:
        return None if value is None else readers[name.lower()](value)
    except ValueError as error:
        raise ValueError(f"{name} = {str(value)[:80]}: {error}") from None
