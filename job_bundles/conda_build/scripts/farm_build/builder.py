"""Builds and tests a recipe's packages, under the channel's next free build number."""

import tempfile
from pathlib import Path
from typing import Any

import rattler

from cuda_farm.core.cache import cache_root
from cuda_farm.core.code_files import copy_code
from cuda_farm.core.conda import conda_forge
from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import empty
from cuda_farm.core.recipe_rules import (
    VARIANT_KEY,
    architectures_in,
    find_pins,
    naming_fault,
    variants_in,
)
from farm_build.channels import Channel
from farm_build.rattler_build import RattlerBuild

Rendered = dict[str, Any]


class Builder:
    def __init__(self, folder: Path, name: str, *, architectures: str, scratch: Path) -> None:
        folder, path = folder.resolve(), (folder / name).resolve()
        if not (path.is_file() and path.is_relative_to(folder)):
            raise FarmError(f"RecipeDir has no {name}. Give the folder that holds the recipe.")
        scratch = Path(tempfile.mkdtemp(prefix="b", dir=scratch))
        copy = scratch / "in" / "code"  # one level down, in case a recipe writes to `..`
        copy_code(folder, copy)
        recipe = copy / path.relative_to(folder)
        _undo_windows(recipe.parent)
        self._output = scratch / "out"
        options = ["--variant", f"{VARIANT_KEY}={architectures_in(architectures)}"]
        options += ["--output-dir", str(self._output)]
        if pins := find_pins(recipe, str(rattler.Platform.current())):
            say(f"Using the feedstock's pins in {pins.name}.")
            (variants := scratch / "pins.yaml").write_text(variants_in(pins))
            options += ["--ignore-recipe-variants", "--variant-config", str(variants)]
        self._tool = RattlerBuild(recipe, options=options, scratch=scratch)
        self._as_written = self._tool.render()
        if not self._as_written:
            raise FarmError(f"{name} builds nothing on this platform. Check its `skip`.")
        for _, problem in filter(None, map(naming_fault, self._as_written)):
            raise FarmError(f"{name}: {problem}")

    def build(self, channel: Channel, other_channels: list[str]) -> list[Path]:
        records = channel.records()
        options = ["--build-num", str(self._next_number(records))]
        names = [_file_name(each) for each in self._tool.render(*options)]
        if taken := [name for name in names if name in records]:
            raise FarmError(
                f"The channel already has {taken[0]}, and the recipe's build.string would give "
                "that name again. End the string with _${{ build_number }}."
            )
        # It serves as a channel too, so nothing of an earlier build may be in it.
        empty(self._output)
        (sources := cache_root() / "sources").mkdir(parents=True, exist_ok=True)
        (self._output / "src_cache").symlink_to(sources)
        # Or a package that was published in the last minutes could go unseen.
        rattler.Gateway().clear_repodata_cache(channel.url, clear_disk=True)
        for name in (channel.url, *other_channels):
            options += ["--channel", conda_forge() if name == "conda-forge" else name]
        say(f"openjd_status: Building {', '.join(names)}")
        self._tool.build(*options)
        return sorted(self._output.glob("*/*.conda"))

    def _next_number(self, records: dict[str, Any]) -> int:
        """All of a recipe's packages share one, which is at least the recipe's own."""
        ours = set(map(_release, self._as_written))
        return max(
            [int(each["build"].get("number", 0)) for each in self._as_written]
            + [r["build_number"] + 1 for r in records.values() if (r["name"], r["version"]) in ours]
        )


def _release(recipe: Rendered) -> tuple[str, str]:
    return recipe["package"]["name"].lower(), str(recipe["package"]["version"])


def _file_name(recipe: Rendered) -> str:
    return f"{'-'.join(_release(recipe))}-{recipe['build']['string']}.conda"


def _undo_windows(recipe_folder: Path) -> None:
    """Neither bash nor rattler-build reads a BOM, and bash takes CR for part of a word."""
    for path in (*recipe_folder.rglob("*.sh"), *recipe_folder.glob("*.y*ml")):
        path.write_bytes(path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
