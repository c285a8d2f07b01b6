"""A data set's photos, read as they are needed, so that a large capture isn't held in RAM."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from farm_splat.scene import IMAGES, Scene, fitted

CACHE_BYTES = 2**29
READ_AHEAD = 8


@dataclass(frozen=True, kw_only=True)
class View:
    name: str
    pixels: Tensor  # [height, width, 3], bytes
    lens: Tensor  # [3, 3]
    pose: Tensor  # [4, 4]

    @property
    def photo(self) -> Tensor:
        return self.pixels / 255

    def to(self, device: str) -> "View":
        pixels, lens, pose = (each.to(device) for each in (self.pixels, self.lens, self.pose))
        return View(name=self.name, pixels=pixels, lens=lens, pose=pose)


class Views:
    """Images with a side above `side` are made smaller."""

    def __init__(self, folder: Path, *, side: float, device: str) -> None:
        self.folder, self.scene = folder, Scene.load(folder)
        self._side, self._device = side, device
        self._cache: dict[int, View] = {}
        self._cached_bytes = 0

    def __getitem__(self, number: int) -> View:
        return self._read(number).to(self._device)

    def shuffled(self, first_step: int) -> Iterator[View]:
        """Each training view once a round, in an order that depends only on the step."""
        numbers = self.scene.trained_on
        first_round, skipped = divmod(first_step, len(numbers))
        rounds = (np.random.default_rng(n).permutation(numbers) for n in count(first_round))
        waiting: deque[Future[View]] = deque()
        with ThreadPoolExecutor(READ_AHEAD // 2) as pool:
            for number in islice((int(n) for each in rounds for n in each), skipped, None):
                waiting.append(pool.submit(self._read, number))
                if len(waiting) > READ_AHEAD:
                    yield waiting.popleft().result().to(self._device)

    def _read(self, number: int) -> View:
        if number in self._cache:
            return self._cache[number]
        name = self.scene.names[number]
        with Image.open(self.folder / IMAGES / name) as file:
            image = file.resize(fitted(file.size, self._side), Image.Resampling.LANCZOS)
            scales = np.array([[image.width / file.width], [image.height / file.height], [1]])
        view = View(
            name=name,
            pixels=torch.from_numpy(np.array(image)),
            lens=torch.tensor(self.scene.lenses[number] * scales).float(),
            pose=torch.tensor(self.scene.poses[number]).float(),
        )
        # The first that fit stay: with shuffled rounds, replacing them would gain nothing.
        if self._cached_bytes + view.pixels.nbytes <= CACHE_BYTES:
            self._cached_bytes += view.pixels.nbytes
            self._cache[number] = view
        return view
