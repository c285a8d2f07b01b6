"""The two ways that `cuda-farm run` runs a bundle."""

import json
from collections.abc import Sequence
from typing import Any

from cuda_farm.cli.options import Target, confirmed
from cuda_farm.cli.run import RunOptions
from cuda_farm.cli.watch import finish, watch
from cuda_farm.errors import FarmError
from cuda_farm.jobs import parameters, receipts
from cuda_farm.jobs.bundle import Bundle
from cuda_farm.jobs.display import Display, open_display
from cuda_farm.jobs.expansion import expand
from cuda_farm.jobs.local import LocalRun
from cuda_farm.jobs.missing_library import install_advice
from cuda_farm.jobs.output_folders import direct_outputs, outputs_in, prepare_outputs
from cuda_farm.jobs.placement import NoFleetFits, place_steps
from cuda_farm.jobs.queue import Queue
from cuda_farm.jobs.submit import submit

# Accepted here too, so that one command line works with and without --local.
_CONDA_PARAMETERS = [
    {"name": name, "type": "STRING", "default": ""}
    for name in ("CondaPackages", "CondaChannels", "CondaRefreshMinutes")
]


def here(bundle: Bundle, options: RunOptions) -> None:
    display = open_display()
    declared = {item["name"] for item in bundle.parameters if "type" in item}
    extra = [item for item in _CONDA_PARAMETERS if item["name"] not in declared]
    values = _values(bundle, extra, options, display)
    job = LocalRun(bundle, values, display, verbose=options.verbose)
    paths = prepare_outputs(bundle, values)
    if values["CondaPackages"]:
        display.say(f"A local run uses this Python, and doesn't install {values['CondaPackages']}.")
    if options.gpus is not None or options.gpu_memory_gib:
        display.say("A local run uses this machine as it is, whatever --gpus and --gpu-memory say.")
    with display.live():
        result = job.run()
    finish(display, result, outputs_in(paths), install_advice(result.last_lines) or "")


def on_farm(target: Target, bundle: Bundle, options: RunOptions) -> None:
    display = open_display()
    queue = Queue(target.deployment)
    queue_parameters = queue.parameters()
    values = _values(bundle, queue_parameters, options, display)
    job = expand(bundle.template, values)[0].job
    try:
        placements = place_steps(
            job, queue.fleets(), gpus=options.gpus, gpu_memory_gib=options.gpu_memory_gib
        )
    except NoFleetFits as error:
        raise FarmError(f"{error}\nNothing was submitted. {_fleet_advice(target, error)}") from None
    prepare_outputs(bundle, values)
    for step, placement in placements.items():
        fleets = " or ".join(f"{fleet.name} ({fleet.hardware})" for fleet in placement.fleets)
        display.say(f"{step} runs on {fleets}.")

    def confirm(question: str) -> None:
        with display.paused():
            if not (options.yes or confirmed(question)):
                raise FarmError("Nothing was submitted. To go on without being asked, pass --yes.")

    with display.live():
        job_id = submit(
            queue,
            bundle,
            values=values,
            queue_parameters=queue_parameters,
            placements=placements,
            display=display,
            confirm=confirm,
        )
    display.say(f"Submitted {job.name} as {job_id}.")
    receipts.remember(job_id)
    if options.detach:
        display.say(f"To follow it and fetch its outputs: {target.command('follow', job_id)}")
    else:
        watch(target, queue, job_id, display, verbose=options.verbose)


def _values(
    bundle: Bundle,
    queue_parameters: Sequence[parameters.Definition],
    options: RunOptions,
    display: Display,
) -> dict[str, Any]:
    definitions = parameters.definitions_of(bundle, queue_parameters)
    given = parameters.parse_assignments(options.assignments, definitions)
    outputs = direct_outputs(bundle, given, options.output)
    if options.output and not outputs:
        display.say(f"{bundle.name} has no output parameter, so --output isn't used.")
    return parameters.resolve(bundle, definitions, given | outputs)


def _fleet_advice(target: Target, error: NoFleetFits) -> str:
    fleet = error.fleet_to_add()
    if fleet is None:
        return "No fleet that farm.yaml can describe would fit, so ask for less."
    name, settings = fleet
    lines = [f"  {name}:", *(f"    {key}: {json.dumps(value)}" for key, value in settings.items())]
    place = str(target.config_path or "farm.yaml")
    if "fleets" in target.config.model_fields_set:
        place = f"`fleets:` in {place}"
    else:
        lines[:0] = ["fleets:", "  cuda: {}  # keeps the default fleet"]
    return "\n".join([f"Add this to {place}, then run `{target.command('up')}`:", "", *lines])
