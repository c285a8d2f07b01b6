"""cuda-farm show, compare and tensorboard"""

import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cuda_farm.cli.cost import dollars
from cuda_farm.cli.options import REF_HELP, REMOVED, json_option, target_options
from cuda_farm.cli.tables import print_table
from cuda_farm.core.console import duration
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.target import Target

if TYPE_CHECKING:
    from cuda_farm.api import Comparison, Farm, Local, Overview
    from cuda_farm.cli.screen import Screen

TRIALS_SHOWN, METRIC_COLUMNS, SETTINGS_SHOWN, DIFF_LINES = 20, 4, 40, 30
COST_SECONDS = 5


def _ranking_options(command: Callable[..., None]) -> Callable[..., None]:
    for goal, first in (("maximize", "highest"), ("minimize", "lowest")):
        text = f"Rank by this metric, the {first} first."
        command = click.option(f"--{goal}", metavar="NAME", help=text)(command)
    return command


def _file_options(command: Callable[..., None]) -> Callable[..., None]:
    kind = click.Path(dir_okay=False, path_type=Path)
    report = click.option("--report", type=kind, metavar="FILE", help="Write a page with curves.")
    table = click.option("--csv", "table", type=kind, metavar="FILE", help="Write a spreadsheet.")
    return report(table(command))


@click.command(epilog=REF_HELP)
@click.argument("ref")
@click.option("--step", metavar="NAME", help="One step of a pipeline.")
@_ranking_options
@click.option(
    "--metric",
    "patterns",
    multiple=True,
    metavar="NAME=REGEX",
    help="Read a metric that was only printed from the log. Repeatable.",
)
@click.option("--all", "everything", is_flag=True, help=f"List every trial, not {TRIALS_SHOWN}.")
@_file_options
@json_option
@target_options
def show(
    target: Target,
    ref: str,
    step: str | None,
    patterns: tuple[str, ...],
    everything: bool,
    report: Path | None,
    table: Path | None,
    as_json: bool,
    **ranking: str | None,
) -> None:
    """Show a run's settings, trials and latest metrics."""
    from cuda_farm.cli.screen import open_screen
    from cuda_farm.spec.metric_patterns import named_pattern

    with open_screen(as_json=as_json) as screen:
        metrics = dict(map(named_pattern, patterns))
        place, [reference] = _place_of(target, [ref])
        run = place.show(reference, step=step, metrics=metrics, **ranking)
        cost = None if step else _cost_of(run, place, target)
        vitals = place.job(run.id).vitals() if run.status == "running" else None
        if not as_json:
            _print_run(run, cost, screen, everything=everything)
            _print_vitals(run.id, vitals, screen)
            _print_stacks(run, screen, everything=everything)
        _write_files(run, screen, report=report, table=table)
        screen.print_json(run.as_json() | {"cost_usd": cost, "vitals": vitals})


@click.command(epilog=REF_HELP)
@click.argument("refs", nargs=-1, required=True, metavar="REF REF...")
@click.option("--step", metavar="NAME", help="Of pipelines.  [default: the last with metrics]")
@_ranking_options
@_file_options
@json_option
@target_options
def compare(
    target: Target,
    refs: tuple[str, ...],
    step: str | None,
    report: Path | None,
    table: Path | None,
    as_json: bool,
    **ranking: str | None,
) -> None:
    """Show which run won, and what differs between them."""
    from cuda_farm.cli.screen import open_screen

    with open_screen(as_json=as_json) as screen:
        place, references = _place_of(target, refs)
        runs = place.compare(*references, step=step, **ranking)
        if not as_json:
            _print_comparison(runs, screen)
        _write_files(runs, screen, report=report, table=table)
        screen.print_json(runs.as_json())


