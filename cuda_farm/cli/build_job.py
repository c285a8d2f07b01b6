"""Turns a recipe into a run of the conda_build bundle."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.request import url2pathname

from cuda_farm.cli import run_job
from cuda_farm.cli.options import Target
from cuda_farm.cli.run import RunOptions
from cuda_farm.cli.run_request import copy_to_upload
from cuda_farm.config.fleet import DEFAULT_CHIPS
from cuda_farm.errors import FarmError, suggestion
from cuda_farm.hardware import CHIPS
from cuda_farm.jobs.bundle import BUILD_BUNDLE
from cuda_farm.jobs.code_folder import select_parts
from cuda_farm.jobs.display import open_display
from cuda_farm.jobs.queue import Queue
from cuda_farm.project import folders_named
from cuda_farm.recipe import RECIPE_FILE, Recipe
from cuda_farm.shell import shell_line, user_path
from cuda_farm.worker.recipe_rules import architectures_in

WORKER_PLATFORM = "linux-64"


def build_recipe(
    target: Target,
    typed: str,
    options: RunOptions,
    *,
    channel: str | None,
    architectures: str | None,
) -> None:
    path = find_recipe(typed)
    chips, channels = _farm_as_configured(target) if options.local else _farm_as_deployed(target)
    capabilities = [CHIPS[chip].compute_capability for chip in chips or DEFAULT_CHIPS]
    architectures = architectures_in(architectures or " ".join(capabilities))
    recipe = Recipe(
        path, architectures=architectures, platform=None if options.local else WORKER_PLATFORM
    )
    inputs = {path.parent: True, path: False} | recipe.local_inputs()
    root = Path(os.path.commonpath(list(inputs)))
    values = {
        "RecipeFile": path.relative_to(root).as_posix(),
        "CudaArchitectures": architectures,
        "JobName": f"Build {' '.join(recipe.names)}"[:128],
        "Channel": _address(channel) if channel else target.deployment.outputs["CondaChannel"],
        # Workers alone know AWS's channel by its name, and the build queue reads no other bucket.
        "DependencyChannels": " ".join(
            name for name in channels if not name.startswith(("deadline-cloud", "s3://"))
        ),
    }
    display = open_display()
    code = select_parts(root, inputs, without=[Path(values["Channel"])])
    display.say(code.describe())
    with copy_to_upload(code, run_job.asker(display, options)) as copy:
        stated = {word.partition("=")[0].strip().lower() for word in options.assignments}
        values["RecipeDir"] = str(copy)
        implied = [
            f"{name}={value}" for name, value in values.items() if name.lower() not in stated
        ]
        run_job.start(
            target,
            BUILD_BUNDLE,
            replace(options, assignments=(*implied, *options.assignments)),
            on_success=_how_to_use(recipe, values["Channel"] if options.local else None),
        )


def find_recipe(typed: str) -> Path:
    """A file or a folder wins over a name, and the project's recipes over the shipped ones."""
    path = user_path(typed)
    named = folders_named("conda_recipes", lambda folder: (folder / RECIPE_FILE).is_file())
    alike = {name.lower().replace("_", "-"): folder for name, folder in named.items()}
    candidates = [path / RECIPE_FILE, path / "recipe" / RECIPE_FILE]
    candidates += [path] if path.suffix.lower() in (".yaml", ".yml") else []
    if folder := alike.get(typed.lower().replace("_", "-")):
        candidates.append(folder / RECIPE_FILE)
    found = next((each for each in (*candidates, path / "meta.yaml") if each.is_file()), None)
    if found and found.name == "meta.yaml":
        raise FarmError(
            f"{path}: meta.yaml is conda-build's format. Convert it to rattler-build's "
            f"{RECIPE_FILE}, as `crm convert` of conda-recipe-manager does."
        )
    if found:
        return found.resolve()
    if path.exists():
        raise FarmError(f"{path} has no {RECIPE_FILE}. Give the folder that holds one.")
    raise FarmError(f"There is no folder or recipe named {typed}. {suggestion(typed, named)}")


def _farm_as_configured(target: Target) -> tuple[list[str], Iterable[str]]:
    """Its chips and its channels."""
    fleets = [fleet for fleet in target.config.fleets.values() if "cuda" in fleet.queues]
    return [chip.name for f in fleets for chip in f.size.chips], target.config.conda_channels


def _farm_as_deployed(target: Target) -> tuple[list[str], Iterable[str]]:
    queue = Queue(target.deployment)
    defaults = {item["name"]: item.get("default", "") for item in queue.parameters()}
    chips = [chip for fleet in queue.fleets() for chip in fleet.chips if chip in CHIPS]
    return chips, defaults.get("CondaChannels", "conda-forge").split()


def _address(channel: str) -> str:
    if channel.startswith("file://"):
        channel = url2pathname(channel.removeprefix("file://"))
    return channel if "://" in channel else str(user_path(channel).resolve())


def _how_to_use(recipe: Recipe, local_channel: str | None) -> str:
    names = recipe.names
    if local_channel:
        words = ["conda", "install", "-c", local_channel, "-c", "conda-forge", *names]
        return f"To install it:\n  {shell_line(words)}"
    packages = f"CondaPackages={' '.join(['python', *names])}"
    example = next((each.get("extra", {}).get("example") for each in recipe.packages), None)
    example = example or shell_line(["cuda-farm", "run", "train.py", "-p", packages])
    return f"Any job can now name {' or '.join(names)} in CondaPackages. For example:\n  {example}"
