"""Takes the sharpest frame of each stretch of a video, in one pass that holds two frames."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import av
from av.container import InputContainer
from av.video.stream import VideoStream
from PIL import Image, ImageOps

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from farm_splat.capture.frames import SHARPNESS_SIDE, Chosen, sharpness
from farm_splat.capture.source import check_count
from farm_splat.scene import fitted

FRAMES_A_SECOND, FEWEST_CHOSEN, MOST_CHOSEN = 3, 60, 300
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, by their numbers in ITU-T H.273
_TONE_MAPPING = "out_transfer=bt709:out_primaries=bt709:intent=perceptual"


@dataclass(frozen=True, kw_only=True)
class Survey:
    frames: int
    first: float  # seconds; both are 0 if the frames' times are missing or make no sense
    last: float


def survey(path: Path) -> Survey:
    """Reads the video without decoding it, and refuses one that is cut short."""
    frames, first, last, end, is_damaged = 0, math.inf, 0.0, 0.0, False
    previous, longest_gap = None, 0.0
    with _opened(path) as (container, stream):
        for packet in container.demux():
            if packet.size and packet.pts is not None and packet.time_base:
                time = float(packet.pts * packet.time_base)
                end = max(end, time + float((packet.duration or 0) * packet.time_base))
                if packet.stream is stream and not packet.is_discard:
                    first, last = min(first, time), max(last, time)
                    longest_gap = max(longest_gap, 0 if previous is None else abs(time - previous))
                    previous = time
            if packet.size and packet.stream is stream:
                frames, is_damaged = frames + 1, packet.is_corrupt
        promised = (container.duration or 0) / av.time_base
    if is_damaged or (end and end < promised - max(1, (promised - min(first, end)) / 20)):
        raise FarmError(
            f"{path.name} is cut short: it ends after {end:.1f} of its {promised:.1f} seconds. "
            "Copy it from the camera again."
        )
    check_count(frames, f"{path.name} holds", " For photos, give their folder as InputImageDir.")
    if longest_gap > (last - first) / 3:  # clips that were joined, each with its own clock
        first = last = 0
    return Survey(frames=frames, first=first, last=last)


def choose_frames(path: Path, count: int) -> Iterator[Chosen]:
    """The stretches are equal in time, so a variable frame rate doesn't crowd them."""
    whole = survey(path)
    seconds = whole.last - whole.first
    count = count or min(max(round(seconds * FRAMES_A_SECOND), FEWEST_CHOSEN), MOST_CHOSEN)

    reached = 0

    def stretch_of(numbered: tuple[int, av.VideoFrame]) -> int:
        nonlocal reached  # some containers give the times out of order
        number, frame = numbered
        if whole.frames <= count:
            return number
        is_timed = seconds and frame.pts is not None
        share = (frame.time - whole.first) / seconds if is_timed else number / whole.frames
        reached = min(max(int(share * count), reached), count - 1)
        return reached

    with _opened(path) as (container, stream):
        stream.thread_type = "AUTO"
        shrinker, developer = av.video.reformatter.VideoReformatter(), _Developer(stream)

        def sharpness_of(frame: av.VideoFrame) -> float:
            width, height = fitted((frame.width, frame.height), SHARPNESS_SIDE)
            # Its own colours are kept, as only the brightness is compared.
            grey = shrinker.reformat(frame, width, height, "gray", interpolation="AREA")
            return sharpness(grey.to_ndarray())

        for stretch, frames in groupby(enumerate(container.decode(stream)), stretch_of):
            best = max((frame for _, frame in frames), key=sharpness_of)
            say(f"openjd_progress: {100 * stretch / min(count, whole.frames):.0f}")
            yield Chosen(image=developer.image_of(best), origin=f"{best.time or 0:.2f} s")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    is_open = False
    try:
        # Absolute, so that a name with a colon isn't taken for an address.
        with av.open(str(path.absolute()), "r", metadata_errors="ignore") as container:
            is_open, stream = True, container.streams.best("video")
            if not isinstance(stream, VideoStream) or container.format.name == "tty":
                raise FarmError(f"{path.name} isn't a video: it has no pictures.")
            yield container, stream
    except av.FFmpegError as error:
        with path.open("rb") as file:
            is_movie = file.read(8).endswith(b"ftyp")
        if is_open or is_movie:  # a phone writes the index last
            raise FarmError(
                f"{path.name} is cut short or damaged. Copy it from the camera again."
            ) from None
        raise FarmError(
            f"{path.name} isn't a video that can be read ({error.strerror}). Give one such as a "
            ".mov or .mp4 file."
        ) from None


class _Developer:
    """Makes frames upright, with square pixels, and in eight bits of standard range."""

    def __init__(self, stream: VideoStream) -> None:
        self._pixel_width = stream.sample_aspect_ratio or 1
        self._graphs: dict[str, av.filter.Graph] = {}  # one for HDR takes seconds to make

    def image_of(self, frame: av.VideoFrame) -> Image.Image:
        kind = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
            f":colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
        )
        if kind not in self._graphs:
            size = f"{round(frame.width * self._pixel_width)}:{frame.height}"
            tones = f":{_TONE_MAPPING}" if frame.color_trc in _HDR_TRANSFERS else ""
            filters = {"buffer": kind, "scale": size + tones, "format": "rgb24", "buffersink": None}
            graph = self._graphs[kind] = av.filter.Graph()
            graph.link_nodes(*(graph.add(*each) for each in filters.items())).configure()
        self._graphs[kind].vpush(frame)
        image: Image.Image = self._graphs[kind].vpull().to_image()  # type: ignore[no-untyped-call]
        return _turned(image, frame)


def _turned(image: Image.Image, frame: av.VideoFrame) -> Image.Image:
    """By the display matrix, which may mirror as well as rotate."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    across, across_to_down, _, down_to_across, down = struct.unpack_from("5i", bytes(matrix))
    if abs(across_to_down) > abs(across):
        image, across, down = (
            image.transpose(Image.Transpose.TRANSPOSE),
            down_to_across,
            across_to_down,
        )
    image = ImageOps.mirror(image) if across < 0 else image
    return ImageOps.flip(image) if down < 0 else image
