"""What the hooks of PyTorch's trainers share: an epoch's place in its data, and loose state."""

from __future__ import annotations

import copy
import itertools
import numbers
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping

from .randomness import random_states, set_random_states

# A loader may be one batch ahead, and to make that batch again takes the one before as well.
BATCHES_LOADED_AGAIN = 2
_LOADER_PARTS = ("base_dataloader", "batch_sampler", "sampler", "_sampler", "generator")
_LOADER_NUMBERS = ("epoch", "iteration", "seed", "initial_seed")


def store(state: Any, path: Path) -> None:
    sys.modules["torch"].save(state, path)


def load(path: Path) -> Any:
    return sys.modules["torch"].load(path, map_location="cpu", weights_only=False)


def save_size(parameters: Iterable[Any]) -> int:
    """Adam keeps two more numbers for each one that it trains."""
    return sum(p.numel() * p.element_size() * (3 if p.requires_grad else 1) for p in parameters)


def model_settings(model: Any) -> dict[str, Any]:
    shapes = [(n, p.shape, p.dtype, p.requires_grad) for n, p in model.named_parameters()]
    return {"the model's list of parameters": shapes, "the model": [repr(model)]}


def optimizer_settings(optimizer: Any, title: str = "the optimizer") -> dict[str, Any]:
    settings: dict[str, Any] = {title: type(getattr(optimizer, "optimizer", optimizer)).__name__}
    for number, group in enumerate(optimizer.param_groups):
        # A schedule has already changed `lr`, in a way that may depend on the training's length.
        for name, value in {**group, "lr": group.get("initial_lr", group.get("lr"))}.items():
            where = f"{title}'s {name}" + (f" in group {number + 1}" if number else "")
            if name == "betas":
                settings.update({f"{where}[{index}]": beta for index, beta in enumerate(value)})
            elif name not in ("params", "initial_lr"):
                settings[where] = value
    return settings


def modes_of(model: Any) -> Any:
    """A script may freeze and thaw layers as it goes, which no state_dict records."""
    return (
        {name: module.training for name, module in model.named_modules()},
        {name: parameter.requires_grad for name, parameter in model.named_parameters()},
    )


def set_modes(model: Any, modes: Any) -> None:
    for name, module in model.named_modules():
        module.training = modes[0].get(name, module.training)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(modes[1].get(name, parameter.requires_grad))


class Attributes:
    """The plain attributes that some objects have changed since now, such as a best score."""

    def __init__(self, owners: Iterable[Any], ignored: Iterable[str] = ()) -> None:
        self._owners, self._ignored = dict(_by_class(owners)), set(ignored)
        self._first = {
            key: {n: copy.copy(v) if type(v) in (list, dict) else v for n, v in vars(o).items()}
            for key, o in self._owners.items()
        }

    def changes(self) -> dict[str, Any]:
        found = {}
        for key, owner in self._owners.items():
            first = self._first[key]
            changed = {
                name: value
                for name, value in vars(owner).items()
                if name not in self._ignored and not (name in first and _same(first[name], value))
            }
            # A flag without the open file that it stands for would be worse than neither.
            if _is_plain(changed):
                found[key] = changed
        return found

    def restore(self, changes: Mapping[str, Any]) -> None:
        for key in changes.keys() & self._owners.keys():
            attributes = vars(self._owners[key])
            for name, value in changes[key].items():
                # In place, as the script may hold the same list.
                if type(attributes.get(name)) is type(value) is list:
                    attributes[name][:] = value
                elif type(attributes.get(name)) is type(value) is dict:
                    attributes[name].clear()
                    attributes[name].update(value)
                else:
                    attributes[name] = value


