"""Checkpoints and claims in S3: half-written files, outages, retries and several workers."""

import json
import shutil
import uuid

import pytest
from xxhash import xxh3_128

from cuda_farm.store.run import Run
from tests.cuda_farm.worker.jobs import Job
from tests.rehearsal.processes import wait_for

OFTEN = {"CheckpointSeconds": 0.1}
RESTORES = """
if any(CKPT.iterdir()):
    tell(**{p.name: p.read_text() for p in CKPT.iterdir()}); sys.exit()
"""


def trial_states(bucket, job_id="job-1"):
    keys = bucket.keys("trials", job_id)
    return [json.load(bucket.s3.get_object(Bucket=bucket.name, Key=key)["Body"]) for key in keys]


def generations(bucket):
    """The files of the first trial's snapshots that have a save."""
    snapshots = [each for state in trial_states(bucket)[:1] for each in state["snapshots"]]
    return [snapshot["files"] for snapshot in snapshots if snapshot["saved"]]


def results(bucket):
    return [state["result"] for state in trial_states(bucket) if "result" in state]


def local_save(job):
    """The state of a local run's trial, once it has a save."""
    state = (run := Run.in_folder(job.output)) and run.trial_state("main")
    return state if state and state["snapshots"][0]["saved"] else None


def await_stored(bucket, text, name="state"):
    digest = xxh3_128(text.encode()).hexdigest()

    def is_stored():
        return any(
            g.get(f"checkpoint/{name}", {}).get("hash") == digest for g in generations(bucket)
        )

    wait_for(is_stored, what=f"{text!r} to be stored", seconds=40)
    return digest


def on_another_worker(job):
    shutil.rmtree(job.output, ignore_errors=True)
    job.session = job.folder / uuid.uuid4().hex
    return job


def lose_host(job, process):
    process.kill()
    job.wait(process, expect=-9)
    return on_another_worker(job)


@pytest.mark.long
def test_two_generations_are_kept_and_nothing_is_sent_twice(tmp_path, bucket):
    script = """
(CKPT / "frozen").write_text("weights")
for n in "123":
    (CKPT / "state").write_text(n); await_file(n)
"""
    job = Job(tmp_path, RESTORES + script, env=bucket.job(), **OFTEN)
    process = job.start()
    digests = []
    for n in "123":
        digests.append(await_stored(bucket, n))
        (job.shared / n).touch() if n != "3" else None
    wait_for(lambda: not any(digests[0] in key for key in bucket.keys("blobs")), what="pruning")
    assert [g["checkpoint/state"]["hash"] for g in generations(bucket)] == digests[:0:-1]

    [newest] = [key for key in bucket.keys("blobs") if digests[2] in key]
    bucket.s3.put_object(Bucket=bucket.name, Key=newest, Body=b"rotten")
    assert lose_host(job, process).run().facts() == {"frozen": "weights", "state": "2"}
    assert "checkpoint/state is corrupt" in job.log
    frozen = xxh3_128(b"weights").hexdigest()
    assert sum(m == "PUT" and frozen in target for m, target in bucket.door.passed) == 1


@pytest.mark.long
@pytest.mark.parametrize(
    "accident",
    [
        "time.sleep(600)",
        "os.kill(os.getpid(), 9)",
        "file.close(); raise OSError('disk full')",
        "file.close(); time.sleep(1.2); raise OSError('disk full')",
    ],
    ids=["host lost", "program killed", "program failed", "program failed slowly"],
)
def test_a_half_written_file_never_replaces_a_good_one(tmp_path, bucket, accident):
    script = f"""
(CKPT / "state").write_text("good and whole"); (CKPT / "other").write_text("old"); await_file("go")
file = (CKPT / "state").open("w"); file.write("ha"); file.flush()
(CKPT / "other").write_text("new"); time.sleep(1.8); (SHARED / "half").touch(); {accident}
"""
    job = Job(tmp_path, RESTORES + script, env=bucket.job(), **OFTEN)
    process = job.start()
    await_stored(bucket, "good and whole")
    (job.shared / "go").touch()
    job.await_file("half")
    if accident == "time.sleep(600)":
        lose_host(job, process)
    else:
        job.wait(process)
        job.env |= bucket.job("job-2")
        on_another_worker(job).parameters["Resume"] = "job-1"
    assert job.run().facts() == {"state": "good and whole", "other": "old"}


@pytest.mark.long
def test_an_interrupted_upload_leaves_the_last_checkpoint(tmp_path, bucket):
    script = "for n in '12': (CKPT / 'state').write_text(n); await_file(n)"
    job = Job(tmp_path, RESTORES + script, env=bucket.job(), **OFTEN)
    process = job.start()
    await_stored(bucket, "1")
    bucket.door.is_closed = lambda request: request.target.endswith("/trials/main")
    (job.shared / "1").touch()
    stray = xxh3_128(b"2").hexdigest()
    wait_for(lambda: any(stray in key for key in bucket.keys("blobs")), what="the new content")
    lose_host(job, process)
    bucket.door.is_closed = lambda request: False
    assert job.run().facts() == {"state": "1"}
    assert not any(stray in key for key in bucket.keys("blobs"))


