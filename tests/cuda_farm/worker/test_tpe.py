import optuna
import pytest

from cuda_farm.spec.sweep import read_sweep
from cuda_farm.spec.value_types import typed
from cuda_farm.worker.scheduling.tpe import Tpe

SWEEP = """\
random: {rate: {log_uniform: [1e-5, 1.0]}, shift: {uniform: [-5, 10]}, kind: [7, 8, 9]}
samples: 25
search: tpe
minimize: loss
"""


def loss_of(rate, shift, kind):
    return abs(rate - 0.01) + shift**2 + [8, 7, 9].index(kind)


def test_with_one_seed_it_draws_what_plain_optuna_draws(tmp_path):
    (path := tmp_path / "sweep.yaml").write_text(SWEEP)
    ours = Tpe(read_sweep(path).adaptive, goal="minimize", seed=3)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=3))
    for key in map(str, range(25)):
        values, trial = typed(ours.values_at(ours.draw(key))), study.ask()
        trial.suggest_float("rate", 1e-5, 1, log=True)
        trial.suggest_float("shift", -5, 10)
        trial.suggest_categorical("kind", [7, 8, 9])
        assert values == pytest.approx(trial.params, rel=1e-4)  # ours are rounded
        ours.tell(key, loss_of(**trial.params), [])
        study.tell(trial, loss_of(**trial.params))
