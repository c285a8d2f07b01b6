"""What goes to S3, how often, and what happens when S3 or a later attempt refuses it."""

import threading

import pytest

from cuda_farm.store.run import Run
from cuda_farm.store.s3_store import S3Store
from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import (
    OFTEN,
    RESTORES,
    await_stored,
    lose_host,
    on_another_worker,
    results,
    trial_states,
)

TRY_AGAIN = 75


@pytest.mark.long
def test_an_attempt_that_was_given_up_for_lost_cannot_replace_its_successors_work(tmp_path, bucket):
    script = """
    who, state = os.environ["WHO"], CKPT / "state"
    tell(found=state.read_text() if state.exists() else None)
    state.write_text(who)
    if who == "stale": await_file("replaced"); state.write_text("late"); time.sleep(600)
    """
    stale, retry = (
        Job(tmp_path / who, script, env=bucket.job() | {"WHO": who}, **OFTEN)
        for who in ("stale", "retry")
    )
    process = stale.start()
    await_stored(bucket, "stale")
    assert retry.run().facts() == {"found": "stale"}
    stored = trial_states(bucket), bucket.keys("blobs")
    (stale.shared / "replaced").touch()
    assert "a later attempt has taken" in stale.wait(process, expect=TRY_AGAIN)
    assert trial_states(bucket) == stored[0]
    assert set(stored[1]) <= set(bucket.keys("blobs"))
    assert [result["status"] for result in results(bucket)] == ["succeeded"]


@pytest.mark.long
def test_a_save_is_copied_aside_while_an_upload_hangs(tmp_path, bucket):
    script = """
    mark = Path(os.environ["CHECKPOINT_COMPLETE"])
    for step in "123":
        (CKPT / "state").write_text(step); mark.touch()
        while mark.exists(): time.sleep(0.02)  # until it has been copied
        await_file("uploading")
    (CKPT / "state").write_text("torn"); (SHARED / "copied").touch(); time.sleep(600)
    """
    job = Job(tmp_path, RESTORES + script.replace("\n    ", "\n"), env=bucket.job(), **OFTEN)
    released = threading.Event()

    def hangs(request):
        if "/blobs/" in request.target and request.method == "PUT":
            (job.shared / "uploading").touch()
            released.wait(100)

    bucket.door.is_closed = hangs
    process = job.start()
    try:
        job.await_file("copied")
    finally:
        released.set()
    await_stored(bucket, "3")
    assert lose_host(job, process).run().facts() == {"state": "3"}


@pytest.mark.long
def test_a_refusal_ends_the_job_at_once_and_says_what_it_was(tmp_path, bucket):
    denied = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
    bucket.door.respond = lambda request: (403, {}, denied)
    job = Job(tmp_path, "print('ran')", env=bucket.job()).run()
    assert job.summary["status"] == "failed"
    assert "role was denied access" in job.summary["reason"]
    assert "doesn't answer" not in job.log


@pytest.mark.long
def test_a_store_names_no_address_and_works_wherever_it_is_moved(tmp_path, bucket):
    script = "(CKPT / 'n').write_text((CKPT / 'n').read_text() + 'x' if ARGS else 'x')"
    job = Job(tmp_path, script, env=bucket.job()).run()
    job.env |= bucket.job("job-2")
    on_another_worker(job).resumed(Resume="job-1", Command="python train.py --more 1").run()
    home = S3Store.of_queue(bucket.name, "Root", bucket.s3)
    for key in home.all_keys():
        assert bucket.name.encode() not in home.read(key)
        assert str(tmp_path).encode() not in home.read(key)
    [first], [second] = (trial_states(bucket, id) for id in ("job-1", "job-2"))
    assert second["snapshots"][0]["parent"] == first["snapshots"][0]["id"]
    assert second["snapshots"][0]["made_by"]["run"] == "job-2"

    Run.open(home, "job-2").copy_into(S3Store.of_queue(bucket.name, "Moved", bucket.s3))
    for key in home.all_keys():
        home.delete(key)
    job.env |= bucket.job("job-3") | {"DEADLINE_JA_ROOT_PREFIX": "Moved"}
    on_another_worker(job).resumed(Resume="job-2", Command="python train.py --more 2").run()
    assert job.file("checkpoint/n").read_text() == "xxx"
