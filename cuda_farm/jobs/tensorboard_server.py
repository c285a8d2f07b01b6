"""Serves runs' curves with the real TensorBoard on loopback, and keeps them current."""

import io
import logging
import threading
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from tensorboard import assets, program
from tensorboard.backend.application import TensorBoardWSGIApp
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
from tensorboard.plugins.scalar.scalars_plugin import ScalarsPlugin

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.comparing.comparison import labels_of
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.history.overview import Overview
from cuda_farm.jobs.history.references import job_in
from cuda_farm.jobs.tensorboard_data import MAX_TRIALS, UNFINISHED, Curves

REFRESH_SECONDS, FARM_REFRESH_SECONDS = 2, 10
# TensorBoard's page reloads only if the browser's own settings say so.
_RELOADS = b"""{
  const key = "_tb_global_settings";
  localStorage[key] = JSON.stringify({...JSON.parse(localStorage[key] ?? "{}"), autoReload: true});
}
"""


class TensorBoard:
    """Open `url`, and `close` it when you are done. It is also a context manager."""

    def __init__(
        self, show: Callable[[Any], Overview], refs: Sequence[Any], *, port: int | None, emit: Emit
    ) -> None:
        """`show` gives a run as it is now."""
        self._show, self._emit, self._curves = show, emit, Curves()
        self._done, runs = threading.Event(), list(map(show, refs))
        labels = labels_of(runs)
        for run, label in zip(runs, labels, strict=True):
            self._curves.update(label, run)
            if run.trials[MAX_TRIALS:]:
                emit(Notice(f"{run.name}: showing its best {MAX_TRIALS} trials, and running ones."))
        self._server = _server_of(self._curves, port)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        for each in zip(refs, runs, labels, strict=True):
            threading.Thread(target=self._refresh, args=each, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TensorBoard at {self.url}>"

    def wait(self) -> None:
        while not self._done.wait(1):  # on Windows, Ctrl-C ends no endless wait
            pass

    def close(self) -> None:
        self._done.set()
        self._server.shutdown()
        self._server.server_close()

    def _refresh(self, ref: Any, run: Overview, label: str) -> None:
        folder, last_error = run.output, ""
        owner = _owner_of(folder)
        while not self._done.wait(
            FARM_REFRESH_SECONDS if run.id.startswith("job-") else REFRESH_SECONDS
        ):
            try:
                # A run that resumes this one takes over its folder.
                if (latest := _owner_of(folder)) != owner:
                    ref = latest
                elif run.status not in UNFINISHED:
                    continue
                self._curves.update(label, newer := self._show(ref))
                run, owner, last_error = newer, latest, ""
            except (FarmError, OSError) as error:
                if str(error) != last_error and not self._done.is_set():
                    self._emit(Notice(f"{run.name} isn't current: {error}", is_warning=True))
                last_error = str(error)


def _owner_of(folder: Path | None) -> str | None:
    return job_in(folder) if folder else None


def _server_of(curves: Curves, port: int | None) -> Any:
    # It opens with the first dashboard. The other one keeps its scale when the page reloads.
    plugins = [CorePluginLoader(), MetricsPlugin, ScalarsPlugin]
    # The page asks for plugins that have nothing to show here.
    logging.getLogger("tensorboard").setLevel(logging.ERROR)
    board = program.TensorBoard(plugins, assets_zip_provider=_page_that_reloads)
    options = ["--logdir=cuda-farm", "--host=127.0.0.1", "--samples_per_plugin=scalars=10000"]
    board.configure(["tensorboard", *options, *([] if port is None else [f"--port={port}"])])
    app = TensorBoardWSGIApp(board.flags, board.plugin_loaders, curves, _page_that_reloads)
    try:
        return program.WerkzeugServer(app, board.flags)
    except (program.TensorBoardServerException, OSError) as error:
        cause = getattr(error, "msg", error)
        raise FarmError(f"TensorBoard didn't start: {cause}. Choose another --port.") from None


def _page_that_reloads() -> io.BytesIO:
    changed = io.BytesIO()
    with (
        assets.get_default_assets_zip_provider()() as file,
        zipfile.ZipFile(file) as own,
        zipfile.ZipFile(changed, "w") as copy,
    ):
        for name in own.namelist():
            copy.writestr(name, _RELOADS * (name == "index.js") + own.read(name))
    return changed
