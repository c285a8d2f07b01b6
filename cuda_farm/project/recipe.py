"""Checks a recipe with rattler-build's library, before a worker is paid to find its faults."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rattler_build

from cuda_farm.core.errors import FarmError
from cuda_farm.core.recipe_rules import VARIANT_KEY, find_pins, naming_fault, variants_in
from cuda_farm.core.yaml_file import read_yaml

RECIPE_FILE = "recipe.yaml"
# The name of a file of conda-build's, and of rattler-build's own, which wins.
OLD_VARIANTS, VARIANTS = "conda_build_config.yaml", "variants.yaml"


class Recipe:
    """`platform` is the builder's, such as linux-64. Omitted, it is this machine's."""

    def __init__(self, path: Path, *, architectures: str, platform: str | None = None) -> None:
        self.path = path
        read_yaml(path)  # for its limits, and its messages about syntax
        self._platform = rattler_build.PlatformConfig(
            target_platform=platform, build_platform=platform, host_platform=platform
        )
        self._pins = find_pins(path, str(self._platform.target_platform))
        chips = rattler_build.VariantConfig({VARIANT_KEY: [architectures]})
        variants = self._own_variants().merge(chips)
        with _explained(self.path), tempfile.TemporaryDirectory() as folder:
            parsed = rattler_build.Stage0Recipe.from_yaml(_text_of(path), recipe_dir=folder)
            rendered = parsed.render(variants, rattler_build.RenderConfig(self._platform))
        self.packages: list[dict[str, Any]] = [each.recipe.to_dict() for each in rendered]
        for key, problem in filter(None, map(naming_fault, self.packages)):
            raise FarmError(f"{_place_of(path, key)}: {problem}")

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(each["package"]["name"] for each in self.packages))

    def local_inputs(self) -> dict[Path, bool]:
        """The files and folders that the build reads, and whether .gitignore applies to each."""
        found: dict[Path, bool] = {self._pins: False} if self._pins else {}
        for name, is_needed, is_filtered in _inputs_in(self.packages):
            path = Path(os.path.normpath(self.path.parent / name))
            if is_needed and Path(name).is_absolute() and self._platform.build_platform:
                raise FarmError(
                    f"{_place_of(self.path, name)}: a worker has no {name}. Give the path from "
                    "the recipe's folder."
                )
            # A script's name may leave out its ending.
            if existing := [each for each in (path, Path(f"{path}.sh")) if each.exists()]:
                found[existing[0]] = is_filtered
            elif is_needed:
                raise FarmError(f"{_place_of(self.path, name)}: {name} doesn't exist.")
        return found

    def _own_variants(self) -> rattler_build.VariantConfig:
        variants, context = rattler_build.VariantConfig(), rattler_build.JinjaConfig(self._platform)
        if self._pins:  # which already hold the recipe's own
            with _explained(self._pins):
                return variants.from_yaml_with_context(variants_in(self._pins), context)
        if (old := self.path.with_name(OLD_VARIANTS)).is_file():
            with _explained(old):
                variants = variants.from_conda_build_config(old, context)
        if (new := self.path.with_name(VARIANTS)).is_file():
            read_yaml(new)
            with _explained(new):
                variants = variants.merge(variants.from_yaml_with_context(_text_of(new), context))
        return variants


def _text_of(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise FarmError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None


def _inputs_in(node: Any, key: str = "") -> Iterator[tuple[str, bool, bool]]:
    """Each name that may be a path from the recipe, whether it must be, and if it's filtered."""
    for item in _listed(node):
        if isinstance(item, dict):
            if key == "source" and "path" in item:
                yield item["path"], True, item.get("use_gitignore", True)
            if key == "script" and "file" in item:
                yield item["file"], True, False
            for name, value in item.items() if key not in ("context", "extra") else ():
                yield from _inputs_in(value, name)
        elif key == "patches":
            yield item, True, False
        elif key == "license_file" or (key == "script" and re.fullmatch(r"\S+\.(sh|py)", item)):
            yield item, False, False


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """The library gives a line for some faults, and for most others quotes the word at fault."""
    try:
        yield
    except rattler_build.RattlerBuildError as error:
        said = " ".join(str(error).split())
        line = re.search(r"\bline: (\d+)", said)
        if inner := re.search(r'(?:message|reason): "(.*?)(?<!\\)"', said):
            said = inner[1].replace('\\"', '"').replace("\\n", " ").replace(" (in <string>:1)", "")
        words = re.findall(r"['`]([^'`]+)['`]", said.partition("valid fields")[0])
        words += re.findall(r": (\S+)$", said)
        place = f"{path}, line {line[1]}" if line else _place_of(path, *reversed(words))
        raise FarmError(f"{place}: {said.rstrip('.')}.") from None


def _place_of(path: Path, *words: str) -> str:
    """The line of the first word that just one line holds, if there is one."""
    lines = [line.partition(" #")[0] for line in _text_of(path).split("\n")]
    for word in words:
        whole = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
        found = [number for number, line in enumerate(lines, 1) if whole.search(line)]
        if len(found) == 1:
            return f"{path}, line {found[0]}"
    return str(path)
