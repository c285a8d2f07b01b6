"""A training's saves on disk, and whether one still fits the script."""

from __future__ import annotations

import hashlib
import json
import pickle
import re
import shutil
import time
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Mapping

from . import protocol, trial
from .randomness import set_random_states

RANK_STATES = "ranks.pickle"
MAX_NAMED_CHANGES = 3
# These differ between two workers or two starts, and don't change what is learnt.
_INCIDENTAL_NAME = re.compile(
    r"(^|[_.])(dir|folder|name|id|time|timestamp|date|workers|threads|host|port|url|devices?|gpus?"
    r"|rank|token|key|verbose|output|out|tags?|project|notes)$|(^|\.)(log|logging|wandb)(_|$)",
    re.IGNORECASE,
)
# These end as those do, and say what is learnt, or from what.
_CHOICE_NAME = re.compile(
    r"(model|backbone|encoder|arch|data|dataset|task|env|loss|optimizer)_(name|id)$|lora_rank$",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"\b0x[0-9a-f]{6,}")
_TIME = re.compile(r"20\d{6}|\b1\d{9}|\d\d[-:_]\d\d[-:_]\d\d")
_TEXT = "text "


class Save:
    def __init__(self, folder: Path, rank: int = 0) -> None:
        self.folder, self._rank = folder, rank
        self.about: dict[str, Any] = json.loads((folder / protocol.ABOUT).read_bytes())
        self.position: dict[str, int] = self.about["position"]
        self.is_finished: bool = self.about["is_finished"]

    @property
    def state(self) -> Any:
        """What the hook's `write` returned on this rank."""
        return self._of_this_rank["state"]

    def restore_random_states(self) -> None:
        set_random_states(self._of_this_rank["random"])

    @cached_property
    def _of_this_rank(self) -> Any:
        return pickle.loads(pickle.loads((self.folder / RANK_STATES).read_bytes())[self._rank])

    def misfit(self, settings: Mapping[str, Any], limits: Mapping[str, float]) -> str:
        """Why a training with those can't go on from it. Empty if it can."""
        about, now = self.about, trial.settings()
        if about["format"] != protocol.FORMAT:
            return "another release of cuda-farm made it"
        before = about["settings"]
        changed = [n for n in {**before, **settings} if before.get(n) != settings.get(n)]
        if about["run"] == now["run"]:
            # A retry has the same code and arguments, so another seed was drawn at random.
            changed = [name for name in changed if "seed" not in name.lower()]
        if changed:
            named = (_change(n, before.get(n), settings.get(n)) for n in changed)
            return ", ".join(list(named)[:MAX_NAMED_CHANGES])
        for unit, limit in limits.items():
            if limit != about["limits"].get(unit) and (
                self.is_finished or limit <= self.position.get(unit, 0)
            ):
                return _change(f"the number of {unit}s", about["limits"].get(unit), limit)
        if self.is_finished and about["command"] != now["work_key"]:
            return "it had finished, and the command has changed since"
        return ""

    def set_aside(self) -> None:
        (kept := Path(trial.settings()["ignored"])).mkdir(parents=True, exist_ok=True)
        self.folder.replace(kept / self.folder.name)


def comparable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers stay as they are. Anything else is hashed, as it may be long or a secret."""
    return {
        name: _comparable(value)
        for name, value in settings.items()
        if _CHOICE_NAME.search(name) or not _INCIDENTAL_NAME.search(name)
    }


def saves_of(key: str) -> list[Path]:
    """The oldest first."""
    return sorted((trial.folder() / protocol.SAVES).glob(f"{key}-*"))


def new_draft(key: str) -> Path:
    draft = trial.folder() / protocol.DRAFTS / key
    draft.mkdir(parents=True, exist_ok=True)
    return draft


def commit(draft: Path, about: Mapping[str, Any], rank_states: list[bytes]) -> int:
    """Makes the draft the training's only save, and returns its size."""
    now, older = trial.settings(), saves_of(draft.name)
    (draft / RANK_STATES).write_bytes(pickle.dumps(rank_states))
    stamp = {"format": protocol.FORMAT, "run": now["run"], "command": now["work_key"]}
    (draft / protocol.ABOUT).write_text(json.dumps({**about, **stamp, "saved_at": time.time()}))
    size = size_of(draft)
    serial = max([time.time_ns(), *(int(path.name.rpartition("-")[2]) + 1 for path in older)])
    (saves := trial.folder() / protocol.SAVES).mkdir(exist_ok=True)
    draft.replace(saves / f"{draft.name}-{serial}")
    for path in older:
        remove(path)
    return size


def remove(save: Path) -> None:
    """It leaves SAVES whole, so the runtime never takes a part of it."""
    shutil.rmtree(save.replace(new_draft("removed") / save.name), ignore_errors=True)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _comparable(value: Any) -> Any:
    if value is None or type(value) in (bool, int) or (type(value) is float and value == value):
        return value
    text = _ADDRESS.sub("", repr(sorted(value, key=repr) if isinstance(value, set) else value))
    has_time = isinstance(value, (str, PurePath)) and _TIME.search(text)
    # A worker's own folders are part of most absolute paths.
    text = re.sub(r"(?<=['\"])/[^'\"]*/", "", text)
    return _TEXT + ("with a time" if has_time else hashlib.sha256(text.encode()).hexdigest()[:12])


def _change(name: str, before: Any, now: Any) -> str:
    if any(value is None or str(value).startswith(_TEXT) for value in (before, now)):
        return f"{name} has changed"
    return f"{name} has changed from {before} to {now}"
