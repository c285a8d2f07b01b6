"""Renders report.html: one page that opens offline, with all of the user's text escaped."""

import base64
import json
import mimetypes
import os
import pkgutil
import re
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from cuda_farm.worker.console import duration, size_text
from cuda_farm.worker.layout import LOG, TRIALS
from cuda_farm.worker.program import Details
from cuda_farm.worker.results import plots
from cuda_farm.worker.results.gathering import Gathered
from cuda_farm.worker.results.summary import Summary

MAX_METRIC_COLUMNS = 8
MAX_CURVES = 8
MAX_CLIP_BYTES = 2**24
MAX_LOGS = 10
LOG_TAIL_BYTES = 4000
MAX_FILES_LISTED = 30


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.5g}"


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def render(
    summary: Summary, gathered: Gathered, details: dict[str, Details], output_dir: Path
) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": number_text, "value": value_text, "duration": duration}
    environment.filters["mib"] = lambda mib: size_text(mib << 20)
    source = pkgutil.get_data("cuda_farm.worker.results", "report.html.jinja") or b""
    rows, objective = summary["trials"], summary["objective"]
    metrics = [objective["metric"]] if objective and objective["reported"] else []
    metrics = list(dict.fromkeys([*metrics, *(name for row in rows for name in row["metrics"])]))
    with_logs = rows if len(rows) == 1 else [row for row in rows if row["status"] == "failed"]
    folder, best = output_dir / TRIALS, details.get(summary["best"])
    curves = [(row["name"], details[row["name"]].curve) for row in rows if row["name"] in details]
    curve_title = next((each.curve_title for each in details.values()), "")
    return environment.from_string(source.decode()).render(
        summary=summary,
        counts=Counter(row["status"] for row in rows),
        parameters=list(dict.fromkeys(name for row in rows for name in row["parameters"])),
        metrics=metrics[:MAX_METRIC_COLUMNS],
        logs={row["name"]: _tail(folder / row["name"] / LOG) for row in with_logs[:MAX_LOGS]},
        files=_files(folder / rows[0]["name"]) if len(rows) == 1 else [],
        workers={
            worker: (account["usage"], _usage_plots(account["usage"]))
            for worker, account in gathered.accounts.items()
            if account.get("usage", {}).get("points")
        },
        details=best,
        clip=_picture(folder / summary["best"] / best.clip) if best and best.clip else "",
        pictures={
            caption: _picture(folder / summary["best"] / name)
            for name, caption in (best.pictures if best else {}).items()
        },
        curve=plots.plot(curve_title, dict(curves[:MAX_CURVES]), x_label="steps"),
        frame=plots,
        log_name=LOG,
    )


def _tail(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        text = file.read().decode(errors="replace")
    text = (text.partition("\n")[2] or text) if start else text
    return re.sub(r"(?m)^openjd_progress: .*\n", "", text)


def _picture(path: Path) -> str:
    """As an address that holds it, so that the page still shows it when it is sent alone."""
    if not path.is_file() or path.stat().st_size > MAX_CLIP_BYTES:
        return ""
    content = base64.b64encode(path.read_bytes()).decode()
    return f"data:{mimetypes.guess_type(path)[0]};base64,{content}"


def _files(folder: Path) -> list[str]:
    return sorted(path.name + "/" * path.is_dir() for path in folder.glob("*"))[:MAX_FILES_LISTED]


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
