"""One trial: choose how to run, train or continue, evaluate, and write what the report shows."""

import signal
import sys
from contextlib import closing, suppress
from pathlib import Path

import stable_baselines3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from cuda_farm.worker import program
from farm_rl import tuning
from farm_rl.best import Best
from farm_rl.checkpoint import Checkpoint
from farm_rl.classes import find_class
from farm_rl.clock import Enough, timing
from farm_rl.delivery import FILES, become_delivered, deliver
from farm_rl.environments import Environments, Timed
from farm_rl.evaluation import evaluate, record_clip
from farm_rl.graphs.check import check_graphs
from farm_rl.models import build_model, check_fit, why_stock
from farm_rl.progress import Progress
from farm_rl.registry import find_env
from farm_rl.request import Request

CLIP = "clip.gif"


def train(request: Request) -> None:
    sys.path[1:1] = map(str, (Path.cwd(), *Path.cwd().glob("src")))  # the copy of CodeDir
    environments = Environments(find_env(request.env, Path.cwd()), request.hyperparameters)
    with closing(environments.for_evaluation()) as env:
        check_fit(request, env)
    callbacks = [
        find_class("callback", name, BaseCallback)(**arguments)
        for name, arguments in request.hyperparameters.get("callback", [])
    ]

    tuning.tune_process()
    seconds: dict[str, float] = {}
    with timing(seconds, "choosing the device"):
        is_apart, vectorization = tuning.choose_vectorization(environments, program.cores())
        request = check_graphs(request, environments)
        placement, why = tuning.choose_placement(request, environments, program.cores())
    checkpoint, output = Checkpoint(program.checkpoint_dir(), request), program.output_dir()
    placement.apply()
    bare = environments.for_training(in_subprocesses=is_apart, cores=program.cores())
    env = Timed((checkpoint if checkpoint.exists else environments).normalized(bare))
    if checkpoint.exists:
        model = checkpoint.load(env, placement.device)
    else:
        checkpoint.attach(model := build_model(request, env, placement.device))
    tuning.tune_model(model)
    facts = {
        "Task": f"{request.algorithm.upper()} on {environments.spec.id}, seed {request.seed}",
        "Hyperparameters": request.description,
        "Trainer": _describe_trainer(request, model),
        "Device": f"{placement} ({why})",
        "Environments": f"{environments.count}, {vectorization}",
    } | ({"Spaces": f"converted to {environments.conversion}"} if environments.conversion else {})
    for label, text in facts.items():
        print(f"{label}: {text}.")
    if checkpoint.exists:
        print(f"Continuing from step {model.num_timesteps:,}.")

    best = Best(request, environments, checkpoint)
    progress = Progress(env, checkpoint, best, timesteps=request.timesteps)
    model.set_logger(Logger(None, [TensorBoardOutputFormat(str(output / "tensorboard"))]))
    with closing(env), closing(model.logger):
        with suppress(Enough):
            # Only this form keeps the schedules where they were.
            model.learn(
                max(0, request.timesteps - model.num_timesteps),
                callback=[progress, *callbacks] if callbacks else progress,
                log_interval=None,  # type: ignore[arg-type]
                reset_num_timesteps=False,
            )
        ending: dict[str, float] = {}
        with timing(ending, "saving"):
            progress.finish()
    with timing(ending, "evaluation"), suppress(Enough):
        best.look_at_final(model, is_asked_to_stop=lambda: progress.is_asked_to_stop)
    with timing(ending, "saving"):
        if checkpoint.has_unsaved_best:
            progress.save()
        has_best, is_named = best.step is not None, bool(request.evaluate_every)
        deliver(checkpoint.folder, output, has_best=has_best, is_also_named_best=is_named)
    seconds |= progress.seconds | ending
    facts["Model"] = _describe_model(best.step, model.num_timesteps)
    print(f"Model: {facts['Model']}.")

    has_beaten_the_gpu = (
        placement.device == "cpu" and request.device == "auto" and not tuning.why_no_gpu()
    )
    details = program.Details(
        facts=facts,
        seconds=seconds,
        curve=progress.curve,
        curve_title="Return while training",
        curve_of="rollout/ep_rew_mean",
        best_files=FILES,
        gpu_unneeded=f"It ran on the {facts['Device']}." if has_beaten_the_gpu else "",
        clip=CLIP,
    )
    metrics = {"train_reward": progress.recent_return, "timesteps": model.num_timesteps}
    metrics["best_timesteps"] = best.step or model.num_timesteps
    metrics["steps_per_second"] = progress.steps_a_second
    program.write_results(metrics, details)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # everything is saved
    if not progress.is_asked_to_stop:
        with timing(seconds, "evaluation"):
            become_delivered(model, output)
            mean, deviation = evaluate(model, environments, request.evaluation_episodes)
        print(f"Return over {request.evaluation_episodes} episodes: {mean:.1f} ± {deviation:.1f}")
        metrics = {"mean_reward": mean, "std_reward": deviation, **metrics}
        metrics |= {"best_mean_reward": mean} if request.evaluate_every else {}
        program.write_results(metrics, details)  # the score is kept if the clip is cut short
        with timing(details.seconds, "clip"):
            record_clip(model, environments, output / CLIP)
        program.write_results(metrics, details)


def _describe_model(best: int | None, final: int) -> str:
    if best is None:
        return f"the final one, from step {final:,}"
    return f"from step {best:,} of {final:,}, which evaluated best"


def _describe_trainer(request: Request, model: BaseAlgorithm) -> str:
    stock = f"stock Stable-Baselines3 {stable_baselines3.__version__}"
    why = why_stock(request, model.device.type) or getattr(model, "why_stock", "")
    path = "the fast path" + " with CUDA graphs" * (model.device.type == "cuda")
    return f"{stock}, as {path} {why}" if why else path
