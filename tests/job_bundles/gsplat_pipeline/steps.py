"""Runs the bundle's steps in this process, which spares each test the imports."""

import json
import os
import signal
from unittest import mock

import extract_frames
import solve_cameras
from cuda_farm.jobs.planning.bundle import find_bundle, load_bundle
from farm_splat.training.run import train

BUNDLE = find_bundle("gsplat_pipeline")
DEFINITIONS = load_bundle(BUNDLE).document["parameterDefinitions"]
DEFAULTS = {item["name"]: item["default"] for item in DEFINITIONS}


def parameters(output, **given):
    return {k: str(v) for k, v in (DEFAULTS | {"OutputDir": output} | given).items()}


def prepare(output, **given):
    """Frames and Cameras. Returns the problem that they recorded, if any."""
    for step in (extract_frames, solve_cameras):
        step.main(parameters(output, Session=output.parent, **given))
    return (output / "problem.txt").read_text() if (output / "problem.txt").exists() else None


def run_training(prepared, folder, **given):
    """Returns the metrics. The files are in `folder`/out."""
    variables = {"CUDA_FARM_CORES": "1", "CUDA_FARM_CHECKPOINT_SECONDS": "60"}
    for variable, name in (("OUTPUT_DIR", "out"), ("CHECKPOINT_DIR", "checkpoint")):
        (folder / name).mkdir(parents=True, exist_ok=True)
        variables[variable] = str(folder / name)
    variables["XDG_CACHE_HOME"] = str(folder / "cache")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch.dict(os.environ, variables, CUDA_FARM_VALUES="{}"):
            train(parameters(prepared, **{"Device": "cpu"} | given))
    finally:
        signal.signal(signal.SIGTERM, handler)
    return json.loads((folder / "out/metrics.json").read_text())
