"""gsplat's two ways of adding splats, behind one interface, under a cap and on either device."""

from typing import Any

import torch
from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci
from gsplat.strategy import DefaultStrategy, MCMCStrategy, ops
from torch import Tensor

from farm_splat.training.plan import Plan

Optimizers = dict[str, torch.optim.Optimizer]
Parameters = dict[str, torch.nn.Parameter]


class Mcmc:
    """Kheradmand et al. 2024: moves faint splats to where the strong ones are."""

    first_opacity = 0.5

    def __init__(self, plan: Plan, extent: float) -> None:
        # gsplat's own setting, which a preview has too few splats and steps to grow out of.
        self.first_width = 1 if plan.is_preview else 0.1
        if plan.device == "cpu":  # gsplat has these two only as kernels
            ops.compute_relocation = relocation
            ops.quat_scale_to_covar_preci = _quat_scale_to_covar_preci
        self._strategy = MCMCStrategy(
            cap_max=plan.most_splats,
            noise_lr=5e5 / plan.haste,
            refine_start_iter=plan.scaled(500),
            refine_stop_iter=plan.scaled(25_000),
            refine_every=max(plan.scaled(100), 10),
        )
        self.state: dict[str, Any] = self._strategy.initialize_state()

    def penalty(self, splats: Parameters, info: dict[str, Any]) -> Tensor:
        return 0.01 * (splats["opacities"].sigmoid().mean() + splats["scales"].exp().mean())

    def refine(
        self, splats: Parameters, optimizers: Optimizers, step: int, info: dict[str, Any]
    ) -> None:
        rate = optimizers["means"].param_groups[0]["lr"]
        self._strategy.step_post_backward(splats, optimizers, self.state, step, info, lr=rate)


class Default:
    """Kerbl et al. 2023: clones and splits the splats that the loss pulls at most."""

    first_opacity, first_width = 0.1, 1

    def __init__(self, plan: Plan, extent: float) -> None:
        self._strategy = _Capped(
            refine_start_iter=plan.scaled(500),
            refine_stop_iter=plan.scaled(15_000),
            refine_every=max(plan.scaled(100), 25),
        )
        self._strategy.most = plan.most_splats
        self.state: dict[str, Any] = self._strategy.initialize_state(scene_scale=extent)

    def penalty(self, splats: Parameters, info: dict[str, Any]) -> Tensor:
        info["means2d"].retain_grad()
        return splats["means"].new_zeros(())

    def refine(
        self, splats: Parameters, optimizers: Optimizers, step: int, info: dict[str, Any]
    ) -> None:
        strategy = self._strategy
        strategy.step_post_backward(splats, optimizers, self.state, step, info)
        # gsplat 1.5.3 never does this, unless it is our build. Twice does no harm.
        if 0 < step < strategy.refine_stop_iter and step % strategy.reset_every == 0:
            ops.reset_opa(splats, optimizers, self.state, value=2 * strategy.prune_opa)


class _Capped(DefaultStrategy):  # type: ignore[misc]
    most: int

    def _update_state(
        self, splats: Parameters, state: dict[str, Any], info: dict[str, Any], packed: bool = False
    ) -> None:
        """The same sums as gsplat's, which waits for the GPU three times to pick the visible."""
        across, down = info["means2d"].grad[0].unbind(-1)
        pulls = torch.hypot(across * (info["width"] / 2), down * (info["height"] / 2))
        is_visible = (info["radii"][0] > 0).all(dim=-1)
        for name, more in (("grad2d", pulls.where(is_visible, 0)), ("count", is_visible.float())):
            state[name] = more if state[name] is None else state[name] + more

    def _grow_gs(
        self, splats: Parameters, optimizers: Optimizers, state: dict[str, Any], step: int
    ) -> Any:
        """Each splat that grows adds one, so only as many may as there is room for."""
        pulls = state["grad2d"] / state["count"].clamp_min(1)
        room = max(0, self.most - len(pulls))
        state["grad2d"][pulls.argsort(descending=True)[room:]] = 0
        return super()._grow_gs(splats, optimizers, state, step)


def relocation(
    opacities: Tensor, scales: Tensor, ratios: Tensor, binoms: Tensor
) -> tuple[Tensor, Tensor]:
    """The opacity and scales with which `ratios` copies look like one: the paper's equation 9."""
    copies = ratios.clamp(1, len(binoms))
    shared = 1 - (1 - opacities.double()) ** (1 / copies)
    k = torch.arange(len(binoms))
    terms = binoms.double().cumsum(0)[copies - 1] * (-1.0) ** k * shared[:, None] ** (k + 1)
    widening = opacities / (terms / (k + 1).sqrt()).sum(dim=1)
    return shared.float(), scales * widening.float()[:, None]


STRATEGIES: dict[str, type[Mcmc | Default]] = {"mcmc": Mcmc, "default": Default}
