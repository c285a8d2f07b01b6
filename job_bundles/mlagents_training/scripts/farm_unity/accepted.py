"""What ML-Agents 1.1.0 accepts in a trainer file, so that a mistake is found without it.

A slow test holds this to ML-Agents. Where ML-Agents ignores a name that it doesn't know, so do we.
"""

from collections.abc import Iterator
from typing import Any

from cuda_farm.worker.program import suggestion

Key = tuple[str, ...]
Problems = Iterator[tuple[Key, str]]
# A rule is a type, a list of choices, a mapping of names to rules, or None for anything.
REQUIRED, IGNORES_OTHERS = "required", "ignores others"


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_SCHEDULE = ["constant", "linear"]
_COMMON = _all(int, "batch_size buffer_size") | {"learning_rate": float}
_COMMON["learning_rate_schedule"] = _SCHEDULE
_ON_POLICY = _COMMON | _all(float, "beta epsilon lambd") | {"num_epoch": int}
_ON_POLICY |= _all(_SCHEDULE, "beta_schedule epsilon_schedule")
HYPERPARAMETERS = {
    "ppo": _ON_POLICY | {"shared_critic": None},
    "poca": _ON_POLICY,
    "sac": _COMMON
    | _all(float, "tau steps_per_update init_entcoef reward_signal_steps_per_update")
    | {"buffer_init_steps": int, "save_replay_buffer": None},
}
_NETWORK = _all(int, "hidden_units num_layers") | {
    "vis_encode_type": ["simple", "nature_cnn", "resnet", "match3", "fully_connected"],
    "goal_conditioning_type": ["hyper", "none"],
    "memory": _all(int, "sequence_length memory_size") | {IGNORES_OTHERS: True},
    IGNORES_OTHERS: True,
}
_SIGNAL = _all(float, "gamma strength") | {"network_settings": _NETWORK}
_LEARNED = _SIGNAL | {"learning_rate": float, "encoding_size": int}
_TRAINER = {
    **_all(int, "checkpoint_interval keep_checkpoints time_horizon summary_freq"),
    **_all(None, "init_path even_checkpoints threaded framework"),
    "trainer_type": list(HYPERPARAMETERS),
    "max_steps": float,
    "network_settings": _NETWORK,
    "reward_signals": {
        "extrinsic": _SIGNAL,
        "curiosity": _LEARNED,
        "rnd": _LEARNED,
        "gail": _LEARNED | _all(None, "use_actions use_vail demo_path") | {REQUIRED: "demo_path"},
    },
    "self_play": _all(int, "save_steps team_change swap_steps window") | {IGNORES_OTHERS: True},
    "behavioral_cloning": {"steps": int, REQUIRED: "demo_path", IGNORES_OTHERS: True},
}
_SECTIONS = {
    "env_settings": _all(None, "env_path env_args base_port")
    | _all(int, "num_envs num_areas timeout_wait seed max_lifetime_restarts")
    | _all(int, "restarts_rate_limit_n restarts_rate_limit_period_s"),
    "engine_settings": _all(int, "width height quality_level target_frame_rate capture_frame_rate")
    | _all(None, "no_graphics no_graphics_monitor")
    | {"time_scale": float},
}
_SAMPLERS = {
    "constant": {"value": float},
    "uniform": _all(float, "min_value max_value"),
    "gaussian": _all(float, "mean st_dev"),
    "multirangeuniform": {"intervals": None},
}
_CRITERIA = {"measure": ["progress", "reward"], "threshold": float, "min_lesson_length": int}
_LESSON = _all(None, "name value") | {REQUIRED: "name value"}
_LESSON["completion_criteria"] = _CRITERIA | {REQUIRED: "behavior", IGNORES_OTHERS: True}
_OLD_FORMAT = (
    "This is the format from before ML-Agents 0.17. Convert the file with `python -m "
    "mlagents.trainers.upgrade_config`."
)


