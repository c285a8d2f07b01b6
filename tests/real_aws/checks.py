"""What is run on the test farm: each bundle that needs no outside input, briefly."""

import json
import shlex
from dataclasses import dataclass, field

from tests.job_bundles.gsplat_pipeline.captures import write_capture

ON_THE_GPU = """\
import json, os, torch
total = torch.arange(1000, device="cuda").sum().item()
json.dump({"total": total}, open(os.environ["OUTPUT_DIR"] + "/metrics.json", "w"))
"""


@dataclass(frozen=True)
class Check:
    name: str
    command: str  # after `cuda-farm`
    least: dict = field(default_factory=dict)  # metrics, which a job that only exits 0 may lack

    def arguments(self, output):
        return [*shlex.split(self.command), *(["--output", str(output)] if self.least else [])]

    def shortfall(self, output):
        metrics = json.loads((output / "summary.json").read_text())["metrics"] if self.least else {}
        return ", ".join(
            f"{name} is {metrics.get(name)}, below {least}"
            for name, least in self.least.items()
            if not metrics.get(name, least - 1) >= least
        )


CHECKS = (
    Check("GPU test", "run gpu_test"),
    Check("Package build", "build cuda-hello"),
    Check("Its kernel", "run run_script -p CondaPackages=cuda-hello -p Command=cuda-hello"),
    Check("A PyTorch script", "run code/on_the_gpu.py", {"total": 499_500}),
    Check("RL training", "run rl_training -p Timesteps=3e4", {"mean_reward": 100}),
    Check(
        "Gaussian splat",
        "run gsplat_pipeline -p InputVideoFile=walk.mp4 -p MaxNumIterations=2000 -p MaxSplats=5e4",
        {"registered_images": 10, "psnr": 20},
    ),
)


def write_inputs(folder):
    (folder / "code").mkdir()
    (folder / "code/on_the_gpu.py").write_text(ON_THE_GPU)
    write_capture(folder / "walk.mp4")
