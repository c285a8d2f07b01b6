"""A data set's photos, each decoded once, and then kept on the GPU, in RAM or in a file."""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from farm_splat.scene import IMAGES, Scene, fitted

CACHE_BYTES = 2**29
# Of the GPU's memory that is free at the start. The splats need the rest.
CARD_SHARE = 0.25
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
        parts = (self.pixels, self.lens, self.pose)
        pixels, lens, pose = (each.to(device, non_blocking=device == "cuda") for each in parts)
        return View(name=self.name, pixels=pixels, lens=lens, pose=pose)


class Views:
    """Images with a side above `side` are made smaller. By default `scene` is the folder's."""

    def __init__(
        self, folder: Path, *, side: float, device: str, scene: Scene | None = None
    ) -> None:
        self.folder, self.scene = folder, scene or Scene.load(folder)
        self._side, self._device = side, device
        self._cache: dict[int, View] = {}
        self._cached_bytes = 0
        self._on_card: dict[int, View] = {}
        self._card_room = CARD_SHARE * torch.cuda.mem_get_info()[0] if device == "cuda" else 0
        # Each has pixels of the right shape that take no memory, and where the real ones are.
        self._spilled: dict[int, tuple[View, int]] = {}
        self._spill = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._spill.close)

    def __getitem__(self, number: int) -> View:
        return self._placed(number, self._read(number))

    def shuffled(self, first_step: int) -> Iterator[View]:
        """Each training view once a round, in an order that depends only on the step."""
        numbers = self.scene.trained_on
        first_round, skipped = divmod(first_step, len(numbers))
        rounds = (np.random.default_rng(n).permutation(numbers) for n in count(first_round))
        waiting: deque[tuple[int, Future[View]]] = deque()
        with ThreadPoolExecutor(READ_AHEAD // 2) as pool:
            for number in islice((int(n) for each in rounds for n in each), skipped, None):
                waiting.append((number, pool.submit(self._read, number)))
                if len(waiting) > READ_AHEAD:
                    oldest, reading = waiting.popleft()
                    yield self._placed(oldest, reading.result())

    def _placed(self, number: int, view: View) -> View:
        """The first that fit stay: with shuffled rounds, replacing them would gain nothing."""
        if number in self._on_card:
            return self._on_card[number]
        placed, size = view.to(self._device), view.pixels.nbytes
        if size <= self._card_room:
            self._card_room -= size
            self._on_card[number] = placed
        elif number not in self._cache and self._cached_bytes + size <= CACHE_BYTES:
            self._cached_bytes += size
            self._cache[number] = view
        elif number not in self._cache and number not in self._spilled:
            offset = self._spill.tell()
            view.pixels.numpy().tofile(self._spill)
            outline = torch.zeros(1, dtype=torch.uint8).expand(view.pixels.shape)
            self._spilled[number] = replace(view, pixels=outline), offset
        return placed

    def _read(self, number: int) -> View:
        if kept := self._on_card.get(number) or self._cache.get(number):
            return kept
        if number not in self._spilled:
            return self._decode(number)
        view, offset = self._spilled[number]
        pixels = np.empty(view.pixels.shape, np.uint8)
        os.preadv(self._spill.fileno(), [pixels.data], offset)
        return replace(view, pixels=torch.from_numpy(pixels))

    def _decode(self, number: int) -> View:
        name = self.scene.names[number]
        with Image.open(self.folder / IMAGES / name) as file:
            image = file.resize(fitted(file.size, self._side), Image.Resampling.LANCZOS)
            scales = np.array([[image.width / file.width], [image.height / file.height], [1]])
        return View(
            name=name,
            pixels=torch.from_numpy(np.array(image)),
            lens=torch.tensor(self.scene.lenses[number] * scales).float(),
            pose=torch.tensor(self.scene.poses[number]).float(),
        )
