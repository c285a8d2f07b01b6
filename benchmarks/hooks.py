"""What the framework hooks cost: at a program's start, at a notice, and while it trains."""

import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.timing import median_seconds
from cuda_farm.worker.environments.hook_files import write_hooks
from tests.hooks import (
    test_keras,
    test_lightning,
    test_stable_baselines3,
    test_transformers,
    test_ultralytics,
)
from tests.hooks.trainings import finish, interrupt, training_job

NOTICES = 4
JOBS: dict[str, Callable[[Path], Any]] = {
    "Transformers": lambda folder: test_transformers.job_of(folder, num_train_epochs=20),
    "Transformers, two ranks": lambda folder: test_transformers.job_of(
        folder, parameters={"Ranks": 2}, num_train_epochs=40
    ),
    "Lightning": lambda folder: test_lightning.job_of(folder, max_epochs=20),
    "Lightning, two ranks": lambda folder: test_lightning.job_of(
        folder, parameters={"Ranks": 2}, devices=2, strategy="ddp", max_epochs=20
    ),
    "Keras": test_keras.keras_job,
    "Stable-Baselines3": lambda folder: test_stable_baselines3.sb3_job(folder, "PPO"),
    "Ultralytics": test_ultralytics.yolo_job,
}
# It times its own steps, so a save shows as the gap after one. A save has 210 MiB.
TIMED = """
import time, torch, transformers as t
class Clock(t.TrainerCallback):
    gaps, ended = [], None
    def on_step_begin(self, *_, **__):
        if self.ended: self.gaps.append(time.perf_counter() - self.ended)
    def on_step_end(self, args, state, control, **_):
        self.ended = time.perf_counter()
        control.should_training_stop = self.ended - started > 180
tokens, started = torch.arange(32), time.perf_counter()
model = t.GPT2LMHeadModel(t.GPT2Config(vocab_size=10_000, n_embd=512, n_layer=4, n_head=8))
arguments = t.TrainingArguments("out", max_steps=10**6, save_strategy="no", disable_tqdm=True)
data = [{"input_ids": tokens, "labels": tokens}] * 10**5
t.Trainer(model, arguments, train_dataset=data, callbacks=[Clock()]).train()
gaps = sorted(Clock.gaps)
print("between steps:", sum(gaps) / 180, "usually:", gaps[len(gaps) // 2])
"""


def start_up(folder: Path) -> None:
    hooks = write_hooks(folder / "hooks")
    for code in ("pass", "import numpy, yaml"):
        plain = ["env", sys.executable, "-c", code]
        hooked = ["env", f"PYTHONPATH={hooks}", *plain[1:]]
        peer, ours = median_seconds(plain, hooked, rounds=21, variables={})
        print(f"`{code}`: {1000 * peer:.1f} ms, and {1000 * ours:.1f} with hooks (target +50)")


def steps_lost(name: str, folder: Path) -> None:
    job, chance = JOBS[name](folder), random.Random(name)
    notices = 2 if name == "Ultralytics" else NOTICES  # whose training is short
    starts = [interrupt(job, "SIGTERM", after_steps=chance.randint(2, 5)) for _ in range(notices)]
    log = "".join(start.log for start in (*starts, finish(job)))
    steps = Counter(re.findall(r"(?:images \S+ )?fold \d step \d+", log))
    again = [step for step, count in steps.items() if count > 1]
    print(f"{name}: of {len(steps)} steps, {notices} notices repeated {again or 'none'}")


def share_of_saving(folder: Path) -> None:
    folder.mkdir()
    (script := folder / "timed.py").write_text(TIMED)
    for is_on in ("false", "true"):
        log = finish(training_job(folder / is_on, script, AutoResume=is_on)).log
        share, usual = map(float, re.findall(r"between steps: (\S+) usually: (\S+)", log)[0])
        print(f"AutoResume={is_on}: {share:.2%} between steps, usually {1000 * usual:.2f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        start_up(Path(folder))
        for number, name in enumerate(JOBS):
            steps_lost(name, Path(folder, str(number)))
        share_of_saving(Path(folder, "share"))


if __name__ == "__main__":
    main()