@click.command(epilog=REF_HELP)
@click.argument("refs", nargs=-1, required=True, metavar="REF...")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="[default: 6006, or the next free]"
)
@target_options
def tensorboard(target: Target, refs: tuple[str, ...], port: int | None) -> None:
    """Serve runs' curves with TensorBoard on this machine, and keep them current."""
    from cuda_farm.cli.screen import open_screen

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_screen() as screen, suppress(KeyboardInterrupt):
        place, references = _place_of(target, refs)
        with place.tensorboard(*references, port=port, on_event=screen.display) as board:
            screen.display.say(f"TensorBoard is at {board.url} until you press Ctrl-C.")
            board.wait()


def _place_of(target: Target, refs: Sequence[str]) -> "tuple[Farm | Local, list[str]]":
    """The farm, only if one of them needs it, and each as an ID or a folder."""
    from cuda_farm.cli.references import resolved
    from cuda_farm.cli.screen import open_farm_or_local
    from cuda_farm.jobs.history.overview import downloaded_run
    from cuda_farm.jobs.history.references import is_local

    references = resolved(target, refs)
    is_all_here = all(is_local(each) or downloaded_run(each) for each in references)
    return open_farm_or_local(target, local=is_all_here), references


def _cost_of(run: "Overview", place: "Farm | Local", target: Target) -> float | None:
    from cuda_farm.api import Farm
    from cuda_farm.cli.screen import open_farm

    with suppress(FarmError):  # a downloaded run is shown without its farm too
        if run.id.startswith("job-") and run.status != "pending":
            farm = place if isinstance(place, Farm) else open_farm(target)
            return farm.job(run.id).cost(wait_seconds=COST_SECONDS)
    return None


def _write_files(
    subject: "Overview | Comparison", screen: "Screen", *, report: Path | None, table: Path | None
) -> None:
    if report:
        screen.display.say(f"Report: {subject.write_report(report)}")
    if table:
        screen.display.say(f"Table: {subject.write_csv(table)}")


def _print_comparison(runs: "Comparison", screen: "Screen") -> None:
    say = screen.display.say
    for number, line in enumerate(runs.outcome):
        say(line, style="yellow" if number else "bold")
    results = [(name, *cells) for name, cells in runs.results_as_text().items()]
    print_table(("Result", *runs.labels), results)
    settings = [(name, *cells) for name, cells in runs.settings_as_text().items()]
    nothing = "" if runs.code else "No setting differs."
    print_table(("Setting", *runs.labels), settings[:SETTINGS_SHOWN], if_empty=nothing)
    if more := len(settings[SETTINGS_SHOWN:]):
        say(f"... and {more} more, which --report and --csv have.")
    for sentence, change in runs.code:
        say(f"\n{sentence}")
        for heading, diff in change.diffs.items():
            lines = [
                x for x in diff.splitlines() if not x.startswith(("diff ", "index ", "--- a/"))
            ]
            say("\n  ".join([f"{heading}:", *lines[:DIFF_LINES]]))
            if more := len(lines[DIFF_LINES:]):
                say(f"  ... and {more:,} more lines, which --report has.")


def _print_vitals(job_id: str, vitals: dict[str, Any] | None, screen: "Screen") -> None:
    from cuda_farm.jobs.vitals import HEADINGS, cells

    if not vitals:
        return
    rows = vitals["trials"]
    screen.display.say(f"\nIt has run for {duration(vitals['elapsed_seconds'])}.")
    table = [(row["trial"], str(row["worker"]), *cells(row)) for row in rows]
    print_table(("Running", "Worker", *HEADINGS), table)
    for row in (row for row in rows if "suspicion" in row):
        screen.display.say(f"{row['trial']} may be hanging: {row['suspicion']}.", style="yellow")
    screen.display.say(f"To see where it is: cuda-farm stack {job_id}")


def _print_stacks(run: "Overview", screen: "Screen", *, everything: bool) -> None:
    """The last ones of the first trial that has any, and that hasn't since succeeded."""
    trials = [row for row in run.trials if row.get("stacks") and row["status"] != "succeeded"]
    for row in trials if everything else trials[:1]:
        stacks, who = row["stacks"][-1], row["name"] if run.trials[1:] else "it"
        text = f"Where {who} was when {stacks['when']}:\n{stacks['text']}"
        screen.display.say("\n" + text.replace("\n", "\n  "))


