"""Chooses among the user's own machines and the cloud's fleets, and explains the choice."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from cuda_farm.config.farm import DEFAULT_FLEET
from cuda_farm.config.names import FLEET_ATTRIBUTE, FLEET_OUTPUT_PREFIX, fleet_key
from cuda_farm.core.console import counted
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.deployment import Deployment
from cuda_farm.farm.fleets import Fleet
from cuda_farm.farm.target import Target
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
                "several GPUs in one cloud worker, --ranks N."
            )
        if (room := sum(fleet.record["maxWorkerCount"] for fleet in fleets)) < nodes:
            names = " and ".join(fleet.name for fleet in fleets)
            raise FarmError(
                f"--nodes {nodes}: the fleets that fit ({names}) have {counted(room, 'worker')} at "
                "most. Ask for fewer, or raise max_workers and add machines."
            )


def where_steps_run(placements: dict[str, Placement]) -> Iterator[str]:
    steps_by_fleets: dict[str, list[str]] = {}
    for step, placement in placements.items():
        fleets = " or ".join(
            f"{fleet.name} ({fleet.hardware}{', your own' * fleet.is_own})"
            for fleet in placement.fleets
        )
        steps_by_fleets.setdefault(fleets, []).append(step)
    if len(steps_by_fleets) == 1:
        yield f"Fleet: {next(iter(steps_by_fleets))}."
        return
    for fleets, steps in steps_by_fleets.items():
        yield f"{', '.join(steps)} {'runs' if len(steps) == 1 else 'run'} on {fleets}."


def memory_warnings(placements: dict[str, Placement]) -> list[str]:
    """How a job that asked for GPU memory could still get less."""
    warnings = []
    for placement in placements.values():
        warnings += [
            f"{fleet.name} may start a worker with as little as an eighth of an L4. To exclude "
            "those, deploy the farm again."
            for fleet in placement.fleets
            if fleet.may_get_part_of_a_gpu
        ]
        warnings += [
            f"The service may also choose {fleet.name}, whose GPUs have {fleet.gpu_memory_gib} GiB."
            for fleet in placement.unavoidable
        ]
    return list(dict.fromkeys(warnings))


def how_to_add_fleet(target: Target, error: NoFleetFits) -> str:
    fleet = error.fleet_to_add()
    if fleet is None:
        return "No fleet that farm.yaml can describe would fit, so ask for less."
    name, settings = fleet
    lines = [f"  {name}:", *(f"    {key}: {json.dumps(value)}" for key, value in settings.items())]
    if not target.deployment.is_own_stack:
        advice = f"Add this to the farm's fleets in the app of {target.stack_name}, and deploy that"
    elif "fleets" in target.config.model_fields_set:
        file = target.config_path or "farm.yaml"
        advice = f"Add this to `fleets:` in {file}, then run `{target.command('up')}`"
    elif not target.has_config_file and not _has_only_the_default_fleet(target):
        # An `up` from this folder would drop the fleets that the farm has.
        advice = "Add this to `fleets:` in the farm's own farm.yaml, then run `cuda-farm up` there"
    else:
        lines[:0] = ["fleets:", "  cuda: {}  # keeps the default fleet"]
        advice = (
            f"Add this to {target.config_path or 'farm.yaml'}, then run `{target.command('up')}`"
        )
    return "\n".join([f"{advice}:", "", *lines])


def _has_only_the_default_fleet(target: Target) -> bool:
    fleets = [key for key in target.deployment.outputs if key.startswith(FLEET_OUTPUT_PREFIX)]
    return fleets == [FLEET_OUTPUT_PREFIX + fleet_key(DEFAULT_FLEET)]
