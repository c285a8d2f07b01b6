"""Takes a machine out of a farm, or all of them out of a farm that is being deleted."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cryptography import x509

from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.farm.account import Account, paged
from cuda_farm.farm.deployment import deployment_in, farms_in
from cuda_farm.farm.machines.authority import id_in
from cuda_farm.farm.machines.roster import Machine, Roster, ids_of
from cuda_farm.farm.queue import Record, workers_of

POLL_SECONDS = 2
_TAKING_WORK = ("STARTED", "IDLE", "RUNNING")


def remove_machine(
    roster: Roster, name: str, *, drain: bool, on_wait: Callable[[list[str]], None]
) -> None:
    """`on_wait` is told which jobs it is still running. It can be run again if it is cut short."""
    machine = _named(roster, name)
    # First, or its agent would register again as soon as its worker is deleted.
    _revoke(roster, machine.certificates)
    for worker in (each for each in machine.workers if each["status"] in _TAKING_WORK):
        roster.client.update_worker(**ids_of(worker), status="STOPPING")
        worker["status"] = "STOPPING"
    while drain and (sessions := roster.open_sessions(machine)):
        on_wait(sorted({session["jobId"] for session in sessions}))
        time.sleep(POLL_SECONDS)
    for worker in machine.workers:
        _delete(roster.client, worker)
    for certificate in machine.certificates:
        roster.authority.forget(certificate)


@contextmanager
def machines_dismissed(account: Account, stack: Record) -> Iterator[None]:
    """Around a stack's deletion. Its workers and its revocation list are no part of the stack."""
    if "MachineAnchorArn" not in farms_in(stack).get("", {}):
        yield
        return
    roster, anywhere = Roster(deployment_in(account, stack)), account.client("rolesanywhere")
    with suppress(anywhere.exceptions.ResourceNotFoundException):  # an earlier try deleted it
        anywhere.disable_trust_anchor(trustAnchorId=id_in(roster.anchor_arn))
    with suppress(roster.client.exceptions.ResourceNotFoundException):
        for fleet in roster.fleets.values():
            for worker in workers_of(roster.client, fleet.record):
                _delete(roster.client, worker)
    lists = _revocation_lists(anywhere, roster.anchor_arn)
    yield
    for each in lists:
        with suppress(anywhere.exceptions.ResourceNotFoundException):
            anywhere.delete_crl(crlId=each["crlId"])


def _named(roster: Roster, name: str) -> Machine:
    machines = {machine.name: machine for machine in roster.machines()}
    found = next((m for known, m in machines.items() if known.lower() == name.lower()), None)
    if found is None:
        advice = suggestion(name, machines) if machines else "It has none."
        raise FarmError(f"{name}: this farm has no such machine. {advice}")
    if not found.certificates:
        raise FarmError(
            f"{roster.authority.folder} has no certificate for {name}, so it can't be revoked. Run "
            "this where the machine was added."
        )
    return found


def _revoke(roster: Roster, certificates: list[x509.Certificate]) -> None:
    client = roster.deployment.account.client("rolesanywhere")
    lists = _revocation_lists(client, roster.anchor_arn)
    serials = {certificate.serial_number for certificate in certificates}
    for each in lists:
        serials |= {entry.serial_number for entry in x509.load_pem_x509_crl(each["crlData"])}
    content = roster.authority.revocation_list(sorted(serials))
    if not lists:
        name = roster.deployment.stack_name
        client.import_crl(
            name=name, crlData=content, enabled=True, trustAnchorArn=roster.anchor_arn
        )
        return
    client.update_crl(crlId=lists[0]["crlId"], crlData=content)
    if not lists[0].get("enabled"):
        client.enable_crl(crlId=lists[0]["crlId"])


def _revocation_lists(client: Any, anchor_arn: str) -> list[Record]:
    return [each for each in paged(client, "list_crls") if each.get("trustAnchorArn") == anchor_arn]


def _delete(client: Any, worker: Record) -> None:
    """The service deletes only a worker that was never started, or has stopped."""
    with suppress(client.exceptions.ResourceNotFoundException):
        if worker["status"] not in ("CREATED", "STOPPED"):
            client.update_worker(**ids_of(worker), status="STOPPED")
        client.delete_worker(**ids_of(worker))
