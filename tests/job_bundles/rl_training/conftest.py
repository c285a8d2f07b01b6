import json
import signal
import sys
import time

import pytest

from farm_rl import evaluation, tuning
from farm_rl.request import read_request
from farm_rl.training import train
from tests.job_bundles.rl_training.defaults import PARAMETERS


class Trainer:
    """Runs the bundle's program in this process, which spares each test PyTorch's import."""

    def __init__(self, folder, monkeypatch):
        self.code, self.output, self.checkpoint = (
            folder / n for n in ("code", "out", "checkpoint")
        )
        for path in (self.code, self.output, self.checkpoint):
            path.mkdir(parents=True)
        self._monkeypatch = monkeypatch

    def run(self, values=None, *, cores=1, **parameters):
        variables = {"OUTPUT_DIR": self.output, "CHECKPOINT_DIR": self.checkpoint}
        variables |= {"CUDA_FARM_CORES": cores, "CUDA_FARM_CHECKPOINT_SECONDS": 60}
        variables |= {"CUDA_FARM_VALUES": json.dumps(values or {}), "SDL_VIDEODRIVER": "dummy"}
        for name, value in variables.items():
            self._monkeypatch.setenv(name, str(value))
        self._monkeypatch.chdir(self.code)
        started = time.perf_counter()
        train(read_request(PARAMETERS | parameters))
        self.wall_seconds = time.perf_counter() - started
        self.details = json.loads((self.output / "details.json").read_text())
        return json.loads((self.output / "metrics.json").read_text())


@pytest.fixture
def trainers(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "CLIP_FRAMES", 3)
    monkeypatch.setattr(tuning, "MEASURE_SECONDS", 0.05)
    monkeypatch.setattr(sys, "path", sys.path[:])
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda name: Trainer(tmp_path / str(name), monkeypatch)
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def trainer(trainers):
    return trainers("only")
