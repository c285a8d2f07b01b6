import json
from importlib.resources import files

import botocore.session
import pytest

from cuda_farm.config.hardware import CHIPS, REGIONS, chips_in


def test_the_chips_are_those_of_the_service_model():
    model = botocore.session.get_session().get_service_model("deadline")
    assert set(CHIPS) == set(model.shape_for("AcceleratorName").enum)


@pytest.mark.parametrize("region", REGIONS)
def test_chips_by_region_follow_ec2s_instance_types(region):
    data = files("cfnlint") / "data/schemas/extensions/aws_ec2_instance/instancetype_enum.json"
    families = {name.split(".")[0] for name in json.loads(data.read_text())[region]["enum"]}
    assert set(chips_in(region)) == {c.name for c in CHIPS.values() if c.family in families}
