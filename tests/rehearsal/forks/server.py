"""Loads a program's libraries, then forks for each request. It needs only the standard library.

Each fork gets its caller's arguments, variables, folder and streams, and runs as Python would.
"""

import atexit
import ctypes
import functools
import gc
import io
import marshal
import os
import runpy
import select
import signal
import socket
import struct
import sys
import tempfile
import threading
import time
from contextlib import suppress

NUMBER = struct.Struct("i")
# A long variable of the server's, which each fork overwrites with its own variables.
ROOM, ROOM_BYTES = "ROOM_FOR_VARIABLES", 100_000


def serve(listener):
    """Returns a connection in each fork. The server exits when its stdin closes."""
    callers = {}
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while 0 not in (ready := select.select([0, listener, woken], [], [])[0]):
        if woken in ready:
            woken.recv(4096)
            _report_exits(callers)
        if listener in ready:
            connection, _ = listener.accept()
            if pid := os.fork():
                callers[pid] = connection
                continue
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (listener, woken, wake, *callers.values()):
                inherited.close()
            return connection
    os._exit(0)


def _report_exits(callers):
    while callers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with callers.pop(ended[0]) as connection, suppress(OSError):  # the caller may be gone
            connection.sendall(NUMBER.pack(os.waitstatus_to_exitcode(ended[1])))


def take_over(connection):
    """Makes this process the one that the caller asked for. Returns Python's arguments."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as stream:
        request = marshal.load(stream)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    _set_variables(request["variables"], request["arguments"])
    _open_streams()
    if request.get("start_new_session"):
        os.setsid()
    elif request.get("process_group") is not None:
        os.setpgid(0, request["process_group"])
    connection.sendall(NUMBER.pack(os.getpid()))
    if request.get("is_tied"):
        threading.Thread(target=_end_with, args=(connection,), daemon=True).start()
    else:
        connection.close()
    return request["arguments"]


def _end_with(connection):
    with suppress(OSError):
        connection.recv(1)
    os._exit(1)


def _set_variables(variables, arguments):
    room = _room_address()
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    time.tzset()
    # Other processes see only the memory that held the variables at exec. The clean-up reads it.
    shown = {"FORKED_COMMAND": " ".join(arguments)[:500]} | variables
    block = os.fsencode("".join(f"\0{name}={value}" for name, value in shown.items()))
    if room:  # an agent that was started for real has none
        ctypes.memmove(room, block[: ROOM_BYTES - 2].ljust(ROOM_BYTES, b"\0"), ROOM_BYTES)


@functools.cache
def _room_address():
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    return libc.getenv(ROOM.encode())


def _open_streams():
    is_unbuffered = bool(os.environ.get("PYTHONUNBUFFERED"))
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        old, buffering = getattr(sys, name), 0 if is_unbuffered and number else -1
        raw = open(number, "wb" if number else "rb", buffering, closefd=False)  # noqa: SIM115
        by_line = name == "stderr" or raw.isatty()
        new = io.TextIOWrapper(raw, old.encoding, old.errors, "\n", by_line, is_unbuffered)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def run(arguments):
    """As `python -P` would, with a script, an archive or -c. Returns the exit code."""
    try:
        if arguments[0] == "-c":
            sys.argv = ["-c", *arguments[2:]]
            exec(arguments[1], {"__name__": "__main__"})
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            return (ending.code or 0) % 256
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        sys.excepthook(*sys.exc_info())
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def leave(code):
    """Python's own exit, without freeing each object: that would copy all the shared memory."""
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        if code < 0:
            signal.signal(-code, signal.SIG_DFL)
            signal.raise_signal(-code)
    finally:
        os._exit(code)


def serve_as_child(address):
    """Starts a server below this process, which must have no threads yet. It ends with it."""
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        lifeline, _held_until_exit = os.pipe()
        gc.freeze()
        if (server := os.fork()) == 0:
            os.close(_held_until_exit)
            os.dup2(lifeline, 0)
            os.close(lifeline)
            os.setsid()  # out of reach of a Ctrl-C
            leave(run(take_over(serve(listener))))
        os.close(lifeline)
    atexit.register(_end, server)  # or a test could find it left behind for a moment


def _end(child):
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def main(listening_fd, program, *options):
    from tests.rehearsal.forks import preloads

    gc.disable()
    listener = socket.socket(fileno=int(listening_fd))
    in_each_fork = getattr(preloads, program)(*options)
    sys.path.pop()  # the repository
    gc.freeze()  # or each fork's collector would visit, and so copy, all that is loaded
    gc.enable()
    arguments = take_over(serve(listener))
    if in_each_fork:
        in_each_fork(arguments)
    leave(run(arguments))
