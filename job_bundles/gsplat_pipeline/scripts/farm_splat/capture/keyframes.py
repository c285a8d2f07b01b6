"""Spares the mapper the frames of a video that add little, and places them afterwards."""

from itertools import pairwise

import numpy as np
import pycolmap

from farm_splat.capture.matches import Matches, Pair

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


def place_the_rest(model: pycolmap.Reconstruction, matches: Matches, keyframes: list[int]) -> None:
    """Each by the points that it shares with the keyframes on both sides."""
    placed = set(model.reg_image_ids())
    options = pycolmap.AbsolutePoseEstimationOptions()
    options.ransac.max_error, options.ransac.random_seed = MAX_ERROR_PIXELS, 0
    for first, last in pairwise(keyframes):
        ends = [end for end in (first, last) if matches.images[end].image_id in placed]
        for number in range(first + 1, last):
            seen = sorted({pair for end in ends for pair in _seen(model, matches, number, end)})
            if len(seen) < LEAST_INLIERS:
                continue
            image = matches.images[number]
            pixels = matches.keypoints(number)[[feature for feature, _ in seen]]
            points = np.array([model.point3D(point).xyz for _, point in seen])
            camera = model.camera(image.camera_id)
            found = pycolmap.estimate_and_refine_absolute_pose(pixels, points, camera, options)
            if found and found["num_inliers"] >= LEAST_INLIERS:
                ids = {"camera_id": image.camera_id, "image_id": image.image_id}
                new = pycolmap.Image(name=image.name, **ids)
                model.add_image_with_trivial_frame(new, found["cam_from_world"])


def _seen(model: pycolmap.Reconstruction, matches: Matches, number: int, end: int) -> list[Pair]:
    """The frame's features that match a point of that keyframe, each with the point."""
    theirs = model.image(matches.images[end].image_id).points2D
    matched = ((own, theirs[other]) for own, other in matches.between(number, end).tolist())
    return [(own, other.point3D_id) for own, other in matched if other.has_point3D()]
