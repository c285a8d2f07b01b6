import json
import math
import random

import optuna
import pytest

from cuda_farm.core.curves import Curve
from cuda_farm.core.errors import Unreachable
from cuda_farm.report.series_names import Series
from cuda_farm.spec.sweep_design import EarlyStop
from cuda_farm.store.run import Run
from cuda_farm.store.rungs import Rungs
from cuda_farm.store.store import FolderStore
from cuda_farm.worker.scheduling import early_stopping
from cuda_farm.worker.scheduling.early_stopping import Pruner, Referee
from tests.cuda_farm.worker.jobs import Job

KEYS = [f"k{n}" for n in range(100)]


class Store(FolderStore):
    is_down = False

    def write(self, key, content):
        if self.is_down:
            raise Unreachable("it is down")
        super().write(key, content)


def worker(store, *, grace=3, reduction=3, goal="minimize", command="a"):
    run = Run(store, store, {"format": 2, "continues": []})
    run.stamp = {"run": "run", "command": command}
    rungs = Rungs(run, "loss", KEYS, is_shared=True)
    return Pruner(EarlyStop.from_grace(grace, reduction), rungs, metric="loss", goal=goal)


class Reporting:
    def __init__(self, pruner, key):
        self.referee, self.curve = Referee(pruner, key, label=""), Curve({*pruner.plan.rungs})

    def report(self, *values):
        """Returns whether it has been told to stop."""
        for value in values:
            self.curve.add(self.curve.steps[-1] + 10 if self.curve.steps else 0, value)
        self.referee.observe({"loss": Series(self.curve)})
        self.referee.decide()
        return self.referee.must_stop.is_set()


@pytest.fixture(autouse=True)
def _no_rest(monkeypatch):
    monkeypatch.setattr("cuda_farm.store.rungs.SECONDS_AN_ENTRY", 0)
    monkeypatch.setattr(early_stopping, "RETRY_SECONDS", 0)


@pytest.mark.parametrize("goal", ["minimize", "maximize"])
@pytest.mark.parametrize(("grace", "reduction"), [(1, 2), (3, 3), (2, 4)])
def test_it_decides_as_optuna_does_on_three_workers(tmp_path, goal, grace, reduction):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    halving = optuna.pruners.SuccessiveHalvingPruner(grace, reduction)
    study, chance = optuna.create_study(direction=goal, pruner=halving), random.Random(grace)
    workers = [
        worker(Store(tmp_path), grace=grace, reduction=reduction, goal=goal) for _ in range(3)
    ]
    for each in workers:
        each.most_reports = 30  # as once any trial has run to its end
    waiting, running, pruned = KEYS[:60], [], 0
    while waiting or running:
        if waiting and len(running) < 5:
            ours = Reporting(chance.choice(workers), waiting.pop())
            running.append((ours, study.ask(), chance.random()))
        ours, theirs, level = trial = chance.choice(running)
        step = len(ours.curve.steps) + 1
        value = round(level + chance.gauss(0, 0.1) + 1 / step, 1)  # rounded, to make ties
        theirs.report(value, step)
        is_pruned = ours.report(value)
        assert is_pruned == theirs.should_prune()
        if is_pruned or step == 30:
            running.remove(trial)
            pruned += is_pruned
    assert 30 < pruned < 60


def test_a_verdict_stands_after_an_interruption_but_not_for_another_command(tmp_path):
    store = Store(tmp_path)
    assert not Reporting(worker(store), "k0").report(5, 5, 5, 5)
    assert not Reporting(worker(store), "k1").report(1, 1, 1, 1)
    assert Reporting(worker(store), "k2").report(3, 3, 3, 3)
    assert not Reporting(worker(store), "k0").report(5, 5, 5, 5)
    assert Reporting(worker(store), "k2").report(0, 0, 0, 0)
    assert len(list(tmp_path.glob("rungs/*/3/*"))) == 3
    assert not Reporting(worker(store, command="b"), "k2").report(3, 3, 3, 3)


def test_a_trial_runs_on_while_the_store_is_down(tmp_path, capsys):
    pruner = worker(store := Store(tmp_path))
    Reporting(pruner, "k0").report(1, 1, 1, 1)
    behind, store.is_down = Reporting(pruner, "k1"), True
    assert not behind.report(2, 2, 2)
    assert not behind.report(0)
    assert capsys.readouterr().out.count("runs on: it is down") == 1
    store.is_down = False
    assert behind.report(0)
    assert behind.referee.reason == "loss was 2 after 3 reports, behind the others"


def test_no_trial_is_stopped_at_what_may_be_its_last_report(tmp_path):
    pruner = worker(Store(tmp_path))
    Reporting(pruner, "k0").report(1, 1, 1)
    behind = Reporting(pruner, "k1")
    assert not behind.report(2, 2, 2)
    assert behind.report(2)


def test_a_trial_that_is_seen_only_at_its_whole_length_is_left_to_finish(tmp_path):
    pruner = worker(Store(tmp_path))
    best = Reporting(pruner, "k0")
    best.report(*[1] * 6)
    best.referee.observe_end({"loss": Series(best.curve)}, has_succeeded=True)
    assert not Reporting(pruner, "k1").report(*[2] * 6)
    assert Reporting(pruner, "k2").report(*[2] * 5)


