"""The Frames step: a capture's sharpest images, evenly spread, upright and in eight bits."""

from pathlib import Path

from cuda_farm.core.console import say
from cuda_farm.core.files import empty
from farm_splat.capture.frames import FrameWriter
from farm_splat.capture.photos import choose_photos
from farm_splat.capture.problems import recorded
from farm_splat.capture.source import check_count, check_trainer, read_source
from farm_splat.capture.video import choose_frames
from farm_splat.layout import FRAMES
from farm_splat.packages import check_channel
from farm_splat.timing import forget_steps, timed_step


def main(parameters: dict[str, str]) -> None:
    output = Path(parameters["OutputDir"])
    forget_steps(output)
    job_name, is_resumed = parameters.get("JobName", ""), bool(parameters["Resume"])
    with recorded(output, job_name=job_name, is_resumed=is_resumed):
        check_trainer(parameters)
        check_channel(parameters)
        if parameters["Resume"]:
            say(
                "A resumed run keeps the images and cameras of its checkpoint, and so "
                "ignores ApproxImageCount and ImageDownscaleFactor."
            )
            return
        with timed_step(output, "Frames"):
            _extract(parameters, output)


def _extract(parameters: dict[str, str], output: Path) -> None:
    source = read_source(parameters)
    if source.model:
        say("This data set is already solved.")
        return
    empty(output / FRAMES)
    writer = FrameWriter(output / FRAMES, downscale=source.downscale)
    if source.video:
        chosen = choose_frames(source.video, source.count)
    else:
        chosen = choose_photos(source.photos, source.count)
    for frame in chosen:
        writer.add(frame)
    check_count(len(writer.frames), f"{source.name} gives")
    writer.finish(is_video=bool(source.video))
    say(f"Chose {len(writer.frames):,} images of {source.name}.")
