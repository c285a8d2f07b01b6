"""Carries `learn` through an interruption, for every algorithm that is built on `BaseAlgorithm`.

Nothing of ours is put on a model, as `save` pickles all that it finds there.
"""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import os
import random
import sys
import warnings
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, Callable, Iterator

from .attributes import Changes, digests, replaced
from .saves import Save
from .training import Training, is_tested, step_aside

NAME, OLDEST, NEWEST = "Stable-Baselines3", "2.6", "2.9"
STATE = "state.pt"
NOT_SETTINGS = ("policy", "env", "tensorboard_log", "device", "verbose")
# What a model remembers of the episodes under way.
OF_EPISODES = ("_last_obs", "_last_original_obs", "_last_episode_starts", "_last_lstm_states")
# All of these keep their state in plain attributes. Any other may have a simulator behind it.
CARRIED_ENVIRONMENTS = (
    "gymnasium.envs.classic_control",
    "gymnasium.envs.toy_text",
    "gymnasium.wrappers.common",
    "stable_baselines3.common.monitor",
    "stable_baselines3.common.vec_env.dummy_vec_env",
    "stable_baselines3.common.vec_env.vec_monitor",
    "stable_baselines3.common.vec_env.vec_normalize",
)
OF_THE_SCRIPT = ("render_mode", "metadata", "_metadata", "class_attributes")
MONITOR_METHOD = "cuda_farm_rows"
_calls: dict[int, _Learning] = {}  # by the model's id


def install(library: Any) -> None:
    base = _common("base_class").BaseAlgorithm
    set_up = base._setup_learn

    @functools.wraps(set_up)
    def set_up_and_resume(model: Any, *args: Any, **kwargs: Any) -> Any:
        original = functools.partial(set_up, model, *args, **kwargs)
        if not (call := _calls.get(id(model))):
            return original()
        given = inspect.signature(set_up).bind(model, *args, **kwargs).arguments
        return call.set_up(
            original, given["total_timesteps"], given.get("reset_num_timesteps", True)
        )

    def hook(kind: Any) -> None:
        """Only a `learn` that holds the loop is a training. Any other may call that many times."""
        code = getattr(learn := vars(kind).get("learn"), "__code__", None)
        if code and "_setup_learn" in code.co_names:
            kind.learn = _resumable(learn, library.__version__)
        for subclass in kind.__subclasses__():
            hook(subclass)

    def hook_new(kind: Any, /, **kwargs: Any) -> None:
        super(base, kind).__init_subclass__(**kwargs)
        hook(kind)

    hook(base)
    base._setup_learn, base.__init_subclass__ = set_up_and_resume, classmethod(hook_new)
    # A method, since that is all that can be called in the processes of a SubprocVecEnv.
    setattr(_common("monitor").Monitor, MONITOR_METHOD, _monitor_rows)


def _resumable(learn: Any, version: str) -> Any:
    @functools.wraps(learn)
    def resumable_learn(model: Any, *args: Any, **kwargs: Any) -> Any:
        if id(model) in _calls or not is_tested(NAME, version, OLDEST, NEWEST):
            return learn(model, *args, **kwargs)
        with Training(NAME) as training, ExitStack() as afterwards:
            _calls[id(model)] = call = _Learning(model, training)
            afterwards.callback(_calls.pop, id(model))
            result = learn(model, *args, **kwargs)
            call.finish()
            return result

    return resumable_learn


