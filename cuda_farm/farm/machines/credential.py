"""The one file that a machine needs to join: who it is, and what its fleet expects of it."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from cryptography import x509
from pydantic import BaseModel, Field

from cuda_farm.core.errors import FarmError

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{1,39}"
MAX_BYTES = 2**16


class Credential(BaseModel):
    """Its text ends up in files that root reads, so all of that is held to a pattern."""

    format: Literal[1] = 1
    name: Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
    fleet: Annotated[str, Field(pattern="^[a-z0-9]+$")]
    region: Annotated[str, Field(pattern="^[a-z0-9-]+$")]
    farm_id: Annotated[str, Field(pattern="^farm-[0-9a-f]{32}$")]
    fleet_id: Annotated[str, Field(pattern="^fleet-[0-9a-f]{32}$")]
    gpus: int
    gpu_memory_gib: float
    vcpus: int
    ram_mib: int
    # What max_workers left for this machine when the file was made. Earlier releases didn't say.
    room_for_workers: int | None = None
    role_arn: str
    profile_arn: str
    trust_anchor_arn: str
    certificate: str
    private_key: str


def read_credential(path: Path, *, may_have_expired: bool = False) -> Credential:
    try:
        with path.open("rb") as file:
            credential = Credential.model_validate_json(file.read(MAX_BYTES))
        expiry = x509.load_pem_x509_certificate(credential.certificate.encode()).not_valid_after_utc
    except OSError as error:
        raise FarmError(f"{path}: can't be read ({error.strerror}). Check the path.") from None
    except ValueError:  # whose own message would show the key
        raise FarmError(
            f"{path}: not a machine's credential, or a later cuda-farm made it. Copy the file that "
            "`cuda-farm machine add` wrote, unchanged."
        ) from None
    if expiry < datetime.now(UTC) and not may_have_expired:
        raise FarmError(
            f"{path}: expired on {expiry:%Y-%m-%d}. Make a new one with: cuda-farm machine add "
            f"{credential.name} --fleet {credential.fleet} --renew"
        )
    return credential
