"""What steps and `--each` cost, from the command's start to its end.

Usage: python -m benchmarks.pipelines. The farm is the rehearsal cloud's.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.dry_run import seconds_of
from benchmarks.projects import medians
from tests.farms import deploy
from tests.projects import commit
from tests.rehearsal.aws import ADMIN
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.workstation import credential_variables

STEPS = 10


def chain(count: int) -> str:
    lines = ["parameters: {CondaPackages: ''}", "gpus: 0", "steps:"]
    for n in range(count):
        needs = f", needs: s{n - 1}" if n else ""
        lines.append(f"  s{n}: {{command: python3 s{n}.py, deps: s{n}.py{needs}}}")
    return "\n".join(lines)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Cloud(Path(scratch)) as cloud:
        deploy(cloud, "fleets: {cpu: {gpus: [], usd_per_hour: 0.2}}")
        project = Path(scratch, "project").resolve()
        files = {f"s{n}.py": f"open('{n}.txt', 'w').write('{n}')" for n in range(STEPS)}
        commit(project, files | {"one.yaml": chain(1), "ten.yaml": chain(STEPS)})
        given = cloud.environment | credential_variables(ADMIN) | {"HOME": f"{scratch}/home"}
        env = {name: value for name, value in given.items() if value is not None}
        env |= {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}

        def timed(*words: str) -> partial[float]:
            command = [str(Path(sys.executable).with_name("cuda-farm")), "run", *words]
            return partial(seconds_of, command, project, env)

        one, ten = medians(
            *(timed(file, "--local", "--force") for file in ("one.yaml", "ten.yaml"))
        )
        print(f"Locally, 1 step: {one:.2f} s, and {STEPS}: {ten:.2f} s.")
        print(f"A step adds {(ten - one) / (STEPS - 1):.2f} s.")

        timed("ten.yaml")()
        jobs = len(cloud.state.jobs)
        plain, *reused = medians(
            timed("s0.py", "--local", "--dry-run"), timed("ten.yaml", "--local"), timed("ten.yaml")
        )
        assert len(cloud.state.jobs) == jobs, "a job was submitted"
        print(f"A dry run of one script: {plain:.2f} s.")
        for where, seconds in zip(("locally", "on the farm"), reused, strict=True):
            print(f"{STEPS} reused steps {where}: {seconds:.2f} s, {seconds / plain:.1f}x that.")

        few, many = (timed("--local", f"--each=n=1..{n}", "--", "true")() for n in (100, 1000))
        print(f"--each with 100 values: {few:.1f} s, and 1,000: {many:.1f} s, {many / few:.1f}x.")


if __name__ == "__main__":
    main()