class _Learning:
    def __init__(self, model: Any, training: Training) -> None:
        self._model, self._training, self._torch = model, training, sys.modules["torch"]
        self._save: Save | None = None
        self._buffer, self._has_rolled_out = getattr(model, "replay_buffer", None), False
        self._saved: dict[str, Any] = {}

    def set_up(self, original: Callable[[], Any], total: int, is_reset: bool) -> Any:
        model, why = self._model, "its hook isn't tested with policies that aren't PyTorch's"
        try:
            if isinstance(model.policy, self._torch.nn.Module):
                weights = sum(4 * tensor.numel() for tensor in model.policy.parameters())
                self._save = self._training.begin(
                    settings=self._settings(),
                    limits={"timestep": int(total + (0 if is_reset else model.num_timesteps))},
                    size=3 * weights + sum(rows.nbytes for rows in self._filled_rows()),
                    starts_at=int(model.num_timesteps),
                )
                why = ""
        except Exception as error:
            self._training.end()  # or it would hold a SIGTERM back to the end
            why = f"its hook failed with {error!r}"
        if why:
            step_aside(NAME, why)
            return original()
        total, self._callback = (
            self._set_up_again(original, self._save) if self._save else original()
        )
        self._own = Changes([model], but=OF_EPISODES)
        if self._save:
            self._load(self._save)
        relay = _relay_class()([self._callback])
        relay.learning, relay.model = self, model
        return model.num_timesteps if self._save and self._save.is_finished else total, relay

    def after_training_start(self) -> None:
        self._theirs = Changes(_callbacks(self._callback), but=("locals", "globals"))
        if self._save:
            self._load_callbacks()
            self._training.continued(self._save)

    def before_rollout(self) -> None:
        if self._has_rolled_out:
            self._training.between_steps({"timestep": int(self._model.num_timesteps)}, self._write)
        elif self._save:
            # The rollout has already drawn its exploration noise, but from other random states.
            for distribution, noise in zip(self._distributions(), self._saved["noise"]):
                vars(distribution).update(noise)
            self._save.restore_random_states()
            self._saved = {}
        self._has_rolled_out = True

    def finish(self) -> None:
        if self._has_rolled_out:
            self._training.finish({"timestep": int(self._model.num_timesteps)}, self._write)
        elif self._save:
            self._load_callbacks()  # they have ended a second time
            self._save.restore_random_states()

    def _settings(self) -> dict[str, Any]:
        model, kinds = self._model, type(self._model).__mro__
        makers = [vars(kind)["__init__"] for kind in kinds if "__init__" in vars(kind)]
        names = {name for maker in makers for name in inspect.signature(maker).parameters}
        specs = [spec for layer in _layers(model.env) if (spec := vars(layer).get("spec"))]
        return {
            f"the version of {NAME}": sys.modules["stable_baselines3"].__version__.split(".")[:2],
            "the algorithm": kinds[0].__name__,
            "the policy": [tuple(tensor.shape) for tensor in model.policy.state_dict().values()],
            "the environment": [type(layer).__name__ for layer in _layers(model.env)]
            + [(spec.id, {**spec.kwargs, "render_mode": None}) for spec in specs[:1]],
            "the number of environments": model.n_envs,
            **{n: vars(model)[n] for n in sorted(names & vars(model).keys() - set(NOT_SETTINGS))},
        }

    def _write(self, folder: Path) -> str:
        model = self._model
        for number, rows in enumerate(self._filled_rows()):
            sys.modules["numpy"].save(folder / f"replay-{number}.npy", rows)
        state = {
            "parameters": model.get_parameters(),
            "undeclared": {name: part.state_dict() for name, part in self._undeclared().items()},
            "tensors": self._tensors(),
            "attributes": self._own.since(but=vars(model).get("_unsaved", ())),  # a fast path's
            "episodes": _some(model, *OF_EPISODES),
            "random actions": model.action_space._np_random,
            "action noise": [_some(noise, "noise_prev") for noise in self._action_noises()],
            "noise": [
                {n: t.detach() for n, t in vars(each).items() if n.startswith("exploration_mat")}
                for each in self._distributions()
            ],
            "buffer": _some(self._buffer, "pos", "full", "_current_ep_start"),
            "environment": _state_of(model.env),
            "callbacks": self._theirs.since(),
            "evaluations": [_state_of(env) for env in self._evaluation_envs()],
            "folder": Path(model.logger.dir or "").name,
            "unlogged": _plain(model.logger, but=("dir", "level", "output_formats")),
            "logs": [(_rows(log.file), _some(log, "keys")) for log in self._logs()],
        }
        self._torch.save(state, folder / STATE, pickle_protocol=4)
        return str(model.device)

    def _set_up_again(self, original: Callable[[], Any], save: Save) -> Any:
        model = self._model
        device = None if save.state == str(model.device) else model.device
        self._saved = self._torch.load(save.folder / STATE, map_location=device, weights_only=False)
        # New episodes are scaled as the last ones were, and aren't the run's first ones again.
        _restore_statistics(model.env, self._saved["environment"])
        if not self._saved["environment"]["layers"]:
            model.env.seed(random.Random(save.folder.name).randrange(2**30))
        if model._custom_logger or model.tensorboard_log is None:
            return original()
        folder = Path(model.tensorboard_log, self._saved["folder"])  # rather than the next number
        formats = ["stdout", "tensorboard"] if model.verbose else ["tensorboard"]
        model._logger = _common("logger").configure(str(folder), formats)
        with replaced(model, _custom_logger=True):
            return original()

    def _load(self, save: Save) -> None:
        model, saved = self._model, self._saved
        model.set_parameters(saved["parameters"])
        for name, part in self._undeclared().items():
            part.load_state_dict(saved["undeclared"][name])
        for name, tensor in self._tensors().items():
            tensor.data.copy_(saved["tensors"][name])
        self._own.apply(saved["attributes"])
        model._num_timesteps_at_start = model.num_timesteps  # for its steps a second
        model.action_space._np_random = saved["random actions"]
        for noise, state in zip(self._action_noises(), saved["action noise"]):
            vars(noise).update(state)
        if self._buffer is not None:
            vars(self._buffer).update(saved["buffer"])
        for number, rows in enumerate(self._filled_rows()):
            # Mapped, so that a large buffer isn't in memory twice.
            how = {"allow_pickle": True} if rows.dtype.hasobject else {"mmap_mode": "r"}
            rows[...] = sys.modules["numpy"].load(save.folder / f"replay-{number}.npy", **how)
        if _restore(model.env, saved["environment"]):
            vars(model).update(saved["episodes"])
        elif self._buffer is not None:
            _end_episodes(self._buffer)
        vars(model.logger).update(saved["unlogged"])
        for log, (rows, columns) in zip(self._logs(), saved["logs"]):
            _rows(log.file, rows)
            vars(log).update(columns)

    def _load_callbacks(self) -> None:
        self._theirs.apply(self._saved["callbacks"])
        for env, state in zip(self._evaluation_envs(), self._saved["evaluations"]):
            _restore(env, state)

    def _filled_rows(self) -> list[Any]:
        """Views of the part of the replay buffer that is in use."""
        if (buffer := self._buffer) is None:
            return []
        values = [value for _, value in sorted(vars(buffer).items())]
        values += [array for each in values if isinstance(each, dict) for array in each.values()]
        shape, end = (buffer.buffer_size, buffer.n_envs), None if buffer.full else buffer.pos + 1
        arrays = [value for value in values if isinstance(value, sys.modules["numpy"].ndarray)]
        return [array[:end] for array in arrays if array.shape[:2] == shape]

    def _tensors(self) -> dict[str, Any]:
        names = self._model._get_torch_save_params()[1]
        found = {name: operator.attrgetter(name)(self._model) for name in names}
        found.update(_some(self._model, "weights"))  # ARS's, which it doesn't list
        return {name: value for name, value in found.items() if self._torch.is_tensor(value)}

    def _undeclared(self) -> dict[str, Any]:
        """Networks and optimizers that a subclass has added without listing them."""
        model, kinds = self._model, (self._torch.nn.Module, self._torch.optim.Optimizer)
        known = [*model._excluded_save_params(), *model._get_torch_save_params()[0]]
        return {n: v for n, v in vars(model).items() if isinstance(v, kinds) and n not in known}

    def _action_noises(self) -> list[Any]:
        noise = self._model.action_noise
        return [] if noise is None else list(getattr(noise, "noises", [noise]))

    def _distributions(self) -> list[Any]:
        parts = self._model.policy.modules() if self._model.use_sde else []
        return [part.action_dist for part in parts if hasattr(part, "action_dist")]

    def _evaluation_envs(self) -> list[Any]:
        envs = [getattr(callback, "eval_env", None) for callback in _callbacks(self._callback)]
        return [env for env in envs if isinstance(env, _common("vec_env").VecEnv)]

    def _logs(self) -> list[Any]:
        logger = _common("logger")
        kinds = (logger.CSVOutputFormat, logger.JSONOutputFormat, logger.HumanOutputFormat)
        logs = [log for log in self._model.logger.output_formats if isinstance(log, kinds)]
        return [log for log in logs if getattr(log, "own_file", True)]


