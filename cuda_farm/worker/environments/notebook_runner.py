"""Runs a notebook, and writes it with its outputs to OUTPUT_DIR, whether or not a cell fails.

It runs on the program's own Python, 3.8 or later. Usage: notebook_runner.py NOTEBOOK PARAMETERS
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path

LIBRARIES = Path(__file__).with_name("libraries")
KERNEL = "cuda-farm"
# The notebook's own packages come first, and ours only fill the gaps.
START_KERNEL = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1)); "
    "runpy.run_module('ipykernel_launcher', run_name='__main__')"
)


def register_kernel(folder: Path) -> None:
    """The kernel that the notebook names is one of its author's machine."""
    command = [sys.executable, "-c", START_KERNEL, str(LIBRARIES), "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "Python 3", "language": "python"}
    (folder / "kernels" / KERNEL).mkdir(parents=True)
    (folder / "kernels" / KERNEL / "kernel.json").write_text(json.dumps(spec))
    os.environ["JUPYTER_PATH"] = os.environ["IPYTHONDIR"] = str(folder)
    os.environ.pop("MPLBACKEND", None)  # so that the kernel draws plots into the notebook


def main(path: Path, parameters: str) -> int:
    sys.path.insert(0, str(LIBRARIES))
    import nbformat
    import papermill

    folder = Path(tempfile.mkdtemp(prefix="ipykernel_"))
    register_kernel(folder)
    notebook = json.loads(path.read_bytes())
    own_kernel = {"name": "python3", "display_name": "Python 3"}
    own_kernel = {**own_kernel, **notebook.setdefault("metadata", {}).get("kernelspec", {})}
    notebook["metadata"]["kernelspec"] = {**own_kernel, "language": "python"}
    (folder / path.name).write_text(json.dumps(notebook))
    result = Path(os.environ["OUTPUT_DIR"], path.name)
    try:
        papermill.execute_notebook(
            str(folder / path.name),
            str(result),
            parameters=json.loads(parameters),
            kernel_name=KERNEL,
            progress_bar=False,
            stdout_file=sys.stdout,
            stderr_file=sys.stdout,
            start_timeout=300,
        )
    except papermill.PapermillExecutionError as error:
        print("\n".join(error.traceback))
        print(f"{error.ename}: {error.evalue} (in cell [{error.exec_count}] of {path.name})")
        return 1
    finally:
        if result.exists():
            done = nbformat.read(str(result), as_version=4)
            done.metadata["kernelspec"] = notebook["metadata"]["kernelspec"]
            nbformat.write(done, str(result))
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
