"""Any space, and any usual way to lay out and register an environment."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

from cuda_farm.core.errors import FarmError

VECTOR = Box(-1, 1, (2,))
GRID = MultiDiscrete([[2, 3], [4, 2]])
SPACES = {
    "shifted": Discrete(3, start=-1),
    "grid": GRID,
    "shifted list": MultiDiscrete([2, 3], start=[5, -2]),
    "switches": MultiBinary((2, 2)),
    "nested": Dict(a=Tuple([Discrete(2, start=1), GRID]), b=Dict(c=MultiBinary(2))),
    "boxes": Tuple([VECTOR, Box(0, 5, (2, 2))]),
    "scalar": Box(0, 1, ()),
    "whole numbers": Box(0, 9, (2,), np.int64),
}
WORLD = "from gymnasium.envs.classic_control import CartPoleEnv as World\n"


@pytest.fixture
def train_on(trainer, monkeypatch):
    def train_on(observations, actions, algorithm="a2c"):
        class Strict(gym.Env):
            observation_space, action_space = observations, actions

            def reset(self, *, seed=None, options=None):
                return observations.sample(), {}

            def step(self, action):
                assert action in actions
                taken.append(action)
                return observations.sample(), 1.0, True, False, {}

        taken = []
        monkeypatch.setitem(
            gym.registry, "Strict-v0", gym.envs.registration.EnvSpec("Strict-v0", Strict)
        )
        trainer.run(Env="Strict-v0", Algorithm=algorithm, Timesteps=30, Device="cpu")
        return taken

    return train_on


@pytest.mark.parametrize("name", SPACES)
def test_any_space_of_a_fixed_size_trains_with_legal_actions(train_on, trainer, name):
    assert len({str(action) for action in train_on(SPACES[name], SPACES[name])}) > 1
    assert trainer.details["facts"]["Spaces"].startswith("converted to")


def test_dqn_reaches_every_action_of_a_shifted_space(train_on):
    assert set(train_on(Text(3), SPACES["shifted"], "dqn")) == {-1, 0, 1}


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (Sequence(VECTOR), VECTOR, "no fixed size"),
        (VECTOR, Box(-np.inf, np.inf, (1,)), "no bounds"),
        (VECTOR, Tuple([VECTOR, Discrete(2)]), "all discrete or all continuous"),
    ],
)
def test_a_space_that_no_algorithm_takes_is_refused(train_on, observations, actions, message):
    with pytest.raises(FarmError, match=message):
        train_on(observations, actions)


@pytest.mark.parametrize(
    ("env", "files"),
    [
        (
            "Src-v0",
            {
                "src/lab_a/__init__.py": 'gym.register(id="Src-v0", entry_point="lab_a.w:World")',
                "src/lab_a/w.py": WORLD,
            },
        ),
        ("later-v0", {"later.py": WORLD + 'gym.register(entry_point=World, id="Later-v0")'}),
        (
            "lab/Size2-v0",
            {
                "python/lab_b/__init__.py": "for n in (1, 2):\n"
                "    gym.register(f'lab/Size{n}-v0', 'lab_b.w:World')",
                "python/lab_b/w.py": WORLD,
            },
        ),
        ("Named-v0", {"envs/named.py": WORLD + 'ID = "Named-v0"; gym.register(ID, World)'}),
        ("lab_c.w:World", {"src/lab_c/w.py": WORLD}),
        (
            "src/lab_d/make.py:make_env",
            {
                "src/lab_d/__init__.py": WORLD,
                "src/lab_d/make.py": "from lab_d import World\ndef make_env(): return World()",
            },
        ),
    ],
)
def test_an_environment_is_found_wherever_it_is_registered(trainer, env, files):
    script = {"train.py": f'raise SystemExit(gym.make("{env}"), gym.register_envs(gym))'}
    for name, text in (files | script).items():
        (trainer.code / name).parent.mkdir(parents=True, exist_ok=True)
        (trainer.code / name).write_text(f"import gymnasium as gym\n{text}")
    assert trainer.run(Env=env, Algorithm="a2c", Timesteps=5, Device="cpu")["mean_reward"] > 1
