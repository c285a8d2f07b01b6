"""Compares an interrupted job with a plain run of its command, which knows nothing of the hooks."""

import json
import re
import shlex
import subprocess

import psutil

from tests.hooks.trainings import WAIT_SECONDS, Start, finish, interrupt, weights

KILL = "SIGKILL of everything"


def quoted(value):
    return shlex.quote(json.dumps(value))


def plain_run(job):
    """Returns its output, and the folder that it ran in."""
    (folder := job.folder / "plain").mkdir()
    _, script, *arguments = shlex.split(job.parameters["Command"])
    ranks = job.parameters.get("Ranks")
    launcher = (
        f"-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node={ranks}"
    )
    done = subprocess.run(
        [job.python, *(launcher.split() if ranks else ()), job.code / script, *arguments],
        cwd=folder,
        env=job.env,
        capture_output=True,
        text=True,
        timeout=WAIT_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, folder


def stop_at(job, step, *, fold=0):
    """Gives notice during that step, and readies the job's resume."""
    with Start(job) as start:
        start.until(lambda: max(start.steps(f"fold {fold} "), default=0) >= step, f"step {step}")
        start.strike("SIGTERM")
    job.resumed()
    return start


def signal_every_rank(job, *, after_steps):
    """As someone else would, with no notice from the runtime. Returns once the ranks have gone."""
    with Start(job) as start:
        start.until(lambda: len(start.steps()) >= after_steps, f"{after_steps} steps")
        script = job.parameters["Command"].split()[1]
        family = psutil.Process(start.process.pid).children(recursive=True)
        mine = [p for p in family if any(word.endswith(script) for word in p.cmdline())]
        ranks = [p for p in mine if "torch.distributed.run" not in p.cmdline()]
        assert len(ranks) == 2, [p.cmdline() for p in family]
        for rank in ranks:
            rank.terminate()
        assert not psutil.wait_procs(ranks, timeout=60)[1], start.log
        start.process.terminate()
        start.wait()
    job.resumed()
    return start


def assert_exact(job, *blows):
    """Each blow is KILL, or the step of a notice, or its fold and step. Returns all the starts."""
    starts = []
    for blow in blows:
        if blow == KILL:
            starts.append(interrupt(job, KILL, after_steps=2))
        else:
            fold, step = blow if isinstance(blow, tuple) else (0, blow)
            starts.append(stop_at(job, step, fold=fold))
    starts.append(finish(job))
    for blow, before, after in zip(blows, starts, starts[1:], strict=False):
        assert " continues from " in after.log, after.log
        if blow != KILL:
            assert after.steps()[0] == before.steps()[-1] + 1, before.log + after.log
    output, _ = plain_run(job)
    assert results(starts[-1].log) == results(output), starts[-1].log
    assert weights(starts[-1].log) == weights(output)
    return starts


def results(log):
    found = re.findall(r"\bresult (\d.*)", log)
    assert found, log
    return found


def files(folder):
    """TensorBoard starts a new file of events at each start."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".log")
    return {re.sub(r"tfevents.*", "", str(path.relative_to(folder))) for path in paths}
