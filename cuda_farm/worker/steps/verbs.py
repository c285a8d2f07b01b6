"""A pipeline's last step, and what a client asks of the runtime to tell if a step can be reused."""

import json
import os
import sys
from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.errors import ServiceError
from cuda_farm.core.layout import RUN_VARIABLE, STEP_MARK
from cuda_farm.spec.at_home import AtHome
from cuda_farm.spec.run_spec import RunSpec


def close(plan_file: Path, output_dir: Path) -> int:
    from cuda_farm.report.outcome import pass_on_outcome
    from cuda_farm.report.steps.closing import close_pipeline
    from cuda_farm.store.pipeline import Pipeline
    from cuda_farm.store.retry import with_retries
    from cuda_farm.store.run import home_of_this_task

    is_on_farm, home = "DEADLINE_JA_S3_BUCKET" in os.environ, home_of_this_task(output_dir)
    job_id = os.environ["DEADLINE_JOB_ID" if is_on_farm else RUN_VARIABLE]
    plan, folder = json.loads(plan_file.read_bytes()), None if is_on_farm else output_dir
    try:
        summary, lines = with_retries(
            lambda: close_pipeline(Pipeline.begin(home, job_id, plan), folder), what="the report"
        )
    except ServiceError as error:
        say(f"openjd_fail: The steps' results can't be read: {error}")
        return os.EX_TEMPFAIL  # from this step, 1 says that the job has failed for good
    say("\n".join([f"{STEP_MARK}by step", *lines]))
    return pass_on_outcome(summary)


def tell_versions() -> int:
    """Those of a local step's environment, whose parameters come on standard input."""
    from cuda_farm.worker.environments.preparation import environment_versions

    parameters = json.load(sys.stdin)
    spec, home = RunSpec.from_parameters(parameters), AtHome.from_parameters(parameters)
    versions = environment_versions(spec, home, agree=lambda _, find: find(), is_on_farm=False)
    print(json.dumps(versions))
    return 0
