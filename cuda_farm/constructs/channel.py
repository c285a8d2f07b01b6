"""The farm's conda channel: a prefix of the bucket, made valid at deployment."""

import re
from pathlib import Path

from aws_cdk import CustomResource, Duration, RemovalPolicy
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from cuda_farm.config.names import CHANNEL_PREFIX, CHANNELS_PREFIX
from cuda_farm.constructs.bucket import FarmBucket

INITIALIZER_SOURCE = Path(__file__).with_name("channel_initializer.py")
INDEX_KEY = f"{CHANNEL_PREFIX}/noarch/repodata.json"
_READ = ["s3:GetObject", "s3:ListBucket"]


def initializer_code() -> str:
    """Without its opening docstring and comments, as a template holds only 50 KiB."""
    code = INITIALIZER_SOURCE.read_text("utf-8").split('"""', 2)[2].lstrip()
    return re.sub(r"(?m)^ *#.*\n|  # .*", "", code)


class CondaChannel(Construct):
    """Whoever can publish here can run code in every job that names a conda package."""

    def __init__(self, scope: Construct, id: str, *, bucket: FarmBucket) -> None:
        super().__init__(scope, id)
        self._bucket = bucket
        self.url = f"s3://{bucket.name}/{CHANNEL_PREFIX}"
        self.resource = CustomResource(
            self,
            "Resource",
            resource_type="Custom::CondaChannel",
            service_token=self._create_initializer().attr_arn,
            service_timeout=Duration.minutes(10),
            properties={"Bucket": bucket.name, "Key": INDEX_KEY},
        )

    def grant_read(self, policy: iam.PolicyDocument) -> None:
        self._grant(policy, "ReadCondaChannel", _READ)

    def grant_publish(self, policy: iam.PolicyDocument) -> None:
        self._grant(policy, "PublishToCondaChannel", [*_READ, "s3:PutObject", "s3:DeleteObject"])

    def _grant(self, policy: iam.PolicyDocument, sid: str, actions: list[str]) -> None:
        policy.add_statements(
            self._bucket.allow(sid, actions, keys=f"{CHANNELS_PREFIX}/*", on_bucket=True)
        )

    def _create_initializer(self) -> lambda_.CfnFunction:
        # A log group of our own goes with the stack; the one that Lambda makes would stay.
        log_group = logs.CfnLogGroup(self, "Logs", retention_in_days=30)
        log_group.apply_removal_policy(RemovalPolicy.DESTROY)
        policy = iam.PolicyDocument(
            statements=[
                self._bucket.allow("WriteIndex", ["s3:PutObject"], keys=INDEX_KEY),
                iam.PolicyStatement(
                    sid="WriteLogs",
                    actions=["logs:CreateLogStream", "logs:PutLogEvents"],
                    resources=[log_group.attr_arn],
                ),
            ]
        )
        role = iam.Role(
            self,
            "Role",
            assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"),
            inline_policies={"Initializer": policy},
        )
        return lambda_.CfnFunction(
            self,
            "Initializer",
            description="Gives the farm's conda channel an empty index, if it has none.",
            runtime="python3.14",
            handler="index.handler",
            code=lambda_.CfnFunction.CodeProperty(zip_file=initializer_code()),
            role=role.role_arn,
            timeout=300,
            logging_config=lambda_.CfnFunction.LoggingConfigProperty(log_group=log_group.ref),
        )
