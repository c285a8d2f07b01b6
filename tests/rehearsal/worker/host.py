"""One worker host: a folder, a PATH and the real worker agent."""

import grp
import json
import os
import shlex
import sys
import time
from pathlib import Path

from cuda_farm.core.conda import MIRROR_VARIABLE
from tests.rehearsal import forks, processes, thrift
from tests.rehearsal.conda_tools import MIRROR
from tests.rehearsal.processes import write_command
from tests.rehearsal.service import fleets
from tests.rehearsal.worker.fake_nvml import HAS_COMPILER, fake_gpus
from tests.rehearsal.worker.metadata import MetadataProxy
from tests.rehearsal.worker.nvidia_smi import CARDS

HERE = Path(__file__).parent
# The Python behind the project's environment, so that jobs see none of the project's packages.
BARE_PYTHON = Path(sys.executable).resolve()
WHEELS = Path(sys.prefix, "rehearsal", "wheels")
JOB_USER = "job-user"
# What package downloads need, in the tests that make any.
_INHERITED = (
    "SSL_",
    "PIP_",
    "HF_HUB_",
    "https_proxy",
    "REQUESTS_CA_BUNDLE",
    "REHEARSAL_CONDA_FORGE",
)


def package_sources():
    """The real ones if REHEARSAL_CONDA_FORGE is set, and otherwise what `make setup` fetched."""
    if os.environ.get("REHEARSAL_CONDA_FORGE"):
        return {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    return {
        "PIP_FIND_LINKS": WHEELS.as_uri(),
        "PIP_NO_INDEX": "1",
        MIRROR_VARIABLE: MIRROR.as_uri(),
    }


def write_profile(path, variables):
    """What a job's login shell sets. A job gets none of the agent's own variables."""
    exports = [f"export {shlex.quote(f'{name}={value}')}\n" for name, value in variables.items()]
    path.write_text("".join(["unset BASH_ENV\n", *exports]))


class Host:
    """A service-managed one."""

    is_own = False

    def __init__(self, folder, fleet, *, environment, credentials, real_gpu, chip=None):
        chips = fleets.accelerators(fleet)
        gpus = [chip or chips["selections"][0]["name"]] * chips["count"]["min"] if chips else []
        gpus = ["quarter-l4"] if fleets.may_get_part_of_a_gpu(fleet) else gpus
        system = self._build(folder, environment, gpus, real_gpu=real_gpu and bool(chips))
        python = forks.python_command(sys.executable, preload=("conda",))
        for action in ("enter", "exit"):
            script = (*python, HERE / "conda_queue_env.py", action)
            write_command(folder / f"bin/conda-queue-env-{action}", *script)
        (folder / "credentials").write_text(
            f"[default]\naws_access_key_id = {credentials['accessKeyId']}\n"
            f"aws_secret_access_key = {credentials['secretAccessKey']}\n"
        )
        (folder / "config").write_text(f"[default]\nregion = {environment['AWS_DEFAULT_REGION']}")
        write_profile(folder / "profile", system)
        runtime = ("rust", "python")[int(folder.name) % 2]  # the service may choose either
        self._start_agent(fleet["farmId"], fleet["fleetId"], system, runtime=runtime)

    def _build(self, folder, environment, gpus, *, real_gpu):
        """Makes its folders and commands, and returns the variables of its system."""
        self.folder, self.busy_at = folder, time.monotonic()
        self._marker = ("REHEARSAL_HOST", folder)
        for name in ("agent-home", "bin", "home", "logs", "state", "sessions", "tmp"):
            (folder / name).mkdir(parents=True)
        if shared := os.environ.get("REHEARSAL_RUNTIME_CACHE"):  # which saves seconds a host
            (folder / "home/.cache/cuda-farm").mkdir(parents=True)
            (folder / "home/.cache/cuda-farm/runtime").symlink_to(shared)
        self._install_commands(simulate_gpu=not real_gpu)
        self.metadata = MetadataProxy(is_on_ec2=not self.is_own)
        return (
            # The region is no variable: jobs get it only through the profile that the agent writes.
            {name: value for name, value in environment.items() if name != "AWS_DEFAULT_REGION"}
            | package_sources()
            | thrift.inherited()
            | dict([self._marker])
            | (self._simulate_nvml(gpus) if gpus and not real_gpu else {})
            | {
                "PATH": f"{folder / 'bin'}:/usr/local/bin:/usr/bin:/bin",
                "REHEARSAL_CONDA_REFUSES": os.environ.get("REHEARSAL_CONDA_REFUSES", ""),
                "REHEARSAL_GPUS": ",".join(gpus),
                # Each real host has a /var/tmp of its own.
                "CUDA_FARM_SCRATCH": folder / "sessions" / "cuda-farm",
                "TMPDIR": folder / "tmp",
                "http_proxy": self.metadata.url,
                "no_proxy": "127.0.0.1,localhost",
            }
        )

    def _start_agent(self, farm_id, fleet_id, variables, *, runtime):
        folder, self.fleet_id = self.folder, fleet_id
        self.process = processes.start(
            [
                *(processes.server_python("agent"), "-P", HERE / "agent.py"),
                *("--farm-id", farm_id, "--fleet-id", fleet_id),
                *("--logs-dir", folder / "logs", "--persistence-dir", folder / "state"),
                *("--session-root-dir", folder / "sessions"),
                *("--session-runtime", os.environ.get("REHEARSAL_SESSION_RUNTIME", runtime)),
                # The agent shares a session's files with this group, so it must be one of ours.
                *("--posix-job-user", f"{JOB_USER}:{grp.getgrgid(os.getegid()).gr_name}"),
                "--no-shutdown",
                "--no-cleanup-session-user-processes",
                "--no-host-metrics-logging",
            ],
            env=variables
            | {
                "AWS_CONFIG_FILE": folder / "config",
                "AWS_SHARED_CREDENTIALS_FILE": folder / "credentials",
                "HOME": folder / "agent-home",
            },
            log=folder / "agent.log",
            preload=("agent",),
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
        quick = (BARE_PYTHON, "-I", "-S")
        write_command(commands / "sudo", *quick, HERE / "sudo.py", self.folder)
        write_command(commands / "warm-python", *forks.stub_command(self.folder / "python.sock"))
        if simulate_gpu:
            write_command(commands / "nvidia-smi", BARE_PYTHON, "-I", HERE / "nvidia_smi.py")
