"""Chooses the fleets for each step, and writes that choice into its host requirements."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from openjd.model import Job
from pydantic import ValidationError

from cuda_farm.config import FleetConfig
from cuda_farm.config.hardware import MIB_PER_GIB
from cuda_farm.config.names import FLEET_ATTRIBUTE, GPU_ATTRIBUTE, GPU_MEMORY_AMOUNT, NO_GPU
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.fleets import (
    GPUS,
    RAM,
    STANDARD_GPU_MEMORY,
    VCPUS,
    Fleet,
    Needs,
    explain_no_fit,
)

_NO_GPU = {"name": GPU_ATTRIBUTE, "anyOf": [NO_GPU]}
_GPU_COUNTS = (1, 2, 4, 8)


@dataclass(frozen=True, kw_only=True)
class Placement:
    fleets: list[Fleet]
    # Amounts to require at least; None removes the step's own requirement.
    amounts: dict[str, float | None]
    cpu_only: bool
    # Fleets with too little GPU memory, which the service can't be told to avoid.
    unavoidable: Sequence[Fleet] = ()
    label: str = ""  # of the one fleet that the step is held to

    def apply(self, step: dict[str, Any]) -> None:
        """Edits a step of the template. What wasn't decided here stays as it was written."""
        own = step.pop("hostRequirements", None) or {}
        amounts = [a for a in own.get("amounts") or [] if a["name"].lower() not in self.amounts]
        amounts += [{"name": name, "min": least} for name, least in self.amounts.items() if least]
        attributes = own.get("attributes") or []
        if self.cpu_only and all(a["name"].lower() != GPU_ATTRIBUTE for a in attributes):
            attributes = [*attributes, _NO_GPU]
        if self.label:
            attributes = [*attributes, {"name": FLEET_ATTRIBUTE, "anyOf": [self.label]}]
        parts = {"amounts": amounts, "attributes": attributes}
        if requirements := {key: items for key, items in parts.items() if items}:
            step["hostRequirements"] = requirements


def fleets_of(placements: Mapping[str, Placement]) -> list[Fleet]:
    """All that may get a step. One with no workers counts only if the step has no other."""
    found: dict[str, Fleet] = {}
    for placement in placements.values():
        fleets = [*placement.fleets, *placement.unavoidable]
        with_workers = [fleet for fleet in fleets if fleet.record["maxWorkerCount"]]
        found |= {fleet.id: fleet for fleet in with_workers or fleets}
    return list(found.values())


def place_steps(
    job: Job,
    fleets: list[Fleet],
    *,
    gpus: int | None,
    gpu_memory_gib: float | None,
    also: Mapping[str, float] | None = None,
) -> dict[str, Placement]:
    """The options apply to the steps that ask for a GPU, or to all if none does."""
    needs_by_step = {
        step.name: Needs.of(
            step.hostRequirements.model_dump(exclude_none=True) if step.hostRequirements else {}
        )
        for step in job.steps
    }
    any_wants_gpu = any(needs.wants_gpu for needs in needs_by_step.values())
    placements = {}
    for step, needs in needs_by_step.items():
        amounts: dict[str, float | None] = {}
        if gpus == 0:
            amounts = dict.fromkeys((GPUS, STANDARD_GPU_MEMORY, GPU_MEMORY_AMOUNT))
        elif (gpus or gpu_memory_gib) and (needs.wants_gpu or not any_wants_gpu):
            amounts = {GPUS: gpus or max(1, int(needs.least(GPUS)))}
            if gpu_memory_gib:
                amounts |= {GPU_MEMORY_AMOUNT: gpu_memory_gib, STANDARD_GPU_MEMORY: None}
        amounts |= also or {}
        placements[step] = _place(step, needs, amounts, fleets, must_be_cpu=gpus == 0)
    return placements


