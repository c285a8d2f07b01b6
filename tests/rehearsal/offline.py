"""Runs a command in a network namespace that has nothing but loopback, where Linux allows one.

Usage: python -m tests.rehearsal.offline COMMAND...
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

INSIDE = "--inside"
# The user keeps their own ID: as root, they would be given root's temporary folders.
WITHOUT_ROOT = ["--net", "--map-current-user", "--keep-caps"]
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1


def raise_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def namespace_prefix():
    """A command prefix that works here. Without root, it takes a user namespace too."""
    for options in (["--net"], WITHOUT_ROOT) if shutil.which("unshare") else ():
        prefix = ["unshare", *options, sys.executable, "-P", __file__, INSIDE]
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            return prefix
    return []


def main(command):
    if command[0] == INSIDE:
        raise_loopback()
        command = command[1:]
    elif prefix := namespace_prefix():
        command = prefix + command
    elif os.environ.get("CUDA_FARM_REQUIRE_NAMESPACE"):
        sys.exit("CUDA_FARM_REQUIRE_NAMESPACE is set, but `unshare --net` doesn't work here.")
    else:
        print("No network namespace here: going on with loopback servers alone.", file=sys.stderr)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1:])