def _print_steps(run: "Overview", screen: "Screen") -> None:
    from cuda_farm.report.objective import in_order_of_interest
    from cuda_farm.report.restarts import restart_lines
    from cuda_farm.report.steps.summary import note_on, outcome_of, trials_that_ran

    rows = []
    for step in run.steps:
        names = in_order_of_interest(step["metrics"], None)[:2]
        metrics = ", ".join(f"{name} {step['metrics'][name]:.4g}" for name in names)
        note = "" if step["reason"] and step["reason"] in run.reason else note_on(step)
        rows.append((step["name"], outcome_of(step), ", ".join(step["needs"]), metrics, note))
    print_table(("Step", "Outcome", "Needs", "Metrics", ""), rows)
    lines = [
        *restart_lines(trials_that_ran(run.steps, run.trials)),
        "--step NAME shows one, with its trials.",
    ]
    screen.display.say("\n" + "\n".join(lines))


def _print_run(run: "Overview", cost: float | None, screen: "Screen", *, everything: bool) -> None:
    from cuda_farm.report import wording
    from cuda_farm.report.mixed_origins import lineage_text
    from cuda_farm.report.objective import in_order_of_interest, metrics_seen
    from cuda_farm.report.restarts import restart_lines
    from cuda_farm.report.rung_counts import early_stopping_text

    say, trials = screen.display.say, run.trials
    say(f"{run.name} ({run.id}): {run.status}", style="bold")
    if run.is_removed:
        say(REMOVED, style="yellow")
        if not run.summary:
            return
    facts = run.settings | ({"Outputs": str(run.output)} if run.output else {})
    if cost is not None:
        facts["Cost"] = f"{dollars(cost)}, the service's estimate, which lags"
    say("\n".join(filter(None, [run.reason, *(f"{name}: {text}" for name, text in facts.items())])))
    if run.steps:
        _print_steps(run, screen)
        return
    for line in filter(
        None, [*restart_lines(trials), lineage_text(trials), *wording.note_lines(trials)]
    ):
        say(line)
    names = in_order_of_interest(metrics_seen(trials), run.objective)
    if len(trials) < 2:
        how = trials[0].get("derived", {}) if trials else {}
        rows = [(name, wording.metric_text(trials[0], name), how.get(name, "")) for name in names]
        hint = " For one that was only printed, add --metric NAME=REGEX." if trials else ""
        print_table(("Metric", "Latest", ""), rows, if_empty=f"No metrics so far.{hint}")
        if trials and trials[0].get("diverged") and run.status != "diverged":
            say("It diverged.", style="yellow")
        return

    columns, parameters = names[:METRIC_COLUMNS], wording.parameters_of(trials)
    print_table(
        ("Trial", "Status", *columns, *parameters, "Time"),
        [
            (
                row["name"] + " *" * (row["name"] == run.best),
                wording.status_text(row),
                *(wording.metric_text(row, name) for name in columns),
                *(wording.given_to(row).get(name, "") for name in parameters),
                duration(row["seconds"]) if "seconds" in row else "",
            )
            for row in (trials if everything else trials[:TRIALS_SHOWN])
        ],
    )
    if not everything and (more := len(trials[TRIALS_SHOWN:])):
        say(f"... and {more:,} more, which --all shows.")
    groups = wording.group_rows(run.summary) if run.summary else []
    headings = ("Setting", f"Mean {''.join(columns[:1])}", "Of")
    print_table(headings, groups if everything else groups[:TRIALS_SHOWN])
    say(f"\nTrials: {wording.counts_text(trials)}. {run.ranking}")
    if run.summary and (early_stopping := early_stopping_text(run.summary)):
        say(early_stopping)
    if others := names[METRIC_COLUMNS:]:
        say(f"--csv and --json also have {', '.join(others)}.")
