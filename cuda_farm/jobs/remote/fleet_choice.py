"""Chooses between the user's own machines and the cloud, or holds a job to one fleet."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from cuda_farm.config.names import FLEET_ATTRIBUTE
from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.fleets import Fleet
from cuda_farm.jobs.planning.placement import NoFleetFits, Placement

Placements = dict[str, Placement]
# Places a job's steps on those fleets, asking for the size of the other fleet if one is given.
Place = Callable[[list[Fleet], Fleet | None], Placements]


def own_machines_first(
    own: list[Fleet], cloud: list[Fleet], place: Place
) -> tuple[Placements, str]:
    """Also returns why the own machines were passed over, if they were."""
    try:
        if own:
            return place(own, None), ""
    except NoFleetFits as error:
        if not cloud:
            raise
        try:
            reasons = " ".join(map(str.strip, str(error).splitlines()[1:])) or str(error)
            return place(cloud, None), f"Your own machines don't fit. {reasons}"
        except NoFleetFits as also:
            lines = dict.fromkeys(f"{also}\n{error}".splitlines())
            raise NoFleetFits("\n".join(lines), also.needs) from None
    return place(cloud, None), ""


def on_one_fleet(
    typed: str, deployment: Deployment, fleets: list[Fleet], place: Place
) -> Placements:
    fleet_id = deployment.fleet_id(typed)
    if not (chosen := next((f for f in fleets if f.record["fleetId"] == fleet_id), None)):
        raise FarmError(f"--fleet {typed}: it doesn't serve this job's queue. Choose another.")
    placements = place([chosen], None)
    if label := chosen.attributes.get(FLEET_ATTRIBUTE):
        return {step: replace(each, label=label[0]) for step, each in placements.items()}
    # A farm with no own machines has no labels, so a fleet can be asked for only by its size.
    placements = place(fleets, chosen)
    # Steps that need no GPU stay free to use any fleet.
    held = [each for each in placements.values() if each.amounts]
    for other in (fleet for each in held for fleet in (*each.fleets, *each.unavoidable)):
        if other.record["fleetId"] != fleet_id and other.record["maxWorkerCount"]:
            raise FarmError(
                f"--fleet {typed}: the service may also choose {other.name}, which has all that "
                f"{chosen.name} has. Leave out --fleet, or set the other's max_workers to 0."
            )
    return placements


def check_nodes(nodes: int, placements: Mapping[str, Placement]) -> None:
    for fleets in (placement.fleets for placement in placements.values()):
        if not all(fleet.is_own for fleet in fleets):
            raise FarmError(
                f"--nodes {nodes}: only your own machines can share one program, since AWS doesn't "
                "say whether its workers can reach each other. Use an on-premises fleet or, for "
                "several GPUs in one cloud worker, -p Ranks=N."
            )
        if (room := sum(fleet.record["maxWorkerCount"] for fleet in fleets)) < nodes:
            names = " and ".join(fleet.name for fleet in fleets)
            raise FarmError(
                f"--nodes {nodes}: the fleets that fit ({names}) have {counted(room, 'worker')} at "
                "most. Ask for fewer, or raise max_workers and add machines."
            )
