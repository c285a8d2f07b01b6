"""The Cameras step: where each image was taken from, and a data set to train on."""

import tempfile
from pathlib import Path

import pycolmap

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from farm_splat.capture.dataset import write_dataset
from farm_splat.capture.frames import read_frames
from farm_splat.capture.mapping import check_registered, solve
from farm_splat.capture.problems import recorded
from farm_splat.capture.source import find_model
from farm_splat.layout import DATASET, FRAMES, PROBLEM
from farm_splat.timing import timed_step


def main(parameters: dict[str, str]) -> None:
    output = Path(parameters["OutputDir"])
    if parameters["Resume"] or (output / PROBLEM).exists():
        return
    pycolmap.logging.minloglevel = 3  # its warnings are about what the mapper then recovers from
    pycolmap.logging.logtostderr = True  # and not to files in /tmp
    factor = float(parameters["ImageDownscaleFactor"])
    with (
        recorded(output, job_name=parameters.get("JobName", "")),
        timed_step(output, "Cameras"),
        tempfile.TemporaryDirectory(dir=parameters["Session"]) as scratch,
    ):
        if solved := parameters["InputImageDir"] and find_model(Path(parameters["InputImageDir"])):
            model, images = _read_model(solved.model), solved.images
            total, method, shrunk = model.num_reg_images(), "as given", {}
        else:
            frames, is_video = read_frames(output / FRAMES)
            images, total = output / FRAMES, len(frames)
            model, method = solve(images, frames, is_video=is_video, scratch=Path(scratch))
            shrunk = {frame.name: frame.shrunk_by for frame in frames}
        check_registered(model, total, least_percent=int(parameters["MinRegisteredPercent"]))
        write_dataset(
            model, images, output / DATASET, factor, shrunk=shrunk, total=total, method=method
        )
        say(f"Placed {model.num_reg_images():,} of {total:,} images, {method}.")


def _read_model(folder: Path) -> pycolmap.Reconstruction:
    try:
        return pycolmap.Reconstruction(folder)
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        place = Path(*folder.parts[-2:])
        raise FarmError(f"The COLMAP model in {place} can't be read: {error}") from None
