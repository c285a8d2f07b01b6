"""The Frames step: a capture's sharpest images, evenly spread, upright and in eight bits."""

from pathlib import Path

from cuda_farm.worker.console import say
from cuda_farm.worker.files import empty
from farm_splat.capture.frames import FrameWriter
from farm_splat.capture.photos import choose_photos
from farm_splat.capture.problems import recorded
from farm_splat.capture.source import check_count, check_trainer, read_source
from farm_splat.capture.video import choose_frames
from farm_splat.layout import FRAMES
from farm_splat.packages import check_channel


def main(parameters: dict[str, str]) -> None:
    output = Path(parameters["OutputDir"])
    with recorded(output):
        check_trainer(parameters)
        check_channel(parameters)
        if parameters["Resume"]:
            say(
                "A resumed run keeps the images and cameras of its checkpoint. It reads no "
                "capture, and ignores ApproxImageCount and ImageDownscaleFactor."
            )
            return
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
