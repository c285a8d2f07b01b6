"""The two ways that `cuda-farm run` runs a bundle."""

import json
from collections.abc import Callable
from pathlib import Path

from openjd.model import Job

from cuda_farm.cli.options import Target, confirmed
from cuda_farm.cli.run import RunOptions
from cuda_farm.cli.run_request import Request
from cuda_farm.cli.watch import finish, watch
from cuda_farm.errors import FarmError
from cuda_farm.jobs import preflight, resume
from cuda_farm.jobs.bundle import BUILD_BUNDLE
from cuda_farm.jobs.display import Display, open_display
from cuda_farm.jobs.expansion import expand
from cuda_farm.jobs.local import LocalRun
from cuda_farm.jobs.missing_library import install_advice
from cuda_farm.jobs.output_folders import (
    MAIN_PARAMETER,
    is_free_for,
    outputs_in,
    prepare_outputs,
    set_earlier_results_aside,
)
from cuda_farm.jobs.placement import NoFleetFits, Placement, place_steps
from cuda_farm.jobs.queue import Queue
from cuda_farm.jobs.submit import submit

# Accepted here too, so that one command line works with and without --local.
_CONDA_PARAMETERS = [
    {"name": name, "type": "STRING", "default": ""}
    for name in ("CondaPackages", "CondaChannels", "CondaRefreshMinutes")
]


def start(target: Target, typed: str, options: RunOptions, *, on_success: str = "") -> None:
    """`on_success` is said last, if the job succeeds."""
    if options.local and options.detach:
        raise FarmError("--detach needs the farm: a local job ends with this command.")
    if options.local:
        here(typed, options, on_success=on_success)
    else:
        on_farm(target, typed, options, on_success=on_success)


def here(typed: str, options: RunOptions, *, on_success: str = "") -> None:
    display = open_display()
    request = Request(typed, options, display)
    bundle = request.bundle
    declared = {item["name"] for item in bundle.parameters if "type" in item}
    extra = [item for item in _CONDA_PARAMETERS if item["name"] not in declared]
    earlier = resume.local_run(options.resume) if options.resume else None
    request.resolve(extra, earlier)
    if request.was_given("CondaPackages"):
        packages = request.values["CondaPackages"]
        display.say(f"A local run uses this Python, and doesn't install {packages}.")
    if options.gpus or options.gpu_memory_gib or (options.gpus == 0 and not request.settings):
        display.say("A local run uses this machine as it is, whatever --gpus and --gpu-memory say.")
    with request.with_code_chosen(asker(display, options)) as values:
        job = LocalRun(bundle, values, display, verbose=options.verbose)
        paths = prepare_outputs(bundle, values, continuing=earlier.folder if earlier else None)
        if earlier:
            _set_aside(Path(values[MAIN_PARAMETER]), display)
        if request.settings:
            request.remember(Path(values[MAIN_PARAMETER]))
        with display.live():
            result = job.run()
    advice = install_advice([*result.last_lines, result.reason]) or ""
    if result.succeeded or bundle.name == BUILD_BUNDLE:  # what a recipe lacks isn't this Python's
        advice = on_success if result.succeeded else ""
    can_resume = request.settings and resume.is_stored_in(Path(values[MAIN_PARAMETER]))
    reference = values[MAIN_PARAMETER] if can_resume else None
    finish(display, result, outputs_in(paths), advice, resumable_as=reference)


def on_farm(target: Target, typed: str, options: RunOptions, *, on_success: str = "") -> None:
    display = open_display()
    request = Request(typed, options, display)
    queue = Queue(target.deployment, "build" if request.bundle.name == BUILD_BUNDLE else "cuda")
    queue_parameters = queue.parameters()
    earlier = resume.farm_run(options.resume, queue) if options.resume else None
    request.resolve(queue_parameters, earlier)
    job = expand(request.bundle.template, request.values)[0].job
    placements = _place(target, request, job, queue)
    if request.settings:
        preflight.check_access(request.settings, queue)
    confirm = asker(display, options)
    folder = Path(request.values[MAIN_PARAMETER]) if earlier else None
    if earlier and folder and not is_free_for(folder, job_id=earlier.reference):
        folder = None
    with request.with_code_chosen(confirm) as values:
        prepare_outputs(request.bundle, values, continuing=folder)
        _say_where(placements, display)
        with display.live():
            job_id = submit(
                queue,
                request.bundle,
                values=values,
                queue_parameters=queue_parameters,
                placements=placements,
                display=display,
                confirm=confirm,
                files_expire=bool(target.config.expire_job_files_days),
            )
    display.say(f"Submitted {job.name} as {job_id}.")
    request.remember(job_id)
    if folder:
        _set_aside(folder, display)
    if options.detach:
        display.say(f"To follow it and fetch its outputs: {target.command('follow', job_id)}")
    else:
        watch(target, queue, job_id, display, verbose=options.verbose, on_success=on_success)


def _set_aside(folder: Path, display: Display) -> None:
    if aside := set_earlier_results_aside(folder):
        display.say(f"The earlier results are now in {aside}.")


def asker(display: Display, options: RunOptions) -> Callable[[str], None]:
    """What asks a question, and raises unless the answer is yes."""

    def confirm(question: str) -> None:
        with display.paused():
            if not (options.yes or confirmed(question)):
                raise FarmError("Nothing was submitted. To go on without being asked, pass --yes.")

    return confirm


def _place(target: Target, request: Request, job: Job, queue: Queue) -> dict[str, Placement]:
    fleets, gpus, memory, why = queue.fleets(), request.gpus, request.gpu_memory_gib, ""
    if settings := request.settings:
        gpus, memory = preflight.gpu_request(settings, fleets, gpus=gpus, gpu_memory_gib=memory)
        why = preflight.why_more_was_asked(settings, fleets)
    try:
        return place_steps(job, fleets, gpus=gpus, gpu_memory_gib=memory)
    except NoFleetFits as error:
        advice = _fleet_advice(target, error)
        raise FarmError(f"{why}{error}\nNothing was submitted. {advice}") from None


def _say_where(placements: dict[str, Placement], display: Display) -> None:
    steps_by_fleets: dict[str, list[str]] = {}
    for step, placement in placements.items():
        fleets = " or ".join(f"{fleet.name} ({fleet.hardware})" for fleet in placement.fleets)
        steps_by_fleets.setdefault(fleets, []).append(step)
    for fleets, steps in steps_by_fleets.items():
        display.say(f"{', '.join(steps)} {'runs' if len(steps) == 1 else 'run'} on {fleets}.")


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
