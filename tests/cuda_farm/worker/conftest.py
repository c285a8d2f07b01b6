import uuid

import pytest

from tests.rehearsal.aws import ADMIN
from tests.rehearsal.flaky import FlakyDoor
from tests.rehearsal.worker.fake_nvml import HAS_COMPILER, fake_gpus
from tests.rehearsal.workstation import credential_variables


@pytest.fixture
def gpus(tmp_path):
    if not HAS_COMPILER:
        pytest.skip("the fake NVML needs a C compiler")
    return lambda *cards, folder="nvml": fake_gpus(tmp_path / folder, *cards)


class Bucket:
    """A queue's bucket in the emulator, behind a door that a test can close."""

    def __init__(self, cloud, door):
        self.name, self.door, self.s3 = f"b-{uuid.uuid4().hex}", door, cloud.client("s3")
        self.s3.create_bucket(
            Bucket=self.name, CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
        )
        keys = {name: value for name, value in credential_variables(ADMIN).items() if value}
        self._env = cloud.environment | keys | {"AWS_ENDPOINT_URL": door.url}

    def job(self, job_id="job-1"):
        """What the worker agent would export."""
        place = {"DEADLINE_JA_S3_BUCKET": self.name, "DEADLINE_JA_ROOT_PREFIX": "Root"}
        return self._env | place | {"DEADLINE_JOB_ID": job_id}

    def keys(self, folder, job_id="job-1"):
        prefix = f"Root/Checkpoints/{job_id}/{folder}/"
        listing = self.s3.list_objects_v2(Bucket=self.name, Prefix=prefix)
        return [item["Key"] for item in listing.get("Contents", [])]


@pytest.fixture
def bucket(cloud):
    with FlakyDoor(cloud.aws) as door:
        yield Bucket(cloud, door)
