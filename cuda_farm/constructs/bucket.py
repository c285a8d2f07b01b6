"""The bucket that holds job attachments, checkpoints and the conda channel."""

from functools import cached_property

from aws_cdk import Aws, CfnCondition, Fn, RemovalPolicy, Token
from aws_cdk import aws_iam as iam
from aws_cdk.aws_s3 import Bucket, CfnBucket, CfnBucketPolicy, IBucket
from constructs import Construct

from cuda_farm.config.names import BUILD_ATTACHMENTS_PREFIX, CUDA_ATTACHMENTS_PREFIX

ABANDONED_UPLOAD_DAYS = 7


def s3_arn(path: str) -> str:
    return f"arn:{Aws.PARTITION}:s3:::{path}"


class FarmBucket(Construct):
    """The user's own bucket, left as it is, or a new one that outlives the stack.

    `existing_name` may be a template parameter, in which case a blank value creates the bucket.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        existing: IBucket | None = None,
        existing_name: str | None = None,
        expire_job_files_days: int | None = None,
    ) -> None:
        super().__init__(scope, id)
        self.resource: CfnBucket | None = None
        if existing:
            self.name, self.s3_bucket = existing.bucket_name, existing
            return
        if existing_name and not Token.is_unresolved(existing_name):
            self.name = existing_name
            return

        self.resource = self._create_bucket(expire_job_files_days)
        policy = self._require_tls(self.resource)
        self.name = self.resource.ref
        for resource in (self.resource, policy):
            resource.apply_removal_policy(RemovalPolicy.RETAIN)
        if existing_name:
            blank = CfnCondition(self, "Create", expression=Fn.condition_equals(existing_name, ""))
            self.resource.cfn_options.condition = policy.cfn_options.condition = blank
            self.name = Fn.condition_if(blank.logical_id, self.name, existing_name).to_string()

    @cached_property
    def s3_bucket(self) -> IBucket:
        """For whatever in CDK takes a bucket."""
        return Bucket.from_bucket_name(self, "Reference", self.name)

    def grant_read(self, grantee: iam.IGrantable, keys: str = "*") -> iam.Grant:
        return self.s3_bucket.grant_read(grantee, keys)

    def grant_read_write(self, grantee: iam.IGrantable, keys: str = "*") -> iam.Grant:
        """Whoever may write under `Conda/` can run code in every job."""
        return self.s3_bucket.grant_read_write(grantee, keys)

    def allow(
        self, sid: str, actions: list[str], *, keys: str, on_bucket: bool = False
    ) -> iam.PolicyStatement:
        """Allows `actions` on `keys`, and only while this account owns the bucket."""
        return iam.PolicyStatement(
            sid=sid,
            actions=actions,
            resources=[*([s3_arn(self.name)] if on_bucket else []), s3_arn(f"{self.name}/{keys}")],
            conditions={"StringEquals": {"aws:ResourceAccount": Aws.ACCOUNT_ID}},
        )

    def _create_bucket(self, expire_job_files_days: int | None) -> CfnBucket:
        rules = [
            CfnBucket.RuleProperty(
                id="AbandonedUploads",
                status="Enabled",
                abort_incomplete_multipart_upload=CfnBucket.AbortIncompleteMultipartUploadProperty(
                    days_after_initiation=ABANDONED_UPLOAD_DAYS
                ),
            )
        ]
        if expire_job_files_days:
            rules += [
                CfnBucket.RuleProperty(
                    id=f"Expire{prefix}",
                    status="Enabled",
                    prefix=f"{prefix}/",
                    expiration_in_days=expire_job_files_days,
                )
                for prefix in (CUDA_ATTACHMENTS_PREFIX, BUILD_ATTACHMENTS_PREFIX)
            ]
        return CfnBucket(
            self,
            "Resource",
            bucket_encryption=CfnBucket.BucketEncryptionProperty(
                server_side_encryption_configuration=[
                    CfnBucket.ServerSideEncryptionRuleProperty(
                        server_side_encryption_by_default=CfnBucket.ServerSideEncryptionByDefaultProperty(
                            sse_algorithm="AES256"
                        )
                    )
                ]
            ),
            public_access_block_configuration=CfnBucket.PublicAccessBlockConfigurationProperty(
                block_public_acls=True,
                block_public_policy=True,
                ignore_public_acls=True,
                restrict_public_buckets=True,
            ),
            lifecycle_configuration=CfnBucket.LifecycleConfigurationProperty(rules=rules),
        )

    def _require_tls(self, bucket: CfnBucket) -> CfnBucketPolicy:
        deny = iam.PolicyStatement(
            sid="RequireTls",
            effect=iam.Effect.DENY,
            principals=[iam.AnyPrincipal()],
            actions=["s3:*"],
            resources=[bucket.attr_arn, f"{bucket.attr_arn}/*"],
            conditions={"Bool": {"aws:SecureTransport": "false"}},
        )
        return CfnBucketPolicy(
            self, "Policy", bucket=bucket.ref, policy_document=iam.PolicyDocument(statements=[deny])
        )
