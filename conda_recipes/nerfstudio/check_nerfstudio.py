"""The package's test, which needs no GPU: splatfacto saves a checkpoint, and that is exported."""

import json
import subprocess
from pathlib import Path

import numpy
from nerfstudio.configs.method_configs import method_configs
from PIL import Image

frames = []
for number in range(4):
    Image.new("RGB", (32, 32), "teal").save(f"{number}.png")
    pose = numpy.eye(4)
    pose[:3, 3] = number, number % 2, 3
    frames.append({"file_path": f"{number}.png", "transform_matrix": pose.tolist()})
lens = {"fl_x": 30, "fl_y": 30, "cx": 16, "cy": 16, "w": 32, "h": 32}
Path("transforms.json").write_text(json.dumps(lens | {"frames": frames}))

config = method_configs["splatfacto"]
config.data = config.pipeline.datamanager.data = Path.cwd()
config.vis, config.machine.device_type = "tensorboard", "cpu"
config.pipeline.model.num_random = 100
config.set_timestamp()
config.save_config()
trainer = config.setup(local_rank=0, world_size=1)
trainer.setup()
trainer.optimizers.scheduler_step_all(0)  # which puts NumPy values in the checkpoint
trainer.save_checkpoint(1)

options = ["--load-config", config.get_base_dir() / "config.yml", "--output-dir", "."]
subprocess.run(["ns-export", "gaussian-splat", *options], check=True)
assert b"element vertex 100\n" in Path("splat.ply").read_bytes()
