"""Works out what a request runs: a script, a notebook, a module or a command."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cuda_farm.core.errors import FarmError
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.planning import script as scripts
from cuda_farm.jobs.planning import shell_lines
from cuda_farm.jobs.request import Request
from cuda_farm.spec.notebooks import is_notebook

_NOTHING_TO_RUN = (
    "Say what to run: a bundle, a script, a notebook, a job file, -m MODULE, or -- COMMAND."
)


@dataclass(frozen=True, kw_only=True)
class Program:
    home: Path  # the folder whose project travels
    file: Path | None = None  # a script or a notebook
    start: Sequence[str] = ()  # or else the words that say what runs
    arguments: Sequence[str] = ()
    workdir: Path | None = None

    @property
    def is_script(self) -> bool:
        return self.file is not None and not is_notebook(self.file.name)

    def parameters(self, given: dict[str, str], *, is_local: bool) -> dict[str, str]:
        """What it implies. Anything in `given` wins over it."""
        if self.file and not self.workdir:
            return scripts.script_parameters(
                self.file, self.arguments, given, is_local=is_local or not self.is_script
            )
        cwd = self.workdir or self.home
        start = scripts.words_to_start(self.file, cwd) if self.file else self.start
        implied = {"CodeDir": str(cwd), "Command": shlex.join([*start, *self.arguments])}
        implied["JobName"] = scripts.job_name(self._name())
        beside = (folder / scripts.REQUIREMENTS for folder in (self.home, cwd))
        if self.is_script and not is_local and (found := next(filter(Path.is_file, beside), None)):
            implied["Requirements"] = str(found)
        return implied

    @property
    def run_name(self) -> str:
        """For its output folder."""
        name = self._name()
        return self.file.stem if self.file else re.sub(r"\.py$|[^\w.-]", "", name)[:60] or "command"

    def words_before_arguments(self) -> int:
        return (2 if self.is_script else 1) if self.file else len(self.start)

    def _name(self) -> str:
        if self.file or "-m" in self.start:
            return self.file.name if self.file else self.start[-1]
        words = " ".join([*self.start, *self.arguments]).split()
        files = (word for word in words if re.fullmatch(r"\S+\.(py|sh|ipynb)", word))
        is_wrapped = words[:2] == ["uv", "run"] and words[2:] and not words[2].startswith("-")
        return Path(next(files, words[2 if is_wrapped else 0])).name or "command"


def find_program(request: Request) -> Program | None:
    """None for a bundle."""
    workdir = None
    if request.workdir:
        workdir = (request.folder / user_path(request.workdir)).resolve()
        if not workdir.is_dir():
            raise FarmError(f"--workdir {request.workdir}: no such folder. Check the path.")
    common: dict[str, Any] = {"arguments": request.args, "workdir": workdir}
    if request.module:
        if not all(part.isidentifier() for part in request.module.split(".")) or (
            request.module.endswith(".py")
        ):
            raise FarmError(f"-m {request.module}: not a module's name. Write it like pkg.train.")
        return Program(home=request.folder, start=["python", "-m", request.module], **common)
    if request.command:
        start = shell_lines.start_of(request.command)
        common["arguments"] = [*request.command[len(start) :], *request.args]
        return Program(home=request.folder, start=start, **common)
    if not request.what:
        raise FarmError(_NOTHING_TO_RUN)
    if file := scripts.find_script(request.what):
        return Program(home=file.parent, file=file, **common)
    if request.args:
        raise FarmError(
            f"{shlex.join(request.args)}: only a .py or .sh script takes arguments, or a notebook. "
            "Set a bundle's parameters with -p NAME=VALUE."
        )
    if workdir:
        raise FarmError("--workdir is for a script or a command. A bundle takes -p CodeDir=DIR.")
    return None


def remembered(request: Request, program: Program | None) -> dict[str, Any]:
    """What a resume needs of the request, besides its parameters."""
    file = program and program.file
    return {
        "what": str(file) if file else request.what,
        "module": request.module,
        "command": list(program.start) if program and request.command else [],
        "folder": str(request.folder),
        "workdir": str(program.workdir or "") if program else "",
        "include": list(request.include),
        "exclude": list(request.exclude),
    }


def continuing(request: Request, receipt: Mapping[str, Any]) -> Request:
    """Fills in what a resume doesn't say again."""
    before = receipt.get("request") or _as_first_released(receipt)
    if not (before and Path(before["folder"]).is_dir()):
        return request
    if not (request.what or request.module or request.command):
        own = {name: before[name] for name in ("what", "module", "command")}
        request = replace(request, folder=Path(before["folder"]), **own)
    rules = {name: [*before[name], *getattr(request, name)] for name in ("include", "exclude")}
    return replace(
        request,
        include=list(dict.fromkeys(rules["include"])),
        exclude=[p for p in dict.fromkeys(rules["exclude"]) if p not in request.include],
        workdir=request.workdir or before["workdir"],
    )


def _as_first_released(receipt: Mapping[str, Any]) -> dict[str, Any] | None:
    """That release's receipts have only the bundle and its parameters."""
    if not (what := receipt.get("bundle")):
        return None
    parameters = receipt["parameters"]
    for name in shlex.split(parameters.get("Command", ""))[1:2]:
        script = Path(parameters.get("CodeDir", ""), name)
        what = str(script) if script.suffix in scripts.INTERPRETERS else what
    return remembered(Request(what=what), None)
