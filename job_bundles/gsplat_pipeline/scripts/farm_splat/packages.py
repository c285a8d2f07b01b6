"""Which conda packages the Train step needs on a worker, and where they come from."""

import json
import os
import subprocess

from cuda_farm.core.aws import DENIED, client, error_code, read_object
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.core.layout import CHANNEL_PREFIX

_COMMON = "pip numpy pillow scipy jaxtyping packaging rich"
FOR_CPU = f"python=3.12 pytorch=2.13 {_COMMON}"
# Python and PyTorch are those that this gsplat was compiled for.
FOR_CUDA = f"python>=3.11 gsplat=1.5.3 pytorch[build=cuda*] {_COMMON}"
_HAS = "import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))"


def packages_to_install(parameters: dict[str, str]) -> list[str]:
    """None for a local run, or if CondaPackages has already brought the trainer."""
    if "DEADLINE_WORKER_ID" not in os.environ:
        return []
    if parameters["TrainerPackages"].strip().lower() != "auto":
        return parameters["TrainerPackages"].split()
    if not subprocess.call([os.environ["CUDA_FARM_JOB_PYTHON"], "-c", _HAS, parameters["Trainer"]]):
        return []
    if parameters["Trainer"] == "nerfstudio":
        return [*FOR_CUDA.split(), "nerfstudio=1.1.5"]
    return (FOR_CPU if parameters["Device"] == "cpu" else FOR_CUDA).split()


def farm_channels() -> list[str]:
    """The farm's own, unless someone else deployed the farm and it has none."""
    has_one = _index("noarch") is not None
    return [f"s3://{os.environ['DEADLINE_JA_S3_BUCKET']}/{CHANNEL_PREFIX}"] if has_one else []


def check_channel(parameters: dict[str, str]) -> None:
    """conda-forge's nerfstudio can't export with a current PyTorch, so it must be our build."""
    is_chosen_here = parameters["TrainerPackages"].strip().lower() == "auto"
    if is_chosen_here and "nerfstudio=1.1.5" in packages_to_install(parameters):
        records = json.loads(_index("linux-64") or "{}").get("packages.conda", {}).values()
        if not any(record["name"] == "nerfstudio" for record in records):
            raise FarmError(
                "Trainer = nerfstudio: the farm's channel doesn't have it yet. Run `cuda-farm "
                "build gsplat` and `cuda-farm build nerfstudio`, or use Trainer=gsplat."
            )


def _index(subdir: str) -> bytes | None:
    bucket, key = os.environ["DEADLINE_JA_S3_BUCKET"], f"{CHANNEL_PREFIX}/{subdir}/repodata.json"
    try:
        return read_object(client("s3"), bucket, key)
    except Unreachable as error:
        if error_code(error.__cause__) in DENIED:  # a queue that has no channel of ours
            return None
        raise
