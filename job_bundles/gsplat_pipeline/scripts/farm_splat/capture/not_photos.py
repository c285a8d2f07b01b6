"""Finds what other tools leave among a capture's photos: masks, depth maps and smaller copies."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cuda_farm.core.console import counted, say
from farm_splat.capture.pixels import UNREADABLE
from farm_splat.layout import LEAST_IMAGES

_NAME_OF_A_MAP = re.compile(
    r"(?<![a-z])(masks?|mattes?|depths?|disparity|normals|confidence|seg(mentations?)?)(?![a-z])"
)
GLANCE = (16, 16)
# Of 255. A copy differs by its compression, and the next photo of a walk by far more.
MOST_DIFFERENCE = 2
MOST_COLOURS_OF_A_MASK = 32


class _File(NamedTuple):
    path: Path
    pixels: int
    has_colour: bool


def only_photos(paths: list[Path]) -> list[Path]:
    """In the same order. It says what it leaves out."""
    top = os.path.commonpath(paths)
    maps = {path for path in paths if _is_named_as_a_map(path.relative_to(top))}
    if len(paths) - len(maps) < LEAST_IMAGES:  # then it is the subject's name
        maps = set()
    copies = set()
    for files in _by_stem([path for path in paths if path not in maps]):
        photo = max(files, key=lambda file: (file.has_colour, file.pixels))
        for other in (file for file in files if file is not photo):
            if photo.has_colour and not other.has_colour:
                maps.add(other.path)
            elif _look_alike(photo.path, other.path):
                copies.add(other.path)
    for found, what in ((maps, "masks or maps"), (copies, "copies of other photos")):
        if found:
            example = min(found).relative_to(top)
            say(f"Left out {counted(len(found), 'file')} as {what}, such as {example}.")
    return [path for path in paths if path not in maps and path not in copies]


def is_mask_or_blank(image: Image.Image) -> bool:
    """For those that neither their name nor their neighbours give away."""
    colours = image.getcolors(256)
    if colours is None:
        return False
    commonest = sum(count for count, _ in sorted(colours, reverse=True)[:2])
    return len(colours) <= MOST_COLOURS_OF_A_MASK or commonest > 0.95 * image.width * image.height


def _is_named_as_a_map(path: Path) -> bool:
    """A JPEG such as `mask 12.jpg` is more likely a photo of one."""
    name = str(path).lower()
    if path.suffix.lower() in (".jpg", ".jpeg", ".heic"):
        name = f"{path.parent} {re.split('[ _.-]', path.stem)[-1]}".lower()
    return bool(_NAME_OF_A_MAP.search(name))


def _by_stem(paths: list[Path]) -> Iterator[list[_File]]:
    """Groups such as 7.jpg, 7.jpg.png, small/7.jpg and 7_thumb.jpg."""
    stems = {path: re.sub(r"(\.[a-z]\w*)+$", "", path.name.lower()) for path in paths}
    known, groups = set(stems.values()), defaultdict(list)
    for path, stem in stems.items():
        shorter = re.sub(r"([ _.-]+([a-z]+|\d+x\d+)| \(\d+\))$", "", stem)
        groups[shorter if shorter in known else stem].append(path)
    for group in (each for each in groups.values() if len(each) > 1):
        if files := list(filter(None, map(_header, group))):
            yield files


def _header(path: Path) -> _File | None:
    try:
        with Image.open(path) as file:
            return _File(path, file.width * file.height, len(file.getbands()) > 2)
    except UNREADABLE:
        return None


def _look_alike(*paths: Path) -> bool:
    glances = []
    for path in paths:
        try:
            with Image.open(path) as file:
                file.draft("RGB", (256, 256))  # a JPEG is then decoded at a fraction of its size
                glances.append(np.array(file.convert("RGB").resize(GLANCE, Image.Resampling.BOX)))
        except UNREADABLE:
            return False
    return bool(np.abs(glances[0].astype(float) - glances[1]).mean() < MOST_DIFFERENCE)
