"""The real `deadline` library's telemetry. Nothing is sent: the sending itself is replaced."""

import os
import subprocess
import sys

import pytest

from cuda_farm.farm.telemetry import VARIABLE

PROGRAM = """
from types import SimpleNamespace
from deadline.client import api
from cuda_farm.farm.client_settings import settings_for

api.TelemetryClient._start_threads = lambda _: print("sends")
account = SimpleNamespace(profile_in_use=None, region="us-west-2")
settings_for(SimpleNamespace(account=account, farm_id="f", queue_ids={"cuda": "q"}))
api.get_deadline_cloud_library_telemetry_client()
"""


@pytest.mark.parametrize(
    ("setting", "variable", "sends"),
    [("", "", False), ("", "True", False), ("false", "", True), ("true", "false", True)],
)
def test_it_is_off_unless_the_user_has_turned_it_on(tmp_path, setting, variable, sends):
    text = f"[telemetry]\nopt_out = {setting}\n" if setting else "[settings]\n"
    (config := tmp_path / "config").write_text(text)
    env = {VARIABLE: variable, "DEADLINE_CONFIG_FILE_PATH": str(config)}
    env |= {"AWS_DEFAULT_REGION": "us-west-2", "HOME": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | env, text=True)
    assert ("sends" in said) == sends
    assert sends or config.read_text() == text