@functools.lru_cache(None)
def _relay_class() -> Any:
    class Relay(_common("callbacks").CallbackList):  # type: ignore[misc]
        def _on_training_start(self) -> None:
            super()._on_training_start()
            self.learning.after_training_start()

        def _on_rollout_start(self) -> None:
            self.learning.before_rollout()
            super()._on_rollout_start()

    return Relay


def _callbacks(outermost: Any) -> list[Any]:
    found, kind = [outermost], _common("callbacks").BaseCallback
    for callback in found:  # which grows meanwhile
        for held in _some(callback, "callbacks", "callback", "callback_on_new_best").values():
            inner = held if isinstance(held, list) else [held]
            found += [each for each in inner if isinstance(each, kind) and each not in found]
    return found


def _layers(env: Any) -> Iterator[Any]:
    """An environment and all that it wraps in this process, the outermost first."""
    yield env
    held = vars(env).get("envs")
    for inner in held if isinstance(held, list) else _some(env, "venv", "env").values():
        yield from _layers(inner) if hasattr(inner, "step") and hasattr(inner, "__dict__") else ()


def _state_of(env: Any) -> dict[str, Any]:
    layers = list(_layers(env))
    is_carried = all(type(layer).__module__.startswith(CARRIED_ENVIRONMENTS) for layer in layers)
    normalizer = _common("vec_env").unwrap_vec_normalize(env)
    return {
        "layers": [_plain(layer, but=OF_THE_SCRIPT) for layer in layers] if is_carried else [],
        "statistics": _some(normalizer, "obs_rms", "ret_rms"),
        "monitors": [monitor() for monitor in _monitors(env)],
    }


