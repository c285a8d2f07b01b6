"""What a fleet declares, which ones the service refuses, and which steps fit."""

import math

from tests.rehearsal.shapes import invalid


def ec2(fleet):
    """Empty for a customer-managed fleet."""
    return fleet["configuration"].get("serviceManagedEc2", {})


def host(fleet):
    own = fleet["configuration"].get("customerManaged")
    return own["workerCapabilities"] if own else ec2(fleet)["instanceCapabilities"]


def accelerators(fleet):
    return host(fleet).get("acceleratorCapabilities")


def market(fleet):
    return ec2(fleet).get("instanceMarketOptions", {}).get("type")


def may_get_part_of_a_gpu(fleet):
    """`l4` includes g6f and gr6f, unless they are excluded."""
    chips = accelerators(fleet) or {"selections": []}
    has_l4 = any(chip["name"] == "l4" for chip in chips["selections"])
    excluded = host(fleet).get("excludedInstanceTypes", [])
    return has_l4 and chips["count"]["min"] == 1 and "g6f.2xlarge" not in excluded


def gpu_quota_use(fleet):
    chips = accelerators(fleet)
    return fleet["maxWorkerCount"] * chips["count"]["max"] if chips else 0


def check(fleet):
    instance = host(fleet)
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
    """Note what a service-managed fleet leaves out: the GPU's memory and its name."""
    instance = host(fleet)
    amounts = {"vcpu": instance["vCpuCount"], "memory": instance["memoryMiB"]}
    if chips := accelerators(fleet):
        amounts["gpu"] = chips["count"]
    for name, key in (("gpu", "acceleratorCount"), ("gpu.memory", "acceleratorTotalMemoryMiB")):
        amounts |= {name: instance[key]} if key in instance else {}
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


def is_met_by(fleet, worker):
    """Whether a customer's worker has all that its fleet declares."""
    has, declared = worker["capabilities"], capabilities(fleet)
    amounts = {each["name"]: each["value"] for each in has["amounts"]}
    values = {each["name"]: set(each["values"]) for each in has["attributes"]}
    return bool(ec2(fleet)) or (
        all(amounts.get(each["name"], -1) >= each["min"] for each in declared["amounts"])
        and all(values.get(e["name"], set()) >= set(e["values"]) for e in declared["attributes"])
    )
