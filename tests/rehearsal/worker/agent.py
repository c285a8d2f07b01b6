"""Starts the real worker agent, once it is safe to. Runs in the agent's own environment."""

import gc
import os
import runpy
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from requests.utils import get_environ_proxies, select_proxy

METADATA_URL = "http://169.254.169.254/"  # only looked up in the proxy settings, never requested


def require_loopback_proxy():
    proxy = select_proxy(METADATA_URL, get_environ_proxies(METADATA_URL))
    if not proxy or urlsplit(proxy).hostname != "127.0.0.1":
        sys.exit("Not starting the agent: its metadata request wouldn't go to a loopback proxy.")


def use_the_hosts_sudo(host):
    """The Rust runtime finds sudo on the PATH. The Python one has a list of folders instead."""
    from openjd.sessions import _system_commands

    _system_commands.TRUSTED_SYSTEM_DIRECTORIES = (
        str(host / "bin"),
        *_system_commands.TRUSTED_SYSTEM_DIRECTORIES,
    )


def use_warm_python(host):
    """The agent starts its attachment scripts with `sys.executable`, about eight a job."""
    sys.path.append(str(Path(__file__).parents[3]))
    from tests.rehearsal.forks.server import serve_as_child

    sys.path.pop()
    serve_as_child(str(host / "python.sock"))
    sys.executable = str(host / "bin/warm-python")


def exit_with_parent():
    os.read(0, 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


if __name__ == "__main__":
    require_loopback_proxy()
    if sys.argv[1:] != ["--check-only"]:
        gc.disable()  # imports make little garbage, and looking for it slows them
        from deadline_worker_agent.startup.entrypoint import entrypoint

        gc.set_threshold(50_000)
        gc.enable()
        host = Path(os.environ["REHEARSAL_HOST"])
        use_the_hosts_sudo(host)
        use_warm_python(host)
        if entry := os.environ.get("REHEARSAL_ENTRY"):  # on an own machine
            runpy.run_path(entry)["adapt_agent"](os.environ["REHEARSAL_WORKER"])
        threading.Thread(target=exit_with_parent, daemon=True).start()
        entrypoint(sys.argv[1:])
