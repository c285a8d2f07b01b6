"""Names, the filters of status, wait, logs and rm, on this machine. The tests share their runs."""

import json
import os
import re
import shutil
import subprocess
import time
from datetime import datetime, timedelta

import pytest
from click.testing import CliRunner

import cuda_farm
from cuda_farm.cli import main
from cuda_farm.cli import status as status_command
from cuda_farm.jobs import logs
from cuda_farm.jobs.history.local_jobs import find_local_job
from cuda_farm.jobs.times import moment_of
from tests.rehearsal.workstation import read_until

TRAIN = """\
import os, pathlib, sys, time
save = pathlib.Path(os.environ["CHECKPOINT_DIR"], "save")
word = sys.argv[-1]
print("word", word, "after", save.read_text() if save.exists() else "nothing")
if word == "read":
    print("data", pathlib.Path(os.environ["DATA_DIR"], "word.txt").read_text())
if word == "crash": sys.exit(2)
save.write_text(word)
pathlib.Path(os.environ["OUTPUT_DIR"], "word.txt").write_text(word)
pathlib.Path(os.environ["OUTPUT_DIR"], "large.bin").write_bytes(bytes(2**21))
while word == "gate" and not os.path.exists(os.environ["GATE"]): time.sleep(0.05)
print("the end")
"""


def command(*words, expect=0, **options):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False, **options)
    assert result.exit_code == expect, result.output
    return result


def document(*words, **options):
    return json.loads(command(*words, "--json", **options).stdout)


def listed(*filters):
    return [job["name"] for job in document("status", "--local", *filters)["local_jobs"]]


def enter(folder, patch):
    patch.setenv("XDG_CONFIG_HOME", str(folder / "home/.config"))
    patch.chdir(folder)
    (folder / "code").mkdir(exist_ok=True)
    (folder / "code/t.py").write_text(TRAIN)
    (folder / "code/s.yaml").write_text("grid: {x: [fine, crash]}")


def start(name, word, **options):
    return cuda_farm.Local().run("code/t.py", ["--x", word], name=name, detach=False, **options)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    with pytest.MonkeyPatch.context() as patch:
        enter(folder, patch)
        sweep = {"name": "half", "parameters": {"SweepFile": "code/s.yaml"}}
        jobs = {"half": cuda_farm.Local().run("code/t.py", **sweep)}
        jobs |= {word: start("baseline", word) for word in ("old", "new")}
        jobs["crash"] = start(jobs["old"].id[6:10], "crash")  # named as another's ID starts
        cuda_farm.Local().wait(*jobs.values())
    return folder, jobs


@pytest.fixture
def jobs(history, monkeypatch):
    enter(history[0], monkeypatch)
    return history[1]


@pytest.mark.long
def test_a_name_is_the_newest_run_of_that_name(jobs):
    for verb in ("follow", "logs", "ls", "get", "show"):
        assert document(verb, "baseline")["id"] == jobs["new"].id
    assert jobs["new"].id in command("cancel", "baseline").output
    assert jobs["new"].id in json.dumps(document("compare", "baseline", "half"))
    assert cuda_farm.Local().job("baseline").id == jobs["new"].id


@pytest.mark.long
def test_a_runs_folder_wins_over_a_name_and_that_over_the_start_of_an_id(jobs, history):
    local, word = cuda_farm.Local(), jobs["crash"].name
    assert local.job(word).id == jobs["crash"].id
    assert document("show", jobs["old"].id[6:13])["id"] == jobs["old"].id
    (folder := history[0] / "baseline").mkdir()
    assert local.job("baseline").id == jobs["new"].id
    folder.rmdir()
    folder.symlink_to(jobs["half"].output)
    found = local.job("baseline").id
    folder.unlink()
    assert found == jobs["half"].id


