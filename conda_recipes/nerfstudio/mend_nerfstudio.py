"""Edits an installed nerfstudio 1.1.5. An edit that finds nothing to change fails the build."""

import re
import shutil
import sys
from pathlib import Path

SITE = Path(sys.argv[1])
ON_FIRST_USE = '''\
"""Libraries that splatfacto doesn't need, imported only if something else does."""

import importlib


class OnFirstUse:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return getattr(importlib.import_module(self._module), name)
'''


def edit(file: str, pattern: str, replacement: str) -> None:
    path = SITE / "nerfstudio" / file
    text, count = re.subn(pattern, replacement, path.read_text(), flags=re.MULTILINE)
    if not count:
        sys.exit(f"{file} has nothing like {pattern}")
    path.write_text(text)


(SITE / "nerfstudio/on_first_use.py").write_text(ON_FIRST_USE)
for file, module, name in (
    ("data/datamanagers/full_images_datamanager.py", "fpsample", "fpsample"),
    ("exporter/exporter_utils.py", "pymeshlab", "pymeshlab"),
    ("exporter/texture_utils.py", "mediapy", "media"),
    ("exporter/texture_utils.py", "xatlas", "xatlas"),
    ("exporter/tsdf_utils.py", "pymeshlab", "pymeshlab"),
    ("pipelines/base_pipeline.py", "torchvision.utils", "vutils"),
    ("process_data/process_data_utils.py", "rawpy", "rawpy"),
    ("scripts/exporter.py", "open3d", "o3d"),
):
    deferred = rf"\1from nerfstudio.on_first_use import OnFirstUse; {name} = OnFirstUse({module!r})"
    edit(file, rf"^( *)import {module}( as {name})?$", deferred)

# Since 2.6, PyTorch refuses the NumPy values in nerfstudio's own checkpoints.
for file in ("engine/trainer.py", "utils/eval_utils.py"):
    edit(file, r"(torch\.load\(.*)\)$", r"\1, weights_only=False)")
# Loading replaces splatfacto's parameters, and a resumed run went on optimizing the old ones.
edit(
    "engine/trainer.py",
    r"^( +)(self\.optimizers\.load_optimizers\()",
    r"\1self.optimizers = self.setup_optimizers()\n\1\2",
)
# LPIPS downloads a network in every run, for a metric alone.
edit("models/splatfacto.py", r"^ +from torchmetrics\.image\.lpip .*\n", "")
edit("models/splatfacto.py", r"(self\.lpips = ).*", r'\1lambda *images: float("nan")')
# torch.compile needs a C compiler, which a worker lacks.
edit("models/splatfacto.py", r"^@torch_compile\(\)\n", "")
# So that a model can be loaded and exported without a GPU.
edit("models/splatfacto.py", r"\.float\(\)\.cuda\(\)", ".float()")
edit("models/splatfacto.py", r"\.cuda\(\)", ".to(self.device)")
# If the sources of its page look newer than the page, viser downloads Node to build it.
shutil.rmtree(SITE / "viser/client/src")
