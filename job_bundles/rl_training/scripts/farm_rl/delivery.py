"""Puts the models of a checkpoint into the output, with the best one as model.zip."""

import shutil
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file

from farm_rl.checkpoint import BEST, MODEL, NORMALIZER

FINAL = "final_"
FILES = [prefix + name for prefix in ("", FINAL, BEST) for name in (MODEL, NORMALIZER)]


def deliver(checkpoint: Path, output: Path, *, has_best: bool, is_also_named_best: bool) -> None:
    chosen = BEST if has_best else ""
    sources = {"": chosen, FINAL: ""} | ({BEST: chosen} if is_also_named_best else {})
    for name in FILES:
        (output / name).unlink(missing_ok=True)  # an earlier start's
    for prefix, source in sources.items():
        for name in (MODEL, NORMALIZER):
            if (checkpoint / (source + name)).exists():
                shutil.copyfile(checkpoint / (source + name), output / (prefix + name))


def become_delivered(model: BaseAlgorithm, output: Path) -> None:
    """So that it plays as model.zip does. A second model would allocate a second buffer."""
    _, parameters, _ = load_from_zip_file(output / MODEL, load_data=False, device=model.device)
    model.policy.load_state_dict(parameters["policy"])  # type: ignore[arg-type]
    if final := model.get_vec_normalize_env():
        model._vec_normalize_env = final.load(str(output / NORMALIZER), final.venv)
