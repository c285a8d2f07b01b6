"""Checks what the worker runtime would refuse, before a worker is paid to find it."""

import os
import subprocess
import sys
import tempfile
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.core.data_listing import list_data
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.image_names import PASSWORD, USERNAME
from cuda_farm.core.own_program import REFUSED
from cuda_farm.core.secrets.manager import not_allowed, region_of
from cuda_farm.farm.account import is_denied
from cuda_farm.farm.fleets import Fleet
from cuda_farm.farm.queue import Queue
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.bundle import Bundle
from cuda_farm.jobs.planning.data_source import is_in_s3
from cuda_farm.spec.batch_job import BatchJob
from cuda_farm.spec.run_spec import RunSpec

# Of a card's nominal memory, what a program finds free.
USABLE_SHARE = 0.915
WORKER_ARCHITECTURE = "amd64"
NO_SUCH_STAGE = "cuda-farm-access-check"


def run_own_checks(bundle: Bundle, values: dict[str, Any]) -> None:
    """Runs scripts/preflight*.py, unless that would run a stranger's code on this machine."""
    for script in bundle.folder.glob("scripts/preflight*.py") if bundle.is_trusted else ():
        arguments = [f"{name}={value}" for name, value in values.items()]
        command = [sys.executable, "-B", "-X", "utf8", str(script), *arguments]
        result = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        if result.returncode == REFUSED:  # a check that can't run here is left to the worker
            raise FarmError(result.stdout.splitlines()[-1])


def gpu_request(
    spec: RunSpec, fleets: list[Fleet], *, gpus: int | None, gpu_memory_gib: float | None
) -> tuple[int | None, float | None]:
    """The GPU options, raised to what the ranks and the trials need."""
    if spec.device == "cpu":
        if gpus is None and not gpu_memory_gib and any(not fleet.gpus for fleet in fleets):
            return 0, None
        return gpus, gpu_memory_gib
    if gpus is not None and gpus < spec.ranks:
        raise FarmError(
            f"--ranks {spec.ranks} needs a GPU for each rank, and --gpus is {gpus}. Make them "
            "equal or, for a job that needs no GPU, pass --gpus 0."
        )
    nominal = round(spec.gpu_memory_per_trial_gib / USABLE_SHARE, 1)
    for_ranks = spec.ranks if spec.ranks > 1 else None
    return gpus or for_ranks, max(gpu_memory_gib or 0, nominal) or None


def why_more_was_asked(spec: RunSpec, fleets: list[Fleet]) -> str:
    has_cpu_fleet = any(not fleet.gpus for fleet in fleets)
    reasons = ["For a job that needs no GPU, pass --gpus 0."] if has_cpu_fleet else []
    if spec.ranks > 1:
        reasons += [f"--ranks {spec.ranks} needs a GPU for each rank, unless you pass --gpus 0."]
    if gib := spec.gpu_memory_per_trial_gib:
        reasons += [f"--trial-gpu-memory {gib:g} must fit in what a card has free."]
    reasons = [] if spec.device == "cpu" else reasons
    if (job := BatchJob.from_text(spec.batch_job)) and job.demands:
        reasons += [
            f"{spec.command[1]} asks for these: {job.demands}. To ask for less, pass --gpus N, "
            "-p CoresPerTrial=N or -p RamPerTrialGiB=N."
        ]
    return "".join(f"{reason}\n" for reason in reasons)


def check_access(spec: RunSpec, queue: Queue) -> None:
    """Tries the data and the secrets with the role that the job will have."""
    for uri in filter(is_in_s3, (spec.data_uri, *spec.named_data.values())):
        list_data(queue.role_client("s3"), str(uri), at_most=1)
    for variable, name in spec.secrets.items():
        client = queue.role_client("secretsmanager", region=region_of(name))
        try:
            # A version that doesn't exist, so that the value never comes to this machine.
            client.get_secret_value(SecretId=name, VersionStage=NO_SUCH_STAGE)
        except ClientError as error:
            if is_denied(error):
                raise not_allowed(variable) from None


def check_image(spec: RunSpec, queue: Queue, emit: Emit) -> str:
    """Returns its digest, if it could be checked. A secret never comes to this machine."""
    if not spec.image or spec.secrets.keys() & {USERNAME, PASSWORD} or os.name == "nt":
        return ""
    from cuda_farm.core.conda_tools import conda_tool  # these need fcntl
    from cuda_farm.core.registry import CRANE, Registry

    def ecr(region: str) -> Any:
        return queue.role_client("ecr", region=region)

    try:
        conda_tool(CRANE)
    except FarmError as error:
        emit(Notice(f"Only the worker will check {spec.image}. {error}", is_warning=True))
        return ""
    with tempfile.TemporaryDirectory() as empty:  # a worker has none of this user's logins
        own = {
            name: value for name, value in os.environ.items() if name not in (USERNAME, PASSWORD)
        }
        try:
            registry = Registry(
                spec.image,
                own | {"DOCKER_CONFIG": empty, "HOME": empty} | dict(spec.variables),
                ecr,
            )
            pinned = registry.pinned(WORKER_ARCHITECTURE)
            registry.check_platform(pinned, WORKER_ARCHITECTURE)
        except Unreachable as error:
            emit(Notice(f"Only the worker will check the image, as {error}", is_warning=True))
            return ""
    return pinned.partition("@")[2]
