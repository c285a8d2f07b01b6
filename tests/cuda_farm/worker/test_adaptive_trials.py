import math
import statistics

import pytest

from cuda_farm.core.errors import Unreachable
from cuda_farm.spec.sweep import read_sweep
from cuda_farm.store.run import Run
from cuda_farm.store.store import FolderStore
from cuda_farm.store.trial_writer import TrialWriter
from cuda_farm.worker.scheduling.adaptive_trials import AdaptiveTrials
from cuda_farm.worker.scheduling.trial_source import ListedTrials
from tests.cuda_farm.worker.jobs import Job

SWEEP = """
grid: {epochs: [5]}
random: {lr: {log_uniform: [1e-6, 1]}, layers: {int: [1, 8]}, act: [relu, gelu, tanh]}
search: TPE
minimize: loss
"""


def loss(values):
    layers, lr = int(values["layers"]), float(values["lr"])
    return (math.log10(lr) + 4) ** 2 + abs(layers - 3) + (values["act"] != "gelu")


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr("cuda_farm.worker.scheduling.adaptive_trials.SECONDS_AN_ENTRY", 0)
    (tmp_path / "sweep.yaml").write_text(SWEEP + "samples: 50")
    return read_sweep(tmp_path / "sweep.yaml")


def worker(sweep, store, number):
    run = Run(store, store, {"format": 2, "continues": []})
    run.stamp = {"run": "run", "command": "command"}
    numbers = ListedTrials(sweep.trials, lambda trial: run.claim(trial.name, number))
    return AdaptiveTrials(numbers, sweep, run, worker=number, is_shared=True), run


@pytest.mark.parametrize("status", ["succeeded", "pruned"])
def test_a_worker_learns_from_the_trials_of_another(tmp_path, sweep, status):
    store = FolderStore(tmp_path / "store")
    (first, run), (second, _) = worker(sweep, store, 1), worker(sweep, store, 2)
    for _ in range(35):
        trial = first.take()
        record = {"status": status, "metrics": {"loss": loss(trial.values)}, **run.stamp}
        record["rungs"] = [[3, loss(trial.values)]]
        TrialWriter(run, trial.key).commit({"files": {}, "saved": [], "save": {}}, result=record)
    later = [second.take().values for _ in range(15)]
    assert second.take() is None
    at_random = statistics.median(loss(trial.values) for trial in sweep.trials)
    assert statistics.median(map(loss, later)) < 0.6 * at_random
    assert len({each["lr"] for each in later}) == 15
    assert {each["epochs"] for each in later} == {"5"}


def test_a_draw_survives_a_failed_write_and_a_retry(tmp_path, sweep):
    class Store(FolderStore):
        fails = True

        def replace(self, key, content, tag):
            found = super().replace(key, content, tag)
            if key.startswith("draws/") and self.fails:
                self.fails = False
                raise Unreachable("its reply was lost")
            return found

    source, _ = worker(sweep, store := Store(tmp_path / "store"), 1)
    with pytest.raises(Unreachable):
        source.take()
    assert source.remaining == 50
    drawn = [source.take(), source.take()]
    assert [trial.name for trial in drawn] == ["trial-001", "trial-002"]
    retried, _ = worker(sweep, store, 1)
    again = [retried.take() for _ in range(3)]
    assert again[:2] == drawn
    assert again[2].values not in [trial.values for trial in drawn]


@pytest.mark.long
def test_more_samples_continue_the_search(tmp_path):
    script = """
    with (SHARED / "starts").open("a") as file: print(ARGS["--lr"], file=file)
    if os.environ["CUDA_FARM_TRIAL"] == "trial-002" and not (SHARED / "mended").exists(): exit(1)
    metrics(loss=float(ARGS["--lr"]))
    """
    job = Job(tmp_path, script, sweep=SWEEP + "samples: 3", CoresPerTrial=999).run()
    before = {name: row["parameters"] for name, row in job.trials.items()}
    job.parameters["SweepFile"].write_text(SWEEP + "samples: 5")
    (job.shared / "mended").touch()
    job.resumed().run()
    assert {name: job.trials[name]["parameters"] for name in before} == before
    starts = (job.shared / "starts").read_text().split()
    assert (len(starts), len(set(starts)), starts[3]) == (6, 5, starts[1])
    assert all(row["metrics"]["loss"] == row["parameters"]["lr"] for row in job.trials.values())


def test_trials_that_were_never_drawn_have_no_values_in_the_report(tmp_path):
    script = "metrics(loss=1); time.sleep(600)"
    sweep = SWEEP + "samples: 3"
    job = Job(tmp_path, script, sweep=sweep, CoresPerTrial=999, MaxHours=1 / 3600).run()
    assert [bool(job.trials[f"trial-00{n}"]["parameters"]) for n in (1, 2, 3)] == [
        True,
        False,
        False,
    ]
    assert "trial-003" in (job.output / "report.html").read_text()
