"""What `cuda-farm run` was asked for: a bundle, and a value for each of its parameters."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from cuda_farm.cli.run import RunOptions
from cuda_farm.errors import FarmError
from cuda_farm.jobs import parameters, preflight, receipts, script
from cuda_farm.jobs.bundle import find_bundle, load_bundle
from cuda_farm.jobs.code_folder import CodeFolder, select_code
from cuda_farm.jobs.display import Display
from cuda_farm.jobs.output_folders import MAIN_PARAMETER, direct_outputs
from cuda_farm.jobs.resume import EarlierRun
from cuda_farm.worker.console import counted
from cuda_farm.worker.settings import Settings, assignment
from cuda_farm.worker.sweep import read_sweep

ASK_ABOVE_BYTES = 2**30


def copy_to_upload(
    code: CodeFolder, confirm: Callable[[str], None]
) -> AbstractContextManager[Path]:
    if code.size > ASK_ABOVE_BYTES:
        confirm(f"Most of it is {code.largest()}. .gitignore can leave that out. Go on?")
    return code.copied()


class Request:
    def __init__(self, typed: str, options: RunOptions, display: Display) -> None:
        self.options, self._display = options, display
        self._script = script.find_script(typed)
        if options.arguments and not self._script:
            raise FarmError(
                f"{shlex.join(options.arguments)}: only a .py or .sh script takes arguments. Set "
                "a bundle's parameters with -p NAME=VALUE."
            )
        self.bundle = load_bundle(find_bundle(script.BUNDLE if self._script else typed))
        self.gpus, self.gpu_memory_gib = options.gpus, options.gpu_memory_gib
        self.values: dict[str, Any] = {}
        self.settings: Settings | None = None  # only for a bundle on the worker runtime
        self._given: dict[str, str] = {}

    def resolve(
        self, queue_parameters: Sequence[parameters.Definition], earlier: EarlierRun | None
    ) -> None:
        """From weakest to strongest: the script, the resumed run, then the command line."""
        options, bundle = self.options, self.bundle
        definitions = parameters.definitions_of(bundle, queue_parameters)
        typed = parameters.parse_assignments(options.assignments, definitions)
        typed |= self._from_options(typed, definitions, earlier)
        inherited = self._inherited(earlier, definitions) if earlier else {}
        given = self._with_script(typed, inherited) if self._script else inherited | typed
        if kept := [
            f"{k}={v}" for k, v in inherited.items() if v and k not in typed and given[k] == v
        ]:
            self._display.say(f"As before: {shlex.join(kept)}")

        folder = options.output
        if earlier and not folder and MAIN_PARAMETER not in given:
            folder = earlier.folder
        name = self._script.stem if self._script else bundle.name
        outputs = direct_outputs(bundle, given, folder, run_name=name)
        if options.output and not outputs:
            self._display.say(f"{bundle.name} has no output parameter, so --output isn't used.")
        self._given, self.values = given, parameters.resolve(bundle, definitions, given | outputs)
        if bundle.uses_runtime:
            self.settings = Settings.of(self.values)
            self._check_sweep(self.settings)
            preflight.run_own_checks(bundle, self.values)

    def was_given(self, name: str) -> bool:
        return bool(self._given.get(name))

    def remember(self, subject: str | Path) -> None:
        """Keeps what a later `--resume` inherits."""
        given = {name: parameters.as_text(self.values[name]) for name in self._given}
        gpu_options = {"gpus": self.gpus, "gpu_memory_gib": self.gpu_memory_gib}
        receipts.remember(subject, {"bundle": self.bundle.name, "parameters": given} | gpu_options)

    @contextmanager
    def with_code_chosen(self, confirm: Callable[[str], None]) -> Iterator[dict[str, Any]]:
        """The values, with CodeDir a copy that holds only what should travel."""
        if not (self.settings and self.settings.code_dir):
            yield self.values
            return
        root, command = self.settings.code_dir.resolve(), self.settings.command
        requirements = self.settings.requirements and self.settings.requirements.resolve()
        programs = [root / w for w in command[:2] if ".." not in w and len(w) < 255]
        code = select_code(root, named=[*programs, *filter(None, [requirements])])
        self._display.say(code.describe())
        for warning in script.files_out_of_reach(command, code, is_local=self.options.local):
            self._display.say(warning, style="yellow")
        with copy_to_upload(code, confirm) as copy:
            moved = {"CodeDir": str(copy)}
            # So that the files and folders which it names are beside it on the worker.
            if requirements and requirements.is_relative_to(root):
                moved["Requirements"] = str(copy / requirements.relative_to(root))
            yield self.values | moved

    def _from_options(
        self, typed: dict[str, str], definitions: dict[str, Any], earlier: EarlierRun | None
    ) -> dict[str, str]:
        options = self.options
        for option, words in (("--env", options.variables), ("--secret", options.secrets)):
            for word in words:
                assignment(option, word)
        stated = {
            ("--workers", "Workers"): options.workers,
            ("--max-hours", "MaxHours"): options.max_hours,
            ("--env", "Variables"): shlex.join(options.variables),
            ("--secret", "Secrets"): shlex.join(options.secrets),
            ("--resume", "Resume"): earlier and earlier.reference,
        }
        values: dict[str, str] = {}
        for (option, name), value in stated.items():
            if value and name not in definitions:
                raise FarmError(f"{option}: {self.bundle.name} has no parameter {name}. Remove it.")
            if value and name in typed:
                raise FarmError(f"{option} and -p {name} set the same thing. Keep one.")
            values |= {name: str(value)} if value else {}
        if options.gpus == 0 and self.bundle.uses_runtime and "Device" in definitions:
            if typed.get("Device", "").lower() == "cuda":
                raise FarmError("--gpus 0 asks for no GPU, and Device=cuda for one. Keep one.")
            values["Device"] = "cpu"
        return values

    def _inherited(self, earlier: EarlierRun, definitions: dict[str, Any]) -> dict[str, str]:
        inherited = earlier.parameters(self.bundle.name)
        if self.gpus is None and self.gpu_memory_gib is None:
            self.gpus = earlier.settings.get("gpus")
            self.gpu_memory_gib = earlier.settings.get("gpu_memory_gib")
        elif self.gpus != 0 and earlier.settings.get("gpus") == 0:
            inherited.pop("Device", None)
        return {name: value for name, value in inherited.items() if name in definitions}

    def _with_script(self, typed: dict[str, str], inherited: dict[str, str]) -> dict[str, str]:
        assert self._script
        if "Command" in typed:
            raise FarmError("The script and -p Command both say what to run. Keep one.")
        # The project may have moved since the earlier run.
        if not self._script.is_relative_to(inherited.get("CodeDir") or self._script.parent):
            del inherited["CodeDir"]
        implied = script.script_parameters(
            self._script, self.options.arguments, inherited | typed, is_local=self.options.local
        )
        given = implied | inherited | typed
        same_script = shlex.split(given["Command"])[:2] == shlex.split(implied["Command"])[:2]
        if self.options.arguments or not same_script:
            given["Command"] = implied["Command"]
        return given

    def _check_sweep(self, settings: Settings) -> None:
        trials = len(read_sweep(settings.sweep_file).trials)
        if settings.workers > 1 and not settings.sweep_file:
            raise FarmError(
                f"Workers = {settings.workers}: workers share the trials of a sweep, and there is "
                "no SweepFile. To use several GPUs in one run, set Ranks."
            )
        if settings.workers > trials:
            self._display.say(f"The sweep has {counted(trials, 'trial')}, so as many workers do.")
            self.values["Workers"] = trials
