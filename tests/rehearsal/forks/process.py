"""A `subprocess.Popen` whose process is forked by a server."""

import inspect
import marshal
import os
import select
import signal
import socket
import subprocess
import threading
from pathlib import Path

from tests.rehearsal.forks.server import NUMBER

OPTIONS = {"cwd", "env", "process_group", "start_new_session", "stdin", "stdout", "stderr", "text"}


class Fork(subprocess.Popen):
    """`arguments` are Python's, without its flags. The server reports the exit."""

    def __init__(self, address, arguments, **options):
        assert options.keys() <= OPTIONS, options
        self._address, self._options, self._reading = address, options, threading.Lock()
        super().__init__(list(map(os.fspath, arguments)), **options)

    def _execute_child(self, *arguments):
        given = inspect.signature(super()._execute_child).bind(*arguments).arguments
        ends = [given[end] for end in ("p2cread", "c2pwrite", "errwrite")]
        variables = os.environ if given["env"] is None else given["env"]
        request = {
            "arguments": self.args,
            "folder": str(Path(given["cwd"] or ".").absolute()),
            "variables": {name: os.fspath(value) for name, value in variables.items()},
            "start_new_session": given["start_new_session"],
            "process_group": self._options.get("process_group"),
        }
        self._server = socket.socket(socket.AF_UNIX)
        self._server.connect(self._address)
        socket.send_fds(self._server, [b"."], [n if e < 0 else e for n, e in enumerate(ends)])
        self._server.sendall(marshal.dumps(request))
        pipes = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        self._close_pipe_fds(*map(given.get, pipes))
        self.pid = self._receive()
        if self.pid <= 1:
            raise ChildProcessError(f"No fork for {self.args}. The server's error is on stderr.")

    def poll(self):
        return self._exit_code(0)

    def wait(self, timeout=None):
        if self._exit_code(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def __del__(self):
        if hasattr(self, "_server"):
            self._server.close()

    def _exit_code(self, timeout):
        if self.returncode is None:
            exits = select.poll()
            exits.register(self._server, select.POLLIN)
            if exits.poll(None if timeout is None else max(timeout, 0) * 1000):
                with self._reading:
                    if self.returncode is None:
                        self.returncode = self._receive()
        return self.returncode

    def _receive(self):
        reply = self._server.recv(NUMBER.size, socket.MSG_WAITALL)
        return NUMBER.unpack(reply)[0] if reply else -signal.SIGKILL
