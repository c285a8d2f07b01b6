"""The CUDA architectures that a package is compiled for."""

import re

from cuda_farm.worker.errors import FarmError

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
