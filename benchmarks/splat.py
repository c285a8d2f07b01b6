"""The splat pipeline on 200 generated frames and a real video, and the memory of Frames.

Usage: python -m benchmarks.splat [VIDEO]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cuda_farm.jobs.planning.bundle import find_bundle
from tests.job_bundles.gsplat_pipeline.captures import trace, true_poses, write_video

# A child's ru_maxrss starts from its parent's size, so it reads the kernel's own high-water mark.
FRAMES_STEP = """\
import sys, extract_frames
extract_frames.main(dict(word.split("=", 1) for word in sys.argv[1:]))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
DEFAULTS = "InputImageDir= ApproxImageCount=0 ImageDownscaleFactor=0 Trainer=gsplat Device=auto "
DEFAULTS += "MaxSplats=0 TrainerPackages=auto Resume="


def frames_peak_mib(folder: Path, seconds: int) -> float:
    picture = trace(true_poses()[0])[0].repeat(4, axis=0).repeat(4, axis=1)
    numbers = range(30 * seconds)
    pictures = (np.roll(picture, 4 * number, axis=1) for number in numbers)
    video = write_video(folder / f"{seconds}.mp4", pictures, times=[n * 100 // 3 for n in numbers])
    arguments = [*DEFAULTS.split(), f"InputVideoFile={video}", f"OutputDir={folder / video.stem}"]
    scripts = find_bundle("gsplat_pipeline") / "scripts"
    output = subprocess.check_output([sys.executable, "-c", FRAMES_STEP, *arguments], cwd=scripts)
    return int(output.split()[-1]) / 1024


def whole_pipeline(video: str, folder: Path, *options: str) -> str:
    command = [
        str(Path(sys.executable).with_name("cuda-farm")),
        "run",
        "gsplat_pipeline",
        "--local",
    ]
    command += [
        "-p",
        f"InputVideoFile={video}",
        "-p",
        "Device=cpu",
        "--output",
        str(folder),
        *options,
    ]
    start = time.perf_counter()
    subprocess.run(command, capture_output=True, check=True)
    metrics = json.loads((folder / "summary.json").read_text())["metrics"]
    details = json.loads((folder / "trials/main/details.json").read_text())
    seconds = details["earlier_steps"] | {"Train": sum(details["seconds"].values())}
    parts = ", ".join(f"{step} {spent:.0f} s" for step, spent in seconds.items())
    return (
        f"{Path(video).name}: {metrics['registered_images']} of {metrics['total_images']} placed, "
        f"{metrics['psnr']:.1f} dB against {metrics['psnr_baseline']:.1f} for the mean colour, "
        f"in {time.perf_counter() - start:.0f} s ({parts})"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        short, long = (frames_peak_mib(Path(folder), seconds) for seconds in (12, 120))
        print(
            f"Frames: 12 s of video {short:.0f} MiB, 120 s {long:.0f} MiB, ratio {long / short:.2f}"
        )
        walk = write_video(Path(folder, "walk.mp4"), (trace(pose)[0] for pose in true_poses(200)))
        print(whole_pipeline(walk, Path(folder, "walk"), "-p", "ApproxImageCount=200"))
        for video in sys.argv[1:2]:
            print(whole_pipeline(video, Path(folder, "run")))


if __name__ == "__main__":
    main()
