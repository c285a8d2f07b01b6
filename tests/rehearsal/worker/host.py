"""One worker host: a folder, a PATH and the real worker agent."""

import json
import os
import shlex
import sys
import time
from pathlib import Path

from cuda_farm.worker.conda import MIRROR_VARIABLE
from tests.rehearsal import processes
from tests.rehearsal.conda_tools import MIRROR
from tests.rehearsal.service import fleets
from tests.rehearsal.worker.fake_nvml import HAS_COMPILER, fake_gpus
from tests.rehearsal.worker.metadata import MetadataProxy
from tests.rehearsal.worker.nvidia_smi import CARDS

HERE = Path(__file__).parent
# The Python behind the project's environment, so that jobs see none of the project's packages.
BARE_PYTHON = Path(sys.executable).resolve()
WHEELS = Path(sys.prefix, "rehearsal", "wheels")
# What package downloads need, in the tests that make any.
_INHERITED = ("SSL_", "PIP_", "https_proxy", "REQUESTS_CA_BUNDLE", "REHEARSAL_CONDA_FORGE")


def package_sources():
    """The real ones if REHEARSAL_CONDA_FORGE is set, and otherwise what `make setup` fetched."""
    if os.environ.get("REHEARSAL_CONDA_FORGE"):
        return {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    return {
        "PIP_FIND_LINKS": WHEELS.as_uri(),
        "PIP_NO_INDEX": "1",
        MIRROR_VARIABLE: MIRROR.as_uri(),
    }


def write_command(path, *words):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    path.chmod(0o755)


class Host:
    def __init__(self, folder, fleet, *, environment, credentials, real_gpu):
        self.folder, self.fleet_id = folder, fleet["fleetId"]
        self.busy_at = time.monotonic()
        self._marker = ("REHEARSAL_HOST", folder)
        for name in ("bin", "home", "logs", "state", "sessions", "tmp"):
            (folder / name).mkdir(parents=True)
        if shared := os.environ.get("REHEARSAL_RUNTIME_CACHE"):  # which saves seconds a host
            (folder / "home/.cache/cuda-farm").mkdir(parents=True)
            (folder / "home/.cache/cuda-farm/runtime").symlink_to(shared)
        chips = fleets.accelerators(fleet)
        self._install_commands(simulate_gpu=not (real_gpu and chips))
        # In a file: keys in the agent's environment would reach jobs and override the queue role.
        (folder / "credentials").write_text(
            f"[default]\naws_access_key_id = {credentials['accessKeyId']}\n"
            f"aws_secret_access_key = {credentials['secretAccessKey']}\n"
        )
        # Nor is the region a variable: jobs get it only through the profile that the agent writes.
        environment = dict(environment)
        (folder / "config").write_text(
            f"[default]\nregion = {environment.pop('AWS_DEFAULT_REGION')}"
        )
        self.metadata = MetadataProxy()
        gpus = [chips["selections"][0]["name"]] * chips["count"]["min"] if chips else []
        runtime = ("rust", "python")[int(folder.name) % 2]  # the service may choose either
        self.process = processes.start(
            [
                *(processes.server_python("agent"), "-P", HERE / "agent.py"),
                *("--farm-id", fleet["farmId"], "--fleet-id", self.fleet_id),
                *("--logs-dir", folder / "logs", "--persistence-dir", folder / "state"),
                *("--session-root-dir", folder / "sessions"),
                *("--session-runtime", os.environ.get("REHEARSAL_SESSION_RUNTIME", runtime)),
                "--run-jobs-as-agent-user",
                "--no-shutdown",
                "--no-cleanup-session-user-processes",
                "--no-host-metrics-logging",
            ],
            env=environment
            | package_sources()
            | dict([self._marker])
            | (self._simulate_nvml(gpus) if gpus and not real_gpu else {})
            | {
                "AWS_CONFIG_FILE": folder / "config",
                "AWS_SHARED_CREDENTIALS_FILE": folder / "credentials",
                "HOME": folder / "home",
                "PATH": f"{folder / 'bin'}:/usr/local/bin:/usr/bin:/bin",
                "REHEARSAL_GPUS": ",".join(gpus),
                "TMPDIR": folder / "tmp",
                "http_proxy": self.metadata.url,
                "no_proxy": "127.0.0.1,localhost",
            },
            log=folder / "agent.log",
        )

    @property
    def worker_id(self):
        try:
            return json.loads((self.folder / "state" / "worker.json").read_text())["worker_id"]
        except (FileNotFoundError, json.JSONDecodeError):  # the agent hasn't registered yet
            return None

    def give_spot_notice(self, seconds=120):
        self.metadata.give_spot_notice(seconds)

    def power_off(self):
        """SIGKILL for the agent and all that it started."""
        processes.stop(self.process, marker=self._marker)

    def close(self):
        self.power_off()
        self.metadata.close()

    def _simulate_nvml(self, chips):
        cards = [f"{CARDS[chip][1]} ok {CARDS[chip][0]} (simulated)" for chip in chips]
        return fake_gpus(self.folder / "nvml", *cards) if HAS_COMPILER else {}

    def _install_commands(self, *, simulate_gpu):
        commands = self.folder / "bin"
        (commands / "python3").symlink_to(BARE_PYTHON)
        for action in ("enter", "exit"):
            script = (sys.executable, "-P", HERE / "conda_queue_env.py", action)
            write_command(commands / f"conda-queue-env-{action}", *script)
        if simulate_gpu:
            write_command(commands / "nvidia-smi", BARE_PYTHON, "-I", HERE / "nvidia_smi.py")
