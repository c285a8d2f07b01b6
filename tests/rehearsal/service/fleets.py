"""What a service-managed fleet declares, which ones the service refuses, and which steps fit."""

import math

from tests.rehearsal.shapes import invalid


def ec2(fleet):
    return fleet["configuration"]["serviceManagedEc2"]


def accelerators(fleet):
    return ec2(fleet)["instanceCapabilities"].get("acceleratorCapabilities")


def market(fleet):
    return ec2(fleet)["instanceMarketOptions"]["type"]


def gpu_quota_use(fleet):
    chips = accelerators(fleet)
    return fleet["maxWorkerCount"] * chips["count"]["max"] if chips else 0


def check(fleet):
    if "serviceManagedEc2" not in fleet["configuration"]:
        raise invalid("The rehearsal has only service-managed fleets.")
    instance = ec2(fleet)["instanceCapabilities"]
    workers = {"min": fleet["minWorkerCount"], "max": fleet["maxWorkerCount"]}
    for name, bounds in {"workerCount": workers, **instance}.items():
        if isinstance(bounds, dict) and bounds.get("min", 0) > bounds.get("max", math.inf):
            raise invalid(f"{name}: the minimum is above the maximum.")
    for custom in instance.get("customAmounts", []) + instance.get("customAttributes", []):
        if custom["name"].startswith(("amount.worker.", "attr.worker.")):
            raise invalid(f"{custom['name']} is reserved.")
    if chips := accelerators(fleet):
        _check_accelerators(chips, market(fleet))


def _check_accelerators(chips, market):
    names = [selection["name"] for selection in chips["selections"]]
    runtimes = {selection.get("runtime") for selection in chips["selections"]}
    if market == "wait-and-save":
        raise invalid("Accelerators can't be used with wait-and-save.")
    if "max" not in chips.get("count", {}):
        raise invalid("The rehearsal needs the accelerators' count.max.")
    if not names or len(set(names)) < len(names) or len(runtimes) > 1:
        raise invalid("Select at least one accelerator, each once, and all with one runtime.")
    if "rtx-pro-4500" in names and runtimes - {None, "latest"}:
        raise invalid("rtx-pro-4500 takes only the latest runtime.")


def capabilities(fleet):
    """Note what is absent: the GPU's memory and its name."""
    instance = ec2(fleet)["instanceCapabilities"]
    amounts = {"vcpu": instance["vCpuCount"], "memory": instance["memoryMiB"]}
    if chips := accelerators(fleet):
        amounts["gpu"] = chips["count"]
    return {
        "amounts": [{"name": f"amount.worker.{name}"} | span for name, span in amounts.items()]
        + instance.get("customAmounts", []),
        "attributes": [
            {"name": "attr.worker.os.family", "values": [instance["osFamily"].lower()]},
            {"name": "attr.worker.cpu.arch", "values": [instance["cpuArchitectureType"]]},
            *instance.get("customAttributes", []),
        ],
    }


def fits(requirements, fleet):
    declared = capabilities(fleet)
    amounts = {amount["name"].lower(): amount for amount in declared["amounts"]}
    values = {item["name"].lower(): set(item["values"]) for item in declared["attributes"]}

    def amount_fits(need):
        have = amounts.get(need["name"].lower())
        return (
            have is not None
            and have["min"] >= need.get("min", 0)
            and have.get("max", math.inf) <= need.get("max", math.inf)
        )

    def attribute_fits(need):
        have = values.get(need["name"].lower(), set())
        return have >= set(need.get("allOf", [])) and bool(have & set(need.get("anyOf", have)))

    return all(map(amount_fits, requirements["amounts"])) and all(
        map(attribute_fits, requirements["attributes"])
    )
