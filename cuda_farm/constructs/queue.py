"""A queue, and the role that its jobs run under."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import jsii
from aws_cdk import Aws
from aws_cdk import aws_deadline as deadline
from aws_cdk import aws_iam as iam
from constructs import Construct

from cuda_farm.config.names import CHECKPOINTS_PREFIX, JOB_USER
from cuda_farm.constructs.bucket import FarmBucket, s3_arn
from cuda_farm.constructs.roles import CREDENTIALS_SERVICE, SERVICE, farm_logs_arn, trust
from cuda_farm.core.image_names import in_ecr

CONDA_ENVIRONMENT = Path(__file__).with_name("conda_environment.yaml")
OWN_CONDA_ENVIRONMENT = Path(__file__).with_name("own_conda_environment.yaml")
OWN_CONDA_SCRIPT = Path(__file__).with_name("own_conda_script.py")
SOFTWARE_ACCESS_POINTS = "arn:aws:s3:*:*:accesspoint/deadline-software-*"


@jsii.implements(iam.IGrantable)
class Queue(Construct):
    """Every job on the queue, and everyone who may submit to it, gets all of `policy`."""

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        farm: deadline.CfnFarm,
        name: str,
        description: str,
        bucket: FarmBucket,
        attachments_prefix: str,
    ) -> None:
        super().__init__(scope, id)
        self._bucket = bucket
        self.policy = iam.PolicyDocument(
            statements=[
                # Listing covers the whole bucket: without it, S3 reports a missing file as denied.
                bucket.allow(
                    "JobAttachments",
                    ["s3:GetObject", "s3:PutObject", "s3:ListBucket", "s3:GetBucketLocation"],
                    keys=f"{attachments_prefix}/*",
                    on_bucket=True,
                ),
                iam.PolicyStatement(
                    sid="ReadJobLogs",
                    actions=["logs:GetLogEvents"],
                    resources=[farm_logs_arn(farm)],
                ),
                # The `deadline-cloud` channel lies behind access points in accounts of AWS's own,
                # so only the conditions can narrow this.
                iam.PolicyStatement(
                    sid="ReadDeadlineCloudChannel",
                    actions=["s3:GetObject", "s3:ListBucket"],
                    resources=["*"],
                    conditions={
                        "ArnLike": {"s3:DataAccessPointArn": SOFTWARE_ACCESS_POINTS},
                        "StringEquals": {"s3:AccessPointNetworkOrigin": "VPC"},
                    },
                ),
            ]
        )
        self.role = iam.Role(
            self,
            "Role",
            assumed_by=trust(SERVICE, CREDENTIALS_SERVICE, farm=farm),
            inline_policies={"Queue": self.policy},
        )
        self.resource = deadline.CfnQueue(
            self,
            "Resource",
            farm_id=farm.attr_farm_id,
            display_name=name,
            description=description,
            role_arn=self.role.role_arn,
            job_attachment_settings=deadline.CfnQueue.JobAttachmentSettingsProperty(
                s3_bucket_name=bucket.name, root_prefix=attachments_prefix
            ),
        )

    @property
    def grant_principal(self) -> iam.IPrincipal:
        """So that `table.grant_read_data(queue)` lets the queue's jobs read the table."""
        return self.role

    def add_conda_environment(
        self, *, channels: str, for_own_machines: bool = False
    ) -> deadline.CfnQueueEnvironment:
        """`channels` is separated by spaces, and holds no quote or backslash."""
        template = CONDA_ENVIRONMENT.read_text("utf-8").replace("CHANNELS", f'"{channels}"')
        if for_own_machines:  # the same parameters, so that a job can go to either queue
            start, end = template.index("specificationVersion"), template.index("environment:")
            script = textwrap.indent(OWN_CONDA_SCRIPT.read_text("utf-8"), " " * 8)
            template = template[start:end] + OWN_CONDA_ENVIRONMENT.read_text("utf-8") + script
        return deadline.CfnQueueEnvironment(
            self,
            "CondaEnvironment",
            farm_id=self.resource.farm_id,
            queue_id=self.resource.attr_queue_id,
            priority=1,
            template_type="YAML",
            template=template,
        )

    def name_job_user(self) -> None:
        """The service requires one for own machines. Each worker there has its own in its place."""
        self.resource.job_run_as_user = deadline.CfnQueue.JobRunAsUserProperty(
            run_as="QUEUE_CONFIGURED_USER",
            posix=deadline.CfnQueue.PosixUserProperty(user=JOB_USER, group=JOB_USER),
        )

    def grant_prune_checkpoints(self) -> None:
        self.policy.add_statements(
            self._bucket.allow(
                "PruneCheckpoints",
                ["s3:DeleteObject", "s3:AbortMultipartUpload"],
                keys=f"{CHECKPOINTS_PREFIX}/*",
            )
        )

    def grant_read_data(self, paths: Sequence[str]) -> None:
        """Each path is `bucket`, `bucket/folder` or `bucket/file`, in any account."""
        keys_by_bucket: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            bucket, _, key = path.partition("/")
            keys_by_bucket[bucket].append(key)
        for bucket, keys in keys_by_bucket.items():
            # With the slash, or `scans` would also open `scans-private`.
            folders = [f"{key}/*" for key in keys]
            readable = [*keys, *folders] if all(keys) else ["*"]
            self.policy.add_statements(
                iam.PolicyStatement(
                    actions=["s3:GetObject"],
                    resources=[s3_arn(f"{bucket}/{pattern}") for pattern in readable],
                ),
                iam.PolicyStatement(
                    actions=["s3:ListBucket"],
                    resources=[s3_arn(bucket)],
                    conditions={"StringLike": {"s3:prefix": folders}} if all(keys) else None,
                ),
            )

    def grant_read_secrets(self, secrets: Sequence[str]) -> None:
        """Each secret is an ARN, or a name in the farm's account and region."""
        here = f"arn:{Aws.PARTITION}:secretsmanager:{Aws.REGION}:{Aws.ACCOUNT_ID}:secret"
        # Secrets Manager ends each ARN with six random characters, which a typed ARN may lack.
        complete = [secret for secret in secrets if secret.startswith("arn:")]
        stems = [secret if secret in complete else f"{here}:{secret}" for secret in secrets]
        if secrets:
            self.policy.add_statements(
                iam.PolicyStatement(
                    sid="ReadSecrets",
                    actions=["secretsmanager:GetSecretValue"],
                    resources=[*complete, *(f"{stem}-??????" for stem in stems)],
                )
            )

    def grant_pull_images(self, repositories: Sequence[str]) -> None:
        """Each is an ECR repository's address, or its name in the farm's account and region."""
        if not repositories:
            return
        self.policy.add_statements(
            # A login has no resource, and alone allows nothing.
            iam.PolicyStatement(
                sid="LogInToEcr", actions=["ecr:GetAuthorizationToken"], resources=["*"]
            ),
            iam.PolicyStatement(
                sid="PullImages",
                actions=[
                    "ecr:BatchCheckLayerAvailability",
                    "ecr:BatchGetImage",
                    "ecr:GetDownloadUrlForLayer",
                ],
                resources=[_repository_arn(each) for each in repositories],
            ),
        )


def _repository_arn(repository: str) -> str:
    elsewhere = in_ecr(repository)
    account = repository.partition(".")[0] if elsewhere else Aws.ACCOUNT_ID
    region, name = elsewhere or (Aws.REGION, repository)
    return f"arn:{Aws.PARTITION}:ecr:{region}:{account}:repository/{name}"
