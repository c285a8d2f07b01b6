"""Runs the user's program, and nothing else, in a container image."""

import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.worker.environments import images
from cuda_farm.worker.environments.environment import BuildSite, Environment
from cuda_farm.worker.execution.inspection import PythonInfo, probe_source

# These name files of the host, or hold the registry's login.
_HOST_ONLY_VARIABLES = re.compile(
    r"APPTAINER_DOCKER_|CONDA_|_CE_|VIRTUAL_ENV|PYTHON(PATH|HOME)|LD_|SSL_CERT_|.*_CA_BUNDLE$"
    r"|PIP_CERT|BASH_ENV|(CC|CXX|CPATH|CUDA_HOME|MPI4PY_LIBMPI)$"
)
_DRIVER_FOLDER = "/.singularity.d/libs"  # where --nv puts the host's libraries
_START_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
_PYTHON_OR_NONE = 'p=$(command -v python || command -v python3) || exit 0; exec "$p" -c "$@"'


@dataclass(frozen=True, kw_only=True)
class Container:
    """Each of `folders` has the same path inside, so no path needs translating."""

    image: str
    program: Path
    root: Path
    folders: Sequence[Path]
    has_gpu: bool
    user_variables: Sequence[str]  # of the variables that the user set

    def wrap(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        *,
        cwd: Path,
        overriding: Sequence[str],
    ) -> tuple[list[str], dict[str, str]]:
        words = [str(self.program), "--silent", "exec", "--userns", "--no-eval"]
        words += ["--nv"] if self.has_gpu else []
        words += ["--home", env["HOME"]] if Path(env.get("HOME") or "/absent").is_dir() else []
        for folder in self.folders:
            path = str(folder).replace('"', '""')
            words += ["--mount", f'type=bind,"source={path}","destination={path}"']
        variables = {
            name: value for name, value in env.items() if not _HOST_ONLY_VARIABLES.match(name)
        }
        variables["PYTHONNOUSERSITE"] = "1"  # the host's ~/.local would hide the image's packages
        if self.has_gpu:  # Triton asks the image's linker cache, which has no driver or another
            variables["APPTAINERENV_TRITON_LIBCUDA_PATH"] = _DRIVER_FOLDER
        for name in env.keys() & {*overriding, *self.user_variables}:
            if name not in ("HOME", "PWD") and not name.startswith("APPTAINER"):
                variables[f"APPTAINERENV_{name}"] = env[name]
        return [*words, "--cwd", str(cwd), str(self.root), *command], variables

    def inspect(self, env: Mapping[str, str], *commands: str) -> PythonInfo:
        result = self.run(["sh", "-c", _PYTHON_OR_NONE, "sh", probe_source(), *commands], env)
        if result.returncode and "namespace" in result.stderr.lower():
            raise images.no_user_namespaces()
        if result.returncode and '"sh"' not in result.stderr:  # an image may have no shell
            said = _on_one_line(result.stderr)
            raise FarmError(f"Image = {self.image}: doesn't start. {said} {images.ADVICE}")
        return (
            PythonInfo.from_probe_output(result.stdout) if result.stdout.strip() else PythonInfo()
        )

    def run(self, command: list[str], env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
        words, variables = self.wrap(command, env, cwd=Path("/"), overriding=())
        return subprocess.run(
            words, env=variables, cwd="/", capture_output=True, text=True, errors="replace"
        )


@dataclass(frozen=True, kw_only=True)
class ContainerImage:
    reference: str
    folders: Sequence[Path]  # that the program must see
    agree: images.Agree

    def build(self, base: Environment, site: BuildSite) -> Environment:
        program = images.apptainer()
        image, root = images.pull(self.reference, base, program=program, agree=self.agree)
        # The job's AWS credentials come from a file, and a script beside it.
        settings = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
        files = [Path(base.variables.get(name, "")) for name in settings]
        folders = [*self.folders, *(file.parent for file in files if file.is_file())]
        container = Container(
            image=image,
            program=program,
            root=root,
            folders=sorted({folder for folder in folders if folder.is_dir()}),
            has_gpu=site.has_gpu,
            user_variables=list(base.given),
        )
        if site.has_gpu:
            _load_driver_modules(base)
            _require_gpu(container, base)
        return replace(base, container=container)


def _load_driver_modules(base: Environment) -> None:
    """CUDA loads nvidia_uvm at its first use, by a setuid program, which a container can't."""
    command = [sys.executable, "-I", "-c", _START_CUDA]
    subprocess.run(command, env=base.variables, capture_output=True, check=False)


def _require_gpu(container: Container, base: Environment) -> None:
    """--nv succeeds even where it finds no driver to pass in."""
    result = container.run(["nvidia-smi", "-L"], base.variables)
    if result.returncode or "GPU" not in result.stdout:
        container.inspect(base.variables)  # which raises if it doesn't start at all
        said = _on_one_line(result.stderr + result.stdout)
        raise FarmError(
            f"--image {container.image}: the container can't see the GPU, so nothing was run. "
            f"nvidia-smi in it says: {said or 'nothing'}. Check that the image has glibc, which "
            "the driver needs and Alpine lacks. To run on the CPU, pass -p Device=cpu."
        )


def _on_one_line(output: str) -> str:
    return " ".join(re.sub(r"\x1b\[\d+m", "", output).split())[-300:]