@pytest.mark.long
def test_a_file_that_is_emptied_before_it_shows_as_open_is_not_synced(tmp_path, bucket):
    script = """
(CKPT / "state").write_text("<>"); await_file("synced")
os.truncate(CKPT / "state", 0); time.sleep(2.5)
(SHARED / "emptied").touch(); time.sleep(600)
    """
    job = Job(tmp_path, RESTORES + script, env=bucket.job(), **OFTEN)
    process = job.start()
    wait_for(lambda: generations(bucket), what="a checkpoint")
    (job.shared / "synced").touch()
    job.await_file("emptied")
    assert lose_host(job, process).run().facts()["state"] == "<>"


def test_a_program_that_saves_without_pause_is_still_synced_whole(tmp_path, bucket):
    script = """
log = (CKPT / "train.log").open("w")
for n in range(10**6):
    with (CKPT / "state").open("w") as file:
        file.write("<"); file.flush(); time.sleep(0.01); file.write(">")
    print(n, file=log, flush=True); time.sleep(0.03)
"""
    job = Job(tmp_path, RESTORES + script, env=bucket.job(), **OFTEN)
    process = job.start()
    # The log may be stored a sync before the first save is.
    wait_for(lambda: any("checkpoint/state" in g for g in generations(bucket)), what="a save")
    assert lose_host(job, process).run().facts()["state"] == "<>"


def test_an_outage_stops_neither_a_trial_nor_the_next(tmp_path, bucket):
    script = """
    (SHARED / ("started-" + ARGS["--n"])).touch(); await_file("down")
    (CKPT / "state").write_text(ARGS["--n"]); metrics(n=int(ARGS["--n"]))
    """
    sweep = "grid: {n: [1, 2, 3]}\nmaximize: n"
    job = Job(tmp_path, script, env=bucket.job(), sweep=sweep, CoresPerTrial=999)
    process = job.start()
    job.await_file("started-1")
    bucket.door.is_closed = lambda request: True
    (job.shared / "down").touch()
    job.await_file("started-3")
    assert results(bucket) == []
    bucket.door.is_closed = lambda request: False
    job.wait(process)
    assert len(results(bucket)) == 3
    assert job.report().summary["metrics"] == {"n": 3}


@pytest.mark.long
def test_a_long_run_checkpoints_and_asks_for_a_retry(tmp_path, bucket):
    env = bucket.job() | {"CUDA_FARM_TASK_HOURS": str(4 / 3600)}
    script = (
        RESTORES + "if ARGS['--saves'] == 'yes': (CKPT / 'state').write_text('1')\ntime.sleep(600)"
    )
    job = Job(tmp_path, script, env=env, sweep="grid: {saves: [yes, no]}", CoresPerTrial=0.1)
    assert "five-day limit" in job.wait(job.start(), expect=75)
    job.env["CUDA_FARM_TASK_HOURS"] = "1"
    assert on_another_worker(job).run().facts("trial-001") == {"state": "1"}
    assert "no checkpoint that it continues from" in job.trials["trial-002"]["reason"]


@pytest.mark.long
def test_workers_claim_by_their_room_and_a_retry_takes_back_its_own(tmp_path, bucket, gpus):
    script = """
    n = ARGS["--n"]
    (SHARED / f"{os.environ['HOST']}-{n}-{os.getpid()}").touch()
    (OUT / "model").write_text(n)
    if n != "0": await_file("go")
    """
    sweep = f"grid: {{n: {list(range(14))}}}"
    options = {"Workers": 2, "GpuMemoryPerTrialGiB": 4.5, "CoresPerTrial": 0.05, "sweep": sweep}
    small, big = (
        Job(
            tmp_path, script, env=bucket.job() | {"HOST": name} | gpus(card, folder=name), **options
        )
        for name, card in (("small", "12288 ok Small"), ("big", "49140 ok Big"))
    )
    small.parameters["RamPerTrialGiB"] = big.parameters["RamPerTrialGiB"] = 0.01
    lost = []
    bucket.door.loses_reply = lambda request: (
        request.target.endswith("/trial-002") and not lost and not lost.append(request)
    )

    def started(host):
        return sorted(int(path.name.split("-")[1]) for path in small.shared.glob(f"{host}-*"))

    first = small.start(worker=1)
    wait_for(lambda: started("small") == [0, 1, 2] and results(bucket), what="small")
    lose_host(small, first)
    second = big.start(worker=2)
    wait_for(lambda: len(started("big")) == 10, what="the big card to fill")
    assert started("big") == list(range(3, 13))
    retry = small.start(worker=1)
    wait_for(lambda: started("small") == [0, 1, 1, 2, 2], what="the retry")
    (small.shared / "go").touch()
    small.wait(retry), big.wait(second)

    assert lost
    assert (started("small") + started("big")).count(13) == 1
    assert {row["status"] for row in small.report().trials.values()} == {"succeeded"}
    assert small.file("model", "trial-001").read_text() == "0"


def test_a_small_restless_file_does_not_hold_up_a_large_one(tmp_path):
    script = """
    (CKPT / "model").write_bytes(bytes(2**27))
    for n in range(10**6): (CKPT / "progress").write_text(str(n)); time.sleep(0.05)
    """
    job = Job(tmp_path, script, **OFTEN)
    process = job.start()
    wait_for(lambda: local_save(job), what="a sync", seconds=30)
    lose_host(job, process)
