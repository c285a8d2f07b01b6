"""Says in plain words how well a worker was used, and what to change."""

import math
from dataclasses import dataclass, replace
from typing import Any

from cuda_farm.core.console import counted, duration, size_text
from cuda_farm.report.bottlenecks import BUSY_PERCENT, find_bottleneck

Usage = dict[str, Any]

# Below this, start-up is most of what was measured.
LEAST_SECONDS = 5
STARVED_PERCENT = 50
SATURATED = 0.85
# A margin above the measured peak, since samples a second apart can miss the real one.
HEADROOM = 1.2
# The fleets' chips, and the memory that each really shows in MiB.
SMALLER_CHIPS = (("t4", 15360), ("l4", 23034), ("l40s", 46068))


@dataclass(frozen=True, kw_only=True)
class Finding:
    code: str
    headline: str
    evidence: str
    advice: str = ""


def judge(usage: Usage, *, trials: int, gpu_unneeded: str = "") -> list[Finding]:
    """`gpu_unneeded` is the program's own reason for having stayed on the CPU."""
    cards = usage["gpus"]
    used = [card for card in cards if card["used"]]
    if usage["mean_cores"] is None:
        evidence = usage["problem"] or "It ended before the first sample"
        return [
            Finding(code="unmeasured", headline="Nothing was measured.", evidence=f"{evidence}.")
        ]
    if not cards and not usage["problem"]:
        findings = [_cpu_only(usage)]
    elif gpu_unneeded:
        findings = [
            Finding(
                code="gpu_never_used",
                headline="The GPU was never used for training: this job doesn't need one.",
                evidence=f"{gpu_unneeded} {_cpu(usage)}",
                advice="Add a fleet with `gpus: []` to farm.yaml, and pass --gpus 0.",
            )
        ]
    elif all(card["used"] is None for card in cards):
        problem = usage["problem"] or "The driver offers no readings"
        headline = "The GPU couldn't be measured."
        findings = [
            Finding(code="unmeasured", headline=headline, evidence=f"{problem}. {_cpu(usage)}")
        ]
    elif not used:
        findings = [_never_used(usage)]
    else:
        percent = _mean_percent(used)
        found = [
            *_with_its_cause(_pace(usage, percent), usage, percent),
            _idle_cards(cards, used),
            _smaller(used),
            _packing(usage, trials),
        ]
        findings = [finding for finding in found if finding]
    return findings + _ram(usage)


def _cpu(usage: Usage) -> str:
    return (
        f"It kept {usage['mean_cores']:.1f} of {usage['cores']:g} cores busy over "
        f"{duration(usage['seconds'])}."
    )


def _cpu_only(usage: Usage) -> Finding:
    is_full, peak = usage["mean_cores"] >= SATURATED * usage["cores"], usage["peak_ram_bytes"]
    return Finding(
        code="no_gpu",
        headline="This ran on the CPU, with no GPU.",
        evidence=_cpu(usage) + (f" RAM peaked at {size_text(peak)}." if peak else ""),
        advice="More cores may help: raise the fleet's min_vcpus." if is_full else "",
    )


def _never_used(usage: Usage) -> Finding:
    names = ", ".join(dict.fromkeys(card["name"] for card in usage["gpus"]))
    move = "Move the model to `cuda`, and check that its library is a CUDA build."
    return Finding(
        code="gpu_never_used",
        headline="The GPU was never used.",
        evidence=f"No sample showed work or memory on the {names}. {_cpu(usage)}",
        advice=f"{usage.get('gpu_fault') or move} If it needs no GPU, pass --gpus 0 to use a "
        "CPU fleet.",
    )


def _pace(usage: Usage, percent: float | None) -> Finding:
    if percent is None:
        headline = "The GPU was used, but doesn't tell how busy it was."
        return Finding(code="unmeasured", headline=headline, evidence=_cpu(usage))
    evidence = f"From its first use, the GPU was busy {percent:.0f}% of the time. {_cpu(usage)}"
    if percent >= BUSY_PERCENT:
        return Finding(code="gpu_busy", headline="The GPU was kept busy.", evidence=evidence)
    if usage["seconds"] < LEAST_SECONDS:
        return Finding(
            code="too_short", headline="The run was too short to judge.", evidence=evidence
        )
    if usage["mean_cores"] >= SATURATED * usage["cores"]:
        return Finding(
            code="cpu_bound",
            headline="The CPU held the GPU back: every core was busy.",
            evidence=evidence,
            advice=f"Set the fleet's min_vcpus to {2 * math.ceil(usage['cores'])}, or do less on "
            "the CPU for each batch.",
        )
    if usage["busiest_process_cores"] >= SATURATED:
        return Finding(
            code="cpu_bound",
            headline="The CPU held the GPU back: one process did all the work.",
            evidence=f"{evidence} The busiest process used {usage['busiest_process_cores']:.1f}.",
            advice="More cores won't help by themselves. Use bigger batches, and load data in "
            "several processes (num_workers).",
        )
    if percent >= STARVED_PERCENT:
        return Finding(code="gpu_busy", headline="The GPU was fairly busy.", evidence=evidence)
    return Finding(
        code="waiting",
        headline="The program mostly waited: neither the GPU nor the CPU was busy.",
        evidence=evidence,
        advice="If it reads from the network, fetch its data first with --data. If it reads from "
        "disk, raise the fleet's disk_throughput_mib.",
    )


