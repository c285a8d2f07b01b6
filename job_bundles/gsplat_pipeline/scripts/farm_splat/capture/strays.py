"""Takes out of a model the images that global mapping has put in a wrong place."""

from collections import Counter
from itertools import pairwise
from statistics import median_low

import numpy as np
import pycolmap

# No real capture has an image this many times nearer to its points, or farther, than most are.
DEPTH_RANGE = 100


def drop_strays(model: pycolmap.Reconstruction) -> None:
    """Global mapping can place an image with no points, or part of a walk at another scale."""
    depths = {}
    for image in map(model.image, model.reg_image_ids()):
        points = [model.point3D(p.point3D_id).xyz for p in image.get_observation_points2D()]
        offsets = np.reshape(points, (-1, 3)) - image.projection_center()
        depths[image.frame_id] = np.median(np.linalg.norm(offsets, axis=1)) if points else 0
    usual = median_low(list(filter(None, depths.values())) or [0])
    for frame, depth in depths.items():
        if not usual / DEPTH_RANGE < depth < usual * DEPTH_RANGE:
            model.deregister_frame(frame)
    drop_islands(model, least_shared=1)


def drop_islands(model: pycolmap.Reconstruction, *, least_shared: int) -> None:
    """A group of images that shares too few points with any of the others could be anywhere."""
    shared: Counter[tuple[int, int]] = Counter()
    for point in model.points3D.values():
        shared.update(pairwise(sorted({each.image_id for each in point.track.elements})))
    groups = {image: {image} for image in model.reg_image_ids()}
    for (one, other), count in shared.items():
        if count >= least_shared and groups[one] is not groups[other]:
            smaller, larger = sorted((groups[one], groups[other]), key=len)
            larger |= smaller
            groups |= dict.fromkeys(smaller, larger)
    largest = max([set[int](), *groups.values()], key=len)
    for image in groups.keys() - largest:
        model.deregister_frame(model.image(image).frame_id)
