"""Gives people in IAM Identity Center access to a farm."""

from dataclasses import dataclass

from cuda_farm.core.errors import FarmError
from cuda_farm.farm.account import paged
from cuda_farm.farm.deployment import Deployment

# Where a name is looked for, in order: the kind of principal, and its attribute.
_LOOKUPS = (("User", "userName"), ("User", "emails.value"), ("Group", "displayName"))


@dataclass(frozen=True, kw_only=True)
class Grant:
    kind: str
    monitor_url: str | None


def grant_access(
    deployment: Deployment, name: str, *, level: str, group: bool, directory_region: str | None
) -> Grant:
    account = deployment.account
    deadline = account.client("deadline")
    monitor = next(paged(deadline, "list_monitors"), {})
    region = directory_region or monitor.get("identityCenterRegion") or account.region
    instances = list(paged(account.client("sso-admin", region=region), "list_instances"))
    # An account can see its own instance and its organization's. The monitor uses one of them.
    wanted = monitor.get("identityCenterInstanceArn")
    instances = [item for item in instances if wanted in (None, item["InstanceArn"])]
    if not instances:
        raise FarmError(
            f"IAM Identity Center wasn't found in {region}. Enable it, or say where it is with "
            "--identity-center-region."
        )
    if len(instances) > 1:
        raise FarmError(
            "This account sees several Identity Center instances. Choose one by adding a `monitor` "
            f"to farm.yaml: {', '.join(item['InstanceArn'] for item in instances)}."
        )

    store_id = instances[0]["IdentityStoreId"]
    store = account.client("identitystore", region=region)
    for kind, attribute in _LOOKUPS[-1:] if group else _LOOKUPS:
        unique = {"UniqueAttribute": {"AttributePath": attribute, "AttributeValue": name}}
        find = store.get_user_id if kind == "User" else store.get_group_id
        try:
            principal_id = find(IdentityStoreId=store_id, AlternateIdentifier=unique)[f"{kind}Id"]
        except store.exceptions.ResourceNotFoundException:
            continue
        deadline.associate_member_to_farm(
            farmId=deployment.farm_id,
            principalId=principal_id,
            principalType=kind.upper(),
            identityStoreId=store_id,
            identityCenterRegion=region,
            membershipLevel=level.upper(),
        )
        return Grant(kind=kind.lower(), monitor_url=monitor.get("url"))
    raise FarmError(
        f"Identity Center has no {'group' if group else 'user, email address or group'} named "
        f"{name}. Check the spelling, or add them there first."
    )