def _by_class(owners: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    names: list[str] = []
    for owner in (each for each in owners if hasattr(each, "__dict__")):
        names.append(type(owner).__qualname__)
        yield f"{names[-1]} {names.count(names[-1])}", owner


def _same(first: Any, now: Any) -> bool:
    if type(first) is type(now) and type(now) in (list, dict):
        pairs = zip(first, now) if type(now) is list else zip(first.values(), now.values())
        return len(first) == len(now) and all(a is b for a, b in pairs)
    return first is now


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return (
        value is None
        or isinstance(value, (str, numbers.Number))
        or type(value).__module__ == "numpy"
        or (type(value) is sys.modules["torch"].Tensor and value.is_leaf)
    )


class Epoch:
    """How far an epoch has read, and the random states that decided what it got."""

    def __init__(self, loaders: list[Any]) -> None:
        """Make it just before the loaders' `iter`."""
        self.batches, self._at_start = 0, random_states_with(loaders)
        self._had_workers = [has_kept_workers(loader) for loader in loaders]
        self._at_first = self._at_last = self._at_start

    def note_batch(self, loaders: list[Any], *, reads_ahead: bool) -> None:
        """Call it just before each `next`. Most samplers shuffle only at the first."""
        self.batches += 1
        if reads_ahead or self.batches == 1:
            self._at_last = random_states_with(loaders)
        if self.batches == 1:
            self._at_first = self._at_last

    def replay(self, loaders: list[Any], start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """Returns what `start` does, advanced past the batches that this epoch has had."""
        bare = [_bare(loader) for loader in loaders]
        skipping = _Skipping(bare[0]) if len(bare) == 1 and _can_skip(bare[0]) else None
        skipped = max(self.batches - BATCHES_LOADED_AGAIN, 0) if skipping else 0
        with ExitStack() as stack:
            if skipping:
                stack.enter_context(skipping.as_its_sampler())
            for loader, had_workers in zip(bare, self._had_workers):
                if has_kept_workers(loader):
                    loader._iterator = None
                if had_workers:
                    start_workers(loader)
            if skipping:
                skipping.count = skipped
            set_random_states_with(loaders, self._at_start)
            batches = start()
            set_random_states_with(loaders, self._at_first)
            for number in range(skipped + 1, self.batches + 1):
                if number == self.batches and self._at_last is not self._at_first:
                    set_random_states_with(loaders, self._at_last)
                next(batches, None)
        return batches


def has_kept_workers(loader: Any) -> bool:
    """Persistent workers take a random number only when they first start."""
    return getattr(_bare(loader), "_iterator", None) is not None


def start_workers(loader: Any) -> None:
    if getattr(loader, "persistent_workers", False):
        iter(_bare(loader))


def random_states_with(loaders: list[Any]) -> Any:
    own = {}
    for path, part in _parts(loaders):
        if isinstance(part, sys.modules["torch"].Generator):
            own[path] = part.get_state()
        else:
            found = getattr(part, "__dict__", {})
            own[path] = {n: found[n] for n in _LOADER_NUMBERS if type(found.get(n)) is int}
    return random_states(), own


def set_random_states_with(loaders: list[Any], states: Any) -> None:
    set_random_states(states[0])
    for path, part in _parts(loaders):
        if isinstance(state := states[1].get(path, {}), dict):
            for name, number in state.items():
                setattr(part, name, number)
        else:
            part.set_state(state)


def _parts(loaders: list[Any]) -> Iterator[tuple[str, Any]]:
    waiting, seen = [(str(number), loader) for number, loader in enumerate(loaders)], set()
    for path, found_part in waiting:
        part = found_part._sampler if isinstance(found_part, _Skipping) else found_part
        if part is not None and id(part) not in seen:
            seen.add(id(part))
            yield path, part
            found = getattr(part, "__dict__", {})
            waiting.extend((f"{path}.{n}", found[n]) for n in _LOADER_PARTS if n in found)


def _bare(loader: Any) -> Any:
    """PyTorch's own loader, which Accelerate wraps."""
    return getattr(loader, "base_dataloader", loader)


def _can_skip(loader: Any) -> bool:
    data = sys.modules["torch"].utils.data
    return type(loader).__iter__ is data.DataLoader.__iter__ and not isinstance(
        loader.dataset, data.IterableDataset
    )


class _Skipping:
    """Drops the first `count` of a loader's indices, once, so that their samples aren't loaded."""

    def __init__(self, loader: Any) -> None:
        self._loader, self._sampler, self.count = loader, loader._index_sampler, 0

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        return self._rest_of(iter(self._sampler))

    def _rest_of(self, indices: Iterator[Any]) -> Iterator[Any]:
        count, self.count = self.count, 0
        yield from itertools.islice(indices, count, None)

    @contextmanager
    def as_its_sampler(self) -> Iterator[None]:
        """A loader refuses to have its sampler assigned."""
        attributes = vars(self._loader)
        name = "sampler" if self._loader.batch_sampler is None else "batch_sampler"
        attributes[name] = self
        try:
            yield
        finally:
            attributes[name] = self._sampler

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)
