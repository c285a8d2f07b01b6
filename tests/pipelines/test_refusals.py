"""What is wrong with a job file's steps is said with its line, before anything starts."""

import pytest

from cuda_farm import FarmError, Local
from tests.projects import write_files

FILES = {
    "a.py": "",
    "raw/x.csv": "1",
    "tests.py": "# exists('a.py')\nif os.path.exists('raw/x.csv'): pass",
}
MANY = "steps:\n" + "".join(f"  s{n}: {{command: 'true'}}\n" for n in range(33))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path / "lab", FILES))
    return tmp_path / "lab"


def planned(project, text, **options):
    write_files(project, {"job.yaml": text})
    return Local().run("job.yaml", dry_run=True, **options)


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        (
            "steps:\n a: {run: a.py, needs: b}\n b: {run: a.py, needs: a}",
            2,
            "a needs b, which needs a",
        ),
        ("steps:\n a:\n  run: a.py\n  needs: a", 4, "a needs a, so none"),
        ("steps:\n prepare: {run: a.py}\n b:\n  run: a.py\n  needs: prepar", 5, "mean prepare?"),
        ("steps:\n a:\n  each: {seed: 1..2}\n  command: a {sede}", 4, "Did you mean {seed}?"),
        ("steps:\n a: {run: a.py}\n b:\n  command: a {steps.a}", 4, "Add a to `needs`."),
        ("steps:\n a:\n  run: a.py\n  env:\n   IN: '{data.x}'", 5, "Add --data x=SOURCE."),
        ("steps:\n a:\n  run: a.py\n  each:\n   f: raw/*.txt", 5, "raw/*.txt matches nothing"),
        ("each: {n: 1..20000}\nsteps:\n a: {run: a.py}", 1, "more than 10,000 values"),
        ("steps:\n a:\n  run: a.py\n  each: {n: 1..200, m: 1..200}", 4, "40,000 trials together"),
        ("steps:\n a:\n  run: a.py\n  deps: [rwa]", 4, "rwa matches nothing"),
        ("steps:\n a:\n  run: a.py\n  data: {x: nowhere/}", 4, "no such folder"),
        ("steps:\n a:\n  run: b.py", 2, "no such file. Did you mean a.py?"),
        ("steps:\n a:\n  run: gpu_test", 3, "a step runs a script"),
        ("steps:\n a:\n  gpus: 0", 2, "say what to run"),
        ("steps:\n a:\n  run: a.py\n  max_cost: 5", 4, "belongs at the top"),
        ("steps:\n a:\n  run: a.py\n  depends_on: b", 4, "Did you mean needs?"),
        ("steps:\n - run: a.py", 1, "steps have names, and aren't a list"),
        ("steps:\n ../a: {run: a.py}", 2, "can't be a step's name"),
        ("steps:\n outcome: {run: a.py}", 2, "is taken by the job's own last step"),
        ("steps:\n a: {run: a.py}\n A: {run: a.py}", 3, "is taken by the step a"),
        (MANY, 34, "has 33 steps, and the limit is 32"),
        ("steps:\n a:\n  run: tests.py\n  deps: []", 4, "line 2, looks for raw/x.csv"),
        ("run: a.py\ndeps: [a.py]", 2, "there are no `steps`"),
        ("run: a.py\neach:\n f: raw/*.txt", 3, "raw/*.txt matches nothing"),
    ],
)
def test_a_fault_of_the_file(project, text, line, problem):
    with pytest.raises(FarmError) as raised:
        planned(project, text)
    assert f"job.yaml, line {line}: " in str(raised.value)
    assert problem in str(raised.value)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"each": {"sede": "1..2"}}, "no step has that name under `each`. Did you mean seed?"),
        ({"args": ["--lr", "1"]}, "a pipeline takes no arguments"),
        ({"force": True, "resume": "."}, "Keep one"),
    ],
)
def test_a_fault_of_the_command(project, options, problem):
    with pytest.raises(FarmError, match=problem.replace("?", "[?]")):
        planned(project, "steps: {a: {run: a.py, each: {seed: 1..3}}}", **options)


def test_steps_inherit_the_top_and_the_command_line_replaces_values_by_name(project):
    text = """
    env: {A: top, B: top}
    command: python a.py --first
    Steps:
      late: {Needs: early, command: "echo {{name}} {steps.early}", env: {B: own, C: own}}
      early: {each: {seed: [1, 2]}, args: --second}
    """
    steps = planned(project, text, env={"C": "typed"}, each={"seed": range(5)}).steps
    assert [(s["name"], s["trials"], s["command"], s["variables"]) for s in steps] == [
        (
            "early",
            5,
            ["python", "a.py", "--first", "--second"],
            {"A": "top", "B": "top", "C": "typed"},
        ),
        ("late", 1, ["echo", "{name}", "{steps.early}"], {"A": "top", "B": "own", "C": "typed"}),
    ]


def test_a_step_is_sent_its_deps_its_script_and_the_files_of_its_trials(project):
    write_files(project, {".gitignore": "raw/", "b.py": "", "lib/c.py": "", "in/1.txt": ""})
    text = "steps: {a: {command: 'python a.py {f} b.py', deps: [raw, lib/*.py], each: {f: in/*}}}"
    assert sorted(file.path for file in planned(project, text).files) == [
        *("a.py", "in/1.txt", "lib/c.py", "raw/x.csv")
    ]
