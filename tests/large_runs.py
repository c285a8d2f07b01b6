"""Writes a sweep's output folder as its tasks would have, without running its trials."""

import json
import math
import random

from cuda_farm.core import layout
from cuda_farm.core.curves import Curve
from cuda_farm.report.curve_records import curves_record, write_curves
from cuda_farm.report.series_names import Series


def write_sweep(folder, *, trials, points, metric="val_loss"):
    """The lower a trial's `lr`, the better. Each curve has a spike, of 50 plus its number."""
    planned, records, generator = [], {}, random.Random(0)
    for number in range(1, trials + 1):
        name, lr, curve = f"trial-{number:04}", 10 ** generator.uniform(-5, -1), Curve()
        spike_at = generator.randrange(points - 1)
        for step in range(points):
            value = 2 * math.exp(-5 * step / points) + lr**0.25 * (1 + generator.random() / 5)
            curve.add(step, 50 + number if step == spike_at else value)
        record = curves_record({metric: Series(curve)}, {})
        write_curves(layout.curves_file(folder, name), record)
        (trial := folder / layout.TRIALS / name).mkdir(parents=True)
        for file in ("model.pt", layout.LOG):
            (trial / file).write_text("x")
        values = {"lr": f"{lr:.6g}", "optimizer": generator.choice(["adam", "sgd"])}
        planned.append({"name": name, "key": name, "values": values})
        records[name] = {
            "status": "succeeded",
            "reason": "",
            "metrics": record["metrics"],
            "seconds": 60,
        }
    sweep = {"trials": planned, "metric": metric, "goal": "minimize"}
    task = {"format": 1, "run": "r", "job_id": None, "job_name": "Sweep", "sweep": sweep}
    layout.task_record_file(folder, 1).write_text(json.dumps(task | {"records": records}))
    return folder
