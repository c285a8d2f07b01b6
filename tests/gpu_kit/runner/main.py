"""Runs the next slice of the GPU tests and benchmarks, and writes a table of the results."""

import argparse
import fcntl
import json
import platform
import signal
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from .case import CRASHED, FAILED, NOT_RUN, TIMED_OUT, Case, run_case
from .machine import prepare_machine
from .results import FILE, Results, short_name
from .slices import choose, run_slice
from .unpack import unpack

MANIFEST = "kit.json"
EXIT_CODES = "It exits with 0 if all passed, 1 if any failed, 3 if some remain, 4 if some skipped."
FAILURE_LINES = 15


def main():
    options = _parse_options()
    deadline = time.monotonic() + options.seconds
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("w") as lock, zipfile.ZipFile(Path(__file__).parents[1]) as kit:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"Another slice is running in {work}. Wait for it to end.")
        manifest = json.loads(kit.read(MANIFEST))
        _check_python(manifest["python"])
        cases = [Case(**each) for each in manifest["cases"]]
        if not (chosen := choose(cases, options.only)):
            sys.exit(f"--only {' '.join(options.only)}: no case's ID holds that.")
        project, libraries = unpack(kit, work)
        results = Results(
            cases, state=work / f"{project.name}-{libraries.name}.json", out=options.out
        )
        if options.continue_from:
            results.adopt(options.continue_from)
        if options.again:
            results.forget_unpassed(chosen)
        results.write()
        machine, env = prepare_machine(project=project, libraries=libraries, scratch=work)

        def run(case, *, seconds):
            print(short_name(case), end=" ... ", flush=True)
            result = run_case(
                case, seconds=seconds, project=project, env=env, scratch=work, machine=machine
            )
            print("stopped" if result.status == TIMED_OUT else result.status, flush=True)
            if result.status in (FAILED, CRASHED):
                for line in result.log.splitlines()[-FAILURE_LINES:]:
                    print(f"    {line[:200]}", flush=True)
            return result

        with suppress(KeyboardInterrupt):
            run_slice(chosen, results, deadline=deadline, run=run)
    print(f"\n{results.table()}\nThe table and the logs are in {options.out}.")
    if left := sum(results[case.id].status == NOT_RUN for case in chosen):
        print(f"Not run yet: {left}. Run the kit again to continue.")
    sys.exit(results.exit_code(chosen))


def _parse_options():
    parser = argparse.ArgumentParser(description=__doc__, epilog=EXIT_CODES)
    add = parser.add_argument
    add("--out", type=Path, default="gpu-kit-results", help="the folder for the table and logs")
    add("--seconds", type=float, default=540, help="the length of this slice (default: 540)")
    add("--only", nargs="+", default=[], metavar="WORD", help="the cases whose ID holds a word")
    add("--again", action="store_true", help="also run the cases that didn't pass")
    add("--continue-from", type=Path, metavar="FILE", help=f"the {FILE} of another machine")
    add("--work", type=Path, default=Path.home() / ".cache/cuda-farm-gpu-kit", help="unpack here")
    options = parser.parse_args()
    if options.continue_from and not options.continue_from.is_file():
        parser.error(f"--continue-from {options.continue_from}: no such file.")
    return options


def _check_python(version):
    here = "{}.{} on {} {}".format(*sys.version_info[:2], platform.system(), platform.machine())
    if here != f"{version} on Linux x86_64":
        sys.exit(f"This kit is for Python {version} on Linux x86_64, and this is {here}.")