@pytest.mark.parametrize("verb", ["show", "wait", "rm", "logs"])
def test_a_wrong_name_gets_the_nearest_and_never_looks_for_credentials(jobs, monkeypatch, verb):
    monkeypatch.setattr("boto3.Session.client", lambda *_, **__: pytest.fail("It asked AWS."))
    assert "Did you mean 'baseline'?" in command(verb, "Basline", expect=1).output
    assert "no run has that name" in command(verb, "fa" * 7, expect=1).output


def test_status_filters_before_its_limit_and_shows_command_and_size(jobs, monkeypatch):
    monkeypatch.setattr(status_command, "ENDED_JOBS_SHOWN", 1)
    assert listed("--state", "partial") == listed("--name", "H*") == ["half"]
    assert listed("--state", "succeeded,partial", "--all") == ["baseline", "baseline", "half"]
    assert listed("--state", "running") == listed("--older-than", "1") == []
    assert listed("--since", "1h", "--state", "failed") == [jobs["crash"].name]
    assert re.search(
        r"succeeded .* 2\.0 MiB +python code/t.py --x new +baseline\n.* 1 older",
        command("status", "--local", "--name", "base*").output,
    )
    found = cuda_farm.Local().jobs(name="b*e", state="succeeded", since=timedelta(hours=1))
    assert [job.id for job in found] == [jobs["new"].id, jobs["old"].id]
    assert "Did you mean failed?" in command("status", "--state", "faild", expect=1).output


def test_wait_exits_as_run_would_with_a_line_for_each(jobs):
    crash = jobs["crash"].id
    assert command("wait", "baseline").output == f"baseline ({jobs['new'].id}): succeeded.\n"
    assert len(command("wait", "baseline", "half", expect=3).output.splitlines()) == 2
    ended = document("wait", "half", crash, "baseline", expect=1)["jobs"]
    assert [job["status"] for job in ended] == ["partial", "failed", "succeeded"]
    assert ended[0]["reason"] == jobs["half"].wait().reason


def test_lines_have_the_times_at_which_they_were_written(jobs):
    job = jobs["new"]
    lines = list(job.log_lines())
    assert job.started_at < lines[0].time < lines[-1].time <= job.ended_at + timedelta(seconds=1)
    end = next(line for line in lines if line.text == "the end")
    at, text = (
        command("logs", "baseline", "-t", "--since", end.time).output.split("\n")[0].split(" ", 1)
    )
    assert datetime.fromisoformat(at) == end.time
    assert text != lines[0].text
    assert command("logs", "baseline", "-f", "--tail", "1").output == f"{lines[-1].text}\n"
    for option in (["-t"], ["--since", "1h"]):
        refusal = command("logs", "baseline", "--trial", "main", *option, expect=1)
        assert "a trial's own log records no times" in refusal.output


def test_the_log_of_an_earlier_release_opens_and_claims_no_times(jobs):
    job, events = jobs["old"], find_local_job(jobs["old"].id)[0].events
    before = job.logs()
    events.write_text(re.sub(r', "at": [\d.]+', "", events.read_text()))
    assert job.logs() == before
    for options in ({"timestamps": True}, {"since": "1h"}):
        with pytest.raises(cuda_farm.FarmError, match="this log has no times"):
            job.logs(**options)


def test_times_are_typed_as_ages_dates_or_times_of_day():
    for typed, seconds in {"90s": 90, "10m": 600, "1h30m": 5400, "2 D": 172800}.items():
        assert moment_of(typed) == pytest.approx(time.time() - seconds, abs=30)
    assert moment_of("2020-01-02T03:00Z") == 1577934000
    soon = datetime.now().astimezone() + timedelta(minutes=5)
    assert moment_of(f"{soon:%H:%M}") == pytest.approx(soon.timestamp() - 86400, abs=3700)
    for typed in ("10", "yesterday", "25:00", "2999-01-01", "-5m"):
        with pytest.raises(cuda_farm.FarmError, match=f"--since {typed}: "):
            moment_of(typed)


