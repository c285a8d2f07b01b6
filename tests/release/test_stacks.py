"""A farm that an earlier release deployed is updated in place."""

import json
from pathlib import Path

import pytest

from tests.release.stored import unpack
from tests.templates import synthesize


def types_in(template):
    return {key: item["Type"] for key, item in template["Resources"].items()}


def test_the_default_stack_keeps_the_logical_ids_and_outputs_of_d348f9a():
    recorded = json.loads((Path(__file__).parent / "d348f9a/default_stack.json").read_text())
    template = synthesize()
    assert types_in(template) == recorded["resources"]
    assert list(template["Outputs"]) == recorded["outputs"]


@pytest.mark.parametrize("farm", ["default", "everything"])
def test_a_stack_keeps_the_logical_ids_and_outputs_of_76af267(tmp_path, farm):
    folder = unpack(tmp_path, "76af267") / "templates"
    recorded = json.loads((folder / f"{farm}.json").read_text())
    template = synthesize((folder / f"{farm}.yaml").read_text())
    assert types_in(template) == types_in(recorded)
    assert list(template["Outputs"]) == list(recorded["Outputs"])
    # Or a farm that was just under CloudFormation's limit would now need a bootstrap.
    assert len(json.dumps(template)) <= len(json.dumps(recorded))
