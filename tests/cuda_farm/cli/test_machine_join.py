"""`machine join` with AWS's real installer and agent. systemd and sudo are shims."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from cuda_farm import FarmError
from cuda_farm.farm.machines.credential import Credential, read_credential
from cuda_farm.farm.machines.hardware import Card, Hardware, shares_of
from cuda_farm.farm.machines.joining import REQUIREMENTS
from cuda_farm.farm.machines.services import CLOSED_PROXY
from tests.rehearsal import processes
from tests.rehearsal.worker import nvidia_smi
from tests.rehearsal.worker.host import BARE_PYTHON, package_sources, write_command
from tests.rehearsal.workstation import REPOSITORY, Workstation
from tests.throwaway_root import NoThrowawayRoot, throwaway_root

FARM = "fleets: {lab: {market: on-premises, gpu_memory_gib: 48, max_workers: 2}}"
WATCHED = ("etc/passwd", "etc/group", "etc/sudoers.d", "etc/profile.d", "etc/systemd/system")
WATCHED += ("etc/amazon/deadline", "etc/cuda-farm", "var/lib", "opt", "home")


@pytest.fixture(scope="module")
def owner(cloud, tmp_path_factory):
    user = Workstation(tmp_path_factory.mktemp("owner"), cloud)
    user.configure(FARM)
    user.cuda_farm("up")
    user.cuda_farm("machine", "add", "big", "--fleet", "lab")
    return user


class Machine:
    def __init__(self, prefix, root, cloud, key):
        self.prefix, self.root = prefix, root
        (shims := root / "shims").mkdir()
        (root / "etc/sudoers.d").mkdir(exist_ok=True)
        write_command(shims / "systemctl", "sh", "-c", 'echo "$*" >> /systemctl.log', "sh")
        write_command(shims / "sudo", "env")
        write_command(shims / "nvidia-smi", BARE_PYTHON, "-I", nvidia_smi.__file__)
        shutil.copy(key, root / "big.key")
        shutil.copy(cloud.machine_environment["AWS_CA_BUNDLE"], root / "trusted.pem")
        self.env = cloud.machine_environment | package_sources()
        self.env |= {"AWS_CA_BUNDLE": "/trusted.pem", "REHEARSAL_GPUS": "t4,rtx-a6000,rtx-a6000"}
        self.env["PATH"] = f"/shims:{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"

    def run(self, *command, expect=0):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run([*self.prefix, *command], env=self.env, text=True, **streams)
        assert result.returncode == expect, result.stdout
        return result.stdout

    def join(self, *options, expect=0):
        return self.run("cuda-farm", "machine", "join", "/big.key", *options, expect=expect)

    def state(self):
        paths = [path for name in WATCHED if (path := self.root / name).exists()]
        return [sorted(path.iterdir()) if path.is_dir() else path.read_text() for path in paths]

    def reuse_the_rehearsals_agent(self):
        """In place of a download. Its Python may lie in folders that are closed to other users."""
        python = Path(processes.server_python("agent"))
        (programs := self.root / "opt/cuda-farm").mkdir()
        (programs / "agent").symlink_to(python.parents[1])
        shutil.copy(REQUIREMENTS, programs / "installed.txt")
        self.run("chmod", "o+x", *python.parents, *BARE_PYTHON.parents)

    def start_service(self, number, log):
        """As systemd would, from the unit."""
        text = (self.root / f"etc/systemd/system/cuda-farm-worker-{number}.service").read_text()
        (unit := configparser.ConfigParser(strict=False, interpolation=None)).read_string(text)
        lines = [line.partition("=") for line in text.splitlines()]
        variables = [shlex.split(value)[0] for key, _, value in lines if key == "Environment"]
        assert any(each.startswith("http_proxy=http://127.0.0.1:") for each in variables)
        user, command = unit["Service"]["User"], shlex.split(unit["Service"]["ExecStart"])
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        command = [*self.prefix, *become, "env", f"HOME=/home/{user}", *variables, *command]
        return processes.start(command, env=self.env, log=log)


@pytest.fixture
def machine(cloud, owner, tmp_path):
    if os.geteuid():
        pytest.skip("adding users, even in a throwaway root, takes root")
    with ExitStack() as stack:
        keeping = (REPOSITORY, sys.prefix, sys.base_prefix)
        try:
            inside = stack.enter_context(throwaway_root(tmp_path / "root", keeping=keeping))
        except NoThrowawayRoot as error:
            pytest.skip(f"no overlay can be mounted here: {error}")
        yield Machine(*inside, cloud, owner.project / "big.key")


@pytest.mark.long
def test_join_can_be_previewed_repeated_and_undone(machine, owner, tmp_path):
    untouched = machine.state()
    machine.reuse_the_rehearsals_agent()
    before = machine.state()
    plan = machine.join("--split", "--dry-run")
    assert "big.2 in lab: NVIDIA RTX A6000" in plan
    assert "/etc/sudoers.d/cuda-farm" in plan
    assert "Nothing was changed" in machine.join("--split", expect=1)
    assert machine.state() == before

    assert "big has joined" in machine.join("--split", "--yes")
    assert "There is nothing to change." in machine.join("--split", "--yes")
    (machine.root / "opt/cuda-farm/agent_entry.py").write_text("# of an earlier release")
    again = ("cuda-farm", "machine", "join", "/etc/cuda-farm/machine.key", "--split", "--yes")
    assert "soon show it. To undo all this" in machine.run(*again)
    assert "restart cuda-farm-worker-1.service cuda" in (machine.root / "systemctl.log").read_text()
    rules = "".join(path.read_text() for path in (machine.root / "etc/sudoers.d").iterdir())
    assert "cuda-farm-agent ALL=(cuda-farm-job-1,cuda-farm-job-2) NOPASSWD: ALL" in rules
    assert "shutdown" not in rules
    as_job = ("runuser", "--login", "cuda-farm-job-2", "--command")
    assert nvidia_smi.uuid_of(2) in machine.run(*as_job, "echo $CUDA_VISIBLE_DEVICES")
    # As `sudo -i` does, this login keeps only the variables that the rule names.
    kept = re.search(r'Defaults:cuda-farm-agent env_keep \+= "(.*)"', rules)[1].replace(" ", ",")
    proxies = ("https_proxy=http://127.0.0.1:3128", f"http_proxy={CLOSED_PROXY}", "OTHER=1")
    login = ("runuser", f"--whitelist-environment={kept}", *as_job[1:])
    seen = machine.run("env", *proxies, *login, "echo [$https_proxy$http_proxy$OTHER]")
    assert "[http://127.0.0.1:3128]" in seen
    for private in ("/etc/cuda-farm/machine.key", "/var/lib/cuda-farm/1/home"):
        machine.run(*as_job, f"test -r {private}", expect=1)

    def is_idle():
        [row] = owner.json_of("machine", "list")["machines"]
        assert all(agent.poll() is None for agent in agents), (tmp_path / "1.log").read_text()
        return (row["state"], row["workers"], row["gpus"]) == ("idle", 2, 2)

    agents = [machine.start_service(n, tmp_path / f"{n}.log") for n in (1, 2)]
    processes.wait_for(is_idle, what="both workers")
    machine.run("pkill", "-KILL", "--uid", "cuda-farm-agent")
    for agent in agents:
        agent.communicate()

    machine.run("cuda-farm", "machine", "leave", "--yes")
    assert machine.state() == untouched


@pytest.mark.slow
def test_join_installs_a_python_and_the_agent_that_other_users_can_run(real_packages, machine):
    assert "with a Python from conda-forge" in machine.join("--yes")
    as_job = ("runuser", "--login", "cuda-farm-job-1", "--command")
    machine.run(
        *as_job, "python3 -c 'import venv' && $CUDA_FARM_MACHINE_PYTHON -c 'import rattler'"
    )


@pytest.mark.parametrize(
    ("declared", "split", "message"),
    [
        ({"gpu_memory_gib": 80}, False, r"declares 1 card of 80 GiB .* has A6000 \(48 GiB\)"),
        ({"gpus": 2}, False, "declares 2 cards"),
        ({"vcpus": 16}, False, "min_vcpus = 16, and a worker here would have 8"),
        ({}, True, "cards for only one worker"),
    ],
)
def test_a_machine_that_is_less_than_its_fleet_declares_is_refused(declared, split, message):
    here = Hardware(cards=[Card("GPU-0", "A6000", 49140)], cpus=range(8), ram_mib=2**15)
    fleet = {"fleet": "lab", "gpus": 1, "gpu_memory_gib": 48, "vcpus": 1, "ram_mib": 2048}
    with pytest.raises(FarmError, match=message):
        shares_of(here, Credential.model_construct(**fleet | declared), split=split)


@pytest.mark.long
def test_a_split_must_fit_the_room_that_the_fleet_has(owner, tmp_path):
    def machine_with(cards):
        return Hardware(cards=[Card("GPU", "A6000", 49140)] * cards, cpus=range(8), ram_mib=2**15)

    credential = read_credential(owner.project / "big.key")
    assert len(shares_of(machine_with(2), credential, split=True)) == 2
    with pytest.raises(FarmError, match=r"would run 3 workers.* room for 2\. Raise that by 1"):
        shares_of(machine_with(3), credential, split=True)

    earlier = tmp_path / "earlier.key"
    earlier.write_text(credential.model_dump_json(exclude={"room_for_workers"}))
    assert len(shares_of(machine_with(3), read_credential(earlier), split=True)) == 3


def test_a_changed_credential_is_refused_without_showing_its_key(owner, tmp_path):
    content = json.loads((owner.project / "big.key").read_text())
    (file := tmp_path / "big.key").write_text(json.dumps(content | {"name": "big\nUser=root"}))
    with pytest.raises(FarmError, match="not a machine's credential") as caught:
        read_credential(file)
    assert "PRIVATE" not in str(caught.value)
