"""A door to the emulator that can refuse or drop the requests that pass through it."""

import json
from collections import deque
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.rehearsal.loopback import LoopbackServer
from tests.rehearsal.model_api import DROP

LARGE_BYTES = 1_000_000


class FlakyDoor(LoopbackServer):
    """Each request takes the next of `faults`: an error code, DROP, or None to pass.

    While `is_closed(request)`, S3 is down. `passed` has each request's method and target.
    """

    def __init__(self, aws):
        self.faults = deque()
        self.large_replies_to_cut = 0
        self.is_closed = lambda request: False
        self.loses_reply = lambda request: False
        self.passed = []
        self._emulator = urlsplit(aws.url).netloc
        super().__init__(self._relay)

    def _relay(self, request):
        if self.is_closed(request):
            return 503, {}, b"<Error><Code>ServiceUnavailable</Code></Error>"
        fault = self.faults.popleft() if self.faults else None
        if fault == DROP:
            return None
        if fault:
            return 400, {}, json.dumps({"__type": fault, "message": "A test's fault."}).encode()
        connection = HTTPConnection(self._emulator, timeout=60)
        try:
            connection.request(request.method, request.target, request.body, dict(request.headers))
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        self.passed.append((request.method, request.target))
        if self.loses_reply(request):
            return None
        if len(body) > LARGE_BYTES and self.large_replies_to_cut:
            self.large_replies_to_cut -= 1
            return response.status, dict(response.headers) | {"Connection": "close"}, body[:1000]
        return response.status, dict(response.headers), body
