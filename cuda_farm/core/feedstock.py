"""A conda-forge feedstock, whose pins are beside its recipe's folder, in a file for each build."""

import re
from pathlib import Path

import yaml

from cuda_farm.core.errors import FarmError
from cuda_farm.core.yaml_file import read_yaml

PINS_FOLDER = ".ci_support"
DEFAULT_PYTHON = "python3.12"  # that of the bundles
# The first two would replace the farm's channels, and rattler-build has no use for the last.
_NOT_VARIANTS = ("channel_sources", "channel_targets", "pin_run_as_build")


def find_pins(recipe: Path, platform: str) -> Path | None:
    """That of a CUDA build if there is one, and for our Python or else the newest."""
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
