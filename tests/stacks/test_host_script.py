"""The fleets' host script. It runs here with a PATH whose sysctl is a shim."""

import base64
import os
import random
import re
import shutil
import subprocess
import sys

import pytest

from cuda_farm.config import FarmConfig, FleetConfig
from cuda_farm.config.advice import config_warnings
from cuda_farm.config.host_script import DEFAULT_SCRIPT, MAX_CHARACTERS
from tests.templates import EVERYTHING, LAB, config_from, resources, synthesize

SETS_IT = "sysctl -w vm.overcommit_memory=0\n"


def run_as_the_agent_does(folder, body, *, sysctl_status=0):
    """With no status there is no sysctl. The real one is never on the PATH."""
    assert len(body) <= MAX_CHARACTERS
    assert not re.search("{{|}}|/proc/sys|/sysctl", body)
    (commands := folder / "bin").mkdir()
    for name in ("base64", "bash", "chmod", "gzip", "mktemp"):
        (commands / name).symlink_to(shutil.which(name))
    files = {folder / "host_configuration.sh": body}
    if sysctl_status is not None:
        files[commands / "sysctl"] = f'#!/bin/sh\necho sysctl "$@"\nexit {sysctl_status}\n'
    for path, text in files.items():
        path.write_text(text)
        path.chmod(0o755)
    result = subprocess.run(
        ["/bin/sh", "-c", "./host_configuration.sh"],
        cwd=folder,
        env={"PATH": str(commands), "TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )
    return result.stdout, result.returncode


def scripts_in(template):
    fleets = resources(template, "Deadline::Fleet").values()
    return [fleet.get("HostConfiguration", {}).get("ScriptBody") for fleet in fleets]


@pytest.mark.parametrize("console", [False, True])
def test_every_cloud_fleet_lets_its_workers_overcommit(console):
    assert scripts_in(synthesize(console=console)) == [DEFAULT_SCRIPT]
    scripts = scripts_in(synthesize(EVERYTHING, console=console))
    assert [script.startswith(DEFAULT_SCRIPT) for script in scripts] == [True] * 5


def test_own_machines_and_a_fleet_that_declines_get_no_script():
    assert scripts_in(synthesize(LAB)).count(None) == 2
    declining = config_from("fleets: {a: {overcommit_memory: no}}").fleets["a"]
    assert declining.deployed_host_script is None


@pytest.mark.parametrize("sysctl_status", [0, 255, None])
@pytest.mark.parametrize("own", [None, "#!/bin/bash -eu\n:\n", "echo {{ >/dev/null\n"])
def test_the_setting_cannot_fail_the_host(tmp_path, own, sysctl_status):
    body = FleetConfig(host_script=own).deployed_host_script
    result = run_as_the_agent_does(tmp_path, body, sysctl_status=sysctl_status)
    assert result == ("" if sysctl_status is None else SETS_IT, 0)


@pytest.mark.parametrize(
    ("own", "printed"),
    [
        ("echo é\nexit 3\n", "é"),
        ("#!/usr/bin/env bash\necho é\nexit 3", "é"),
        ("#!/bin/bash -e\necho é\n(exit 3)\necho on\n", "é"),
        (f"#!{os.path.realpath(sys.executable)}\nprint('python')\nraise SystemExit(3)\n", "python"),
        ("echo '{{.Id}}' ${A:-${B:-é}}\nexit 3\n", "{{.Id}} é"),
        ("echo é\nexit 3\n".ljust(MAX_CHARACTERS, "#"), "é"),
    ],
    ids=["bare", "env", "options", "python", "braces", "longest"],
)
def test_a_users_script_runs_afterwards_and_gives_the_exit_status(tmp_path, own, printed):
    body = FleetConfig(host_script=own).deployed_host_script
    assert run_as_the_agent_does(tmp_path, body) == (f"{SETS_IT}{printed}\n", 3)


def test_a_script_that_leaves_no_room_still_deploys_and_one_beyond_the_limit_does_not():
    noise = base64.b64encode(random.Random(0).randbytes(MAX_CHARACTERS)).decode()
    own = f":\n#{noise}"[:MAX_CHARACTERS]
    config = FarmConfig(fleets={"a": {"host_script": own}})
    assert config.fleets["a"].deployed_host_script == own
    [warning] = config_warnings(config)
    assert warning.startswith("fleets.a.host_script: it leaves no room")
    with pytest.raises(ValueError, match="longer than the service's 15,000"):
        FleetConfig(host_script=":\n" * MAX_CHARACTERS)
