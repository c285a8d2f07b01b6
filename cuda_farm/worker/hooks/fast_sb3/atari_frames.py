"""Does the work of MaxAndSkipEnv and WarpFrame, on only the rows of the screen that have changed.

The screen is read as indices into the console's palette, at a fiftieth of the cost of RGB.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv, WarpFrame, cv2  # type: ignore[attr-defined]

HEIGHT, WIDTH, SIDE = 210, 160, 84
# Five rows of the screen become two of the picture, whatever is in the others.
BANDS = 42
COLOURS = 256


def take_over_frames(layers: list[Any]) -> None:
    """`layers` are those of one game, the outermost first."""
    skips: list[Any] = [each for each in layers if type(each) is MaxAndSkipEnv]
    warps: list[Any] = [each for each in layers if type(each) is WarpFrame]
    shapes = [each.observation_space.shape for each in (*warps, *skips)]
    if shapes == [(SIDE, SIDE, 1), (HEIGHT, WIDTH, 3)] and "step" not in vars(skips[0]):
        frames = _Frames(skips[0], warps[0])
        skips[0].step, warps[0].observation = frames.step, frames.observation


class _Frames:
    def __init__(self, skip: MaxAndSkipEnv, warp: WarpFrame) -> None:
        self._skip, self._warp, self._game = skip, warp, vars(skip.unwrapped)
        self._screen = np.zeros((HEIGHT, WIDTH), np.uint8)
        # The console has no odd colours, so every band differs from these at first.
        self._pooled = np.ones((2, BANDS, HEIGHT * WIDTH // BANDS), np.uint8)
        self._picture = np.zeros((BANDS, SIDE * SIDE // BANDS), np.uint8)
        self._palette, self._known = np.zeros((COLOURS, 3), np.uint8), b""
        self._grey_of_pair: NDArray[Any] = np.zeros(COLOURS * COLOURS, np.uint8)

    def step(self, action: int) -> Any:
        total, has_changed = 0.0, np.zeros(BANDS, bool)
        self._game["_get_obs"] = self._screen.view  # the layers below only pass it on
        try:
            for frame in range(2 - self._skip._skip, 2):
                _, reward, terminated, truncated, info = self._skip.env.step(action)
                if frame >= 0:
                    has_changed |= self._read_into(self._pooled[frame])
                total += float(reward)
                if terminated or truncated:
                    break
        finally:
            del self._game["_get_obs"]
        return self._redrawn(has_changed.nonzero()[0]), total, terminated, truncated, info

    def observation(self, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """A reset may give a whole screen."""
        return frame if len(frame) == SIDE else WarpFrame.observation(self._warp, frame)

    def _read_into(self, bands: NDArray[np.uint8]) -> Any:
        """Returns which of them have changed."""
        self._game["ale"].getScreen(self._screen)
        now = self._screen.reshape(bands.shape)
        has_changed = (now.view(np.uint64) != bands.view(np.uint64)).any(1)
        if now[has_changed].tobytes().translate(None, self._known):
            self._learn_colours()
        bands[...] = now
        return has_changed

    def _learn_colours(self) -> None:
        """ALE doesn't tell its palette."""
        self._palette[self._screen] = self._game["ale"].getScreenRGB()
        self._known = bytes({*self._known, *self._screen.tobytes()})
        brighter = np.maximum(self._palette[:, None], self._palette)
        self._grey_of_pair = np.asarray(cv2.cvtColor(brighter, cv2.COLOR_RGB2GRAY)).ravel()

    def _redrawn(self, bands: NDArray[np.intp]) -> NDArray[np.uint8]:
        if count := len(bands):
            first, second = self._pooled[:, bands]
            grey = self._grey_of_pair.take(first.astype(np.uint16) << 8 | second)
            size = (SIDE, SIDE // BANDS * count)
            small = cv2.resize(grey.reshape(-1, WIDTH), size, interpolation=cv2.INTER_AREA)
            self._picture[bands] = small.reshape(count, -1)
        return self._picture.reshape(SIDE, SIDE, 1).copy()
