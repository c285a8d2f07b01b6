"""One trial: fit ML-Agents to the build and the host, run it, and collect what it made."""

import functools
import os
import shutil
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from cuda_farm.worker import program
from cuda_farm.worker.program import FarmError, counted
from farm_unity import host, players
from farm_unity.build import runnable
from farm_unity.trainer_file import Config, describe, fit_to_device, trainers_in

RUN_ID = "run"
# It records the paths of its checkpoints, and a relative one is the same on every worker.
RESULTS_LINK = ".results"
IMAGE_DIMENSIONS = 3


def train(built: Path, config: Config, parameters: dict[str, str]) -> None:
    player, env_settings = runnable(built), config.get("env_settings", {})
    in_file = int(env_settings.get("num_envs", 1))  # 1 is what ML-Agents itself writes there
    envs = int(parameters["NumEnvs"]) or (in_file if in_file > 1 else program.cores())
    envs = min(envs, host.MAX_ENVS)
    players.adapt_connections()
    with ExitStack() as stack:
        port = stack.enter_context(host.own_ports(envs))
        started = time.perf_counter()
        sensors = players.observations_of(player, port, env_settings, Path(tempfile.mkdtemp()))
        images = [name for name, dimensions in sensors.items() if dimensions == IMAGE_DIMENSIONS]
        cameras = [name for name in images if "grid" not in name.lower()]
        has_graphics = {"auto": bool(cameras), "on": True, "off": False}[parameters["Graphics"]]
        if has_graphics:
            stack.enter_context(host.display())
        device, why = _choose_device(parameters["Device"], has_images=bool(images))
        fit_to_device(config, device)
        seconds = {"choosing the device": time.perf_counter() - started}
        facts = {
            "Hyperparameters": describe(config, program.trial_values()),
            "Player": f"{built.name}, {'with' if has_graphics else 'without'} graphics",
            "Observations": ", ".join(sensors),
            "Environments": f"{envs}, on {counted(program.cores(), 'core')}",
            "Device": f"{'the GPU' if device == 'cuda' else 'the CPU'}, as {why}",
        }
        for label, text in facts.items():
            print(f"{label}: {text}.")
        config |= {
            "env_settings": env_settings
            | {"env_path": str(player), "base_port": port, "num_envs": envs},
            "engine_settings": config.get("engine_settings", {})
            | {"no_graphics": not has_graphics},
            "torch_settings": {"device": device},
        }
        is_by_choice = not images and parameters["Device"] == "auto"
        gpu_unneeded = f"It ran on {facts['Device']}." if is_by_choice else ""
        details = program.Details(
            facts=facts,
            seconds=seconds,
            gpu_unneeded=gpu_unneeded,
            curve_title="Return while training",
            curve_of="mean_reward",
        )
        _learn(config, details)


def _choose_device(wanted: str, *, has_images: bool) -> tuple[str, str]:
    if wanted == "cpu" or (wanted == "auto" and not has_images):
        # ML-Agents takes a GPU when it is imported, whatever its settings say.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return "cpu", "Device is cpu" if wanted == "cpu" else "its observations are all vectors"
    import torch

    if torch.cuda.is_available():
        return "cuda", "Device is cuda" if wanted == "cuda" else "it observes images"
    if wanted == "cuda":
        raise FarmError(
            "Device = cuda, and PyTorch finds no GPU. Use a GPU fleet, or set it to auto."
        )
    return "cpu", "PyTorch finds no GPU"


def _learn(config: Config, details: program.Details) -> None:
    """Trains, and completes `details`."""
    warnings.filterwarnings("ignore", "pkg_resources is deprecated|You are using the legacy")
    import torch
    from mlagents.trainers import learn
    from mlagents.trainers.exception import TrainerConfigError
    from mlagents_envs.exception import UnityException

    from farm_unity.supervisor import Supervisor

    # It sizes its threads by the whole host. The players need the cores more.
    torch.set_num_threads(max(1, min(4, program.cores() // 2)))
    torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)  # the new exporter fails
    torch.load = functools.partial(torch.load, map_location="cpu")  # it may be another host's
    folder = program.checkpoint_dir() / RUN_ID
    supervisor = Supervisor(folder, networks=_networks(config))
    supervisor.install()
    try:
        learn.run_cli(_options(learn, config, folder))
    except TrainerConfigError as error:
        raise FarmError(f"ML-Agents refuses the trainer file: {error}") from None
    except UnityException as error:
        print(error)

    started = time.perf_counter()
    details.best_files, details.curve = _collect(folder), supervisor.curve
    details.seconds |= supervisor.seconds | {"saving": time.perf_counter() - started}
    metrics = {"mean_reward": supervisor.recent_return, "timesteps": supervisor.steps}
    metrics["steps_per_second"] = supervisor.steps_a_second
    program.write_results(metrics, details)
    if not (supervisor.is_complete or supervisor.is_asked_to_stop):
        players.show_player_log(folder / "run_logs")
        raise FarmError(
            f"Training ended at step {supervisor.steps:,} of {supervisor.max_steps:,}, as a player "
            "quit or crashed. Its log is in run_logs/."
        )


def _networks(config: Config) -> list[list[Any]]:
    return [[t.get("trainer_type", "ppo"), t.get("network_settings")] for t in trainers_in(config)]


def _options(learn: Any, config: Config, folder: Path) -> Any:
    # Asked to resume with no checkpoint, it fails and writes an untrained one.
    resumes = any(folder.glob("*/checkpoint.pt"))
    for trainer in trainers_in(config) if resumes else ():
        trainer.pop("init_path", None)  # which would win over the checkpoint
    Path(RESULTS_LINK).unlink(missing_ok=True)  # a restart restores the last start's
    Path(RESULTS_LINK).symlink_to(folder.parent)
    config["checkpoint_settings"] = {
        "results_dir": RESULTS_LINK,
        "run_id": RUN_ID,
        "resume" if resumes else "force": True,
    }
    path = Path(tempfile.mkdtemp(), "trainer.yaml")
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    try:
        return learn.parse_command_line([str(path)])
    except (KeyError, TypeError, ValueError) as error:  # from a value of the wrong kind
        raise FarmError(f"ML-Agents refuses the trainer file: {error}") from None


def _collect(folder: Path) -> list[str]:
    """Copies all but the numbered snapshots to the output, and returns the models' names."""
    if folder.exists():
        snapshots = shutil.ignore_patterns("*-[0-9]*.pt", "history.json")
        shutil.copytree(folder, program.output_dir(), ignore=snapshots, dirs_exist_ok=True)
        for snapshot in program.output_dir().glob("*/*.onnx"):
            snapshot.unlink()
    return sorted(path.name for path in folder.glob("*.onnx"))
