"""Gathers what every trial of a task shares: its Python, variables, data and launcher."""

import os
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cuda_farm.core.cache import cache_root
from cuda_farm.core.conda import CUDA_BUILD
from cuda_farm.core.console import say
from cuda_farm.core.contents import PACKAGE
from cuda_farm.core.environment_files import Kind, kind_of
from cuda_farm.core.errors import FarmError
from cuda_farm.spec.at_home import AtHome
from cuda_farm.spec.notebooks import is_notebook
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.work import IMAGE, PYTHON
from cuda_farm.worker.environments.building import build_environment, kinds_for
from cuda_farm.worker.environments.command import runnable
from cuda_farm.worker.environments.container import ContainerImage
from cuda_farm.worker.environments.data_places import JobData
from cuda_farm.worker.environments.environment import BuildSite, Environment, Wrapper
from cuda_farm.worker.environments.home_python import stand_in_for_environments
from cuda_farm.worker.environments.hook_files import hook_environment, write_hooks
from cuda_farm.worker.environments.images import Agree, pinned_name
from cuda_farm.worker.environments.job_secrets import environment_with_secrets
from cuda_farm.worker.environments.notebook import NotebookRunner, notebook_runner
from cuda_farm.worker.environments.pytorch_build import pytorch_fault, trains_with_pytorch
from cuda_farm.worker.environments.work_folders import WorkFolder, WorkFolders
from cuda_farm.worker.execution.across_nodes import check_launcher
from cuda_farm.worker.execution.gpus import Gpus
from cuda_farm.worker.execution.inspection import PythonInfo
from cuda_farm.worker.execution.launch import MPI_VARIABLES, Launch, OneProcess, choose_launcher
from cuda_farm.worker.execution.tuning import cache_variables


@dataclass(frozen=True, kw_only=True)
class PreparedEnvironment:
    command: list[str]
    env: dict[str, str]
    secrets: list[str]
    inputs: Mapping[str, Path]  # by their placeholders, such as `data`
    work_folders: WorkFolders
    launcher: Launch
    python: str = ""  # which an image may lack
    hooked_path: str = ""  # the PYTHONPATH that brings in the framework hooks
    container: Wrapper | None = None
    notebook: NotebookRunner | None = None  # then `command` starts with a notebook
    gpu_fault: str = ""  # why its PyTorch can't use the GPU
    packages: Mapping[str, str] = field(default_factory=dict)  # their versions
    # Each copy of the code needs its own, wherever packages are imported from that.
    for_copy: Callable[[WorkFolder], "PreparedEnvironment"] | None = None

    def in_folder(self, work: WorkFolder) -> "PreparedEnvironment":
        return self.for_copy(work) if self.for_copy else self


@dataclass(frozen=True, kw_only=True)
class TaskResources:
    """The folders, GPUs and stored values that a task gives its environment."""

    environments: Path  # on the disk of the installers' caches, so that they can link
    copies: Path  # of the code
    gpus: Gpus | None = None
    home: AtHome = field(default_factory=AtHome)
    in_place: Sequence[Path] = ()  # the host's own files and folders that the job names
    agree: Agree = lambda _, make: make()
    step_folders: Mapping[str, Path] = field(default_factory=dict)  # by their placeholders
    data: JobData = field(default_factory=lambda: JobData({}, {}))


def prepare(
    spec: RunSpec, resources: TaskResources, *, scratch: Path, is_on_farm: bool
) -> PreparedEnvironment:
    return _Preparer(spec, resources, scratch=scratch, is_on_farm=is_on_farm).first()


def environment_versions(
    spec: RunSpec, home: AtHome, *, agree: Agree, is_on_farm: bool
) -> dict[str, str]:
    """What its files don't say of it: an image's digest, or the packages of this machine."""
    if spec.image:
        pinned = pinned_name(spec.image, _variables_and_secrets(spec), agree=agree)
        return {IMAGE: pinned.partition("@")[2]}
    if is_on_farm or (spec.requirements and kind_of(spec.requirements) is not Kind.PIP):
        return {}
    code = spec.code_dir or Path.cwd()
    site = BuildSite(code=code, cwd=code / spec.work_dir, prefix=code, has_gpu=False)
    plain = spec.without("requirements", "secrets")
    environment = _variables_and_secrets(plain)
    for kind in kinds_for(plain, in_copy=Path, home=home, is_on_farm=False):
        environment = kind.build(environment, site)
    info = environment.inspect()
    return {PYTHON: info.version} | {PACKAGE + name: v for name, v in info.packages.items()}


