"""A connection between two nodes, open only to those who have the job's key.

A batch script's `srun` uses it too, so it keeps to the standard library of Python 3.8.
"""

from __future__ import annotations

import hmac
import json
import socket
import struct
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, Dict

# The leader asks several times a second, so this much silence means that a node has gone.
SILENCE_SECONDS = 30
MAX_MESSAGE_BYTES = 2**28
CHUNK_BYTES = 2**22

Message = Dict[str, Any]


class Channel:
    """Every failure is an OSError."""

    def __init__(
        self, handle: socket.socket, key: bytes, *, is_leader: bool, may_be_silent: bool = False
    ) -> None:
        # For the connections of a batch script's steps. It is never sent.
        self.step_key = hmac.new(key, b"steps", "sha256").hexdigest()
        self.own_address, self.peer_address = handle.getsockname()[0], handle.getpeername()[0]
        handle.setblocking(True)
        handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in () if may_be_silent else (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            handle.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", SILENCE_SECONDS, 0))
        self._connection = Connection(handle.detach())
        steps = (deliver_challenge, answer_challenge)
        try:
            for step in steps if is_leader else steps[::-1]:
                step(self._connection, key)
        except (AuthenticationError, AssertionError, EOFError, OSError) as error:
            self.close()
            raise ConnectionError("it doesn't have this job's key") from error

    def send(self, message: Message, content: bytes = b"") -> None:
        self._connection.send_bytes(json.dumps(message).encode() + b"\n" + content)

    def receive(self) -> tuple[Message, bytes]:
        try:
            head, _, content = self._connection.recv_bytes(MAX_MESSAGE_BYTES).partition(b"\n")
        except EOFError:
            raise ConnectionError("it closed the connection") from None
        return json.loads(head), content

    def close(self) -> None:
        self._connection.close()