def problems_in(config: dict[str, Any]) -> Problems:
    defaults = config.get("default_settings")
    if defaults is not None:
        yield from _trainer(("default_settings",), defaults, {})
    for name, trainer in config.get("behaviors", {}).items():
        yield from _trainer(("behaviors", str(name)), trainer, defaults)
    for name, rule in _SECTIONS.items():
        yield from _checked((name,), config.get(name, {}), rule)
    parameters = config.get("environment_parameters", {})
    yield from _checked(("environment_parameters",), parameters, {IGNORES_OTHERS: True})
    for name, value in parameters.items():
        yield from _parameter(("environment_parameters", str(name)), value)


def _trainer(key: Key, own: Any, defaults: Any) -> Problems:
    yield from _checked(key, own, {IGNORES_OTHERS: True})
    if "trainer" in own:
        yield (*key, "trainer"), _OLD_FORMAT
    trainer = _merged(defaults or {}, own)
    kind = trainer.get("trainer_type", "ppo" if defaults is not None else None)
    if kind is None and "hyperparameters" in trainer:
        yield (*key, "hyperparameters"), "needs a trainer_type beside it, such as ppo."
    yield from _checked(
        key, trainer, _TRAINER | {"hyperparameters": HYPERPARAMETERS.get(str(kind))}
    )
    memory = (trainer.get("network_settings") or {}).get("memory")
    if memory is not None:
        batch = trainer.get("hyperparameters", {}).get("batch_size", 128 if kind == "sac" else 1024)
        if (size := int(memory.get("memory_size", 128))) <= 0 or size % 2:
            yield (*key, "network_settings", "memory", "memory_size"), "must be even, and above 0."
        if int(memory.get("sequence_length", 64)) > int(batch):
            yield (*key, "network_settings", "memory"), "its sequence_length is above batch_size."


def _parameter(key: Key, value: Any) -> Problems:
    if not (isinstance(value, dict) and "curriculum" in value):
        yield from _sampler(key, value)
        return
    if not isinstance(lessons := value["curriculum"], list):
        yield (*key, "curriculum"), "must be a list of lessons."
    for lesson in lessons:
        yield from _checked((*key, "curriculum"), lesson, _LESSON)
        yield from _sampler((*key, "curriculum", "value"), lesson["value"])
        if lesson is not lessons[-1] and not lesson.get("completion_criteria"):
            yield (*key, "curriculum"), f"the lesson {lesson['name']} needs completion_criteria."


def _sampler(key: Key, value: Any) -> Problems:
    if isinstance(value, int | float):
        return
    if not isinstance(value, dict):
        yield key, f"is {value}, and must be a sampler, or a number such as 2 or 1.0e-3."
    rule = {"sampler_type": list(_SAMPLERS), REQUIRED: "sampler_type sampler_parameters"}
    yield from _checked(key, value, rule | {IGNORES_OTHERS: True})
    names = _SAMPLERS[value["sampler_type"]] | {"seed": int}
    yield from _checked((*key, "sampler_parameters"), value["sampler_parameters"], names)


def _checked(key: Key, value: Any, rule: Any) -> Problems:
    """Only the first problem is read, so later steps can count on the earlier ones."""
    may_be_empty = key[-1] in ("memory", "self_play", "behavioral_cloning", "completion_criteria")
    if rule is None or (value is None and (may_be_empty or key[-1] == "encoding_size")):
        return
    if isinstance(rule, list):
        if value not in rule:
            yield key, f"{value} isn't allowed. {suggestion(str(value), rule)}"
    elif isinstance(rule, type):
        try:
            rule(value)
        except (TypeError, ValueError, OverflowError):
            yield key, f"{value} isn't {'a whole number in digits' if rule is int else 'a number'}."
    elif not isinstance(value, dict):
        yield key, "must hold settings, each as `name: value`."
    else:
        names = [name for name in rule if name not in (REQUIRED, IGNORES_OTHERS)]
        yield from ((key, f"needs {n}.") for n in rule.get(REQUIRED, "").split() if n not in value)
        for name, inner in value.items():
            if name in names:
                yield from _checked((*key, name), inner, rule[name])
            elif IGNORES_OTHERS not in rule:
                yield (*key, str(name)), f"no such setting. {suggestion(str(name), names)}"


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {name: _merged(under.get(name), value) for name, value in over.items()}
