"""Where a file that a snapshot calls `work/...` lies, among the folders of a trial."""

from cuda_farm.core.layout import ABOVE, CODE, FURTHER_UP, LEVELS_ABOVE, WORK

UP = "_/"
PARENT = UP * LEVELS_ABOVE
PROJECT = f"{PARENT}{CODE}/"
IN_CWD = f"{WORK}/{CODE}/"


def path_of(name: str, cwd: str) -> str:
    """Both `cwd`, which ends in a slash, and the result start at the top of those folders."""
    if name.startswith(IN_CWD):
        return cwd + name[len(IN_CWD) :]
    name = name.removeprefix(f"{WORK}/")
    first, _, rest = name.partition("/")
    if first.startswith(ABOVE):
        return UP * (LEVELS_ABOVE - int(first.removeprefix(ABOVE))) + rest
    return PARENT + rest if first == FURTHER_UP else cwd[: cwd.rfind("/", 0, -1) + 1] + name
