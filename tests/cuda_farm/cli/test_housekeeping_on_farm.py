"""Names, wait, logs and rm in the rehearsal cloud, where the queue's role does the deleting."""

import json
import signal

import pytest

from tests.farms import deploy
from tests.rehearsal.model_api import DROP
from tests.rehearsal.workstation import Workstation, read_until

TRAIN = """\
import os, pathlib, sys
word, save = sys.argv[-1], pathlib.Path(os.environ["CHECKPOINT_DIR"], "save")
print("trial", word)
pathlib.Path(os.environ["OUTPUT_DIR"], "model").write_text(word)
if word == "b" and not save.exists():
    save.write_text("1"); sys.exit(1)
"""


@pytest.mark.long
def test_a_run_is_named_waited_for_continued_and_removed(cloud, user, tmp_path):
    def keys(folder):
        found = cloud.client("s3").list_objects_v2(
            Bucket=farm.bucket, Prefix=f"DeadlineCloud/{folder}/"
        )
        return {item["Key"] for item in found.get("Contents", ())}

    def submit(name, *words):
        return user.json_of("run", *words, "--name", name, "--detach")["id"]

    farm, other = deploy(cloud, "fleets: {cuda: {}}"), Workstation(tmp_path / "other", cloud)
    (code := user.home / "code").mkdir()
    (code / "t.py").write_text(TRAIN)
    (code / "s.yaml").write_text("grid: {x: [a, b]}")
    sweep = ("-p", "CondaPackages=", "-p", f"SweepFile={code}/s.yaml")
    cloud.autoscaler.paused = True
    first = submit("face", code / "t.py", *sweep)
    assert "hasn't ended, so nothing was removed" in other.cuda_farm("rm", "face", "-y", expect=1)
    [waiting] = other.json_of("status", "--state", "pending")["jobs"]
    assert (waiting["command"], waiting["size"]) == ("python t.py", None)
    cloud.api.fail_next("ListSessions", *["ThrottlingException", DROP] * 2)
    with other.running("cuda-farm", "wait", "face") as wait:
        read_until(wait, "AWS is busy or out of reach")
        wait.send_signal(signal.SIGINT)
        assert ("It goes on." in wait.stdout.read(), wait.wait()) == (True, 130)

    cloud.autoscaler.paused = False
    with other.running("cuda-farm", "logs", "face", "-f", "-t") as log:
        assert f"face ({first}): partial. 1 of 2" in other.cuda_farm("wait", "face", expect=3)
        assert "+00:00 [trial-001] trial a\n" in log.stdout.read()
        assert log.wait() == 0
    assert not list(other.project.glob("runs/job-*"))
    assert "Did you mean 'face'?" in other.cuda_farm("ls", "fase", expect=1)

    # These have no store yet, so only their parameters say that they need the first.
    cloud.autoscaler.paused = True
    farm.latest_job().host.power_off()
    second = submit("later", "--resume", "face")
    reader = submit("reader", code / "t.py", *sweep[:2], "--data", "face:trials/trial-001/model")
    stored, attachments = keys(f"Checkpoints/{first}"), keys("Data")
    [removed] = other.json_of("rm", "face", "--yes")["runs"]
    assert removed["needed_by"] == sorted([second, reader])
    assert keys(f"Checkpoints/{first}") == stored
    other.cuda_farm("cancel", "reader")
    assert "can't be continued" in user.cuda_farm("run", "--resume", "face", expect=1)
    cloud.autoscaler.paused = False
    user.cuda_farm("wait", "later")
    assert "trial a" not in user.cuda_farm("logs", "later")

    assert other.json_of("rm", "face", "--yes")["freed_bytes"] > 0
    assert set() < keys(f"Checkpoints/{first}") < stored
    rows = other.json_of("status", "--state", "succeeded,removed")["jobs"]
    assert [(row["status"], row["result"]) for row in rows] == [
        ("succeeded", "succeeded"),
        ("removed", "partial"),
    ]
    assert rows[0]["size"] > 0
    assert "partial\nIt was removed" in other.cuda_farm("show", "face")
    assert "It was removed" in other.cuda_farm("get", "face", "model", "--output", "kept")
    other.cuda_farm("wait", "face", expect=3)

    # Once the service has forgotten it, its files can only come from the two stores.
    cloud.state.forget_job(second)
    other.cuda_farm("get", "later", "--output", "whole")
    models = sorted(other.project.glob("whole/trials/*/model"))
    assert [path.read_text() for path in models] == ["a", "b"]
    assert other.json_of("rm", "--older-than", "1", "--yes")["runs"] == []
    removal = json.dumps(user.json_of("rm", "--older-than", "0", "--yes"))
    assert (first in removal, second in removal) == (True, True)
    assert keys("Checkpoints") == {
        f"DeadlineCloud/Checkpoints/removed/{id}" for id in (first, second)
    }
    assert keys("Data") >= attachments
    assert "was removed" in other.cuda_farm("show", second, expect=1)