def test_every_command_has_json_unless_it_only_acts():
    def commands(group):
        for name, each in group.commands.items():
            yield from commands(each) if hasattr(each, "commands") else [(name, each)]

    acts = {"init", "up", "down", "use", "export", "grant", "build", "cancel", "tensorboard"}
    acts |= {"add", "join", "remove", "leave", "authority"}
    lacking = {
        name for name, each in commands(main) if not any("--json" in p.opts for p in each.params)
    }
    assert lacking == acts


@pytest.mark.long
def test_a_running_job_is_followed_waited_for_and_not_removed(laptop, monkeypatch):
    enter(folder := laptop.home.parent, monkeypatch)
    monkeypatch.setattr(logs, "TRIAL_POLL_SECONDS", 0.1)
    options = {"env": {"GATE": folder / "open"}, "parameters": {"CheckpointSeconds": 0.2}}
    job = start("slow", "gate", exclude="open", **options)  # so that it sees the very file
    with laptop.running("cuda-farm", "logs", "slow", "-f", "--json", stderr=subprocess.PIPE) as log:
        seen = read_until(log, "word gate")
        own = job.log_lines(trial="main", follow=True)
        assert next(own).text == "word gate after nothing"
        assert "hasn't ended, so nothing was removed" in command("rm", "slow", expect=1).output
        assert "nothing to remove" in command("rm", "--older-than", "0").output
        assert "It goes on." in command("wait", "slow", "--timeout", "0", expect=124).output
        assert listed("--state", "running", "--since", "1s") == ["slow"]
        (folder / "open").touch()
        assert job.wait(60, download=False).succeeded
        texts = [json.loads(line)["text"] for line in (seen + log.stdout.read()).splitlines()]
        assert (log.wait(), texts) == (0, job.logs().splitlines())
    assert [line.text for line in own] == ["the end"]


@pytest.mark.long
def test_names_resume_and_feed_runs_and_rm_keeps_outputs_and_later_runs(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)
    local, first = cuda_farm.Local(), start("first", "one", output="out")
    first.wait()
    (second := start("second", "two", resume="first")).wait()
    (tmp_path / "job.yaml").write_text("run: code/t.py\ndata: first:word.txt\nargs: [read]")
    (reader := local.run("job.yaml")).wait()
    assert "data one" in reader.logs()

    asked = command("rm", "first", input="n\n", expect=1).output
    assert f"first ({first.id}): frees " in asked
    assert local.job("first").size() > 2**21
    assert 0 < document("rm", "first", "--yes")["freed_bytes"] < 2**20  # the large file has a twin
    assert (tmp_path / "out/earlier/1/trials/main/large.bin").stat().st_size == 2**21
    for words in (["show", first.id], ["run", "--local", "--resume", first.id]):
        assert "was removed with `cuda-farm rm`" in command(*words, expect=1).output
    with pytest.raises(cuda_farm.FarmError, match="was removed"):
        first.wait()
    assert "trials/main/word.txt" in [file.path for file in second.ls()]
    (third := start("third", "three", resume="second")).wait()
    assert "word three after two" in third.logs()

    shutil.rmtree(tmp_path / "out/trials")
    said = command("rm", "out", "--yes").output
    assert re.search(
        r"third .*\n  Its output folder lacks 4 files: the store may hold the only", said
    )
    assert list(tmp_path.glob("out/.cuda-farm/local-*")) == []
    assert "It was removed" in command("show", "out").output
    assert "can't be continued" in command("run", "--local", "--resume", "out", expect=1).output

    assert "nothing to remove" in command("rm", "--older-than", "40").output
    shutil.rmtree(find_local_job(reader.id)[0].path)  # as after 30 days
    assert local.job("t.py").output.parent == tmp_path / "runs"
    for path in tmp_path.glob("runs/*/.cuda-farm/**/*"):
        os.utime(path, (0, time.time() - 41 * 86400))
    assert [run.id for run in local.remove(older_than=40, yes=True).runs] == [reader.id]
