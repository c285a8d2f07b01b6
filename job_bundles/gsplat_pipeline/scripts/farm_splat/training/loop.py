"""The training loop, the same on a GPU and a CPU, and its checkpoint."""

import json
import signal
import time
from pathlib import Path
from typing import Any

import torch

from cuda_farm.core.errors import FarmError
from cuda_farm.worker import program
from farm_splat.layout import CURVES
from farm_splat.timing import Stopwatch
from farm_splat.training.loss import photo_loss, psnr
from farm_splat.training.plan import Plan
from farm_splat.training.splats import Splats, first_splats, render
from farm_splat.training.strategies import STRATEGIES, Optimizers
from farm_splat.training.views import View, Views

FORMAT = 1
STATE = "splats.pt"
# Those of Kerbl et al. 2023, for a scene of unit size. The first falls a hundredfold in a run.
RATES = {
    "means": 1.6e-4,
    "scales": 5e-3,
    "quats": 1e-3,
    "opacities": 5e-2,
    "sh0": 2.5e-3,
    "shN": 2.5e-3 / 20,
}
REPORTS = 20
VIEWS_A_REPORT = 8


class Training:
    def __init__(
        self, views: Views, plan: Plan, checkpoint: Path, *, stopwatch: Stopwatch | None = None
    ) -> None:
        self._stopwatch = stopwatch or Stopwatch()
        self._views, self._plan, self._file = views, plan, checkpoint / STATE
        self._extent = views.scene.extent
        self._strategy = STRATEGIES[plan.strategy](plan, self._extent)
        self.step = 0
        self.curve: list[tuple[int, float]] = []  # the held-out PSNR
        # Summed on the device, since reading a loss at each step would wait for the GPU.
        self._loss_sum, self._loss_count = torch.zeros((), device=plan.device), 0
        torch.manual_seed(0)
        saved = torch.load(self._file, map_location=plan.device) if self._file.exists() else None
        values = saved["splats"] if saved else self._first_splats()
        self.splats = {name: torch.nn.Parameter(v.to(plan.device)) for name, v in values.items()}
        self._optimizers: Optimizers = {
            name: torch.optim.Adam([each], eps=1e-15, fused=True)
            for name, each in self.splats.items()
        }
        if saved:
            self._restore(saved)

    def run(self) -> bool:
        """Says whether it finished. SIGTERM stops it after the step, with a checkpoint."""
        stops: list[int] = []
        signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
        steps, saved_at = self._plan.steps, time.monotonic()
        for view in self._views.shuffled(self.step):
            if self.step >= steps or stops:
                break
            self._learn(view)
            self.step += 1
            if self.step * REPORTS % steps < REPORTS:
                with self._stopwatch.part("evaluation"):
                    self._report()
            if time.monotonic() - saved_at > program.checkpoint_seconds():
                self._write_point()
                self._save()
                saved_at = time.monotonic()
        self._save()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        return not stops

    def _first_splats(self) -> Splats:
        return first_splats(
            self._views.scene,
            most=max(1, self._plan.most_splats // 2),  # which leaves room to grow
            degree=self._plan.degree,
            opacity=self._strategy.first_opacity,
            width=self._strategy.first_width,
        )

    def _learn(self, view: View) -> None:
        plan, splats = self._plan, self.splats
        image, info = render(splats, view, degree=self.step // plan.scaled(1000))
        loss = photo_loss(image, view.photo) + self._strategy.penalty(splats, info)
        loss.backward()  # type: ignore[no-untyped-call]
        self._loss_sum += loss.detach()
        self._loss_count += 1
        for name, optimizer in self._optimizers.items():
            decay = self._extent * 0.01 ** (self.step / plan.steps) if name == "means" else 1
            haste = 1 if name == "opacities" else plan.haste
            optimizer.param_groups[0]["lr"] = RATES[name] * decay * haste
            optimizer.step()
            optimizer.zero_grad()
        self._strategy.refine(splats, self._optimizers, self.step, info)

    @torch.no_grad()
    def _report(self) -> None:
        numbers = self._views.scene.held_out
        views = [self._views[n] for n in numbers[:: -(-len(numbers) // VIEWS_A_REPORT)]]
        quality = sum(psnr(render(self.splats, v)[0], v.photo) for v in views) / len(views)
        self.curve.append((self.step, quality))
        self._write_point(psnr=quality)
        count, steps = len(self.splats["means"]), self._plan.steps
        print(f"Step {self.step:,} of {steps:,}: {count:,} splats, {quality:.2f} dB held out")
        program.report_progress(self.step / steps)

    def _write_point(self, **more: float) -> None:
        """For the live curves, with the mean loss since the last point."""
        if not self._loss_count:
            return
        point = {"step": self.step, "loss": float(self._loss_sum) / self._loss_count} | more
        with (program.output_dir() / CURVES).open("a") as file:
            print(json.dumps(point), file=file)
        self._loss_sum.zero_()
        self._loss_count = 0

    def _save(self) -> None:
        splats: Splats = {name: each.detach() for name, each in self.splats.items()}
        state = {
            "format": FORMAT,
            "step": self.step,
            "curve": self.curve,
            "splats": splats,
            "optimizers": {name: each.state_dict() for name, each in self._optimizers.items()},
            "strategy": (self._plan.strategy, self._strategy.state),
            "generator": torch.get_rng_state(),
        }
        with self._stopwatch.part("checkpoints"), program.saving(self._file.parent):
            torch.save(state, self._file)

    def _restore(self, saved: dict[str, Any]) -> None:
        strategy, self._strategy.state = saved["strategy"]
        if strategy != self._plan.strategy or len(self.splats["means"]) > self._plan.most_splats:
            raise FarmError(
                f"The checkpoint has {len(self.splats['means']):,} splats, from Strategy = "
                f"{strategy}. Keep that and allow as many in MaxSplats, or start a new run."
            )
        for name, optimizer in self._optimizers.items():
            optimizer.load_state_dict(saved["optimizers"][name])
        self.step, self.curve = saved["step"], saved["curve"]
        torch.set_rng_state(saved["generator"].cpu())
        print(f"Continuing from step {self.step:,}.")
