"""What `cuda-farm build` and a worker both require of a build, and rattler-build doesn't."""

import re
from typing import Any

from cuda_farm.core.errors import FarmError

VARIANT_KEY = "cuda_architectures"  # as a recipe gets them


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
