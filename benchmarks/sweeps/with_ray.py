"""Runs given trials under Ray Tune's ASHA, with reused actors, and writes what it found.

Usage: with_ray.py PROGRAM TRIALS_JSON FOLDER
"""

import importlib
import json
import socket
import sys
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler


def main(program: str, trials: str, folder: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Ray listens on every interface. Run this through tests.rehearsal.offline.")

    def train(config: dict[str, Any]) -> None:
        for loss in importlib.import_module(program).losses(**config["values"]):
            tune.report({"loss": loss})

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    scheduler = ASHAScheduler(max_t=81, grace_period=3, reduction_factor=3)
    results = tune.Tuner(
        train,
        param_space={"values": tune.grid_search(json.loads(trials))},
        tune_config=tune.TuneConfig(
            metric="loss", mode="min", scheduler=scheduler, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    rows = [result.metrics for result in results]
    steps = sum(row["training_iteration"] for row in rows)
    best = min(row["loss"] for row in rows if row["training_iteration"] == 81)
    print("found", json.dumps([steps, best]))


if __name__ == "__main__":
    main(*sys.argv[1:])
