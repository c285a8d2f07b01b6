"""Words for where a job's steps will run, and for what to do when no fleet fits."""

import json
from collections.abc import Iterator

from cuda_farm.config.farm import DEFAULT_FLEET
from cuda_farm.config.names import FLEET_OUTPUT_PREFIX, fleet_key
from cuda_farm.farm.target import Target
from cuda_farm.jobs.planning.placement import NoFleetFits, Placement


def where_steps_run(placements: dict[str, Placement]) -> Iterator[str]:
    steps_by_fleets: dict[str, list[str]] = {}
    for step, placement in placements.items():
        fleets = " or ".join(
            f"{fleet.name} ({fleet.hardware}{', your own' * fleet.is_own})"
            for fleet in placement.fleets
        )
        steps_by_fleets.setdefault(fleets, []).append(step)
    for fleets, steps in steps_by_fleets.items():
        yield f"{', '.join(steps)} {'runs' if len(steps) == 1 else 'run'} on {fleets}."


def memory_warnings(placements: dict[str, Placement]) -> list[str]:
    """How a job that asked for GPU memory could still get less."""
    warnings = []
    for placement in placements.values():
        warnings += [
            f"{fleet.name} may start a worker with as little as an eighth of an L4. To exclude "
            "those, deploy the farm again, after `cuda-farm init . --upgrade` in an older project."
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
