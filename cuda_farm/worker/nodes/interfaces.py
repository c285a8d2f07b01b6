"""This host's network interfaces."""

import socket

import psutil


def interfaces() -> dict[str, str]:
    """By their IPv4 addresses."""
    return {
        each.address: name.partition(":")[0]
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET
    }


def free_port() -> int:
    with socket.create_server(("", 0)) as probe:
        return int(probe.getsockname()[1])
