"""A copy of this machine's files that exists only in memory, for what changes users or /etc."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

# An overlay doesn't reach into other mounts, so the folders that are needed are each laid over too.
_BUILD = """
set -e; cd "$1"; shift; mount -t tmpfs memory .; cd "$PWD"; mkdir root; n=0
for folder in / "$@"; do
  n=$((n + 1)); mkdir -p upper$n work$n "root$folder"
  mount -t overlay overlay -o "lowerdir=$folder,upperdir=upper$n,workdir=work$n" "root$folder"
done
mount --rbind /dev root/dev; mount -t proc proc root/proc
exec chroot root sh -c 'echo ready; exec cat'
"""


class NoThrowawayRoot(Exception):
    pass


@contextmanager
def throwaway_root(folder, *, keeping):
    """Gives a command prefix that runs there, and its / as seen from here."""
    folder.mkdir()
    spaces = ["--mount", "--pid", "--fork", "--kill-child"]
    command = ["unshare", *spaces, "sh", "-c", _BUILD, "sh", folder, *keeping]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **streams) as holder:
        if holder.stdout.readline() != "ready\n":
            raise NoThrowawayRoot(holder.stderr.read())
        [first] = psutil.Process(holder.pid).children()
        root = Path(f"/proc/{first.pid}/root")
        assert not (root / "etc").samefile("/etc")
        yield ["nsenter", f"--target={first.pid}", "--mount", "--pid", "--root", "--wd"], root
