"""Plans a batch script as `cuda-farm run` does, and hands the result to the runtime."""

import textwrap
from dataclasses import replace

from cuda_farm.spec.batch_job import BatchJob
from tests.cuda_farm.worker.jobs import Job
from tests.plans import plan

_PLANNED = ("Command", "BatchJob", "Variables", "SweepFile", "Workers", "Nodes", "WorkDir")


def planned(folder, text, *, file="job.sbatch", **keywords):
    (folder / file).write_bytes(text if isinstance(text, bytes) else whole(text).encode())
    return plan(str(folder / file), folder=folder, **keywords)


def whole(text):
    text = textwrap.dedent(text).lstrip("\n")
    return text if text.startswith("#!") else f"#!/bin/bash\n{text}\n"


def asked_in(made):
    return BatchJob.from_text(made["BatchJob"])


def running(job, text, **keywords):
    """Makes `job` run that script."""
    made = planned(job.code, text, **keywords)
    job.parameters |= {name: made[name] for name in _PLANNED}
    job.env["HOME"] = str(job.folder)  # which has no .bashrc
    return job


def batch_job(folder, text, python="", *, env=None, **keywords):
    """`python` becomes train.py."""
    return running(Job(folder, python, env=env), text, **keywords)


def with_changes(job, **changes):
    """For times that are shorter than Slurm's least, which is a minute."""
    asked = BatchJob.from_text(job.parameters["BatchJob"])
    job.parameters["BatchJob"] = replace(asked, **changes).to_text()
    return job


def lines_of(job, start):
    return sorted(line for line in job.log.splitlines() if line.startswith(start))
