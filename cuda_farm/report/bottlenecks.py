"""Tells from a program's stacks what kept its GPU waiting, and what to change."""

import re
from collections import Counter
from typing import NamedTuple, TypedDict

from cuda_farm.core.live_records import Frame

BUSY_PERCENT = 70
LEAST_SAMPLES, LEAST_SHARE, LEAST_SHARE_TO_NAME = 20, 0.25, 0.1


class IdlePlace(TypedDict):
    """The program's own innermost line, and how often it was found there."""

    cause: str  # empty for none of CAUSES
    function: str
    file: str
    line: int
    code: str
    samples: int


class IdleRecord(TypedDict):
    """Of the process on the GPU, while that wasn't busy."""

    samples: int
    places: list[IdlePlace]  # the most frequent first
    threads: int  # that worked


class Cause(NamedTuple):
    doing: str
    advice: str
    frame: str = ""  # a pattern for `FILE:FUNCTION` of any frame
    code: str = ""  # a pattern for the program's own line that is running
    remark: str = ""


CAUSES = {
    "saving": Cause(
        "saved files",
        "Save less often, or save only the weights that change.",
        frame=r"^torch/serialization\.py:_?save|^torch/distributed/checkpoint/|:(\w+\.)?_?save_"
        r"(checkpoint|pretrained|model|file|weights|to_zip_file)$|^numpy/.*npyio.*:_?save",
    ),
    "loading": Cause(
        "loaded data in its own process",
        "Give the DataLoader `num_workers={workers}` and `pin_memory=True`.",
        frame=r"^torch/utils/data/_utils/fetch\.py:",
        remark=", with `num_workers=0` on {cores:g} cores",
    ),
    "starting loaders": Cause(
        "started and stopped its DataLoader's workers",
        "Give the DataLoader `persistent_workers=True`.",
        frame=r"^torch/utils/data/dataloader\.py:(\w+\.)?(_get_iterator|_shutdown_workers)$",
    ),
    "loaders": Cause(
        "waited for its DataLoader's workers",
        "Raise `num_workers` if cores are free, or else the fleet's min_vcpus. While it runs, "
        "`cuda-farm stack REF --seconds 10` shows what the workers do.",
        frame=r"^torch/utils/data/dataloader\.py:(\w+\.)?_try_get_data$",
    ),
    "environment": Cause(
        "stepped its environment",
        "Step several environments at once, each in its own process, or make a step cheaper.",
        frame=r"^(gym|gymnasium|stable_baselines3/common/vec_env)/.*[:.](step|reset)(_wait)?$"
        r"|:\w*Env\w*\.(step|reset)$",
    ),
    "syncing": Cause(
        "fetched numbers from the GPU",
        "Each fetch waits until the GPU has nothing left to do. Add up `loss.detach()` on the GPU, "
        "and fetch the sum every hundred steps or so.",
        frame=r"^torch/cuda/.*[:.]synchronize$|^torch/_tensor(_str)?\.py:.*(__format__|_str)$",
        code=r"\.(item|tolist|cpu)\(\)",
    ),
}


class Bottleneck(NamedTuple):
    headline: str
    evidence: str
    advice: str


def cause_of(frames: list[Frame]) -> str:
    """The frames are those of one stack, the innermost first."""
    names = [f"{frame['file']}:{frame['function']}" for frame in frames]
    running = frames[0].get("code", "") if frames[0]["is_own"] else ""
    for name, cause in CAUSES.items():
        if any(re.search(cause.frame, each) for each in names) or (
            cause.code and re.search(cause.code, running)
        ):
            return name
    return ""


def find_bottleneck(idle: IdleRecord, *, cores: float) -> Bottleneck | None:
    """Its advice is empty if the lines are all that is known."""
    if idle["samples"] < LEAST_SAMPLES:
        return None
    # PyTorch and NumPy each start a thread for each core, and CUDA a few.
    if idle["threads"] > 2 * cores + 4:
        return Bottleneck(
            "While the GPU waited, too many threads fought for the cores.",
            f"{idle['threads']} threads shared {cores:g} cores. {_lines(idle, None) or ''}".strip(),
            "Remove what sets their number, such as `torch.set_num_threads` or OMP_NUM_THREADS, or "
            "take it from CUDA_FARM_CORES.",
        )
    by_cause: Counter[str] = Counter()
    for place in (place for place in idle["places"] if place["cause"] in CAUSES):
        by_cause[place["cause"]] += place["samples"]
    for name, samples in by_cause.most_common(1):
        if samples >= LEAST_SHARE * idle["samples"]:
            cause, values = CAUSES[name], {"cores": cores, "workers": max(1, int(cores))}
            return Bottleneck(
                f"While the GPU waited, the program {cause.doing}.",
                _lines(idle, name, cause.remark.format(**values)),
                cause.advice.format(**values),
            )
    lines = _lines(idle, None)
    return Bottleneck("While the GPU waited, the program was here.", lines, "") if lines else None


def _lines(idle: IdleRecord, cause: str | None, remark: str = "") -> str:
    """The functions that took the most time, each with its slowest line."""
    samples: Counter[tuple[str, str]] = Counter()
    slowest: dict[tuple[str, str], IdlePlace] = {}
    for place in (place for place in idle["places"] if cause in (None, place["cause"])):
        # A script's top level is too much to count as one function.
        is_whole = cause and place["function"] != "<module>"
        key = place["file"], place["function"] if is_whole else str(place["line"])
        samples[key] += place["samples"]
        slowest.setdefault(key, place)
    parts = [
        f"{count / idle['samples']:.0%} of {'it' if rank else 'that time'} {_at(slowest[key])}"
        for rank, (key, count) in enumerate(samples.most_common(3))
        if count >= LEAST_SHARE_TO_NAME * idle["samples"] or (cause and not rank)
    ]
    return f"It spent {', and '.join(parts)}{remark}." if parts else ""


def _at(place: IdlePlace) -> str:
    where = "at" if place["function"] == "<module>" else f"in `{place['function']}`,"
    code = f" (`{place['code']}`)" if place["code"] else ""
    return f"{where} {place['file']}:{place['line']}{code}"
