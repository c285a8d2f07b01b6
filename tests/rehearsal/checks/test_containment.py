"""The rehearsal stays on this machine, and leaves nothing running."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.farms import deploy, step
from tests.rehearsal import offline
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.processes import HERE, server_python
from tests.rehearsal.workstation import REPOSITORY


@pytest.mark.parametrize(
    ("env", "starts"),
    [
        ({}, False),
        ({"http_proxy": "http://proxy.invalid:3128"}, False),
        ({"http_proxy": "http://127.0.0.1:9", "no_proxy": "*"}, False),
        ({"http_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1"}, True),
    ],
)
def test_the_agent_starts_only_behind_a_loopback_proxy(env, starts):
    """--check-only stops short of the agent, so that no request is made either way."""
    command = [server_python("agent"), "-P", HERE / "worker/agent.py", "--check-only"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == starts
    assert ("Not starting the agent" in result.stderr) != starts


@pytest.mark.long
def test_servers_listen_on_loopback_only_and_all_processes_end(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with Cloud(tmp_path) as cloud:
        job = deploy(cloud).submit(step("Stray", "setsid sleep 600 & echo started; wait"))
        job.wait_for_line("started")
        assert "/latest/api/token" in job.host.metadata.paths_asked
        # The fleet has a host script, which must never reach an agent on this machine.
        [fleet], [worker] = cloud.state.find("fleet"), cloud.state.find("worker")
        assert "sysctl" in fleet["hostConfiguration"]["scriptBody"]
        ids = {name: worker[name] for name in ("farmId", "fleetId", "workerId")}
        assert "hostConfiguration" not in cloud.client("deadline").update_worker(**ids)
        new = set(psutil.Process().children(recursive=True)) - before
        ours = [p for p in new if p.environ().keys() & {"REHEARSAL_AWS", "REHEARSAL_HOST"}]
        assert "sleep" in [process.name() for process in ours]
        listening = [
            connection.laddr.ip
            for process in (psutil.Process(), *ours)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert set(listening) == {"127.0.0.1"}
    _, alive = psutil.wait_procs(ours, timeout=3)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


def test_the_namespace_has_nothing_but_loopback():
    if not os.environ.get("CUDA_FARM_REQUIRE_NAMESPACE") and not offline.namespace_prefix():
        pytest.skip("this machine allows no network namespace")
    program = "import psutil; print(*(k for k, v in psutil.net_if_stats().items() if v.isup))"
    command = [sys.executable, "-m", offline.__name__, sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=REPOSITORY, text=True) == "lo\n"


@pytest.mark.long
def test_the_demo_runs_and_says_what_is_not_real(tmp_path):
    command = [sys.executable, "-m", "tests.rehearsal.demo"]
    output = subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(REPOSITORY)}, text=True
    )
    [report] = tmp_path.glob("runs/*/report.html")
    assert output.endswith(f"Its report: {report}\n")
    assert (report.parent / "trials/main/model.zip").exists()
    assert "It continued from its save." in output
    assert "The cloud is EMULATED" in output
    assert ("The GPU is SIMULATED" in output) == ("(simulated)" in output)
    assert "GPU 0: " in output
    assert "CudaFarm: destroyed" in output
