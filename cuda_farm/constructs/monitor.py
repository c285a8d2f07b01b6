"""The web monitor, and the role that its users sign in to."""

from aws_cdk import aws_deadline as deadline
from aws_cdk import aws_iam as iam
from constructs import Construct

from cuda_farm.config import MonitorConfig
from cuda_farm.constructs.roles import CREDENTIALS_SERVICE, trust


class Monitor(Construct):
    """It serves every farm in the region, and shows a user only those they are a member of."""

    def __init__(self, scope: Construct, id: str, *, config: MonitorConfig) -> None:
        super().__init__(scope, id)
        self.role = iam.Role(
            self,
            "Role",
            assumed_by=trust(CREDENTIALS_SERVICE, farm=None),
            managed_policies=[
                iam.ManagedPolicy.from_aws_managed_policy_name(f"AWSDeadlineCloud-UserAccess{what}")
                for what in ("Farms", "Fleets", "Jobs", "Queues")
            ],
        )
        self.resource = deadline.CfnMonitor(
            self,
            "Resource",
            display_name=config.name,
            subdomain=config.subdomain,
            identity_center_instance_arn=config.identity_center_arn,
            identity_center_region=config.identity_center_region,
            role_arn=self.role.role_arn,
        )
