"""What a wheel carries besides the package, and what an installation builds in a clone."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ShippedProject(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from cuda_farm.project.locations import SHIPPED_PARTS, source_files
        from cuda_farm.project.worker_archive import write_archives

        root = Path(self.root)
        # `deadline bundle submit` needs these. `cuda-farm run` doesn't, so read-only is no fault.
        with suppress(OSError):
            write_archives(root)
        if version != "editable":
            # The wheel has one import name, so the app, bundles and recipes travel inside it.
            for name in source_files(root, *SHIPPED_PARTS):
                build_data["force_include"][name] = f"cuda_farm/shipped/{name}"
