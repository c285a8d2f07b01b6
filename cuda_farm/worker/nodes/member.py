"""Another node, as the leader sees it."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from cuda_farm.worker.channel import CHUNK_BYTES, Channel, Message

HEARTBEAT_SECONDS = 0.1


class Status(TypedDict, total=False):
    is_ready: bool  # its packages and data are there
    is_halted: bool  # its task is being stopped
    has_ended: bool  # its program, and all that that started
    exit_code: int
    was_stopped: bool
    last_words: str
    is_guess: bool
    is_gpu_memory: bool


class NodeLost(ConnectionError):
    pass


class Member:
    def __init__(self, node: int, channel: Channel) -> None:
        self.node, self.channel = node, channel
        self.status, self.is_lost = Status(), False
        self._lock = threading.Lock()
        threading.Thread(target=self._beat, daemon=True).start()

    def ask(self, request: str, content: bytes = b"", **arguments: Any) -> tuple[Message, bytes]:
        with self._lock:
            try:
                if self.is_lost:
                    raise ConnectionError("it has gone")
                self.channel.send({"request": request, **arguments}, content)
                reply, content = self.channel.receive()
            except OSError as error:
                self.is_lost = True
                raise NodeLost(f"node {self.node} doesn't answer: {error}") from None
            self.status = reply["status"]
        if "error" in reply:
            raise OSError(reply["errno"], f"{reply['error']}, on node {self.node}")
        return reply, content

    def tell(self, request: str, **arguments: Any) -> None:
        """`is_lost` says afterwards whether it heard."""
        with suppress(NodeLost):
            self.ask(request, **arguments)

    def fetch(self, name: str, size: int, path: Path) -> list[Any]:
        """Returns the version that the file had once its first `size` bytes had been read."""
        with path.open("wb") as file:
            while True:
                count = min(CHUNK_BYTES, size - file.tell())
                reply, content = self.ask("read", name=name, offset=file.tell(), count=count)
                file.write(content)
                if file.tell() >= size or not content:
                    return list(reply["version"])

    def give(self, name: str, path: Path) -> None:
        if path.is_symlink():
            self.ask("link", name=name, target=str(path.readlink()))
            return
        status = path.stat()
        with path.open("rb") as file:
            for offset in range(0, status.st_size or 1, CHUNK_BYTES):
                facts = {"offset": offset, "mtime_ns": status.st_mtime_ns, "mode": status.st_mode}
                self.ask("write", file.read(CHUNK_BYTES), name=name, **facts)

    def dismiss(self, *, is_over: bool) -> None:
        self.tell("leave", is_over=is_over)
        with self._lock:
            self.is_lost = True
            self.channel.close()

    def _beat(self) -> None:
        while not self.is_lost:
            self.tell("status")
            time.sleep(HEARTBEAT_SECONDS)
