"""An HTTP server on a free loopback port, in a thread of this process."""

import socket
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.respond(Request(self.command, self.path, self.headers, body))
        if reply is None:
            self.close_connection = True
            return
        status, headers, content = reply
        self.send_response(status)
        stated = {name.lower(): value for name, value in headers.items() if name.lower() != "date"}
        for name, value in ({"content-length": str(len(content))} | stated).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *args):
        pass


class LoopbackServer(ThreadingHTTPServer):
    """`respond(request)` gives (status, headers, body), or None to drop the connection."""

    def __init__(self, respond, *, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self._is_closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        """Unlike `serve_forever` it doesn't poll, and a cloud has many servers."""
        while not self._is_closing:
            self.handle_request()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a killed worker hangs up
            super().handle_error(request, client_address)

    def close(self):
        if self._is_closing:
            return
        self._is_closing = True
        with suppress(OSError):  # a last connection wakes the thread
            socket.create_connection(self.server_address, timeout=5).close()
        self._thread.join()
        self.server_close()

    def __exit__(self, *exception):
        self.close()
