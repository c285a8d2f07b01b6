"""What a farm needs of Deadline Cloud's quotas, beside all else that is in the region."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from cuda_farm.config import FarmConfig
from cuda_farm.config.names import FLEET_OUTPUT_PREFIX, fleet_key
from cuda_farm.core.aws import error_code
from cuda_farm.core.shell import shell_line
from cuda_farm.farm.account import Account, is_denied, paged
from cuda_farm.farm.checks import Check

GIB_PER_TIB = 1024
DEFAULT_VOLUME_GIB = 250


@dataclass(frozen=True)
class Quota:
    code: str
    name: str
    # AWS documents that the GPU quotas are checked at deployment, against a fleet's maximum. It
    # doesn't say so of vCPUs and storage, which may only limit how many workers start.
    blocks_deployment: bool = True
    units_per_value: int = 1


GPU_QUOTAS = {
    "on-demand": Quota("L-5D6BA491", "OnDemand G instance GPUs per region"),
    "spot": Quota("L-2CCF07BF", "Spot G Instance GPUs per region"),
}
VCPU_QUOTAS = {
    "on-demand": Quota("L-3ED8FD3C", "OnDemand vCPUs per region", False),
    "spot": Quota("L-F4A135EC", "Spot vCPUs per region", False),
    "wait-and-save": Quota("L-B65B621C", "Wait-and-save vCPUs per region", False),
}
_GP3 = "General Purpose SSD (gp3) volumes, in TiB"
DISKS = Quota("L-711C7611", f"Storage for {_GP3}", False, GIB_PER_TIB)
CACHE_VOLUMES = Quota("L-49CA2379", f"Storage for persistent {_GP3}", False, GIB_PER_TIB)
FARMS = Quota("L-2DEF7E07", "Farms per region")
FLEETS = Quota("L-55A8E463", "Fleets per farm")


def _fleet_use(
    market: str, *, workers: int, gpus: int, vcpus: int, disk_gib: int, cache_gib: int
) -> Counter[Quota]:
    each = {VCPU_QUOTAS[market]: vcpus, DISKS: disk_gib, CACHE_VOLUMES: cache_gib}
    if gpus:
        each = {GPU_QUOTAS[market]: gpus} | each
    return Counter({quota: workers * amount for quota, amount in each.items()})


def needs_of(config: FarmConfig) -> Counter[Quota]:
    needs: Counter[Quota] = Counter()
    for fleet in config.cloud_fleets.values():
        needs += _fleet_use(
            fleet.market,
            workers=fleet.max_workers,
            gpus=fleet.size.gpus,
            vcpus=fleet.size.max_vcpus,
            disk_gib=fleet.disk_gib,
            cache_gib=fleet.cache_volume_gib or 0,
        )
    return needs + Counter({FARMS: 1, FLEETS: len(config.fleets)})


class OtherUse:
    """What the region holds that this deployment won't update in place.

    That includes a fleet of this farm that is about to be replaced, since CloudFormation creates
    the new one before it deletes the old.
    """

    def __init__(self, account: Account, config: FarmConfig, outputs: dict[str, str]) -> None:
        self.amounts: Counter[Quota] = Counter()
        self.why_incomplete = ""  # why the amounts may be too low
        self._kept_kinds = {
            outputs.get(FLEET_OUTPUT_PREFIX + fleet_key(name)): fleet.has_gpus and not fleet.is_own
            for name, fleet in config.fleets.items()
        }
        client = account.client("deadline")
        try:
            for farm in paged(client, "list_farms"):
                is_ours = farm["farmId"] == outputs.get("FarmId")
                self.amounts[FARMS] += not is_ours
                for fleet in paged(client, "list_fleets", farmId=farm["farmId"]):
                    self._add(fleet, is_ours=is_ours)
        except ClientError as error:
            if not is_denied(error):
                raise
            self.why_incomplete = (
                f"you may not call {error.operation_name} to count the region's other fleets"
            )

    def _add(self, fleet: dict[str, Any], *, is_ours: bool) -> None:
        ec2 = fleet["configuration"].get("serviceManagedEc2")
        host = ec2["instanceCapabilities"] if ec2 else {}
        chips = host.get("acceleratorCapabilities")
        if self._kept_kinds.get(fleet["fleetId"]) == bool(chips):
            return
        self.amounts[FLEETS] += is_ours
        if not ec2:  # a customer-managed fleet counts against EC2's quotas
            return
        count = chips.get("count", {}) if chips else {"max": 0}
        if "max" not in count:
            self.why_incomplete = (
                f"the fleet {fleet['displayName']} doesn't state its largest GPU count"
            )
        cache = ec2.get("persistentVolumeConfiguration")
        self.amounts += _fleet_use(
            ec2["instanceMarketOptions"]["type"],
            workers=fleet["maxWorkerCount"],
            gpus=count.get("max", count.get("min", 1)),
            vcpus=host["vCpuCount"].get("max", host["vCpuCount"]["min"]),
            disk_gib=host.get("rootEbsVolume", {}).get("sizeGiB", DEFAULT_VOLUME_GIB),
            cache_gib=cache.get("sizeGiB", DEFAULT_VOLUME_GIB) if cache else 0,
        )


def check_quotas(
    account: Account, config: FarmConfig, outputs: dict[str, str] | None
) -> Iterator[Check]:
    """`outputs` are those of the deployed stack: none if there is none, None if that's unknown."""
    others = OtherUse(account, config, outputs or {})
    if outputs is None:  # counting the region's fleets might then count ours twice
        others.amounts.clear()
        others.why_incomplete = "this farm's fleets can't be told from the region's others"
    client = account.client("service-quotas")
    for quota, own in needs_of(config).items():
        total = (own + others.amounts[quota]) / quota.units_per_value
        need = f"{own / quota.units_per_value:.4g} needed"
        if others.amounts[quota]:
            need += f", {total:.4g} with what is already there"
        remedy = _how_to_request(account, quota, math.ceil(total))
        try:
            limit = _limit(client, quota)
        except ClientError as error:
            if not is_denied(error) and error_code(error) != "NoSuchResourceException":
                raise
            why = (
                f"you may not call {error.operation_name}"
                if is_denied(error)
                else "AWS has no value"
            )
            hint = f" It is 0 in a new account.\n{remedy}" if quota in GPU_QUOTAS.values() else ""
            yield Check("unknown", f"Quota {quota.name}: {need}, but {why}.{hint}")
            continue
        text = f"Quota {quota.name}: {limit:g} allowed, {need}"
        if total > limit and quota.blocks_deployment:
            yield Check("failed", f"{text}.\n{remedy}")
        elif total > limit:
            yield Check("warning", f"{text}. It may stop the deployment or workers.\n{remedy}")
        elif others.why_incomplete:
            yield Check("unknown", f"{text}, but {others.why_incomplete}.")
        else:
            yield Check("ok", text)


def _limit(client: Any, quota: Quota) -> float:
    request = {"ServiceCode": "deadline", "QuotaCode": quota.code}
    try:
        return float(client.get_service_quota(**request)["Quota"]["Value"])
    except client.exceptions.NoSuchResourceException:  # the account has no value of its own
        return float(client.get_aws_default_service_quota(**request)["Quota"]["Value"])


def _how_to_request(account: Account, quota: Quota, value: int) -> str:
    command = [
        *("aws", "service-quotas", "request-service-quota-increase", "--service-code", "deadline"),
        *("--quota-code", quota.code, "--desired-value", str(value)),
        *account.cli_options,
    ]
    console = f"https://{account.region}.console.aws.amazon.com/servicequotas/home"
    return (
        f"Request {value}, and wait for AWS to approve it:\n"
        f"  {shell_line(command)}\n"
        f"  or {console}/services/deadline/quotas/{quota.code}"
    )
