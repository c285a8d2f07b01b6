"""The handler, against the emulated S3 and a server that stands for CloudFormation's address."""

import json
import uuid

import pytest

from cuda_farm.constructs import channel_initializer
from cuda_farm.constructs.channel import INDEX_KEY
from tests.rehearsal.aws import ADMIN
from tests.rehearsal.loopback import LoopbackServer
from tests.rehearsal.workstation import credential_variables


class Invoker:
    def __init__(self, cloud, monkeypatch):
        self.cloud, self.monkeypatch = cloud, monkeypatch
        self.answers, self.statuses = [], []

    def receive(self, request):
        self.answers.append(request)
        return self.statuses.pop(0) if self.statuses else 200, {}, b""

    def __call__(self, bucket, kind="Create", *, credentials=ADMIN, s3_url=None, **event):
        variables = self.cloud.environment | credential_variables(credentials)
        for name, value in (variables | {"AWS_ENDPOINT_URL_S3": s3_url}).items():
            if value:
                self.monkeypatch.setenv(name, value)
        self.monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
        with LoopbackServer(self.receive) as server:
            request = {
                "RequestType": kind,
                "ResponseURL": server.url,
                "StackId": "stack",
                "RequestId": "request",
                "LogicalResourceId": "Channel",
                "ResourceProperties": {"Bucket": bucket, "Key": INDEX_KEY},
            }
            channel_initializer.handler(request | event, None)
        return json.loads(self.answers[-1].body)


@pytest.fixture
def invoke(cloud, monkeypatch):
    monkeypatch.setattr(channel_initializer, "RETRY_PAUSES", (0, 0))
    return Invoker(cloud, monkeypatch)


@pytest.fixture
def s3(cloud):
    return cloud.client("s3")


@pytest.fixture
def bucket(s3):
    name = f"bucket-{uuid.uuid4().hex}"
    s3.create_bucket(Bucket=name, CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    return name


def contents(s3, bucket):
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket=bucket).get("Contents", [])]
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def test_it_writes_one_empty_index(invoke, s3, bucket):
    assert invoke(bucket) == {
        "Status": "SUCCESS",
        "Reason": "",
        "PhysicalResourceId": "conda-channel",
        "StackId": "stack",
        "RequestId": "request",
        "LogicalResourceId": "Channel",
    }
    assert (invoke.answers[0].method, invoke.answers[0].headers["Content-Type"]) == ("PUT", "")
    [(key, index)] = contents(s3, bucket).items()
    assert key == "Conda/Default/noarch/repodata.json"
    assert json.loads(index) == {"info": {"subdir": "noarch"}, "packages": {}, "packages.conda": {}}


@pytest.mark.parametrize("kind", ["Create", "Update", "Delete"])
def test_it_never_overwrites_or_deletes(invoke, s3, bucket, kind):
    s3.put_object(Bucket=bucket, Key=INDEX_KEY, Body=b"mine")
    answer = invoke(bucket, kind, PhysicalResourceId="earlier")
    assert (answer["Status"], answer["PhysicalResourceId"]) == ("SUCCESS", "earlier")
    assert contents(s3, bucket) == {INDEX_KEY: b"mine"}


def test_a_missing_bucket_is_named_and_does_not_block_the_rollback(invoke):
    answer = invoke("absent-bucket")
    assert answer["Status"] == "FAILED"
    assert answer["Reason"].startswith("The bucket absent-bucket doesn't exist.")
    assert invoke("absent-bucket", "Delete")["Status"] == "SUCCESS"


def test_a_denied_write_is_named(invoke, cloud, bucket):
    answer = invoke(bucket, credentials=cloud.aws.create_user("reader", allow=["s3:GetObject"]))
    assert answer["Status"] == "FAILED"
    assert answer["Reason"].startswith(f"Access to s3://{bucket}/{INDEX_KEY} was denied.")


@pytest.mark.parametrize(
    ("status", "code"), [(403, "AccessDenied"), (409, "ConditionalRequestConflict")]
)
def test_a_passing_refusal_is_retried(invoke, status, code):
    replies = [(status, {}, f"<Error><Code>{code}</Code></Error>".encode()), (200, {}, b"")]
    with LoopbackServer(lambda request: replies.pop(0)) as s3:
        assert invoke("abc", s3_url=s3.url)["Status"] == "SUCCESS"
    assert replies == []


def test_it_answers_when_s3_hangs_up_or_the_event_is_malformed(invoke):
    with LoopbackServer(lambda request: None) as s3:
        assert "ConnectionClosedError" in invoke("abc", s3_url=s3.url)["Reason"]
    assert invoke("abc", ResourceProperties={})["Status"] == "FAILED"


def test_the_answer_is_sent_again_until_it_arrives(invoke, bucket):
    invoke.statuses = [503]
    assert invoke(bucket)["Status"] == "SUCCESS"
    assert len(invoke.answers) == 2
