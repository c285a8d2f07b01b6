"""Which metric ranks a sweep, how seeds count, and the scale that its curves are drawn on."""

import pytest

from cuda_farm.report.charts import Trace, curve_chart
from cuda_farm.report.objective import likely_objectives, ranked
from cuda_farm.report.plots import BOTTOM, TOP
from cuda_farm.report.wording import group_rows


@pytest.mark.parametrize(
    ("names", "likely"),
    [
        ("loss val_loss lr", "val_loss"),
        ("loss eval_news_loss eval_code_loss eval_news_runtime", "eval_news_loss eval_code_loss"),
        ("train_loss val_loss val_acc test_acc", "val_loss val_acc"),
        ("eval_loss eval/loss", "eval_loss"),
        ("val_acc fold_0/val_acc fold_1/val_acc", "val_acc"),
        ("train/loss charts/episodic_return", "charts/episodic_return"),
    ],
)
def test_the_likely_objectives(names, likely):
    assert likely_objectives(names.split()) == likely.split()


def sweep_of(losses, seed="seed"):
    rows = [
        {
            "name": f"{lr}-{number}",
            "status": "failed" if loss is None else "succeeded",
            "parameters": {seed: number, "lr": lr},
            "metrics": {} if loss is None else {"loss": loss, "acc": 1 - loss},
        }
        for lr, each in losses.items()
        for number, loss in enumerate(each)
    ]
    return ranked({"trials": rows}, None, None, uses_best=False)


def test_a_lucky_seed_doesnt_win_and_neither_does_a_setting_that_lost_some():
    summary = sweep_of({1: [0.3, 0.9, 0.9], 2: [0.5, 0.49, 0.51], 3: [0.1, None, None]})
    assert (summary["best"], summary["objective"]["metric"]) == ("2-1", "loss")
    assert group_rows(summary) == [
        ("lr=2", "0.5 ± 0.01", "3 seeds"),
        ("lr=1", "0.7 ± 0.35", "3 seeds"),
        ("lr=3", "0.1", "1 of 3 seeds"),
    ]


def test_only_a_seed_makes_groups():
    assert "groups" in sweep_of({1: [0.3, 0.9]}, "trainer.random_seed")
    assert "groups" not in sweep_of({1: [0.3, 0.9]}, "seed_steps")
    assert "groups" not in sweep_of({1: [0.3], 2: [0.9]})


@pytest.mark.parametrize("blown_up", [1, 5])
@pytest.mark.parametrize("far", [5e9, -5e9, 300])
def test_trials_that_blow_up_dont_flatten_the_others(blown_up, far):
    ends = [0.3, 0.6, *[far] * blown_up]
    traces = [Trace(label="", points=[(0, 2), (1, 1), (2, end)], style=None) for end in ends]
    chart = curve_chart("loss", traces)
    best, second = (line.end[1] for line in chart.lines[:2])
    assert best - second > (BOTTOM - TOP) / 10
    assert chart.y.is_log or "off the scale" in chart.note


def test_a_tie_by_one_likely_metric_leaves_the_choice_to_the_other():
    rows = [
        {"name": name, "status": "succeeded", "parameters": {}, "metrics": {"acc": 1, "loss": loss}}
        for name, loss in {"a": 0.2, "b": 0.1}.items()
    ]
    assert ranked({"trials": rows}, None, None, uses_best=False)["best"] == "b"
