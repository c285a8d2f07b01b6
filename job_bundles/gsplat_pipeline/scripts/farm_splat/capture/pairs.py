"""Chooses which images to match, so that the work grows with their number and not its square."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

ALL_PAIRS_UP_TO = {"video": 30, "photos": 80}
# A video's near frames, and some farther ones that keep a long walk from drifting.
STEPS = {"video": (1, 2, 3, 4, 5, 6, 8, 12, 16, 32), "photos": (1, 2, 3, 4, 5)}
LOOK_ALIKES = {"video": 5, "photos": 25}
WORDS = 2048


def choose_pairs(
    count: int, descriptors_of: Callable[[int], NDArray[np.uint8]], *, is_video: bool
) -> set[tuple[int, int]]:
    """Neighbours in the capture's order, and images that look alike, which close its loops."""
    kind = "video" if is_video else "photos"
    if count <= ALL_PAIRS_UP_TO[kind]:
        return set(combinations(range(count), 2))
    pairs = {(n, n + step) for step in STEPS[kind] for n in range(count - step)}
    likeness = _likeness(count, descriptors_of)
    for one, other in (*pairs, *((n, n) for n in range(count))):
        likeness[one, other] = likeness[other, one] = -np.inf
    for one, others in enumerate(np.argsort(-likeness)[:, : LOOK_ALIKES[kind]].tolist()):
        pairs |= {(min(one, other), max(one, other)) for other in others}
    return pairs


def _likeness(
    count: int, descriptors_of: Callable[[int], NDArray[np.uint8]]
) -> NDArray[np.floating]:
    """The cosine of tf-idf bags of words. The words are sampled, so nothing is downloaded."""
    random = np.random.default_rng(0)
    each = WORDS // count + 1
    samples = [random.permutation(descriptors_of(n))[:each].copy() for n in range(count)]
    words = np.concatenate(samples).astype(np.float32)
    bags = np.zeros((count, len(words)), np.float32)
    for number in range(count if len(words) else 0):
        nearest = (descriptors_of(number).astype(np.float32) @ words.T).argmax(axis=1)
        bags[number] = np.bincount(nearest, minlength=len(words))
    bags = np.sqrt(bags) * np.log((count + 1) / (1 + (bags > 0).sum(axis=0)))
    bags /= np.linalg.norm(bags, axis=1, keepdims=True) + 1e-9
    return np.asarray(bags @ bags.T)
