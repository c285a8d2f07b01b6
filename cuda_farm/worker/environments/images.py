"""Keeps container images on a worker, each unpacked once under its digest."""

import platform
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from cuda_farm.core.cache import CacheEntry
from cuda_farm.core.conda_tools import conda_tool
from cuda_farm.core.console import duration, say
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.image_names import PASSWORD, is_on_loopback
from cuda_farm.core.registry import Registry
from cuda_farm.store.retry import with_retries
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.environments.installer import run_installer

Answer = TypeVar("Answer")

REGISTRY_SECONDS = 60
APPTAINER = ["apptainer 1.4.*"]
ADVICE = (
    "Without --image, the job can install its packages from a uv.lock, pyproject.toml or "
    "environment.yml."
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_NEW_USER_NAMESPACE = 0x10000000

# Returns the run's stored value for a name. The first task to ask stores the function's result.
Agree = Callable[[str, Callable[[], str]], str]


def apptainer() -> Path:
    if sys.platform != "linux":
        raise FarmError(f"An image needs Linux. Run the job on the farm. {ADVICE}")
    # In a process of its own, as one with threads can't enter a namespace.
    attempt = f"import ctypes; exit(ctypes.CDLL(None).unshare({_NEW_USER_NAMESPACE}))"
    if subprocess.run([sys.executable, "-I", "-c", attempt], check=False).returncode:
        raise no_user_namespaces()
    return conda_tool(APPTAINER, "Apptainer") / "bin" / "apptainer"


def no_user_namespaces() -> FarmError:
    return FarmError(
        "This host forbids user namespaces, which Apptainer needs to run an image without root. "
        "Allow them, as with `sysctl -w user.max_user_namespaces=15000` in the fleet's "
        f"host_script or, on Ubuntu, `kernel.apparmor_restrict_unprivileged_userns=0`. {ADVICE}"
    )


def pinned_name(reference: str, base: Environment, *, agree: Agree) -> str:
    """With its digest. A tag may move, so `agree` makes all tasks use what the first one saw."""

    def find() -> str:
        return Registry(reference, base.variables, _ecr_client).pinned(_architecture())

    return _retrying(lambda: agree("image", find))


def _architecture() -> str:
    return _ARCHITECTURES.get(platform.machine(), "amd64")


def pull(reference: str, base: Environment, *, program: Path, agree: Agree) -> tuple[str, Path]:
    """Returns its name with the digest, and its folder."""
    pinned = pinned_name(reference, base, agree=agree)
    with CacheEntry("images", pinned.partition("@")[2].encode()) as entry:
        folder = entry.folder / "image"
        if entry.is_complete:
            say(f"Reusing this worker's copy of {pinned}.")
            return pinned, folder
        registry = _retrying(lambda: Registry(reference, base.variables, _ecr_client))
        _retrying(lambda: registry.check_platform(pinned, _architecture()))
        say(f"Pulling {pinned}, once for this worker.")
        started = time.monotonic()
        entry.clear()
        own = {"APPTAINER_TMPDIR": str(entry.folder), "APPTAINER_DISABLE_CACHE": "1"}
        secrets = [*filter(None, [registry.login.get(PASSWORD)]), *base.secrets]
        # A folder, since an image file needs FUSE. --fix-perms lets its owner remove it.
        command = [str(program), "--silent", "build", "--sandbox", "--fix-perms"]
        command += ["--no-https"] if is_on_loopback(reference) else []
        run_installer(
            [*command, str(folder), f"docker://{pinned}"],
            replace(base.with_variables(own | registry.login), secrets=secrets),
            cwd=entry.folder,
            failure=f"Image = {reference}: Apptainer couldn't pull it.",
            lock=entry.lock,
        )
        entry.mark_complete()
        say(f"Pulled it in {duration(time.monotonic() - started)}.")
        return pinned, folder


def _retrying(ask: Callable[[], Answer]) -> Answer:
    """Gives up with a FarmError: a mistyped host looks like an outage on every worker."""
    give_up_at = time.monotonic() + REGISTRY_SECONDS
    try:
        return with_retries(
            ask, what="the job", service="The registry", until=lambda: time.monotonic() > give_up_at
        )
    except Unreachable as error:
        raise FarmError(f"The image can't be pulled: {error}") from None


def _ecr_client(region: str) -> Any:
    from cuda_farm.core.aws import client  # boto3 is slow to import

    return client("ecr", region)
