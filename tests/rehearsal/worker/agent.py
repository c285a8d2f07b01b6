"""Starts the unmodified worker agent, once it is safe to. Runs in the agent's own environment."""

import os
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
from requests.utils import get_environ_proxies, select_proxy

METADATA_URL = "http://169.254.169.254/"  # only looked up in the proxy settings, never requested


def require_loopback_proxy():
    proxy = select_proxy(METADATA_URL, get_environ_proxies(METADATA_URL))
    if not proxy or urlsplit(proxy).hostname != "127.0.0.1":
        sys.exit("Not starting the agent: its metadata request wouldn't go to a loopback proxy.")


def exit_with_parent():
    os.read(0, 1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


if __name__ == "__main__":
    require_loopback_proxy()
    if sys.argv[1:] != ["--check-only"]:
        from deadline_worker_agent.startup.entrypoint import entrypoint

        threading.Thread(target=exit_with_parent, daemon=True).start()
        entrypoint(sys.argv[1:])
