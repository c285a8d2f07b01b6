"""Finds what `--data SOURCE` names: a folder, a file, an S3 address or an earlier output."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from cuda_farm.core.errors import BadSetting, FarmError, nearest
from cuda_farm.core.layout import STEPS, TRIALS, trial_folder
from cuda_farm.core.records import Summary, load_summary
from cuda_farm.core.shell import user_path
from cuda_farm.jobs.history.job_files import files_in
from cuda_farm.jobs.history.local_jobs import find_local_job
from cuda_farm.jobs.history.references import LOCAL_PREFIX, is_local, job_named, results_folder
from cuda_farm.spec.run_spec import PARAMETERS

BEST = "best"


def data_fields(typed: Mapping[str, str], *, folder: Path, is_local_run: bool) -> dict[str, Any]:
    sources: dict[str, Path | str] = {}
    for name, text in typed.items():
        try:
            sources[name] = _source(text, folder, is_local_run)
        except FarmError as error:
            raise BadSetting(str(error), "data", name) from None
    fields: dict[str, Any] = {}
    if isinstance(bare := sources.pop("", None), Path):
        fields["data_dir" if bare.is_dir() else "data_file"] = bare
    elif bare:
        fields["data_uri" if is_in_s3(bare) else "data_from"] = bare
    return fields | ({"named_data": sources} if sources else {})


def is_in_s3(source: Path | str) -> bool:
    return isinstance(source, str) and source.lower().startswith("s3://")


def _source(typed: str, folder: Path, is_local_run: bool) -> Path | str:
    if is_in_s3(typed):
        return str(PARAMETERS["DataUri"].kind.from_text(typed, "--data"))
    if (path := folder / user_path(typed)).exists():
        return path
    reference, _, inside = typed.partition(":")
    is_folder = (folder / user_path(reference)).is_dir()
    if not (is_folder or re.fullmatch(r"(?i)(job-|local-)[0-9a-f]+", reference)):
        raise FarmError(
            f"--data {typed}: no such folder. Give a folder, s3://BUCKET/FOLDER, or REF:PATH for "
            "an earlier job's output."
        )
    output = folder / user_path(reference) if is_folder else None
    job = job_named(str(output or reference))
    if not (is_local_run or is_local(str(output or reference))) and (job or not output):
        return f"{job or reference}:{inside}"
    if not output:
        if not (job or "").startswith(LOCAL_PREFIX):
            raise FarmError(
                f"--data {typed}: a local run reads only this machine. Fetch it with `cuda-farm "
                f"get {reference}`, and name that folder."
            )
        found, record = find_local_job(reference)
        output = results_folder(
            Path(record.output or reference), found.id, started_at=record.started
        )
    names = files_in(output)
    return output / place_in_output(inside, names, lambda: load_summary(output), source=typed)


def place_in_output(
    typed: str, names: Collection[str], summary: Callable[[], Summary | None], *, source: str
) -> str:
    """The file or folder that `typed` names: from the output folder, or in a trial's.

    That is the only trial that has it or, after `best/`, the best. In a pipeline, `steps/NAME/`
    comes first.
    """
    wanted = PurePosixPath(typed.strip("/") or ".")
    places = {place for name in map(PurePosixPath, names) for place in (name, *name.parents)}
    if wanted in places:
        return str(wanted)
    step = wanted.parts[1] if wanted.parts[:1] == (STEPS,) and wanted.parts[1:] else ""
    top, rest = wanted.parts[: 2 * bool(step)], PurePosixPath(*wanted.parts[2 * bool(step) :])
    in_trials = {
        place: PurePosixPath(*place.parts[len(top) + 2 :])
        for place in places
        if place.parts[: len(top) + 1] == (*top, TRIALS) and place.parts[len(top) + 1 :]
    }
    found = sorted(str(place) for place, inside in in_trials.items() if inside == rest)
    has_one_trial = sum(not inside.parts for inside in in_trials.values()) == 1
    if rest.parts[:1] == (BEST,) and not (found and has_one_trial):
        best = PurePosixPath(trial_folder(_best_trial(summary(), step, source)))
        # A program may also keep a folder of that name.
        found = [str(p) for p in (best.joinpath(*rest.parts[1:]), best / rest) if p in places][:1]
        wanted = best.joinpath(*rest.parts[1:])
    if len(found) == 1:
        return found[0]
    if found:
        raise FarmError(
            f"--data {source}: {len(found):,} trials have it. Name one, as in {found[0]}, or the "
            f"best, as in {PurePosixPath(*top, BEST, rest)}."
        )
    match = nearest(str(wanted), {str(each) for each in (*places, *in_trials.values())})
    advice = f"Did you mean {match}?" if match else "`cuda-farm ls` lists its files."
    raise FarmError(f"--data {source}: that job has no {wanted}. {advice}")


def _best_trial(summary: Summary | None, step: str, source: str) -> str:
    best = summary["best"] if summary else None
    if summary and "steps" in summary:
        if not step:
            raise FarmError(f"--data {source}: that job has steps. Write steps/NAME/best/PATH.")
        best = next((each["best"] for each in summary["steps"] if each["name"] == step), None)
        best = best and f"{step}/{best}"
    if not best:
        raise FarmError(
            f"--data {source}: no metric ranks its trials, so none is the best. Name one, as in "
            "trials/trial-001. `cuda-farm show` lists them."
        )
    return best
