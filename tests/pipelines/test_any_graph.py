"""For any graph and any edit, the steps that run again are those whose inputs changed."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from tests.pipelines.lab import Lab
from tests.projects import write_files
from tests.rehearsal.workstation import Workstation


@dataclass(frozen=True)
class Step:
    needs: frozenset = frozenset()
    seeds: int = 0
    reads_settings: bool = False
    has_deps: bool = True
    ignores_input: bool = False  # so that a change stops here
    value: int = 0
    comment: int = 0

    def script(self, number):
        sources = ["made/*"] * bool(self.needs) + ["settings.txt"] * self.reads_settings
        read = "" if self.ignores_input else f"cat {' '.join(sources)} /dev/null;"
        return (
            f"# {self.comment}\ntext=$({read} echo {self.value} $1)\n"
            f'mkdir -p made; echo "$text" | cksum > made/{number}-$1\n'
        )

    def keys(self, number):
        keys = {"command": f"bash s{number}.sh" + " {seed}" * bool(self.seeds)}
        keys |= {"needs": [f"s{each}" for each in sorted(self.needs)]}
        keys |= {"each": {"seed": f"1..{self.seeds}"}} if self.seeds else {}
        deps = [f"s{number}.sh"] + ["settings.txt"] * self.reads_settings
        return keys | ({"deps": deps} if self.has_deps else {})


@st.composite
def graphs_and_edits(draw):
    steps = [
        Step(
            needs=frozenset(each for each in range(number) if draw(st.booleans())),
            seeds=draw(st.sampled_from([0, 0, 2])),
            reads_settings=draw(st.booleans()),
            has_deps=draw(st.sampled_from([True, True, False])),
            ignores_input=draw(st.sampled_from([False, False, True])),
        )
        for number in range(draw(st.integers(2, 5)))
    ]
    kinds = st.sampled_from(["value", "comment", "settings", "seeds", "needs", "nothing"])
    return steps, draw(kinds), draw(st.integers(0, len(steps) - 1))


def files_of(steps, setting):
    job = {"steps": {f"s{n}": step.keys(n) for n, step in enumerate(steps)}}
    scripts = {f"s{n}.sh": step.script(n) for n, step in enumerate(steps)}
    return {"job.yaml": yaml.safe_dump(job), "settings.txt": setting, **scripts}


def ancestors(steps, number):
    return {far for near in steps[number].needs for far in (near, *ancestors(steps, near))}


def at_home(steps, files, folder):
    """What each step gets and writes, with no cuda-farm."""
    got, wrote = [], []
    for number, step in enumerate(steps):
        got.append(
            {n: text for each in ancestors(steps, number) for n, text in wrote[each].items()}
        )
        wrote.append({})
        for seed in range(1, step.seeds + 1) or [""]:
            shutil.rmtree(folder, ignore_errors=True)
            write_files(folder, files | {f"made/{n}": text for n, text in got[-1].items()})
            subprocess.run(["bash", f"s{number}.sh", str(seed)], cwd=folder, check=True)
            wrote[-1][f"{number}-{seed}"] = (folder / f"made/{number}-{seed}").read_text()
    return got, wrote


def inputs_of(steps, files, got):
    """Without `deps`, all of the project counts, but for the job file."""
    return [
        (
            got[n],
            step.seeds,
            {name: files[name] for name in step.keys(n).get("deps", files.keys() - {"job.yaml"})},
        )
        for n, step in enumerate(steps)
    ]


def check(steps, kind, number):
    changes = {
        "value": {"value": 1},
        "comment": {"comment": 1},
        "seeds": {"seeds": steps[number].seeds + 1},
        "needs": {"needs": steps[number].needs ^ {0} if number else frozenset()},
    }
    edited = [
        replace(s, **changes.get(kind, {})) if n == number else s for n, s in enumerate(steps)
    ]
    before, after = files_of(steps, "a"), files_of(edited, "b" if kind == "settings" else "a")
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Workstation(Path(scratch, "laptop")), "--local", files=before)
        lab.run()
        write_files(lab.folder, after)
        lab.run()
        old = inputs_of(steps, before, at_home(steps, before, Path(scratch, "home"))[0])
        got, wrote = at_home(edited, after, Path(scratch, "home"))
        new = inputs_of(edited, after, got)
        assert lab.outcomes == {
            f"s{n}": "reused" if old[n] == new[n] else "succeeded" for n in range(len(steps))
        }
        for n, files in enumerate(wrote):
            found = lab.out.glob(f"steps/s{n}/trials/*/made/*")
            assert {path.name: path.read_text() for path in found} == files


# Each example runs real jobs, so a failure isn't shrunk.
few = {"phases": [Phase.explicit, Phase.generate], "suppress_health_check": list(HealthCheck)}
DIAMOND = [
    Step(),
    Step(needs=frozenset({0}), ignores_input=True),
    Step(needs=frozenset({0}), seeds=2),
    Step(needs=frozenset({1, 2})),
]


@pytest.mark.long
@settings(max_examples=3, **few)
@example((DIAMOND, "comment", 0))
@example((DIAMOND, "value", 2))
@given(graphs_and_edits())
def test_just_the_steps_whose_inputs_changed_run_again(case):
    check(*case)


@pytest.mark.slow
@settings(max_examples=60, **few)
@given(graphs_and_edits())
def test_so_it_is_for_many_more(case):
    check(*case)
