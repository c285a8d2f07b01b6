"""Runs a notebook, and writes it with its outputs to OUTPUT_DIR, whether or not a cell fails.

It runs on the program's own Python, 3.8 or later. Usage: notebook_runner.py NOTEBOOK PARAMETERS
"""

from __future__ import annotations

import html
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

LIBRARIES = Path(__file__).with_name("libraries")
KERNEL = "cuda-farm"
# The notebook's own packages come first, and ours only fill the gaps.
START_KERNEL = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1)); "
    "runpy.run_module('ipykernel_launcher', run_name='__main__')"
)


class WidgetBars:
    """Draws in the log the text of each bar that is a widget, as those of `tqdm.auto` are."""

    def __init__(self) -> None:
        self._states: dict[str, dict[str, Any]] = {}
        self._rows: dict[str, list[str]] = {}  # for each widget, all in its box
        self._drawn: list[str] = []  # the row that the log's last line shows

    def see(self, message: dict[str, Any]) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind not in ("comm_open", "comm_msg"):
            if kind in ("stream", "error", "status"):
                self._end_line()
            return
        name, data = content["comm_id"], content.get("data")
        change = data.get("state") if isinstance(data, dict) else None
        if not isinstance(change, dict):
            return
        self._states.setdefault(name, {}).update(change)
        row = [str(child).replace("IPY_MODEL_", "") for child in change.get("children") or ()]
        self._rows.update(dict.fromkeys(row, row))
        # A bar's texts change one by one, and its last holds the figures.
        row = self._rows.get(name, [])
        if row[-1:] == [name] and "value" in change:
            self._draw(row)

    def _draw(self, row: list[str]) -> None:
        states = [self._states.get(name, {}) for name in row]
        if any("Progress" in state.get("_model_name", "") for state in states):
            if row != self._drawn:
                self._end_line()
            texts = [state["value"] for state in states if isinstance(state.get("value"), str)]
            text = html.unescape(re.sub("<[^>]*>", "", "| |".join(texts)))
            print("\r" + " ".join(text.split()), end="", flush=True)
            self._drawn = row

    def _end_line(self) -> None:
        if self._drawn:
            print(flush=True)
        self._drawn = []


def draw_widget_bars() -> None:
    """papermill logs only text, and has no setting for its client."""
    from papermill.clientwrap import PapermillNotebookClient

    bars, process = WidgetBars(), PapermillNotebookClient.process_message

    def process_message(client: Any, message: dict[str, Any], *rest: Any, **options: Any) -> Any:
        bars.see(message)
        return process(client, message, *rest, **options)

    PapermillNotebookClient.process_message = process_message


def register_kernel(folder: Path) -> None:
    """The kernel that the notebook names is one of its author's machine."""
    command = [sys.executable, "-c", START_KERNEL, str(LIBRARIES), "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": "Python 3", "language": "python"}
    (folder / "kernels" / KERNEL).mkdir(parents=True)
    (folder / "kernels" / KERNEL / "kernel.json").write_text(json.dumps(spec))
    os.environ["JUPYTER_PATH"] = os.environ["IPYTHONDIR"] = str(folder)
    os.environ.pop("MPLBACKEND", None)  # so that the kernel draws plots into the notebook


def hide_secrets_in(result: Path) -> None:
    """papermill writes the notebook after each cell, with its parameters."""
    from papermill.iorw import papermill_io
    from papermill.translators import PythonTranslator

    secrets = json.loads(os.environ.pop("CUDA_FARM_HIDDEN", "[]"))
    secrets += [PythonTranslator.translate_str(secret)[1:-1] for secret in secrets]
    handler = papermill_io.get_handler(str(result))
    write = handler.write

    def write_without_secrets(text: str, path: str) -> None:
        for secret in secrets:
            text = text.replace(json.dumps(secret, ensure_ascii=False)[1:-1], "[secret]")
        write(text, path)

    handler.write = write_without_secrets


def main(path: Path, parameters: str) -> int:
    sys.path.insert(0, str(LIBRARIES))
    import nbformat
    import papermill

    folder = Path(tempfile.mkdtemp(prefix="ipykernel_"))
    register_kernel(folder)
    draw_widget_bars()
    notebook = json.loads(path.read_bytes())
    own_kernel = {"name": "python3", "display_name": "Python 3"}
    own_kernel = {**own_kernel, **notebook.setdefault("metadata", {}).get("kernelspec", {})}
    notebook["metadata"]["kernelspec"] = {**own_kernel, "language": "python"}
    (folder / path.name).write_text(json.dumps(notebook))
    result = Path(os.environ["OUTPUT_DIR"], path.name)
    hide_secrets_in(result)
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
