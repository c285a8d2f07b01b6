"""What all hooks share: finding the right save, stopping in order, and saying what happened."""

import shutil

from tests.cuda_farm.worker.jobs import Job
from tests.hooks.trainings import SCRIPTS, finish, interrupt, weights

ONE = """
    import random, toy
    random.seed(1)
    print("weights", hash(toy.fit(int(ARGS.get("--steps", 150)), rate=float(ARGS.get("--rate", 1)))))
"""


def toy_job(folder, script=ONE, **parameters):
    job = Job(folder, script, **{"CheckpointSeconds": 0.3} | parameters)
    shutil.copy(SCRIPTS / "toy.py", job.code)
    return job


def test_a_script_that_never_saves_continues_after_a_notice_and_a_kill(tmp_path):
    job = toy_job(tmp_path / "a")
    first = interrupt(job, "SIGTERM", after_steps=10)
    second = interrupt(job, "SIGKILL of everything", after_steps=10)
    last = finish(job)

    assert f"Toy continues from step {first.steps()[-1]}." in second.log
    assert last.steps()[0] > second.steps()[0]
    assert weights(last.log) == weights(finish(toy_job(tmp_path / "b")).log)
    assert [path.name for path in job.file("").iterdir() if path.suffix != ".log"] == []
    trial = job.trials["main"]
    assert trial["resumed"]
    assert [(r["cause"], r["continued"]) for r in trial["restarts"]] == [
        ("it was interrupted", True),
        ("it was killed", True),
    ]
    assert trial["restarts"][0]["seconds_lost"] < 2
