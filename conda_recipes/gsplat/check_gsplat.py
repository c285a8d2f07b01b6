"""The package's test, which needs no GPU. Its arguments are the architectures to expect."""

import subprocess
import sys

import gsplat
import torch
from gsplat.cuda._backend import _C

kernels = subprocess.check_output(["cuobjdump", "--list-elf", _C.__file__], text=True)
for architecture in sys.argv[1:]:
    assert f"sm_{architecture.replace('.', '')}." in kernels, f"{architecture} wasn't compiled"

shapes = {"means": [3], "scales": [3], "quats": [4], "opacities": []}
splats = {name: torch.nn.Parameter(torch.ones(2, *shape)) for name, shape in shapes.items()}
optimizers = {name: torch.optim.Adam([values]) for name, values in splats.items()}
centres = torch.zeros(1, 2, 2, requires_grad=True)
centres.sum().backward()
view = {"width": 8, "height": 8, "n_cameras": 1, "gaussian_ids": None}
view |= {"means2d": centres, "radii": torch.ones(1, 2, 2)}
strategy = gsplat.DefaultStrategy(reset_every=10)
strategy.step_post_backward(splats, optimizers, strategy.initialize_state(), 10, view)
assert splats["opacities"].max() < 0, "the opacities weren't reset"

splats["opacities"].data[0] = torch.nan
ply = gsplat.export_splats(**splats, sh0=torch.ones(2, 1, 3), shN=torch.ones(2, 3, 3))
assert b"element vertex 1\n" in ply, "a bad opacity took other splats with it"
