"""Machines with a network of their own, joined by one cable. They reach nothing else."""

import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

_LISTEN = (
    "import socket, sys; listener = socket.create_server(('127.0.0.1', int(sys.argv[1]))); "
    "socket.send_fds(socket.socket(fileno=0), [b'.'], [listener.fileno()])"
)


def can_make_machines():
    tools = all(map(shutil.which, ("ip", "nsenter", "unshare")))
    command = ["unshare", "--net", "ip", "link", "add", "type", "veth"]
    return tools and not subprocess.run(command, capture_output=True).returncode


@contextmanager
def two_machines(*ports):
    """Gives each one's command prefix. Each of `ports` on their loopback leads to ours."""
    with ExitStack() as stack:
        holders = [stack.enter_context(_namespace()) for _ in range(2)]
        prefixes = [["nsenter", f"--net=/proc/{pid}/ns/net"] for pid in holders]
        cable = f"link add eth0 type veth peer name eth0 netns {holders[1]}"
        subprocess.run([*prefixes[0], "ip", *cable.split()], check=True)
        for number, prefix in enumerate(prefixes, 1):
            lines = f"addr add 10.77.0.{number}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
            subprocess.run([*prefix, "ip", "-batch", "-"], input=lines, text=True, check=True)
            for port in ports:
                listener = stack.enter_context(_listener_in(prefix, port))
                stack.callback(listener.shutdown, socket.SHUT_RDWR)
                threading.Thread(target=_forward, args=(listener, port), daemon=True).start()
        yield prefixes


@contextmanager
def _namespace():
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield holder.pid


def _listener_in(prefix, port):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run(
            [*prefix, sys.executable, "-Ic", _LISTEN, str(port)], stdin=theirs, check=True
        )
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def _forward(listener, port):
    with suppress(OSError):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, sink in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_copy, args=(source, sink), daemon=True).start()


def _copy(source, sink):
    with suppress(OSError):
        while content := source.recv(2**16):
            sink.sendall(content)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
