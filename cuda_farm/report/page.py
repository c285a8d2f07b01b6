"""Renders report.html: one page that opens offline, with all of the user's text escaped."""

import base64
import mimetypes
import os
import pkgutil
import re
import time
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from cuda_farm.core.console import duration, size_text
from cuda_farm.core.layout import TRIALS
from cuda_farm.core.own_program import Details
from cuda_farm.core.records import Summary
from cuda_farm.core.secrets.secret_values import masked
from cuda_farm.report import plots, wording
from cuda_farm.report.collection import Collected
from cuda_farm.report.failures import failures_of
from cuda_farm.report.file_list import file_list
from cuda_farm.report.mixed_origins import lineage_text
from cuda_farm.report.objective import in_order_of_interest, metrics_seen
from cuda_farm.report.restarts import outcome_text, restarts_text
from cuda_farm.report.run_charts import learning_curves, parameter_charts
from cuda_farm.report.rung_counts import early_stopping_text
from cuda_farm.report.trial_files import InFolder, TrialFiles, end_of_log

MAX_METRIC_COLUMNS = 20
MAX_CLIP_BYTES = 2**24
LOG_TAIL_BYTES = 4000
MAX_FILES_LISTED = 200
FILES_PER_PAGE = 6000


def render_page(name: str, **values: Any) -> str:
    # Half of a surrogate pair, as in a file name that isn't UTF-8, can't be written.
    return re.sub("[\ud800-\udfff]", "\ufffd", _templates().get_template(name).render(**values))


def _with_code(text: str) -> Markup:
    """Messages have their code between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


@cache
def _templates() -> jinja2.Environment:
    def source(template: str) -> str:
        return (pkgutil.get_data(__package__, f"{template}.html.jinja") or b"").decode()

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"duration": duration, "masked": masked}
    environment.filters["mib"] = lambda mib: size_text(mib << 20)
    environment.filters["time"] = lambda at: time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))
    environment.filters["address"] = lambda path: quote(os.fsencode(path))
    environment.filters["with_code"] = _with_code
    environment.globals |= {"frame": plots, "words": wording}
    return environment


def render_report(
    summary: Summary,
    collected: Collected,
    details: dict[str, Details],
    output_dir: Path,
    *,
    files: TrialFiles | None = None,
    links_from: str | None = "",
) -> str:
    """`links_from` leads from the page to the output folder. With None, nothing is a link."""
    files, rows = files or InFolder(output_dir), summary["trials"]
    metrics = in_order_of_interest(metrics_seen(rows), summary["objective"])
    parameters = wording.parameters_of(rows)
    folder, best = output_dir / TRIALS / (summary["best"] or ""), details.get(summary["best"] or "")
    listed = min(MAX_FILES_LISTED, max(3, FILES_PER_PAGE // max(1, len(rows))))
    is_single = len(rows) == 1
    return render_page(
        "report",
        summary=summary,
        counts=Counter(map(wording.status_text, rows)),
        parameters=parameters,
        early_stopping=early_stopping_text(summary),
        restarts=restarts_text(rows),
        lineage=lineage_text(rows),
        outcome_text=outcome_text,
        metrics=metrics,
        columns=metrics[:MAX_METRIC_COLUMNS],
        failures=failures_of(rows, files),
        log=end_of_log(files, rows[0]["name"])[-LOG_TAIL_BYTES:] if is_single else "",
        files={row["name"]: file_list(files.sizes(row["name"]), at_most=listed) for row in rows},
        links_from=links_from,
        results=sorted(summary["files"], key=lambda name: not name.endswith(".html")),
        curves=learning_curves(summary, files, details),
        by_parameter=parameter_charts(summary, parameters),
        workers={
            worker: (task["usage"], _usage_plots(task["usage"]))
            for worker, task in collected.tasks.items()
            if task.get("usage", {}).get("points", [])[1:]  # one sample draws no line
        },
        details=best,
        clip=_picture(folder / best.clip) if best and best.clip else "",
        pictures={
            caption: _picture(folder / name)
            for name, caption in (best.pictures if best else {}).items()
        },
    )


def _picture(path: Path) -> str:
    """As an address that holds it, so that the page still shows it when it is sent alone."""
    if not path.is_file() or path.stat().st_size > MAX_CLIP_BYTES:
        return ""
    content = base64.b64encode(path.read_bytes()).decode()
    return f"data:{mimetypes.guess_type(path)[0]};base64,{content}"


def _usage_plots(usage: dict[str, Any]) -> list[plots.Plot]:
    rows, cards = usage["points"], usage["gpus"]
    units = (("hours", 3600), ("minutes", 60), ("seconds", 1))
    unit, seconds = next(((name, n) for name, n in units if rows[-1][0] > 3 * n), units[-1])

    def column(index: int, scale: float = 1) -> plots.Points:
        return [(r[0] / seconds, None if r[index] is None else r[index] / scale) for r in rows]

    def by_card(offset: int, scale: float) -> dict[str, plots.Points]:
        return {f"GPU {c['index']}": column(offset + 2 * n, scale) for n, c in enumerate(cards)}

    largest_gib = max((card["total_mib"] or 0 for card in cards), default=0) / 1024
    wanted = (
        ("GPU busy, %", by_card(3, 1), 100),
        ("GPU memory, GiB", by_card(4, 1024), largest_gib),
        ("Cores busy", {"": column(1)}, usage["cores"]),
        ("RAM, GiB", {"": column(2, 1024)}, usage["ram_bytes"] / 2**30),
    )
    made = (plots.plot(title, series, x_label=unit, ceiling=top) for title, series, top in wanted)
    return [each for each in made if each]
