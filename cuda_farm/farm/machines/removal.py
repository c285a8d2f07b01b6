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
CONFLICT_PAUSES = (0.2, 0.5, 1, 2, 4, 8)
_TAKING_WORK = ("STARTED", "IDLE", "RUNNING")


def remove_machine(
    roster: Roster, name: str, *, drain: bool, on_wait: Callable[[list[str]], None]
) -> bool:
    """Returns whether it had a certificate to revoke. It can be run again if it is cut short.

    `on_wait` is told which jobs the machine is still running.
    """
    machine = _named(roster, name)
    # First, or its agent would register again as soon as its worker is deleted.
    if machine.certificates:
        _revoke(roster, machine.certificates)
    for worker in machine.workers:
        _with_current_status(_stop_taking_work, roster.client, worker)
    while drain and (sessions := roster.open_sessions(_as_it_is_now(roster, machine))):
        on_wait(sorted({session["jobId"] for session in sessions}))
        time.sleep(POLL_SECONDS)
    # Only this ends a worker's access: it renews its credentials without the certificate.
    for worker in _as_it_is_now(roster, machine).workers:
        _with_current_status(_delete, roster.client, worker)
    for certificate in machine.certificates:
        roster.authority.forget(certificate)
    return bool(machine.certificates)


@contextmanager
def removing_machines(account: Account, stack: Record) -> Iterator[None]:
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
                _with_current_status(_delete, roster.client, worker)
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
    return found


def _as_it_is_now(roster: Roster, machine: Machine) -> Machine:
    """With any worker that it has registered since."""
    who = (machine.name, machine.fleet_id)
    return next((m for m in roster.machines() if (m.name, m.fleet_id) == who), Machine(*who))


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


def _with_current_status(
    change: Callable[[Any, Record], None], client: Any, worker: Record
) -> None:
    """The agent updates its worker too, so the service may answer with a conflict."""
    with suppress(client.exceptions.ResourceNotFoundException):
        for pause in CONFLICT_PAUSES:
            with suppress(client.exceptions.ConflictException):
                change(client, worker)
                return
            time.sleep(pause)
            worker = client.get_worker(**ids_of(worker))
        change(client, worker)


def _stop_taking_work(client: Any, worker: Record) -> None:
    if worker["status"] in _TAKING_WORK:
        client.update_worker(**ids_of(worker), status="STOPPING")


def _delete(client: Any, worker: Record) -> None:
    """The service deletes only a worker that was never started, or has stopped."""
    if worker["status"] not in ("CREATED", "STOPPED"):
        client.update_worker(**ids_of(worker), status="STOPPED")
    client.delete_worker(**ids_of(worker))
