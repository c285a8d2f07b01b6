"""Reads the options of sbatch and srun. The job's own `srun` uses this on Python 3.8."""

from __future__ import annotations

import re
from typing import Collection, NamedTuple, Sequence

from cuda_farm.core.errors import nearest

_WITH_VALUE = """account acctg-freq bb bbf begin chdir cluster-constraint clusters comment
    constraint container container-id container-image container-mounts container-name
    container-workdir core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline
    delay-boot dependency distribution error exclude export extra extra-node-info gid gpu-bind
    gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name
    licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network
    nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket
    open-mode output partition power prefer priority profile qos reservation signal
    sockets-per-node switches thread-spec threads-per-core time time-min tmp tres-bind
    tres-per-task uid wckey"""
# Some of these take a value, but only after `=`.
_WITHOUT_VALUE = """contiguous exclusive hold nice no-kill overcommit oversubscribe propagate quiet
    reboot spread-job test-only use-min-nodes verbose"""
_LETTERS = """A:account B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency
    e:error F:nodefile G:gpus H:hold i:input J:job-name k:no-kill L:licenses M:clusters
    m:distribution N:nodes n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec
    s:oversubscribe t:time v:verbose w:nodelist x:exclude"""
_OLDER_NAMES = {
    "cpu_bind": "cpu-bind",
    "mem_bind": "mem-bind",
    "tasks-per-node": "ntasks-per-node",
    "workdir": "chdir",
}
_GPUS = re.compile(r"(?:([^:]+):)??(\d{1,9})|([^:]+)", re.ASCII)


class Option(NamedTuple):
    name: str  # the long one, with no dashes
    value: str


class Options:
    """Those of one command, on top of what sbatch and srun share."""

    def __init__(self, *, with_value: str, without_value: str, letters: str) -> None:
        self._with_value = {*_WITH_VALUE.split(), *with_value.split()}
        self._names = self._with_value | {*_WITHOUT_VALUE.split(), *without_value.split()}
        self._letters = {pair[0]: pair[2:] for pair in f"{_LETTERS} {letters}".split()}

    def read(self, words: Sequence[str]) -> tuple[list[Option], list[str]]:
        """The leading options, and the words after them. The ValueError says what to mend."""
        options, rest = [], list(words)
        while rest and rest[0].startswith("-") and rest[0] != "-":
            word = rest.pop(0)
            if word == "--":
                break
            if word.startswith("--"):
                typed, has_value, value = word[2:].partition("=")
                name = self._long_name(typed)
            else:
                name, value = self._name_of_letter(word), word[2:]
                has_value = value
                if value.isalpha() and name not in self._with_value:  # as in -lu
                    rest.insert(0, f"-{value}")
                    value = ""
            if name in self._with_value and not has_value:
                if not rest or rest[0].startswith("--"):
                    raise ValueError(f"{word} has no value. Write --{name}=VALUE.")
                value = rest.pop(0)
            options.append(Option(name, value))
        return options, rest

    def _long_name(self, typed: str) -> str:
        """Any start of a name will do, if no other has it."""
        known = {**{name: name for name in self._names}, **_OLDER_NAMES}
        fitting = {known[name] for name in known if name.startswith(typed)}
        if typed in known or len(fitting) == 1:
            return known.get(typed) or fitting.pop()
        if fitting:
            raise ValueError(f"--{typed} may be {_either(fitting)}. Write it in full.")
        match = nearest(typed, self._names)
        advice = f"Did you mean --{match}?" if match else "Remove it."
        raise ValueError(f"--{typed} is no option that cuda-farm knows. {advice}")

    def _name_of_letter(self, word: str) -> str:
        if word[1:].partition("=")[0] in self._names:
            raise ValueError(f"{word} needs two dashes. Write -{word}.")
        if word[1] not in self._letters:
            raise ValueError(f"-{word[1]} is no option that cuda-farm knows. Remove it.")
        return self._letters[word[1]]


SBATCH = Options(
    with_value="array batch export-file kill-on-invalid-dep segment wait-all-nodes wrap",
    without_value="get-user-env ignore-pbs no-requeue parsable requeue wait",
    letters="a:array W:wait",
)
SRUN = Options(
    with_value="""accel-bind cpu-bind epilog het-group jobid mpi msg-timeout prolog relative
        slurmd-debug task-epilog task-prolog threads wait""",
    without_value="""bcast disable-status exact immediate kill-on-bad-exit label multi-prog
        overlap preserve-env pty quit-on-interrupt resv-ports unbuffered whole""",
    letters="""E:preserve-env I:immediate K:kill-on-bad-exit l:label r:relative T:threads
        u:unbuffered W:wait X:disable-status""",
)
# These would change what a step runs.
REFUSED_BY_SRUN = ("multi-prog", "het-group", "prolog", "epilog", "task-prolog", "task-epilog")


def count_in(text: str, *, least: int = 1) -> int:
    if not re.fullmatch(r"\d{1,18}", text, re.ASCII) or int(text) < least:
        raise ValueError(f"Give a whole number, {least} or more.")
    return int(text)


def least_nodes_in(text: str) -> int:
    """It may be a range."""
    return count_in(re.sub(r"-\d+$", "", text))


def gpus_in(text: str) -> tuple[int, list[str]]:
    """Their number and their types, from a list such as `2` or `a100:2,v100:1`."""
    count = 0
    types: list[str] = []
    for item in text.split(","):
        found = _GPUS.fullmatch(item)
        if not found or re.fullmatch(r"[-+.,\d]+", found[3] or ""):
            raise ValueError("Give a number of GPUs, as in 2 or a100:2.")
        count += int(found[2] or 1)
        types += filter(None, [found[1] or found[3]])
    return count, types


def gpus_among_resources(text: str) -> tuple[int | None, list[str]]:
    """From the list of --gres. Also returns their types, and the resources that aren't GPUs."""
    count = None
    others: list[str] = []
    for item in text.split(","):
        name, _, rest = re.sub(r"^gres[:/]", "", item).replace("=", ":").partition(":")
        if name.lower() == "gpu":
            number, types = gpus_in(rest or "1")
            count, others = (count or 0) + number, others + types
        elif name in ("mps", "shard"):  # a part of a card
            count = count or 1
        elif name.lower() == "none":
            count = 0
        elif re.fullmatch(r"gpus|gpu\d+|\d*", name):
            raise ValueError("Write it like gpu:2 or gpu:a100:2.")
        else:
            others.append(item)
    return count, others


def _either(names: Collection[str]) -> str:
    return " or ".join(f"--{name}" for name in sorted(names)[:4])
