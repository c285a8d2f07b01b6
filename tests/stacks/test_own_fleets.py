import json

import pytest
from aws_cdk import App, Stack

from cuda_farm import FarmError
from cuda_farm.constructs import CudaFarm
from tests.templates import EVERYTHING, LAB, config_from, resources, synthesize

ONLY_OWN = "fleets: {lab: {market: on-premises, gpu_memory_gib: 24}}"


def served(template):
    """Each queue's fleets, by the start of their logical IDs."""
    pairs = set()
    for each in resources(template, "QueueFleetAssociation").values():
        pairs.add(tuple(each[key]["Fn::GetAtt"][0][:-8] for key in ("QueueId", "FleetId")))
    return pairs


@pytest.mark.parametrize("text", ["", EVERYTHING], ids=["default", "all"])
def test_a_farm_without_own_machines_has_no_trace_of_them(text):
    template = json.dumps(synthesize(text))
    for word in ("RolesAnywhere", "OwnQueue", "JobRunAsUser", "attr.cudafarm.fleet", "Machine"):
        assert word not in template
        assert word in json.dumps(synthesize(LAB))


def test_own_machines_have_a_queue_of_their_own_outside_the_budget():
    template = synthesize(LAB)
    assert served(template) == {
        ("OwnQueue", "OwnFleetSmall"),
        ("OwnQueue", "OwnFleetLarge"),
        ("CudaQueue", "GpuFleetCloud"),
        ("BuildQueue", "GpuFleetCloud"),
    }
    budgets = json.dumps(resources(template, "Budget"))
    assert "CudaQueue" in budgets
    assert "OwnQueue" not in budgets


def test_own_machines_build_packages_where_nothing_else_can():
    assert served(synthesize(ONLY_OWN)) == {
        ("OwnQueue", "OwnFleetLab"),
        ("BuildQueue", "OwnFleetLab"),
    }


def test_the_console_template_asks_for_the_certificate():
    template = synthesize(LAB, console=True)
    [anchor] = resources(template, "TrustAnchor").values()
    assert '"MachineAuthorityCertificate"' in json.dumps(anchor)
    assert "Default" not in template["Parameters"]["MachineAuthorityCertificate"]


@pytest.mark.parametrize(
    ("given", "message"),
    [(None, "cuda-farm machine authority"), ("-----BEGIN PRIVATE KEY-----", "only the certif")],
)
def test_a_missing_authority_or_its_private_key_is_refused(given, message):
    with pytest.raises(FarmError, match=message):
        CudaFarm(Stack(App(), "Mine"), "Gpu", config=config_from(LAB), machine_authority=given)
