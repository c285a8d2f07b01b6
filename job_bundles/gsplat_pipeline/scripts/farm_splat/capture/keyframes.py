"""Spares the mapper the frames of a video that add little, and places them afterwards."""

from bisect import bisect
from itertools import pairwise
from typing import Any

import numpy as np
import pycolmap
from numpy.typing import NDArray

from farm_splat.capture.matches import Matches, Pair
from farm_splat.capture.strays import drop_islands

LEAST_FRAMES, LONGEST_GAP = 60, 4
# Two frames overlap well if this many of their features match, and this share of them.
LEAST_MATCHES, LEAST_SHARE = 100, 0.25
LEAST_INLIERS, MAX_ERROR_PIXELS = 30, 4


def choose_keyframes(matches: Matches) -> list[int]:
    """A frame is left out only if it and the keyframes on both sides all overlap well."""
    count = len(matches.images)
    if count < LEAST_FRAMES:
        return list(range(count))
    keyframes = {*range(0, count, LONGEST_GAP), count - 1}
    gaps = list(pairwise(sorted(keyframes)))
    while gaps := [(first, last) for first, last in gaps if last - first > 1]:
        # Most gaps that fail do so by their ends, which costs only one pair to find out.
        closed = _overlapping(matches, {gap: [gap] for gap in gaps})
        closed = _overlapping(matches, {gap: _to_its_ends(gap) for gap in closed})
        split = [(first, (first + last) // 2, last) for first, last in set(gaps) - closed]
        keyframes |= {middle for _, middle, _ in split}
        gaps = [half for ends in split for half in pairwise(ends)]
    return sorted(keyframes)


def _to_its_ends(gap: Pair) -> list[Pair]:
    first, last = gap
    return [pair for n in range(first + 1, last) for pair in ((first, n), (n, last))]


def _overlapping(matches: Matches, pairs_by_gap: dict[Pair, list[Pair]]) -> set[Pair]:
    def overlaps(pair: Pair) -> bool:
        needed = max(LEAST_MATCHES, LEAST_SHARE * min(map(matches.feature_count, pair)))
        return len(matches.between(*pair)) >= needed

    matches.add(pair for pairs in pairs_by_gap.values() for pair in pairs)
    return {gap for gap, pairs in pairs_by_gap.items() if all(map(overlaps, pairs))}


def place_the_rest(model: pycolmap.Reconstruction, matches: Matches) -> None:
    """Each frame by the points that it shares with the placed keyframes on both sides."""
    drop_islands(model, least_shared=LEAST_INLIERS)
    ids = set(model.reg_image_ids())
    placed = [number for number, image in enumerate(matches.images) if image.image_id in ids]
    ends_of = {
        number: placed[max(0, (after := bisect(placed, number)) - 1) : after + 1]
        for number, image in enumerate(matches.images)
        if image.image_id not in ids
    }
    matches.add((number, end) for number, ends in ends_of.items() for end in ends)
    for number, ends in ends_of.items():
        seen = {pair for end in ends for pair in _seen(model, matches, number, end)}
        if len(seen) >= LEAST_INLIERS:
            _place(model, matches.images[number], matches.keypoints(number), sorted(seen))


def _place(
    model: pycolmap.Reconstruction, image: pycolmap.Image, keypoints: NDArray[Any], seen: list[Pair]
) -> None:
    options = pycolmap.AbsolutePoseEstimationOptions()
    options.ransac.max_error, options.ransac.random_seed = MAX_ERROR_PIXELS, 0
    pixels = keypoints[[feature for feature, _ in seen]]
    points = np.array([model.point3D(point).xyz for _, point in seen])
    camera = model.camera(image.camera_id)
    found = pycolmap.estimate_and_refine_absolute_pose(pixels, points, camera, options)
    if not found or found["num_inliers"] < LEAST_INLIERS:
        return
    if not model.exists_image(image.image_id):
        new = pycolmap.Image(name=image.name, camera_id=image.camera_id, image_id=image.image_id)
        model.add_image_with_trivial_frame(new)
    frame = model.frame(model.image(image.image_id).frame_id)
    frame.rig_from_world = found["cam_from_world"]
    model.register_frame(frame.frame_id)


def _seen(model: pycolmap.Reconstruction, matches: Matches, number: int, end: int) -> list[Pair]:
    """The frame's features that match a point of that keyframe, each with the point."""
    theirs = model.image(matches.images[end].image_id).points2D
    matched = ((own, theirs[other]) for own, other in matches.between(number, end).tolist())
    return [(own, other.point3D_id) for own, other in matched if other.has_point3D()]
