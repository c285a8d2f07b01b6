"""What the roles of queues, fleets and the monitor share."""

from aws_cdk import Aws
from aws_cdk import aws_deadline as deadline
from aws_cdk import aws_iam as iam

SERVICE = "deadline.amazonaws.com"
CREDENTIALS_SERVICE = "credentials.deadline.amazonaws.com"


def trust(*services: str, farm: deadline.CfnFarm | None) -> iam.IPrincipal:
    """Trusts `services` only when they act for this account, and for `farm` if one is given."""
    conditions = {"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}}
    if farm:
        conditions["ArnEquals"] = {"aws:SourceArn": farm.attr_arn}
    return iam.CompositePrincipal(
        *(iam.ServicePrincipal(service, conditions=conditions) for service in services)
    )


def farm_logs_arn(farm: deadline.CfnFarm) -> str:
    """Every log group of the farm. The service names them after IDs that a role must precede."""
    return (
        f"arn:{Aws.PARTITION}:logs:{Aws.REGION}:{Aws.ACCOUNT_ID}"
        f":log-group:/aws/deadline/{farm.attr_farm_id}/*"
    )
