"""How a job's tasks find each other through the store. The service starts each when it can."""

import json
import queue
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address
from typing import TypeVar

from cuda_farm.core.console import duration, say
from cuda_farm.core.errors import FarmError, Unreachable
from cuda_farm.store.retry import with_retries
from cuda_farm.store.run import Run
from cuda_farm.worker.channel import Channel
from cuda_farm.worker.nodes.interfaces import interfaces
from cuda_farm.worker.nodes.member import Member

Found = TypeVar("Found")

WAITS = 3
POLL_SECONDS, SLOW_POLL_SECONDS = 0.2, 2
CONNECT_SECONDS = 2


class Regroup(Unreachable):
    """The task ends, and its retry meets the others again."""


class AlreadyOver(Exception):
    """The program has ended, and this node wasn't told."""


class Meeting:
    def __init__(self, run: Run, *, node: int, nodes: int, minutes: float) -> None:
        self._run = run
        self.node, self.nodes, self._seconds = node, nodes, 60 * minutes

    def gather(self) -> list[Member]:
        """For node 1. Returns the others, in their order."""
        key, arrivals = secrets.token_bytes(32), queue.SimpleQueue[Member]()
        members: dict[int, Member] = {}

        def all_of_them() -> list[Member] | None:
            while not arrivals.empty():
                member = arrivals.get()
                members[member.node] = member
            return None if missing() else [members[n] for n in sorted(members)]

        def missing() -> list[int]:
            return [n for n in range(2, self.nodes + 1) if n not in members or members[n].is_lost]

        with socket.create_server(("", 0)) as listener:
            threading.Thread(target=_admit, args=(listener, key, arrivals), daemon=True).start()
            port = listener.getsockname()[1]
            card = json.dumps({"addresses": list(interfaces()), "port": port, "key": key.hex()})
            self._write("leader", card)
            try:
                return self._wait_for(all_of_them, lambda: _about_missing(missing()))
            except BaseException:
                for member in members.values():
                    member.dismiss(is_over=False)
                raise
            finally:
                with suppress(OSError):
                    listener.shutdown(socket.SHUT_RDWR)  # which ends the thread

    def join(self) -> Channel:
        """For any other node. Returns its channel to node 1."""
        tried: list[str] = []

        def connected() -> Channel | None:
            if not (content := self._read("leader")):
                return None
            leader = json.loads(content)
            tried[:] = _nearest_first(leader["addresses"])
            for address in tried:
                with suppress(OSError):  # the record may be of an attempt that has ended
                    handle = socket.create_connection((address, leader["port"]), CONNECT_SECONDS)
                    channel = Channel(handle, bytes.fromhex(leader["key"]), is_leader=False)
                    channel.send({"node": self.node})
                    return channel
            return None

        def lack() -> str:
            if not tried:
                return _about_missing([1])
            return f"node 1 isn't running, or a firewall keeps this one from {', '.join(tried)}"

        return self._wait_for(connected, lack)

    def close(self, problem: str = "") -> None:
        """Tells the nodes that start later not to wait."""
        self._write("over", json.dumps({"problem": problem}))

    def require_open(self) -> None:
        if content := self._read("over"):
            problem = json.loads(content)["problem"]
            raise FarmError(problem) if problem else AlreadyOver

    def _wait_for(self, find: Callable[[], Found | None], lack: Callable[[], str]) -> Found:
        say(f"This is node {self.node} of {self.nodes}. Waiting for the others.")
        started = checked_at = time.monotonic()
        self.require_open()
        while (found := find()) is None:
            now = time.monotonic()
            if now > checked_at + SLOW_POLL_SECONDS:
                checked_at = now
                self.require_open()
            if now > started + self._seconds:
                raise self._giving_up(lack())
            time.sleep(POLL_SECONDS)
        return found

    def _giving_up(self, lack: str) -> Exception:
        """A freed machine goes to the oldest job, so no two jobs keep each other waiting."""
        waits = with_retries(
            lambda: self._run.count(f"nodes/waits-{self.node}"), what="the meeting"
        )
        if waits < WAITS:
            return Regroup(f"after {duration(self._seconds)}, {lack}. It frees its machine.")
        return FarmError(
            f"The {self.nodes} nodes never all ran at once: after {WAITS} waits of "
            f"{duration(self._seconds)}, {lack}. See whether `cuda-farm machine list` shows that "
            "many idle, or raise NodeWaitMinutes."
        )

    def _read(self, name: str) -> str | None:
        return with_retries(lambda: self._run.read(f"nodes/{name}"), what="the meeting")

    def _write(self, name: str, text: str) -> None:
        with_retries(lambda: self._run.write(f"nodes/{name}", text), what="the meeting")


def _admit(listener: socket.socket, key: bytes, arrivals: queue.SimpleQueue[Member]) -> None:
    def greet(handle: socket.socket) -> None:
        with suppress(OSError):
            channel = Channel(handle, key, is_leader=True)
            arrivals.put(Member(channel.receive()[0]["node"], channel))

    with suppress(OSError):
        while True:  # in threads, so that a stranger who says nothing keeps nobody out
            threading.Thread(target=greet, args=(listener.accept()[0],), daemon=True).start()


def _nearest_first(addresses: list[str]) -> list[str]:
    """An address that this host has too, as Docker's bridge, may not be the leader's at all."""
    own = interfaces()

    def distance(address: str) -> tuple[bool, bool, int]:
        apart = (int(IPv4Address(address)) ^ int(IPv4Address(each)) for each in own)
        return address.startswith("127."), address in own, min(apart, default=0)

    return sorted(addresses, key=distance)


def _about_missing(nodes: list[int]) -> str:
    if nodes[1:]:
        return f"the nodes {', '.join(map(str, nodes))} haven't come"
    return f"node {nodes[0]} hasn't come"
