"""What `cuda-farm build` and a worker both read and require of a recipe, beyond rattler-build."""

import re
from pathlib import Path
from typing import Any

import yaml

from cuda_farm.core.errors import FarmError
from cuda_farm.core.yaml_file import read_yaml

VARIANT_KEY = "cuda_architectures"  # as a recipe gets them
PINS_FOLDER = ".ci_support"
DEFAULT_PYTHON = "python3.12"  # that of the bundles
# The first two would replace the farm's channels, and rattler-build has no use for the last.
_NOT_VARIANTS = ("channel_sources", "channel_targets", "pin_run_as_build")


def architectures_in(text: str) -> str:
    """`8.6, sm_89` gives `8.6 8.9`."""
    found = set()
    for word in re.findall(r"[^\s,;]+", text):
        if not (match := re.fullmatch(r"(?i:sm_?)?([5-9]|1\d)\.?(\d)", word)):
            raise FarmError(
                f"CudaArchitectures = {text}: {word} isn't a compute capability. Write them "
                "like `8.6 8.9`."
            )
        found.add((int(match[1]), int(match[2])))
    if not found:
        raise FarmError("CudaArchitectures is empty. Give compute capabilities, like `8.6 8.9`.")
    return " ".join(f"{major}.{minor}" for major, minor in sorted(found))


def naming_fault(recipe: dict[str, Any]) -> tuple[str, str] | None:
    """The key at fault in a rendered recipe, and why. Such a package would spoil the channel."""
    if not recipe["package"]["name"]:
        return "name", "the package's name is empty. Give one."
    for key, value in (
        ("version", recipe["package"]["version"]),
        ("string", recipe["build"].get("string")),
    ):
        if "-" in str(value):
            return key, f"{key} = {value}: conda allows no dash there. Use an underscore."
    return None


def find_pins(recipe: Path, platform: str) -> Path | None:
    """A conda-forge feedstock keeps its pins beside the recipe's folder, in a file for each build.

    This prefers a CUDA build's, then that for the bundles' Python, then the newest.
    """
    folder = recipe.parent.parent / PINS_FOLDER
    if recipe.parent.name != "recipe" or not folder.is_dir():
        return None
    files = sorted(folder.glob(f"{platform.replace('-', '_')}*.yaml"))
    if not files and not (files := sorted(folder.glob("linux_64*.yaml"))):  # as a noarch one has
        raise FarmError(f"{folder} has no file for {platform}, so this feedstock skips it.")

    def preference(path: Path) -> tuple[bool, bool, list[int]]:
        has_cuda = bool(re.search(r"cuda_compiler_version\d", path.name))
        return (
            has_cuda,
            DEFAULT_PYTHON in path.name,
            [int(n) for n in re.findall(r"\d+", path.name)],
        )

    return max(files, key=preference)


def variants_in(pins: Path) -> str:
    """As a variants file for rattler-build, where `false` and `'false'` differ."""
    if not isinstance(read_yaml(pins).data, dict):
        raise FarmError(f"{pins}: holds no pins. Restore it from the feedstock.")
    root = next(yaml.compose_all(pins.read_bytes()))
    root.value = [(key, value) for key, value in root.value if key.value not in _NOT_VARIANTS]
    return str(yaml.serialize(root))
