"""Turns a recipe into a spec for the conda_build bundle."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.request import url2pathname

from cuda_farm.config.fleet import DEFAULT_CHIPS
from cuda_farm.config.hardware import CHIPS
from cuda_farm.core.errors import FarmError, suggestion
from cuda_farm.core.recipe_rules import architectures_in
from cuda_farm.core.shell import shell_line, user_path
from cuda_farm.farm.queue import Queue
from cuda_farm.farm.target import Target
from cuda_farm.jobs.planning.bundle import QUEUE_SETTING, find_bundle, load_bundle
from cuda_farm.jobs.planning.uploads.code_folder import Upload, select_parts
from cuda_farm.project.locations import folders_named
from cuda_farm.project.provenance import shipped_unless_changed
from cuda_farm.project.recipe import RECIPE_FILE, Recipe
from cuda_farm.spec.run_spec import RunSpec

BUNDLE = "conda_build"
WORKER_PLATFORM = "linux-64"


class Build(NamedTuple):
    spec: RunSpec
    upload: Upload | None
    advice_on_success: str


def build_request(
    target: Target,
    path: Path,
    *,
    channel: str | None,
    architectures: str | None,
    parameters: Mapping[str, object],
) -> Build:
    """With a `channel`, the build is for this machine."""
    if channel and Path(channel).is_file():
        raise FarmError(f"--channel {channel}: is a file. Give a folder.")
    if not (channel or (bundle := load_bundle(find_bundle(BUNDLE))).builds_packages):
        raise FarmError(
            f"{bundle.folder} couldn't publish what it builds. In its parameter_values.yaml, set "
            f"{QUEUE_SETTING} to build."
        )
    chips, channels = _farm_as_configured(target) if channel else _farm_as_deployed(target)
    capabilities = [CHIPS[chip].compute_capability for chip in chips or DEFAULT_CHIPS]
    architectures = architectures_in(architectures or " ".join(capabilities))
    recipe = Recipe(
        path, architectures=architectures, platform=None if channel else WORKER_PLATFORM
    )
    inputs = {path.parent: True, path: False} | recipe.local_inputs()
    root = Path(os.path.commonpath(list(inputs)))
    values = {
        "RecipeDir": str(root),
        "RecipeFile": path.relative_to(root).as_posix(),
        "CudaArchitectures": architectures,
        "JobName": f"Build {' '.join(recipe.names)}"[:128],
        "Channel": _address(channel) if channel else target.deployment.outputs["CondaChannel"],
        # Workers alone know AWS's channel by its name, and the build queue reads no other bucket.
        "DependencyChannels": " ".join(
            name for name in channels if not name.startswith(("deadline-cloud", "s3://"))
        ),
    }
    stated = {name.strip().lower() for name in parameters}
    code = select_parts(root, inputs, without=[Path(values["Channel"])])
    parameters = {**{k: v for k, v in values.items() if k.lower() not in stated}, **parameters}
    return Build(
        spec=RunSpec.from_keywords({"what": BUNDLE, "parameters": parameters}),
        upload=None if "recipedir" in stated else Upload(code=code, paths={"RecipeDir": Path()}),
        advice_on_success=_how_to_use(recipe, values["Channel"] if channel else None),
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
    old_form = (path / "meta.yaml", path / "recipe/meta.yaml")
    found = next((each for each in (*candidates, *old_form) if each.is_file()), None)
    if found and found.name == "meta.yaml":
        raise FarmError(
            f"{path}: meta.yaml is conda-build's format. Convert it to rattler-build's "
            f"{RECIPE_FILE}, as `crm convert` of conda-recipe-manager does."
        )
    if found:
        found = found.resolve()
        return shipped_unless_changed(found.parent) / found.name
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
