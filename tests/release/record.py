"""Records what a release stored and deployed, for later ones to be tested against.

Run it with that release's own Python, from its checkout:
    .venv/bin/python -m tests.rehearsal.offline .venv/bin/python PATH/TO/record.py DESTINATION
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

# Stored runs name their own folder, so the tests need to know where they were made.
RECORDED_IN = Path("/tmp/cuda-farm-release")

SWEEP = "grid:\n  lr: [1e-3, 0.1]\nrandom:\n  seed: {int: [1, 99]}\nsamples: 1\nminimize: loss\n"
TRAIN = """\
import json, os, pathlib, sys, time
lr, state = float(sys.argv[sys.argv.index("--lr") + 1]), pathlib.Path(os.environ["CHECKPOINT_DIR"])
print("resumed" if (state / "step").exists() else "new", sys.argv[1:], os.environ["NOTE"])
if lr == 0.1 and not (state / "step").exists():
    (state / "step").write_text("7")
    time.sleep(600)
pathlib.Path(os.environ["OUTPUT_DIR"], "metrics.json").write_text(json.dumps({"loss": lr}))
"""
# It saves in its own folder, and with --wait it is still running when MaxHours passes.
OWN_FOLDER = """\
import pathlib, sys, time
save, epochs = pathlib.Path("out/ckpt.pt"), int(sys.argv[sys.argv.index("--epochs") + 1])
save.parent.mkdir(exist_ok=True)
done = int(save.read_text()) if save.exists() else 0
print("starting at epoch", done)
with open("metrics.csv", "a") as log:
    log.write("" if done else "epoch,val_loss\\n")
    for epoch in range(done + 1, epochs + 1):
        save.write_text(str(epoch))
        log.write(f"{epoch},{1 / epoch}\\n")
time.sleep(600 * ("--wait=yes" in sys.argv))
"""
SEARCH = """\
method: bayes
metric: {name: loss, goal: minimize}
parameters: {x: {min: 0.0, max: 1.0}}
early_terminate: {type: hyperband, min_iter: 1}
run_cap: 4
"""
SEARCHED = """\
import json, sys, time
x = float(sys.argv[-1].rpartition("=")[2])
for step in range(1, 5):
    with open("log.jsonl", "a") as log:
        print(json.dumps({"step": step, "loss": x + 1 / step}), file=log)
    time.sleep(0.2)
"""
JOB_FILE = "run: own.py\nargs: --epochs 2\nname: own\nenv: {NOTE: kept}\n"
CODE = {
    "train.py": TRAIN,
    "sweep.yaml": SWEEP,
    "own.py": OWN_FOLDER,
    "job.yaml": JOB_FILE,
    "search.yaml": SEARCH,
    "searched.py": SEARCHED,
    "small.yml": "default: {n_steps: 64, policy_kwargs: 'dict(net_arch=[8])'}",
}
STOPPED_SWEEP = (
    "run code/train.py -p SweepFile=code/sweep.yaml --env NOTE=kept --max-hours 0.002 {} "
    "-- --epochs 3"
)


def cuda_farm(line, env=os.environ):
    command = [Path(sys.executable).with_name("cuda-farm"), *line.split()]
    env = {name: value for name, value in env.items() if value is not None}
    env["XDG_CONFIG_HOME"] = str(RECORDED_IN / "settings")
    assert subprocess.run(command, cwd=RECORDED_IN, env=env).returncode in (0, 3)  # 3 is stopped


def record_local_runs():
    from tests.job_bundles.gsplat_pipeline.captures import write_solved

    cuda_farm(STOPPED_SWEEP.format("--local --output sweep"))
    cuda_farm("run --local --resume sweep --output sweep-again --max-hours 0.00001")
    cuda_farm("run code/job.yaml --local --output own")
    cuda_farm("run code/searched.py --local --output search -p SweepFile=code/search.yaml")
    cuda_farm(
        "run rl_training --local --output rl -p Timesteps=128 -p EvaluationEpisodes=1 "
        "-p Hyperparameters=code/small.yml -p EvaluateEvery=64"
    )
    solved = write_solved(RECORDED_IN / "solved")
    cuda_farm(
        "run gsplat_pipeline --local --output splat -p InputImageDir=solved -p Device=cpu "
        "-p ImageDownscaleFactor=10 -p MaxNumIterations=10 -p MaxSplats=600"
    )
    shutil.rmtree(solved)


def record_farm_runs():
    """Their stores go under bucket/, by their keys."""
    from tests.farms import deploy
    from tests.rehearsal.cloud import Cloud
    from tests.rehearsal.workstation import Workstation

    with tempfile.TemporaryDirectory() as folder, Cloud(Path(folder)) as cloud:
        farm, env = deploy(cloud), Workstation(Path(folder, "user"), cloud).environment
        cuda_farm(STOPPED_SWEEP.format("-p CondaPackages= --output farm-sweep"), env)
        cuda_farm("run --resume farm-sweep --output farm-sweep-again", env)
        cuda_farm(
            "run code/job.yaml -p CondaPackages= --output farm-own --max-hours 0.002 -- --wait=yes",
            env,
        )
        s3 = cloud.client("s3")
        listing = s3.list_objects_v2(Bucket=farm.bucket, Prefix="DeadlineCloud/Checkpoints/")
        for key in (item["Key"] for item in listing["Contents"]):
            (path := RECORDED_IN / "bucket" / key).parent.mkdir(parents=True, exist_ok=True)
            s3.download_file(farm.bucket, key, str(path))


def pack(destination):
    def without_owner(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    for log in RECORDED_IN.glob("settings/**/events.jsonl"):
        log.write_text(log.read_text().replace(str(Path.cwd()), "/checkout"))
    with tarfile.open(destination, mode="w:xz") as archive:
        archive.add(RECORDED_IN, ".", filter=without_owner)


def main(destination):
    sys.path.insert(0, "")
    from tests.templates import EVERYTHING, synthesize

    destination.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(RECORDED_IN, ignore_errors=True)
    (RECORDED_IN / "code").mkdir(parents=True)
    for name, text in CODE.items():
        (RECORDED_IN / "code" / name).write_text(text)
    (RECORDED_IN / "templates").mkdir()
    for name, text in (("default", ""), ("everything", EVERYTHING)):
        (RECORDED_IN / f"templates/{name}.yaml").write_text(text)
        (RECORDED_IN / f"templates/{name}.json").write_text(json.dumps(synthesize(text)))
    cuda_farm("init project")
    record_local_runs()
    record_farm_runs()
    pack(destination / "stored.tar.xz")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
