"""What the players need of the host: ports of their own and, for cameras, a display."""

import fcntl
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cuda_farm.core.cache import cache_root
from cuda_farm.worker.program import FarmError

MAX_ENVS = 64
# Below the range from which the kernel gives ports to outgoing connections.
BASE_PORTS = range(12_000, 32_000, MAX_ENVS)
HOST_SCRIPT = "dnf install -y xorg-x11-server-Xvfb mesa-dri-drivers"


@contextmanager
def own_ports(count: int) -> Iterator[int]:
    """The first of `count` free ports. A lock keeps other trials off them until they are bound."""
    folder = cache_root() / "ports"
    folder.mkdir(parents=True, exist_ok=True)
    for base in BASE_PORTS:
        with (folder / str(base)).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for port in range(base, base + count):
                    socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            yield base
            return
    raise FarmError(f"No {count} ports in a row are free between 12000 and 32000.")


@contextmanager
def display() -> Iterator[None]:
    """The user's own, or else a virtual one, which needs no root to run."""
    if os.environ.get("DISPLAY"):
        yield
        return
    if not shutil.which("Xvfb"):
        raise FarmError(
            "The build's cameras need an X server, and this host has no Xvfb. In farm.yaml, give "
            f"the fleet `host_script: |` with the line `{HOST_SCRIPT}`. For a local run, install "
            "xvfb. If it has no camera, set Graphics to off."
        )
    options = ["-displayfd", "1", "-screen", "0", "1024x768x24", "-nolisten", "tcp"]
    with subprocess.Popen(["Xvfb", *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (number := server.stdout.readline().strip() if server.stdout else ""):
                raise FarmError("Xvfb didn't start. The reason is above.")
            os.environ["DISPLAY"] = f":{number}"
            os.environ.pop("SDL_VIDEODRIVER", None)  # Unity's window comes from SDL
            yield
        finally:
            with suppress(OSError):
                server.terminate()
