"""A farm's own machines: those that were given a credential, and those that have joined."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cryptography import x509

from cuda_farm.config.names import GPU_MEMORY_AMOUNT, MACHINE_ROLE_OUTPUT_PREFIX, fleet_key
from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.account import paged
from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.fleets import RAM, VCPUS, Fleet
from cuda_farm.farm.machines.authority import (
    PEM,
    Authority,
    machine_of,
    trusted_certificate,
    write_private,
)
from cuda_farm.farm.machines.credential import NAME_PATTERN, Credential
from cuda_farm.farm.queue import Record, workers_of

FORMAT = 1
# A machine has the first of these that any of its workers has.
_STATES = {
    "STOPPING": "draining",
    "RUNNING": "running",
    "IDLE": "idle",
    "STARTED": "idle",
    "CREATED": "starting",
    "NOT_COMPATIBLE": "below its fleet",
}


@dataclass
class Machine:
    name: str
    fleet_id: str
    certificates: list[x509.Certificate] = field(default_factory=list)
    workers: list[Record] = field(default_factory=list)


class Roster:
    """Combines the certificates issued on this computer with the workers that the service lists."""

    def __init__(self, deployment: Deployment) -> None:
        if "MachineAnchorArn" not in deployment.outputs:
            raise FarmError(
                "This farm has no on-premises fleet. Add one under `fleets:` in farm.yaml, such as "
                "`lab: {market: on-premises, gpu_memory_gib: 24}`, and run `cuda-farm up`."
            )
        self.deployment, self.client = deployment, deployment.account.client("deadline")
        self.anchor_arn = deployment.outputs["MachineAnchorArn"]
        self._authority = Authority(deployment.stack_name)
        self._keys = {id: key for key, id in deployment.fleet_ids.items() if self._role_of(key)}

    @cached_property
    def authority(self) -> Authority:
        self._authority.require_to_be(trusted_certificate(self.deployment.account, self.anchor_arn))
        return self._authority

    @cached_property
    def fleets(self) -> dict[str, Fleet]:
        farm = self.deployment.farm_id
        return {id: Fleet.of(self.client.get_fleet(farmId=farm, fleetId=id)) for id in self._keys}

    def machines(self) -> list[Machine]:
        found: dict[tuple[str, str], Machine] = {}
        for certificate in self._authority.issued():
            if (who := machine_of(certificate))[1] in self._keys:
                found.setdefault(who, Machine(*who)).certificates.append(certificate)
        for fleet_id, fleet in self.fleets.items():
            for worker in workers_of(self.client, fleet.record):
                host = worker.get("hostProperties", {}).get("hostName") or worker["workerId"]
                who = host.partition(".")[0], fleet_id  # a split machine's are NAME.1, NAME.2
                found.setdefault(who, Machine(*who)).workers.append(worker)
        return [found[who] for who in sorted(found)]

    def open_sessions(self, machine: Machine) -> list[Record]:
        return [
            session
            for worker in machine.workers
            if worker["status"] in ("RUNNING", "STOPPING")
            for session in paged(self.client, "list_sessions_for_worker", **ids_of(worker))
            if "endedAt" not in session
        ]

    def listing(self) -> Record:
        return {"format": FORMAT, "machines": [self._row(each) for each in self.machines()]}

    def add(self, name: str, fleet_typed: str, *, path: Path, renew: bool) -> Credential:
        if not re.fullmatch(NAME_PATTERN, name):
            raise FarmError(f"{name}: name a machine with 2 to 40 letters, digits, - and _.")
        if (fleet_id := self.deployment.fleet_id(fleet_typed)) not in self._keys:
            choices = ", ".join(self._keys.values())
            raise FarmError(f"--fleet {fleet_typed}: isn't on-premises. Use one of: {choices}.")
        room = self._room_for_workers(name, fleet_id, renew=renew)
        if path.exists() and not renew:
            raise FarmError(f"{path} exists. Move it, or choose another file with --output.")
        fleet, key = self.fleets[fleet_id], self._keys[fleet_id]
        certificate, private_key = self.authority.issue(name, fleet_id)
        credential = Credential(
            name=name,
            fleet=key,
            region=self.deployment.account.region,
            farm_id=self.deployment.farm_id,
            fleet_id=fleet_id,
            gpus=fleet.gpus,
            gpu_memory_gib=fleet.amounts.get(GPU_MEMORY_AMOUNT, (0, 0))[0],
            vcpus=int(fleet.amounts[VCPUS][0]),
            ram_mib=int(fleet.amounts[RAM][0]),
            room_for_workers=room,
            role_arn=self._role_of(key),
            profile_arn=self.deployment.outputs["MachineProfileArn"],
            trust_anchor_arn=self.anchor_arn,
            certificate=certificate.public_bytes(PEM).decode(),
            private_key=private_key,
        )
        self.authority.remember(certificate)  # first, so that none exists which can't be revoked
        try:
            write_private(path, credential.model_dump_json(indent=1) + "\n")
        except OSError as error:
            self.authority.forget(certificate)
            raise FarmError(f"{path}: can't be written ({error.strerror}). Try --output.") from None
        return credential

    def _room_for_workers(self, name: str, fleet_id: str, *, renew: bool) -> int:
        """How many the other machines leave for this one, which is refused if it has no place."""
        by_fleet: dict[str, list[Machine]] = defaultdict(list)
        for machine in self.machines():
            if machine.name.lower() != name.lower():
                by_fleet[machine.fleet_id].append(machine)
            elif not (renew and (machine.name, machine.fleet_id) == (name, fleet_id)):
                raise FarmError(
                    f"{machine.name} is already in the fleet {self._keys[machine.fleet_id]}. For a "
                    "new credential there, add --renew. To move it, remove it first."
                )
        taken = sum(len(machine.workers) or 1 for machine in by_fleet[fleet_id])
        if taken >= (most := self.fleets[fleet_id].record["maxWorkerCount"]):
            raise FarmError(
                f"The fleet {self._keys[fleet_id]} has room for {counted(most, 'worker')}, and is "
                "full. Raise its max_workers in farm.yaml, and run `cuda-farm up`."
            )
        return int(most - taken)

    def _role_of(self, key: str) -> str:
        return self.deployment.outputs.get(MACHINE_ROLE_OUTPUT_PREFIX + fleet_key(key), "")

    def _row(self, machine: Machine) -> Record:
        fleet, statuses = self.fleets[machine.fleet_id], {w["status"] for w in machine.workers}
        state = next((word for status, word in _STATES.items() if status in statuses), "offline")
        expiry = max((each.not_valid_after_utc for each in machine.certificates), default=None)
        hosts = {worker.get("hostProperties", {}).get("hostName") for worker in machine.workers}
        return {
            "name": machine.name,
            "fleet": self._keys[machine.fleet_id],
            "joined": bool(machine.workers),
            "state": state if machine.workers else "not joined",
            "workers": len(hosts),
            "gpus": fleet.gpus * max(1, len(hosts)),
            "gpu_memory_gib": fleet.gpu_memory_gib,
            "jobs": sorted({session["jobId"] for session in self.open_sessions(machine)}),
            "certificate_expires": expiry and expiry.isoformat(),
        }


def ids_of(worker: Record) -> dict[str, str]:
    return {key: worker[key] for key in ("farmId", "fleetId", "workerId")}
