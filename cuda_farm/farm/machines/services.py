"""What joining puts on a machine: its places, and each worker's service, user and variables."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.config.names import (
    FLEET_ATTRIBUTE,
    GPU_ATTRIBUTE,
    GPU_MEMORY_AMOUNT,
    JOB_USER,
    NO_GPU,
    fleet_label,
)
from cuda_farm.core.layout import MACHINE_VARIABLE
from cuda_farm.farm.fleets import GPUS, RAM, STANDARD_GPU_MEMORY, VCPUS
from cuda_farm.farm.machines.agent_entry import GRACE_SECONDS
from cuda_farm.farm.machines.credential import Credential
from cuda_farm.farm.machines.hardware import Hardware

AGENT_USER, SHARED_GROUP = "cuda-farm-agent", "cuda-farm-jobs"
PROGRAMS, SETTINGS, DATA = (
    Path("/opt/cuda-farm"),
    Path("/etc/cuda-farm"),
    Path("/var/lib/cuda-farm"),
)
AGENT_PYTHON, ENTRY = PROGRAMS / "agent/bin/python", PROGRAMS / "agent_entry.py"
CREDENTIAL, AWS_CONFIG = SETTINGS / "machine.key", SETTINGS / "aws-config"
SUDO_RULE, PROFILE = Path("/etc/sudoers.d/cuda-farm"), Path("/etc/profile.d/cuda-farm.sh")
UNITS, UNIT_PREFIX = Path("/etc/systemd/system"), "cuda-farm-worker-"
HEADER = "# Written by `cuda-farm machine join`, which replaces any edit.\n"
STOP_SECONDS = GRACE_SECONDS + 25
# The agent asks EC2's metadata address with no timeout. A closed port refuses at once.
CLOSED_PROXY = "http://127.0.0.1:9"
# Jobs and their downloads start through `sudo -i`, which drops all variables that it isn't told of.
NETWORK_VARIABLES = (
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE"),
)


@dataclass(frozen=True)
class Worker:
    credential: Credential
    number: int
    share: Hardware
    is_alone: bool

    @property
    def name(self) -> str:
        return self.credential.name + ("" if self.is_alone else f".{self.number}")

    @property
    def user(self) -> str:
        return f"{JOB_USER}-{self.number}"

    @property
    def folder(self) -> Path:
        return DATA / str(self.number)

    @property
    def unit(self) -> Path:
        return UNITS / f"{UNIT_PREFIX}{self.number}.service"

    @property
    def agent_options(self) -> list[str]:
        return [
            *("--farm-id", self.credential.farm_id, "--fleet-id", self.credential.fleet_id),
            *("--posix-job-user", f"{self.user}:{self.user}"),
            *("--persistence-dir", f"{self.folder}/state", "--logs-dir", f"{self.folder}/logs"),
            *("--session-root-dir", f"{self.folder}/sessions"),
            # This one signals jobs through sudo, as their own user, and so needs no capability.
            *("--session-runtime", "python"),
            "--no-shutdown",
            "--no-cleanup-session-user-processes",
        ]

    @property
    def agent_variables(self) -> dict[str, str]:
        return {
            "AWS_CONFIG_FILE": str(AWS_CONFIG),
            "AWS_EC2_METADATA_DISABLED": "true",
            "DEADLINE_CLOUD_TELEMETRY_OPT_OUT": "true",
            "DEADLINE_WORKER_CAPABILITIES": json.dumps(self._capabilities, separators=(",", ":")),
            "http_proxy": CLOSED_PROXY,
            "no_proxy": "127.0.0.1,localhost",
        }

    @property
    def job_variables(self) -> dict[str, str]:
        """A job starts in a login shell, with only the agent's NETWORK_VARIABLES."""
        return {
            MACHINE_VARIABLE: self.name,
            "CUDA_FARM_MACHINE_PYTHON": str(AGENT_PYTHON),
            "CUDA_VISIBLE_DEVICES": ",".join(card.uuid for card in self.share.cards),
        }

    @property
    def unit_text(self) -> str:
        variables = [
            f"Environment='{name}={value}'" for name, value in self.agent_variables.items()
        ]
        command = [AGENT_PYTHON, "-I", ENTRY, "agent", self.name, *self.agent_options]
        cpus = [] if self.is_alone else [f"CPUAffinity={' '.join(map(str, self.share.cpus))}"]
        lines = [
            "[Unit]",
            f"Description=cuda-farm worker {self.name}",
            "Wants=network-online.target",
            "After=network-online.target",
            "\n[Service]",
            f"User={AGENT_USER}",
            *variables,
            f"EnvironmentFile=-{SETTINGS}/environment",
            f"ExecStart={' '.join(map(str, command))}",
            # A resumed program then finds its checkpoint at the same path on every worker.
            f"BindPaths={self.folder}/tmp:/var/tmp",
            *cpus,
            "KillMode=mixed",
            f"TimeoutStopSec={STOP_SECONDS}",
            "OOMPolicy=continue",
            "Restart=always",
            "RestartSec=60",
            "\n[Install]",
            "WantedBy=multi-user.target",
        ]
        return HEADER + "".join(f"{line}\n" for line in lines)

    @property
    def _capabilities(self) -> dict[str, object]:
        """The agent would report the whole machine, and none of what the fleet adds."""
        share, gib = self.share, self.credential.gpu_memory_gib
        amounts: dict[str, float] = {
            VCPUS: len(share.cpus),
            RAM: share.ram_mib,
            GPUS: len(share.cards),
        }
        attributes = {FLEET_ATTRIBUTE: [fleet_label(self.credential.fleet)]}
        if share.cards:
            smallest = min(card.memory_mib for card in share.cards)
            amounts |= {STANDARD_GPU_MEMORY: smallest, GPU_MEMORY_AMOUNT: gib}
        else:
            attributes[GPU_ATTRIBUTE] = [NO_GPU]
        return {"amounts": amounts, "attributes": attributes}


def workers_for(credential: Credential, shares: Sequence[Hardware]) -> list[Worker]:
    return [Worker(credential, n, share, len(shares) == 1) for n, share in enumerate(shares, 1)]


def aws_config_text(region: str, *, command: Sequence[object]) -> str:
    process = shlex.join(map(str, command))
    return f"{HEADER}[default]\nregion = {region}\ncredential_process = {process}\n"


def sudo_rule_text(workers: Sequence[Worker]) -> str:
    users = ",".join(worker.user for worker in workers)
    kept = f'Defaults:{AGENT_USER} env_keep += "{" ".join(NETWORK_VARIABLES)}"'
    return f"{HEADER}{kept}\n{AGENT_USER} ALL=({users}) NOPASSWD: ALL\n"


def profile_text(workers: Sequence[Worker]) -> str:
    lines = ['case "$(id -un)" in']
    for worker in workers:
        exports = shlex.join(f"{name}={value}" for name, value in worker.job_variables.items())
        lines += [
            f"{worker.user})",
            f'  export PATH="{PROGRAMS}/bin:$PATH" {exports}',
            f'  [ "${{http_proxy-}}" != {CLOSED_PROXY} ] || unset http_proxy',
            "  ;;",
        ]
    return HEADER + "".join(f"{line}\n" for line in (*lines, "esac"))
