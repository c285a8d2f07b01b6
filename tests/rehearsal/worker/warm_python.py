"""Runs the agent's attachment scripts in forks of a process that has their libraries loaded.

The agent starts a script for each download and upload, about eight a job, and each would spend a
second on imports. The script still gets the arguments, variables, folder and output of the
command that the agent started, and ends with it.

Usage: warm_python.py SOCKET SCRIPT ARGUMENTS...
"""

import gc
import marshal
import os
import signal
import socket
import sys


def fork_server(address):
    """Call it before any thread starts."""
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        gc.freeze()  # or each fork's collector would visit, and so copy, all that is loaded
        if os.fork():
            return
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which collects the forks
            while True:
                with listener.accept()[0] as connection:
                    if os.fork() == 0:
                        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                        _serve(connection)
                        break
        finally:
            os._exit(0)


def _serve(connection):
    import threading

    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    sys.argv, folder, variables = marshal.load(connection.makefile("rb"))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    threading.Thread(target=lambda: connection.recv(1) or os._exit(1), daemon=True).start()
    code = _run_script()
    sys.stdout.flush()
    sys.stderr.flush()
    connection.send(bytes([code]))


def _run_script():
    import runpy

    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            return (ending.code or 0) % 256
        print(ending.code, file=sys.stderr)
        return 1
    except Exception:
        sys.excepthook(*sys.exc_info())
        return 1
    return 0


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        connection.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))  # noqa: PTH109
        reply = connection.recv(1)
    return reply[0] if reply else 1


if __name__ == "__main__":
    sys.exit(ask(sys.argv[1], sys.argv[2:]))
