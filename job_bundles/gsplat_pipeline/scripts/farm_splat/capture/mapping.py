"""Finds the cameras with COLMAP."""

from contextlib import closing
from pathlib import Path
from typing import Any

import pycolmap

from cuda_farm.core.console import say
from cuda_farm.core.errors import FarmError
from cuda_farm.core.limits import Limits
from farm_splat.capture.frames import Frame
from farm_splat.capture.keyframes import choose_keyframes, place_the_rest
from farm_splat.capture.matches import Matches, extract_features
from farm_splat.capture.pairs import choose_pairs
from farm_splat.capture.strays import drop_strays
from farm_splat.layout import LEAST_IMAGES

# Shares of a video's frames. More keyframes would save too little to be worth a try, and with fewer
# frames placed, all of them are mapped.
MOST_KEYFRAMES, NEARLY_ALL = 0.7, 0.98
# With a smaller share placed, incremental mapping is tried too.
GOOD_SHARE = 0.8
LEAST_POINTS = 20
SIFT_BYTES = 2**30  # for each thread
ADVICE = (
    "Walk slowly around a subject that keeps still, rather than turning on the spot, so that each "
    "image shares most of its view with the last. Use even light, and avoid blur, zooming, mirrors "
    "and blank walls."
)


def solve(
    folder: Path, frames: list[Frame], *, is_video: bool, scratch: Path
) -> tuple[pycolmap.Reconstruction, str]:
    """The largest model, and how it was found."""
    database, limits = scratch / "database.db", Limits.here()
    threads = max(1, int(limits.cores))
    say(f"openjd_status: Finding features in {len(frames):,} images")
    sift_threads = max(1, min(threads, limits.ram_bytes // SIFT_BYTES))
    extract_features(database, folder, frames, sift_threads)
    with closing(Matches(database, frames, threads)) as matches:
        say("openjd_progress: 20\nopenjd_status: Matching the images")
        everything = list(range(len(frames)))
        keyframes = choose_keyframes(matches) if is_video else everything
        options = {"num_threads": threads, "random_seed": 0}
        if len(keyframes) <= MOST_KEYFRAMES * len(frames):
            _match(matches, keyframes, is_video=True)
            names = [frames[number].name for number in keyframes]
            model = _map_at_once(database, folder, options | {"image_names": names})
            place_the_rest(model, matches)
            if _placed(model) >= NEARLY_ALL * len(frames):
                return model, f"by global mapping of {len(keyframes):,} keyframes"
            say(f"Keyframes placed {_placed(model)} images. Mapping them all.")
        _match(matches, everything, is_video=is_video)

    model = _map_at_once(database, folder, options)
    if _placed(model) >= GOOD_SHARE * len(frames):
        return model, "by global mapping"
    say(f"Global mapping placed {_placed(model)} images. Trying incremental mapping.")
    in_turn = pycolmap.IncrementalPipelineOptions(options)
    other = _largest(pycolmap.incremental_mapping(database, folder, scratch / "in-turn", in_turn))
    if _placed(other) > _placed(model):
        return other, "by incremental mapping"
    return model, "by global mapping"


def _match(matches: Matches, numbers: list[int], *, is_video: bool) -> None:
    pairs = choose_pairs(len(numbers), lambda n: matches.descriptors(numbers[n]), is_video=is_video)
    matches.add((numbers[one], numbers[other]) for one, other in pairs)


def _map_at_once(database: Path, folder: Path, options: dict[str, Any]) -> pycolmap.Reconstruction:
    """Not after calibrate_view_graph, whose focal lengths go wrong on a walk around a subject."""
    say("openjd_progress: 70\nopenjd_status: Placing the cameras")
    at_once = pycolmap.GlobalPipelineOptions(options)
    return _largest(
        pycolmap.global_mapping(database, folder, database.with_name("global"), at_once)
    )


def check_registered(model: pycolmap.Reconstruction, total: int, *, least_percent: int) -> None:
    needed = max(LEAST_IMAGES, -(-total * least_percent // 100))
    if model.num_reg_images() >= needed and not _placed(model):
        raise FarmError(
            f"The model has only {model.num_points3D()} points, and training starts from them. "
            "Add some with `colmap point_triangulator`, or give the photos alone."
        )
    if (placed := _placed(model)) < needed:
        lower = " To train on those anyway, lower MinRegisteredPercent." * (placed >= LEAST_IMAGES)
        raise FarmError(
            f"Only {placed:,} of {total:,} images could be placed, and training needs {needed:,}. "
            f"{ADVICE}{lower}"
        )


def _placed(model: pycolmap.Reconstruction) -> int:
    return model.num_reg_images() if model.num_points3D() >= LEAST_POINTS else 0


def _largest(models: dict[int, pycolmap.Reconstruction]) -> pycolmap.Reconstruction:
    model = max(models.values(), key=_placed, default=pycolmap.Reconstruction())
    drop_strays(model)
    return model
