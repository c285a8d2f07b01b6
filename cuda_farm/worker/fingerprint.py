"""Sums up a run's work, so that a later run can tell whether a finished trial still stands."""

import os
from pathlib import Path

from cuda_farm.core.code_files import files_to_copy
from cuda_farm.core.console import say
from cuda_farm.core.contents import (
    DATA,
    Contents,
    Hasher,
    about_changes,
    can_change_a_result,
    combined,
    differences,
    hash_of_listing,
    listing_of,
)
from cuda_farm.core.hashes import hash_of
from cuda_farm.core.records import Stamp, Work
from cuda_farm.spec.named_data import hashes_in_s3
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.sweep import Sweep
from cuda_farm.spec.work import PYTHON, parts_of_spec
from cuda_farm.store.run import Run
from cuda_farm.worker.environments.data_places import JobData
from cuda_farm.worker.environments.named_places import NamedPlaces

SMALL_FILE_BYTES = 2**20


def stamp_of(spec: RunSpec, run_id: str) -> Stamp:
    """Without its `work`, which needs the run's store."""
    return Stamp(run=run_id, command=_portable(spec).command_key())


def parts_found(
    spec: RunSpec, sweep: Sweep, *, named: NamedPlaces, data: JobData, output_dir: Path
) -> Contents:
    """All but what the client has hashed, and the versions of the environment."""
    found = parts_of_spec(_portable(spec), sweep) | _data(spec, data, output_dir)
    found |= _inputs_of_bundle(spec, output_dir)
    found |= {name: hash_of_listing(listing_of(path)) for name, path in named.inputs_of_host}
    return found


def work_of_run(spec: RunSpec, run: Run, found: Contents, versions: Contents) -> Work:
    """Says what differs from the run before."""
    if not spec.contents:  # another client submitted it
        found = found | _code(spec)
    before = next(filter(None, (each.work() for each in run.chain[1:])), None)
    # A trial that finished can't have needed a package that was installed afterwards.
    if before and PYTHON in before["found"] and PYTHON in versions:
        versions = {name: each for name, each in versions.items() if name in before["found"]}
    work = Work(given=dict(spec.contents), found=found | versions)
    if before:
        _say_changes(before, work)
    return work


def key_of(work: Work, spec: RunSpec) -> str:
    return _portable(spec).updated(contents=work["given"] | work["found"]).work_key()


def takes_older_results(spec: RunSpec, run: Run) -> bool:
    """An earlier release recorded only a run's commit, and too little of its data to compare."""
    # One that failed at its very start has no plan, and neither has one of the first release.
    earlier = next((each for each in run.chain[1:] if each.plan() or each.trial_keys()), None)
    if not (earlier and run.stamp):
        return False
    plan, stamp = earlier.plan(), earlier.stamp
    if stamp and "work" in stamp:
        return stamp.get("takes_older", False) and stamp["work"] == run.stamp["work"]
    origin = plan.get("origin", {}) if plan else {}
    commit = origin.get("commit", "") + "-dirty" * origin.get("dirty", False)
    has_data = spec.data_dir or spec.data_uri or spec.data_from
    if is_taken := commit in ("", spec.commit) and not has_data:
        say("An earlier release made the resumed run, so a change to its files can't be seen.")
    else:
        say(about_changes(["perhaps the data" if has_data else "the commit"]))
    return is_taken


def _say_changes(before: Work, now: Work) -> None:
    was_said = before["given"] and now["given"]
    old, new = (each["found"] | ({} if was_said else each["given"]) for each in (before, now))
    if changes := differences(old, new):
        say(about_changes(changes))


def _code(spec: RunSpec) -> Contents:
    if not (spec.code_dir and spec.code_dir.exists()):
        return {}
    sweep = Hasher().of_path(spec.sweep_file) if spec.sweep_file else None
    names = filter(can_change_a_result, files_to_copy(spec.code_dir))
    hashes = Hasher().of_files(spec.code_dir, names)
    return {name: each for name, each in hashes.items() if combined({"": each}) != sweep}


def _data(spec: RunSpec, data: JobData, output_dir: Path) -> Contents:
    def list_in_s3(uri: str) -> dict[str, str]:
        from cuda_farm.worker.environments.data import versions_at  # boto3 is slow to import

        return versions_at(uri)

    if spec.data_dir and DATA not in spec.contents:  # another client submitted it
        return {DATA: Hasher().of_path(spec.data_dir, without=output_dir)}
    return hashes_in_s3(data.sources, list_in_s3)


def _inputs_of_bundle(spec: RunSpec, output_dir: Path) -> Contents:
    """Its program's scripts, and the files and folders among its parameters."""
    contents = Contents()
    for word in spec.command[1:] if spec.is_own_program else ():
        name, equals, value = word.partition("=")
        path = Path(value) if equals else Path(word).parent
        # What an earlier step of the job made differs from run to run.
        is_there = path.is_absolute() and os.path.exists(path)  # noqa: PTH110
        if is_there and not path.resolve().is_relative_to(output_dir):
            label = name if equals else "the bundle's program"
            contents[label] = Hasher().of_path(path, without=output_dir)
    return contents


def _portable(spec: RunSpec) -> RunSpec:
    """The paths in a bundle's own command differ from worker to worker."""
    return spec.updated(command=list(map(_no_path, spec.command))) if spec.is_own_program else spec


def _no_path(argument: str) -> str:
    name, equals, value = argument.partition("=")
    if not (path := Path(value or name)).is_absolute():
        return argument
    is_small_file = equals and path.is_file() and path.stat().st_size < SMALL_FILE_BYTES
    return hash_of(path) if is_small_file else ""
