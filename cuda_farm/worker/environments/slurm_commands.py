"""Puts `srun` and the like in a folder for a batch script's PATH."""

import shlex
import shutil
import threading
from importlib import resources
from pathlib import Path

from cuda_farm.worker.slurm.commands import PROVIDED, SKIPPED

ENTRY, PRELUDE, COMMANDS = "entry.py", "cuda_farm/worker/slurm/shell_prelude.txt", "bin"
# All that the commands import, besides their own package.
_IMPORTED = (
    "core/errors.py",
    "core/slurm_options.py",
    "worker/channel.py",
    "worker/hooks/protocol.py",
)
_ENTRY = """\
import os, sys
sys.path.insert(0, os.path.dirname(__file__))
from cuda_farm.worker.slurm.commands import main
sys.exit(main(*sys.argv[1:]))
"""
_lock = threading.Lock()


def entry_command(folder: Path, python: str, name: str) -> list[str]:
    """The flags keep the framework hooks out of it, and the user's packages."""
    return [python, "-I", "-S", str(folder / ENTRY), name]


def write_commands(
    folder: Path, *, python: str, shell: str, address: str | None, is_on_farm: bool
) -> None:
    """`address` is how the job's other nodes reach this one, if it has any."""
    lines = {n: f'exec {shlex.join(entry_command(folder, python, n))} "$@"' for n in PROVIDED}
    lines |= {name: "" for name in SKIPPED if is_on_farm or not shutil.which(name)}
    if address:  # a host's name often leads nowhere, or to its loopback address
        lines["hostname"] = f"echo {address}"
    with _lock:
        if (folder / ENTRY).exists():
            return
        own = resources.files("cuda_farm.worker.slurm").iterdir()
        names = [f"worker/slurm/{f.name}" for f in own if f.name.endswith((".py", ".txt"))]
        for name in (*names, *_IMPORTED):
            (path := folder / "cuda_farm" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(resources.files("cuda_farm").joinpath(name).read_bytes())
        (folder / COMMANDS).mkdir()
        for name, line in lines.items():
            (path := folder / COMMANDS / name).write_text(f"#!{shell}\n{line}\n")
            path.chmod(0o755)
        (folder / ENTRY).write_text(_ENTRY)
