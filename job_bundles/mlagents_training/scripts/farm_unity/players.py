"""How ML-Agents reaches the players, and a first look at what they observe."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from mlagents_envs import env_utils
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityException

from cuda_farm.worker.program import FarmError

LOG_TAIL_LINES = 15


def adapt_connections() -> None:
    # It would take `.app` out of a path, and read its brackets as a pattern.
    env_utils.validate_environment_path = lambda path: path
    make_server = grpc.server

    def on_loopback(*arguments: Any, **options: Any) -> Any:
        """ML-Agents listens on every interface, and asks for no password."""
        server = make_server(*arguments, **options)
        listen = server.add_insecure_port
        server.add_insecure_port = lambda address: listen(address.replace("[::]", "localhost"))
        return server

    grpc.server = on_loopback


def observations_of(
    player: Path, port: int, settings: dict[str, Any], logs: Path
) -> dict[str, int]:
    """Each sensor's name and number of dimensions. gRPC must not start here before the forks."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        found = pool.submit(_look, player, port, settings, logs).result()
    if isinstance(found, str):
        show_player_log(logs)
        raise FarmError(f"{player.name} didn't connect. {found} The end of its own log is above.")
    return found


def show_player_log(logs: Path) -> None:
    for path in sorted(logs.glob("Player-*.log"))[:1]:
        print(*path.read_text("utf-8", errors="replace").splitlines()[-LOG_TAIL_LINES:], sep="\n")


def _look(player: Path, port: int, settings: dict[str, Any], logs: Path) -> dict[str, int] | str:
    try:
        env = UnityEnvironment(
            str(player),
            base_port=port,
            no_graphics=True,
            timeout_wait=int(settings.get("timeout_wait", 60)),
            additional_args=settings.get("env_args"),
            log_folder=str(logs),
        )
        try:
            env.reset()
            sensors = [s for spec in env.behavior_specs.values() for s in spec.observation_specs]
            return {
                f"{sensor.name} {sensor.shape}".strip(): len(sensor.shape) for sensor in sensors
            }
        finally:
            env.close()
    except (UnityException, OSError) as error:
        return str(error)