def test_it_stops_a_diverged_trial_and_forgives_one_bad_value(tmp_path):
    trial = Reporting(worker(Store(tmp_path)), "k0")
    assert not trial.report(math.nan, math.nan)  # within the grace
    assert not trial.report(1, math.inf)
    assert not trial.report(1, math.nan)
    assert trial.report(math.nan)
    assert trial.referee.reason == "loss stopped being finite"


def test_thousands_of_reports_at_once_keep_their_numbers(tmp_path):
    trial = Reporting(worker(Store(tmp_path)), "k0")
    trial.report(*(math.sin(n) for n in range(1, 7001)))
    assert len(trial.curve.steps) <= 2000
    assert trial.referee.rungs == [(3**n, math.sin(3**n)) for n in range(1, 9)]


def test_an_objective_that_does_not_come_is_mentioned_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(early_stopping, "SILENT_SECONDS", 0)
    pruner = worker(Store(tmp_path))
    for key in KEYS[:2]:
        referee = Referee(pruner, key, label="")
        referee.observe({"train_loss": Series(Curve())})
        referee.decide()
    [line] = capsys.readouterr().out.splitlines()
    assert "loss hasn't been reported after" in line
    assert line.endswith("The metrics so far are train_loss.")


# A trial that is behind would wait for ever, so only being stopped ends it.
TRAINS = """
level = float(ARGS["--level"])
with (SHARED / "starts").open("a") as file: print(level, file=file)
for step in range(1, 5):
    (OUT / "model").write_text(str(step))
    REPORT
    time.sleep(0.15)
if not level <= 1: time.sleep(600)
"""
WAYS = {
    "printed": "print('val loss', level + 1 / step)",
    "json lines": "print(json.dumps({'step': step, 'val_loss': level + 1 / step}), "
    "file=open('log.jsonl', 'a'), flush=True)",
}
SWEEP = """
grid: {level: [1, 2, nan, 0]}
minimize: val_loss
early_stop: {grace: 2}
"""


@pytest.mark.long
@pytest.mark.parametrize("way", WAYS)
def test_trials_that_fall_behind_are_pruned_and_stay_so(tmp_path, way):
    sweep = SWEEP + "metrics: {val_loss: 'val loss ([0-9.]+)'}" * (way == "printed")
    job = Job(tmp_path, TRAINS.replace("REPORT", WAYS[way]), sweep=sweep, CoresPerTrial=999).run()
    assert [(row["name"][-1], row["status"]) for row in job.summary["trials"]] == [
        *(("4", "succeeded"), ("1", "succeeded"), ("2", "pruned"), ("3", "pruned"))
    ]
    assert (job.summary["status"], job.summary["best"]) == ("succeeded", "trial-004")
    assert job.trials["trial-002"]["rungs"] == [[2, 2.5]]
    assert job.trials["trial-003"]["diverged"]
    assert job.summary["early_stop"]["rungs"] == [{"reports": 2, "reached": 3, "pruned": 1}]
    assert job.file("model", "trial-002").exists()
    curves = json.loads((job.output / "workers/curves/trial-002.json").read_text())["curves"]
    assert curves["val_loss"]["values"][:2] == [3, 2.5]
    assert "Early stopping ended 2 trials" in (job.output / "report.html").read_text()

    job.parameters["SweepFile"].write_text(sweep.replace("0]", "0, 3]"))
    job.resumed().run()
    assert (job.shared / "starts").read_text().split() == ["1.0", "2.0", "nan", "0.0", "3.0"]
    assert job.trials["trial-005"]["status"] == job.trials["trial-002"]["status"] == "pruned"


def test_each_rewrite_of_metrics_json_is_a_report(tmp_path):
    script = """
    for step in range(30 if ARGS["--level"] == "1" else 6000):
        metrics(val_loss=int(ARGS["--level"])); time.sleep(0.05)
    """
    sweep = SWEEP.replace(", nan, 0", "")
    job = Job(tmp_path, script, sweep=sweep, CoresPerTrial=999).run()
    assert job.trials["trial-002"]["status"] == "pruned"


def test_a_program_that_reports_only_at_its_end_is_told_so(tmp_path):
    job = Job(tmp_path, "metrics(val_loss=1)", sweep=SWEEP).run()
    assert job.log.count("Warning: no trial can be stopped early so far") == 1
    assert {row["status"] for row in job.summary["trials"]} == {"succeeded"}


def test_a_sweep_in_which_every_trial_diverges_has_failed(tmp_path):
    script = TRAINS.replace("REPORT", WAYS["json lines"])
    job = Job(tmp_path, script, sweep=SWEEP.replace("1, 2, nan, 0", "nan, inf")).run()
    assert (job.summary["status"], job.summary["best"]) == ("failed", None)
    assert job.summary["reason"].startswith("No trial ran to its end: 2 were stopped early")


def test_it_needs_an_objective(tmp_path):
    job = Job(tmp_path, "", sweep="grid: {a: [1, 2]}\nearly_stop: true").run()
    assert "Early stopping needs an objective" in job.summary["reason"]
