"""The time to reach the held-out PSNR of gsplat's reference trainer, on the same GPU and images.

Usage: python -m benchmarks.splat_gpu GSPLAT DATASET. GSPLAT is a checkout of gsplat 1.5.3 whose
examples' requirements are installed. DATASET is the dataset/ of an earlier job.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pycolmap

STEPS = 7500  # a quarter of the usual schedule, for both
LENGTHS = (0.5, 0.75, 1, 1.5, 2)  # of our runs, until one is as good


def with_the_same_held_out(dataset: Path, folder: Path) -> Path:
    """The reference holds out each eighth image by name from the first, and we from the fifth."""
    model = pycolmap.Reconstruction(dataset / "sparse/0")
    images = sorted(model.images.values(), key=lambda image: image.name)
    held_out, others = images[4::8], [each for n, each in enumerate(images) if n % 8 != 4]
    for name in ("images", "sparse/0"):
        (folder / name).mkdir(parents=True)
    for number in range(len(images)):
        image = (held_out if held_out and number % 8 == 0 else others).pop(0)
        (folder / f"images/{number:04}.jpg").symlink_to(dataset / "images" / image.name)
        image.name = f"{number:04}.jpg"
    model.write(folder / "sparse/0")
    return folder


def reference(gsplat: Path, dataset: Path, output: Path) -> tuple[float, float]:
    """Its PSNR, and its seconds of training."""
    options = [f"--data-dir={dataset}", f"--result-dir={output}", "--data-factor=1"]
    options += [f"--steps-scaler={STEPS / 30_000}", "--disable-viewer", "--disable-video"]
    command = [sys.executable, "simple_trainer.py", "mcmc", *options]
    subprocess.run(command, cwd=gsplat / "examples", check=True)
    scores, times = (
        json.loads((output / f"stats/{name}.json").read_text())
        for name in (f"val_step{STEPS - 1}", f"train_step{STEPS - 1}_rank0")
    )
    return scores["psnr"], times["ellipse_time"]


def ours(dataset: Path, output: Path, steps: int) -> tuple[float, float]:
    command = [
        str(Path(sys.executable).with_name("cuda-farm")),
        "run",
        "gsplat_pipeline",
        "--local",
    ]
    for word in (f"InputImageDir={dataset}", "Device=cuda", f"MaxNumIterations={steps}"):
        command += ["-p", word]
    subprocess.run([*command, "--output", str(output)], check=True)
    details = json.loads((output / "trials/main/details.json").read_text())
    metrics = json.loads((output / "summary.json").read_text())["metrics"]
    return metrics["psnr"], details["seconds"]["learning"]


def main(gsplat: Path, dataset: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        renamed = with_the_same_held_out(dataset, Path(name, "renamed"))
        goal, their_seconds = reference(gsplat, renamed, Path(name, "theirs"))
        for length in LENGTHS:
            psnr, seconds = ours(dataset, Path(name, str(length)), int(STEPS * length))
            print(
                f"{psnr:.2f} dB in {seconds:.0f} s, against {goal:.2f} dB in {their_seconds:.0f} "
                f"s: {seconds / their_seconds:.2f}x the time"
            )
            if psnr >= goal:
                return
    print("No run reached the reference's PSNR.")


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
