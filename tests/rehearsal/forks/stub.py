"""Stands in for `python` where another program starts it. Its fork ends when it does.

It imports only what is built in, so that it starts in a few milliseconds.

Usage: python -I -S stub.py ADDRESS SCRIPT ARGUMENTS...
"""

import _socket
import marshal
import os
import sys


def main(address, *arguments):
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(address)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    request = {"arguments": list(arguments), "variables": dict(os.environ), "is_tied": True}
    server.sendall(marshal.dumps(request | {"folder": os.getcwd()}))  # noqa: PTH109
    _pid, code = (server.recv(4, _socket.MSG_WAITALL) for _ in range(2))
    return int.from_bytes(code, sys.byteorder, signed=True) if code else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