def _place(
    step: str, own: Needs, amounts: dict[str, float | None], fleets: list[Fleet], must_be_cpu: bool
) -> Placement:
    kept = {name: span for name, span in own.amounts.items() if name not in amounts}
    added = {name: (least, math.inf) for name, least in amounts.items() if least}
    needs = Needs(kept | added, own.attributes)
    # Fleets that are all alike don't declare their GPU memory, and a customer-managed one declares
    # it under the standard name. So it is checked here, and the service is asked for what it knows.
    declared = fleets
    fleets = [
        replace(fleet, amounts={GPU_MEMORY_AMOUNT: (fleet.gpu_memory_gib,) * 2} | fleet.amounts)
        for fleet in fleets
    ]
    candidates = [fleet for fleet in fleets if not (must_be_cpu and fleet.gpus)]
    if not candidates and fleets:
        raise NoFleetFits("--gpus 0 asks for a CPU fleet, and the queue has none.", needs)
    fitting = [fleet for fleet in candidates if not fleet.shortfall(needs)]
    if not fitting:
        raise NoFleetFits(explain_no_fit(step, needs, candidates), needs)
    unavoidable: list[Fleet] = []
    if gib := amounts.get(GPU_MEMORY_AMOUNT):
        memory, fitting = _memory_requirement(gib, fitting, declared)
        amounts = amounts | memory
        if not any(memory.values()):
            rest = Needs(
                {k: v for k, v in needs.amounts.items() if k not in memory}, own.attributes
            )
            unavoidable = [f for f in fleets if f not in fitting and not f.shortfall(rest)]
    cpu_fleets = [
        fleet
        for fleet in fitting
        if NO_GPU in fleet.attributes.get(GPU_ATTRIBUTE, [])
        and (must_be_cpu or fleet.record["maxWorkerCount"])
    ]
    return Placement(
        fleets=cpu_fleets or fitting,
        amounts=amounts,
        cpu_only=bool(cpu_fleets),
        unavoidable=unavoidable,
    )


def _memory_requirement(
    gib: float, fitting: list[Fleet], declared: list[Fleet]
) -> tuple[dict[str, float | None], list[Fleet]]:
    """What keeps a step off the fleets with less GPU memory, and the fleets that are left."""
    nothing: dict[str, float | None] = dict.fromkeys((GPU_MEMORY_AMOUNT, STANDARD_GPU_MEMORY))
    for name, least in ((GPU_MEMORY_AMOUNT, gib), (STANDARD_GPU_MEMORY, gib * MIB_PER_GIB)):
        declaring = [fleet.record for fleet in declared if name in fleet.amounts]
        left = [fleet for fleet in fitting if fleet.record in declaring]
        # The standard name would also keep it off every service-managed fleet.
        is_needed = name == GPU_MEMORY_AMOUNT or len(fitting) < len(declared)
        if left and is_needed:
            return nothing | {name: least}, left
    return nothing, fitting


class NoFleetFits(FarmError):
    def __init__(self, message: str, needs: Needs) -> None:
        super().__init__(message)
        self.needs = needs

    def fleet_to_add(self) -> tuple[str, dict[str, Any]] | None:
        """The name and settings of a fleet that would fit, if farm.yaml can describe one."""
        needs = self.needs
        known = {GPUS, GPU_MEMORY_AMOUNT, VCPUS, RAM}
        offered = {"linux", "x86_64", NO_GPU}
        if needs.amounts.keys() - known or any(
            not offered & {value.lower() for value in need.get("anyOf") or need["allOf"]}
            for need in needs.attributes
        ):
            return None
        size: dict[str, Any] = {}
        for key, name, unit in (("vcpus", VCPUS, 1), ("ram_gib", RAM, MIB_PER_GIB)):
            least, most = needs.amounts.get(name, (0, math.inf))
            size |= {f"min_{key}": math.ceil(least / unit)} if least else {}
            size |= {f"max_{key}": int(most / unit)} if most < math.inf else {}
        memory = math.ceil(needs.least(GPU_MEMORY_AMOUNT))
        options: dict[str, dict[str, Any]] = {"cpu": {"gpus": []}}
        if needs.wants_gpu:
            options = {
                f"gpu-{count}x{memory or ''}": ({"gpu_memory_gib": memory} if memory else {})
                | {"gpus_per_worker": count}
                for count in _GPU_COUNTS
                if count >= needs.least(GPUS)
            }
        for name, chips in options.items():
            try:
                FleetConfig.model_validate(chips | size)
            except ValidationError:
                continue
            return name, chips | size
        return None