class _Preparer:
    def __init__(
        self, spec: RunSpec, resources: TaskResources, *, scratch: Path, is_on_farm: bool
    ) -> None:
        self._spec, self._resources = spec, resources
        self._scratch, self._is_on_farm = scratch, is_on_farm
        # Or git would find a repository that happens to lie above the copy.
        own = {"GIT_CEILING_DIRECTORIES": str(resources.copies)}
        self._base = _variables_and_secrets(spec).with_variables(own)
        self._inputs = {**resources.data.fetch(spec, scratch), **resources.step_folders}
        self._folders = WorkFolders(spec.code_dir, resources.copies, work_dir=spec.work_dir)
        self._by_copy: dict[Path, PreparedEnvironment] = {}
        self._shared: PreparedEnvironment | None = None
        self._lock = threading.Lock()

    def first(self) -> PreparedEnvironment:
        prepared = self._for_copy(work := self._folders.take())
        self._folders.give_back(work)
        if prepared.gpu_fault:
            say(prepared.gpu_fault)
        return prepared

    def _for_copy(self, work: WorkFolder) -> PreparedEnvironment:
        if work.path not in self._by_copy:
            spec, home = self._spec, self._resources.home.folder
            if home and not (spec.is_own_program or spec.requirements or spec.image):
                stand_in_for_environments(Path(home), work.cwd, top=work.code)
                work.accept_changes()
            with self._lock:
                prepared = self._shared or self._build(work)
            if not prepared.container:
                # `uv run` would make its environment among the outputs.
                place = str(self._resources.environments / f"uv-run-{work.path.name}")
                prepared = replace(prepared, env={"UV_PROJECT_ENVIRONMENT": place} | prepared.env)
            self._by_copy[work.path] = prepared
        return self._by_copy[work.path]

    def _build(self, work: WorkFolder) -> PreparedEnvironment:
        spec, gpus = self._spec, self._resources.gpus
        site = BuildSite(
            code=work.code,
            cwd=work.cwd,
            prefix=self._resources.environments / f"for-{work.path.name}",
            has_gpu=bool(gpus and gpus.cards),
        )
        kinds = kinds_for(
            spec, in_copy=work.copy_of, home=self._resources.home, is_on_farm=self._is_on_farm
        )
        kinds += [self._image()] if spec.image else []
        may_download = self._is_on_farm or bool(spec.requirements)
        environment, info = build_environment(
            kinds, self._base, site, spec, home=self._resources.home, may_download=may_download
        )
        if spec.requirements:
            work.accept_changes()  # what the install built there is no output
        prepared = PreparedEnvironment(
            command=list(spec.command),
            env=(MPI_VARIABLES if info.commands.get("mpiexec") else {}) | environment.variables,
            secrets=environment.secrets,
            inputs=self._inputs,
            work_folders=self._folders,
            launcher=self._launcher(info, work),
            python=info.python,
            hooked_path="" if spec.is_own_program else self._hooked_path(info),
            container=environment.container,
            gpu_fault=self._gpu_fault(info, site),
            packages={"python": info.version} | info.packages if info.python else {},
            for_copy=self._for_copy,
        )
        if is_notebook(spec.command[0]):
            folder = self._resources.environments / "notebook"
            on_host = replace(self._base, python=environment.python)  # not the project's indexes
            runner = notebook_runner(work.cwd / spec.command[0], on_host, info, folder)
            prepared = replace(prepared, notebook=runner)
        else:
            command = runnable(list(spec.command), info, cwd=work.cwd, is_in_image=bool(spec.image))
            prepared = replace(prepared, command=command)
        self._shared = None if environment.is_tied_to_code else prepared
        return prepared

    def _hooked_path(self, info: PythonInfo) -> str:
        folder = write_hooks(self._resources.environments / "hooks")
        for site_folder in map(Path, info.site_folders):
            if site_folder.is_relative_to(self._resources.environments):
                hook_environment(site_folder, folder)
        return os.pathsep.join(filter(None, [str(folder), info.python_path]))

    def _image(self) -> ContainerImage:
        resources, spec = self._resources, self._spec
        folders = [self._scratch, resources.copies, resources.environments]
        folders += [Path.home()] if self._is_on_farm else []  # a trial's own `~` links to it
        folders += [
            path if path.is_dir() else path.parent
            for path in (*self._inputs.values(), *resources.in_place)
        ]
        return ContainerImage(
            reference=spec.image,
            folders=[*folders, Path(tempfile.gettempdir()), cache_root().parent],
            agree=resources.agree,
        )

    def _launcher(self, info: PythonInfo, work: WorkFolder) -> Launch:
        spec = self._spec
        if spec.ranks == spec.nodes == 1:
            return OneProcess()
        if not info.python:
            raise FarmError(f"--ranks {spec.ranks} needs Python in the image. Add one.")
        launcher = choose_launcher(
            spec.launcher,
            spec.ranks,
            info,
            sources=_main_source(list(spec.command), work.cwd),
            is_in_container=bool(spec.image),
        )
        if spec.nodes > 1:
            check_launcher(launcher)
        return launcher

    def _gpu_fault(self, info: PythonInfo, site: BuildSite) -> str:
        """Raises it, if the job would pay for a GPU and train without."""
        spec, gpus = self._spec, self._resources.gpus
        if not (gpus and (fault := pytorch_fault(info, gpus))):
            return ""
        is_own = bool(spec.image) or Path(info.modules["torch"]).is_relative_to(site.prefix)
        # The solver has kept to a build that CondaPackages names, which leaves only the card.
        is_pinned = self._is_on_farm and CUDA_BUILD in spec.conda_packages and not is_own
        if is_pinned and info.torch_build == "cpu":
            return fault
        is_asked = (
            self._is_on_farm or self._resources.home.asks_for_gpu or spec.gpu_memory_per_trial_gib
        )
        is_listed = "torch" in spec.conda_packages and CUDA_BUILD not in spec.conda_packages
        is_chosen = is_own or is_listed or spec.is_own_program
        if is_asked and trains_with_pytorch(site.code, info, has_chosen_it=is_chosen):
            raise FarmError(f"{fault} To run on the CPU all the same, pass -p Device=cpu.")
        return fault


def _main_source(command: list[str], cwd: Path) -> list[Path]:
    paths = [cwd / word for word in command if word.endswith(".py")]
    if command[1:2] == ["-m"] and command[2:]:
        name = command[2].replace(".", "/")
        ends = (".py", "/__main__.py")
        paths = [cwd / folder / f"{name}{end}" for folder in ("", "src") for end in ends]
    return [path for path in paths if path.is_file()][:1]


def _variables_and_secrets(spec: RunSpec) -> Environment:
    defaults = {"PYTHONUNBUFFERED": "1"} | cache_variables()
    environment = environment_with_secrets(spec, defaults | dict(os.environ) | dict(spec.variables))
    return replace(environment, given=[*spec.variables, *spec.secrets])
