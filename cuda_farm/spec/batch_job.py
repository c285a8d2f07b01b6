"""What a Slurm batch script asks for, as it reaches a worker."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Self

TASK_ID = "SLURM_ARRAY_TASK_ID"
# Where a shell expects a command.
COMMAND_START = r"""(?:^|[;&|({]|\b(?:then|else|do)\b|-l?c ["'])[ \t]*"""
# A `source` of a file that sets up a site or an environment, and that may not be here.
SITE_SOURCE = re.compile(
    rf"(?P<before>{COMMAND_START})(?:source|\.)[ \t]+(?P<file>(?:\$\([^)\n]*\)|[^\s;&|])*?"
    r"(?:\.(?:bashrc|bash_profile|profile|zshrc)|/etc/(?:bashrc|profile|profile\.d/[^\s;&|]+)"
    r"""|\b(?:de)?activate|conda\.sh|/init/(?:ba)?sh|setup-env\.sh)["']?)(?![^\s;&|)])""",
    re.MULTILINE,
)


@dataclass(frozen=True, kw_only=True)
class BatchJob:
    """The amounts are of one node, and 0 stands for one that the script doesn't state."""

    name: str
    tasks: int = 1  # on all nodes together
    cpus_per_task: int = 1
    cores: int = 0
    ram_mib: int = 0
    gpus: int = 0
    seconds: int = 0
    signal: str = ""  # its name, such as SIGUSR1
    signal_seconds: int = 0  # before the end
    signals_the_script: bool = False  # or else the tasks of its steps
    output: str = ""
    error: str = ""
    appends: bool = False
    may_requeue: bool = True
    submit_folder: str = "."  # from the folder that it runs in
    most_at_once: int = 0  # of an array's elements
    # Those that only say what was asked for, without their leading SLURM_.
    variables: dict[str, str] = field(default_factory=dict)
    # The lines that limit the choice of a fleet, for a message.
    demands: str = ""

    @classmethod
    def from_text(cls, text: str) -> Self | None:
        return cls(**json.loads(text)) if text else None

    def to_text(self) -> str:
        """Without the defaults, since a parameter is short."""
        defaults = asdict(BatchJob(name=""))
        stated = {name: value for name, value in asdict(self).items() if value != defaults[name]}
        return json.dumps(stated, ensure_ascii=False, separators=(",", ":"))
