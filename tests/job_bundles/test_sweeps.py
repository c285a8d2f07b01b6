"""A pruned, adaptive sweep on two workers whose cards differ, with the real agent."""

import json
import textwrap
from collections import Counter

import pytest

from tests.cuda_farm.worker.jobs import PRELUDE
from tests.farms import deploy
from tests.rehearsal.processes import wait_for

FARM = "fleets: {cuda: {gpus: [t4, l40s], max_workers: 2}}"
SWEEP = """
random: {level: {uniform: [0, 1]}}
samples: 10
search: tpe
minimize: loss
early_stop: {grace: 2, reduction: 2}
metrics: {loss: 'loss (\\S+)'}
"""
# The small card's first trial is too big for it, and its second is too big for any. The big card
# stays busy until it is switched off.
TRAINS = """
name, level = os.environ["CUDA_FARM_TRIAL"], float(ARGS["--level"])
is_small = "T4" in Path(os.environ["FAKE_NVML"], "cards").read_text()
with (SHARED / "starts").open("a") as file: print(name, level, file=file)
if not (is_small or (SHARED / "off").exists()):
    (SHARED / "busy").write_text(name); time.sleep(600)
await_file("busy")
for size in ("big", "huge"):
    if is_small and not (SHARED / size).exists():
        (SHARED / size).write_text(name); (CKPT / "state").write_text("from the small card"); break
needs = {(SHARED / size).read_text(): size for size in ("big", "huge") if (SHARED / size).exists()}
if needs.get(name) == "huge" or (is_small and name in needs):
    raise RuntimeError("CUDA out of memory. Tried to allocate 20.00 GiB")
if name in needs:
    (OUT / "model").write_text((CKPT / "state").read_text()); (SHARED / "moved").touch()
    sys.exit(print("loss", -1))
if is_small: await_file("moved")  # or its worker, once idle, could be given the lost task
for step in range(6):
    print("loss", int(name[-3:]) + level); time.sleep(0.2)
"""


@pytest.mark.long
def test_every_trial_is_accounted_for_once(cloud, user, tmp_path):
    farm = deploy(cloud, FARM)
    cloud.autoscaler.next_chips = ["l40s", "t4", "l40s"]
    (code := user.home / "code").mkdir()
    (code / "train.py").write_text(PRELUDE + textwrap.dedent(TRAINS))
    (user.project / "sweep.yaml").write_text(SWEEP)
    options = ["-p", "CondaPackages=", "-p", "SweepFile=sweep.yaml", "-p", "CoresPerTrial=99"]
    options += ["--env", f"SHARED={tmp_path}", "--workers", "2", "--output", "out"]
    with user.start("cuda-farm", "run", code / "train.py", *options) as process:
        s3 = cloud.client("s3")

        def offers():
            keys = s3.list_objects_v2(Bucket=farm.bucket).get("Contents", [])
            return [each for each in keys if "/offers/" in each["Key"]]

        wait_for(lambda: len(offers()) == 2, what="two offers", seconds=180)
        (tmp_path / "off").touch()
        cloud.autoscaler.hosts[0].power_off()
        output = process.communicate(timeout=240)[0]
    assert process.returncode == 3, output

    summary = json.loads((user.project / "out/summary.json").read_text())
    rows = {row["name"]: row for row in summary["trials"]}
    big, huge, busy = ((tmp_path / name).read_text() for name in ("big", "huge", "busy"))
    assert sorted(rows) == [f"trial-{n:03}" for n in range(1, 11)]
    starts = [line.split() for line in (tmp_path / "starts").read_text().splitlines()]
    assert Counter(name for name, _ in starts) == dict.fromkeys(rows, 1) | {
        big: 2,
        huge: 2,
        busy: 2,
    }
    assert all(rows[name]["parameters"]["level"] == float(level) for name, level in starts)
    statuses = Counter(row["status"] for row in rows.values())
    assert statuses.keys() == {"succeeded", "pruned", "failed"}
    assert (summary["best"], statuses["failed"]) == (big, 1)
    assert "L40S" in rows[big]["gpus"][0]
    assert (user.project / "out/trials" / big / "model").read_text() == "from the small card"
    assert sorted(p.name for p in (user.project / "out/trials").iterdir()) == sorted(rows)
    assert not list((user.project / "out/trials").rglob("*(1)*"))
    command = f"`cuda-farm run --resume {farm.latest_job().ids['jobId']} --gpu-memory 50`"
    assert command in rows[huge]["reason"]
    assert command in " ".join(output.split())
