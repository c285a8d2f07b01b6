"""Refuses a sweep that can't work with the rest of a job's settings."""

import re

from cuda_farm.core.errors import FarmError
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep
from cuda_farm.spec.wandb_file import VARIABLE_MACRO


def check_sweep(spec: RunSpec, sweep: Sweep) -> None:
    texts = [*spec.command, *spec.variables.values()]
    if any(re.search(r"(?<![{$])\{latest\}", text) for text in texts) and not any(
        "latest" in trial.values for trial in sweep.trials[:1]
    ):
        raise FarmError(
            "{latest} stands for a save, and a first start has none. Move that argument to "
            "--on-resume, or write {{latest}} for the text."
        )
    wandb, file = sweep.passing.wandb, spec.sweep_file
    if (sweep.early_stop or sweep.adaptive) and not (sweep.metric or spec.default_objective):
        what = "Early stopping" if sweep.early_stop else "An adaptive search"
        example = "`metric: {name: val_loss}`" if wandb else "`minimize: val_loss`"
        raise FarmError(f"{file}: {what} needs an objective. Name one, as in {example}.")
    for name in VARIABLE_MACRO.findall(" ".join(wandb.arguments) if wandb else ""):
        if name not in spec.variables:
            raise FarmError(
                f"{file}: its command uses the variable {name}. Add --env {name}=VALUE."
            )
