"""Judges from a program's signs of life whether it hangs. It reads nothing, not even the time."""

from typing import NamedTuple

from cuda_farm.core.console import duration
from cuda_farm.worker.watching.signs_of_life import Signs


class Alarm(NamedTuple):
    text: str  # as a clause
    must_stop: bool


class Watchdog:
    """It stops a suspect only if it is given `stall_seconds`, which then stands for both times."""

    def __init__(self, now: float, *, patience: float, stall_seconds: float = 0) -> None:
        self._patience, self._stops_suspects = patience, bool(stall_seconds)
        self.seconds = stall_seconds or patience
        self.progressed_at = self.stirred_at = self._gpu_used_at = now

    def look(self, signs: Signs, now: float) -> Alarm | None:
        """What holds now. The same alarm may come many times."""
        if signs.has_progressed:
            self.progressed_at = now
        if signs.has_progressed or signs.is_spinning or signs.is_stirring:
            self.stirred_at = now
        if not signs.has_idle_gpu:
            self._gpu_used_at = now
        time = _time_text(self.seconds)
        if now - self.stirred_at >= self.seconds:
            return Alarm(f"it has done nothing for {time}", must_stop=True)
        if now - self.progressed_at >= self.seconds:
            what = "it has done next to nothing"
            what = "it has held its GPU unused, with no progress," if signs.has_idle_gpu else what
            what = "its ranks have waited for each other" if signs.is_spinning else what
            return Alarm(f"{what} for {time}", must_stop=self._stops_suspects)
        if now - self._gpu_used_at >= self._patience:
            time = _time_text(self._patience)
            return Alarm(f"it has held its GPU unused for {time}", must_stop=False)
        return None


def _time_text(seconds: float) -> str:
    return duration(seconds).removesuffix(" 0 s").removesuffix(" 0 min")