def _with_its_cause(pace: Finding, usage: Usage, percent: float | None) -> list[Finding]:
    """What the stacks show takes the place of a guess."""
    has_waited = percent is not None and percent < BUSY_PERCENT
    if not has_waited or pace.code == "too_short" or "idle" not in usage:
        return [pace]
    found = find_bottleneck(usage["idle"], cores=usage["cores"])
    if not found:
        return [pace]
    cause = Finding(code="bottleneck", **found._asdict())
    return [replace(pace, advice="") if cause.advice else pace, cause]


def _mean_percent(used: list[dict[str, Any]]) -> float | None:
    means = [card["mean_percent"] for card in used if card["mean_percent"] is not None]
    return sum(means) / len(means) if means else None


def _idle_cards(cards: list[dict[str, Any]], used: list[dict[str, Any]]) -> Finding | None:
    if not (idle := [card for card in cards if card["used"] is False]):
        return None
    return Finding(
        code="gpus_idle",
        headline=f"Only {len(used)} of {len(cards)} GPUs had work.",
        evidence=f"No sample showed any on GPU {', '.join(str(card['index']) for card in idle)}.",
        advice=f"Pass --ranks {len(cards)} if the program is distributed, or else choose a fleet "
        f"with {counted(len(used), 'GPU')} a worker.",
    )


def _smaller(used: list[dict[str, Any]]) -> Finding | None:
    # A smaller chip is also slower, which matters only if this one was busy.
    if any(
        None in (c["peak_mib"], c["mean_percent"]) or c["mean_percent"] >= BUSY_PERCENT
        for c in used
    ):
        return None
    peak, total = max(c["peak_mib"] for c in used), min(c["total_mib"] for c in used)
    chips = [chip for chip, mib in SMALLER_CHIPS if peak * HEADROOM <= mib < 0.9 * total]
    if not chips:
        return None
    return Finding(
        code="smaller_gpu",
        headline="A smaller GPU would do.",
        evidence=f"GPU memory peaked at {size_text(peak << 20)} of {size_text(total << 20)}.",
        advice=f"Try a fleet with `gpus: [{chips[0]}]`.",
    )


def _packing(usage: Usage, trials: int) -> Finding | None:
    if not usage["trial_gpu_mib"] or 1 < trials <= usage["most_at_once"]:
        return None
    gib = math.ceil(usage["trial_gpu_mib"] * HEADROOM / 1024 * 10) / 10
    by_memory = sum((card["free_mib"] or 0) // math.ceil(gib * 1024) for card in usage["gpus"])
    by_ram = usage["ram_bytes"] // max(1, usage["trial_ram_bytes"])
    room = {"GPU memory": by_memory, "cores": max(1, int(usage["cores"])), "RAM": by_ram}
    limit = min(room, key=lambda name: room[name])
    if room[limit] <= max(usage["most_at_once"], len(usage["gpus"])):
        return None
    others = "" if limit == "GPU memory" else f" GPU memory allows {by_memory}, and {limit} fewer."
    busy = all((card["mean_percent"] or 0) >= BUSY_PERCENT for card in usage["gpus"])
    return Finding(
        code="more_trials_fit",
        headline=f"{room[limit]} such trials would fit at once.",
        evidence=f"One took up to {size_text(usage['trial_gpu_mib'] << 20)} of GPU memory and "
        f"{size_text(usage['trial_ram_bytes'])} of RAM.{others}",
        advice=f"For a sweep, pass --trial-gpu-memory {gib:g}."
        + (" The GPU is already busy, so expect little gain." if busy else ""),
    )


def _ram(usage: Usage) -> list[Finding]:
    if usage["peak_ram_bytes"] < 0.9 * usage["ram_bytes"]:
        return []
    return [
        Finding(
            code="ram_full",
            headline="RAM nearly ran out.",
            evidence=f"It peaked at {size_text(usage['peak_ram_bytes'])} of "
            f"{size_text(usage['ram_bytes'])}.",
            advice="Raise the fleet's min_ram_gib or, in a sweep, pass -p RamPerTrialGiB=N.",
        )
    ]