def _restore(env: Any, state: dict[str, Any]) -> bool:
    """Returns whether its episodes go on."""
    for layer, attributes in zip(_layers(env), state["layers"]):
        vars(layer).update(copy.deepcopy(attributes))
    _restore_statistics(env, state)
    for monitor, rows in zip(_monitors(env), state["monitors"]):
        monitor(rows)
    return bool(state["layers"])


def _restore_statistics(env: Any, state: dict[str, Any]) -> None:
    if normalizer := _common("vec_env").unwrap_vec_normalize(env):
        vars(normalizer).update(copy.deepcopy(state["statistics"]))


def _monitors(env: Any) -> Iterator[Callable[..., Any]]:
    """`_monitor_rows` of each of its monitors."""

    def remote(layer: Any, index: int, *state: Any) -> Any:
        return layer.env_method(MONITOR_METHOD, *state, indices=index)[0]

    for layer in _layers(env):
        if vars(layer).get("results_writer"):
            yield functools.partial(_monitor_rows, layer)
        elif type(layer) is _common("vec_env").SubprocVecEnv and layer.has_attr(MONITOR_METHOD):
            yield from (functools.partial(remote, layer, index) for index in range(layer.num_envs))


def _monitor_rows(monitor: Any, state: Any = None) -> Any:
    """A monitor empties its file as it is made. The times in that count from `t_start`."""
    if not monitor.results_writer:
        return None
    rows, monitor.t_start = state or (None, monitor.t_start)
    return _rows(monitor.results_writer.file_handler, rows), monitor.t_start


def _rows(file: Any, rows: bytes | None = None) -> bytes | None:
    """What an open log holds, once `rows` have been put in its place."""
    if file.closed or not Path(str(file.name)).is_file():
        return None
    file.flush()
    if rows is not None:
        Path(file.name).write_bytes(rows)
        file.seek(0, os.SEEK_END)
    return Path(file.name).read_bytes()


def _end_episodes(buffer: Any) -> None:
    """So that no sample joins an episode that was cut short to the next one."""
    last = buffer.pos - 1
    if hasattr(buffer, "truncate_last_trajectory"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            buffer.truncate_last_trajectory()
    elif buffer.handle_timeout_termination or buffer.optimize_memory_usage:
        if buffer.handle_timeout_termination:
            buffer.timeouts[last][buffer.dones[last] == 0] = 1
        buffer.dones[last] = 1


def _some(owner: Any, *names: str) -> dict[str, Any]:
    return {name: vars(owner)[name] for name in names if name in getattr(owner, "__dict__", ())}


def _plain(owner: Any, but: tuple[str, ...]) -> dict[str, Any]:
    return _some(owner, *digests(owner, but))


def _common(name: str) -> Any:
    return import_module(f"stable_baselines3.common.{name}")
