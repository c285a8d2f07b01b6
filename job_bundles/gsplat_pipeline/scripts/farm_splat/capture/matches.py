"""The features of a capture's images and the matches between them, in COLMAP's database."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pycolmap
from numpy.typing import NDArray

from farm_splat.capture.frames import Frame
from farm_splat.layout import FULL_SIDE

FEATURES = 4096
Pair = tuple[int, int]


def extract_features(database: Path, folder: Path, frames: list[Frame], threads: int) -> None:
    options = pycolmap.FeatureExtractionOptions(num_threads=threads, max_image_size=FULL_SIDE)
    options.sift.max_num_features = FEATURES
    names_by_camera = defaultdict(list)
    for frame in frames:
        names_by_camera[frame.camera].append(frame.name)
    for names in names_by_camera.values():
        mode = pycolmap.CameraMode.SINGLE
        pycolmap.extract_features(database, folder, names, mode, extraction_options=options)


class Matches:
    """An image is known here by its place in the capture."""

    def __init__(self, database: Path, frames: list[Frame], threads: int) -> None:
        self.database, self._threads = database, threads
        self.stored = pycolmap.Database.open(database)
        by_name = {image.name: image for image in self.stored.read_all_images()}
        self.images = [by_name[frame.name] for frame in frames]

    def close(self) -> None:
        self.stored.close()

    def descriptors(self, number: int) -> NDArray[Any]:
        return self.stored.read_descriptors(self.images[number].image_id).data.copy()

    def keypoints(self, number: int) -> NDArray[Any]:
        return self.stored.read_keypoints(self.images[number].image_id)[:, :2].astype(float)

    def add(self, pairs: Iterable[Pair]) -> None:
        """COLMAP skips those that it has matched before."""
        listing, names = self.database.with_name("pairs.txt"), [each.name for each in self.images]
        listing.write_text("".join(f"{names[a]} {names[b]}\n" for a, b in sorted(pairs)))
        pycolmap.match_image_pairs(
            self.database,
            pycolmap.FeatureMatchingOptions(num_threads=self._threads),
            pycolmap.ImportedPairingOptions(match_list_path=listing),
        )

    def between(self, one: int, other: int) -> NDArray[Any]:
        """A row for each verified match, with its feature in each image."""
        ids = self.images[one].image_id, self.images[other].image_id
        if not self.stored.exists_two_view_geometry(*ids):
            return pycolmap.TwoViewGeometry().inlier_matches
        return self.stored.read_two_view_geometry(*ids).inlier_matches

    def feature_count(self, number: int) -> int:
        return self.stored.num_keypoints_for_image(self.images[number].image_id)
