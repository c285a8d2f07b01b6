"""What to run: modules, commands, notebooks and job files, and their data."""

import json

import pytest
from click.testing import CliRunner

from cuda_farm import api
from cuda_farm.cli import main
from cuda_farm.core.errors import FarmError
from cuda_farm.spec.notebooks import notebook_parameters
from tests.cuda_farm.worker.test_environments import notebook
from tests.plans import plan
from tests.projects import write_files
from tests.trial_words import fill

SHELL = "bash -e -o pipefail -c"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-m a.b -- --lr 1", {"module": "a.b", "args": ("--lr", "1")}),
        ("-- accelerate launch -m x", {"command": ("accelerate", "launch", "-m", "x")}),
        ("-- ./go.sh 1", {"command": ("./go.sh", "1")}),
        ("-- t.py --lr 1", {"what": "t.py", "args": ("--lr", "1")}),
        ("-- gpu_test", {"what": "gpu_test"}),
        ("t.py -- -- x", {"what": "t.py", "args": ("--", "x")}),
        ("--resume a -- +a.b=1 --fast", {"args": ("+a.b=1", "--fast")}),
        ("--resume a -- A=1 make", {"command": ("A=1", "make")}),
        ("--resume a -- --lr 1", {"args": ("--lr", "1")}),
    ],
)
def test_the_command_line_tells_a_command_from_arguments(here, monkeypatch, line, expected):
    def run(self, **options):
        given.update(options)
        raise FarmError("Enough.")

    given = {}
    write_files(here, {"t.py": "", "go.sh": ""}).joinpath("go.sh").chmod(0o755)
    monkeypatch.setattr(api.Local, "run", run)
    CliRunner().invoke(main, ["run", "--local", *line.split()])
    assert {n: given[n] for n in ("what", "module", "command", "args") if given.get(n)} == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["A=1", ".venv/bin/python", "t.py"], ("python t.py", "A=1", "t.py")),
        (["python t.py --name 'a b'"], ("python t.py --name 'a b'", "", "t.py")),
        (["poetry", "run", "python", "t.py"], ("python t.py", "", "t.py")),
        (["conda", "run", "-n", "lab", "--live-stream", "t.py"], ("t.py", "", "t.py")),
        (["uv run t.py"], ("uv run t.py", "", "t.py")),
        (
            [". /c/etc/profile.d/conda.sh; conda activate lab && pdm run python t.py"],
            (f"{SHELL} 'true; true && python t.py' bash", "", "t.py"),
        ),
        (
            [". .venv/bin/activate && .venv/bin/python t.py"],
            (f"{SHELL} 'true && python t.py' bash", "", "t.py"),
        ),
        (
            ["python t.py \\\n--to $HOME"],
            (f"{SHELL} 'python t.py --to $HOME \"$@\"' bash", "", "t.py"),
        ),
    ],
)
def test_a_command_is_read_as_at_home(here, command, expected):
    write_files(here, {".venv/pyvenv.cfg": "", "t.py": ""})
    planned = plan(command=command)
    assert (planned["Command"], planned["Variables"], planned["JobName"]) == expected


@pytest.mark.parametrize(
    ("options", "command"),
    [
        ({"module": "a.b", "args": ["--lr", "1"]}, "python -m a.b --lr 1 --epochs 5"),
        ({"command": ["torchrun", "t.py", "--lr", "1"]}, "torchrun t.py --lr 1 --epochs 5"),
        ({"what": "src/t.py", "workdir": "."}, "python src/t.py --epochs 5"),
    ],
)
def test_a_resume_needs_only_what_is_new(here, options, command):
    write_files(here, {"src/t.py": ""})
    first = plan(**options)
    resumed = plan(after=first, args=["--epochs", "5"])
    assert (resumed["Command"], resumed["JobName"]) == (command, first["JobName"])


@pytest.mark.parametrize("line", ["command: python t.py {}", "run: t.py\nargs: {}"])
def test_a_no_break_space_joins_no_words_unless_it_is_quoted(here, line):
    write_files(here, {"t.py": "", "a.yaml": line.format("--lr\xa01")})
    with pytest.raises(FarmError, match="no-break spaces"):
        plan(what="a.yaml")
    write_files(here, {"a.yaml": line.format("--title 'a\xa0b'")})
    assert plan(what="a.yaml")["Command"] == "python t.py --title 'a\xa0b'"


@pytest.mark.parametrize(
    "options",
    [{"args": ["--lr", "1"]}, {"on_resume": "--lr"}, {"parameters": {"SweepFile": "s.yaml"}}],
)
def test_arguments_that_a_shell_line_would_drop_are_refused(here, options):
    write_files(here, {"s.yaml": "grid: {lr: [1]}"})
    with pytest.raises(FarmError, match="--lr would never reach the program"):
        plan(command=["python t.py | tee log"], **options)
    assert plan(command=['python t.py "$@" | tee log'], **options)["Command"].startswith(SHELL)


def test_a_run_of_the_first_release_is_resumed_by_its_folder_alone(here):
    parameters = {"CodeDir": str(write_files(here, {"t.py": ""})), "Command": "python t.py a=1"}
    first = {"receipt": {"bundle": "run_script", "parameters": parameters, "gpus": None}}
    assert plan(after=first, args=["b=2"])["Command"] == "python t.py a=1 b=2"


def test_a_long_command_travels_in_a_file(here):
    first = plan(command=["echo", *["--word"] * 400])
    values = first.plan.inputs.write_in(here.parent)
    assert len(first["Command"]) < 100
    with open(values["MoreParameters"]) as file:  # noqa: PTH123
        assert json.load(file)["Command"] == "echo" + " --word" * 400
    assert plan(after=first).plan.inputs.long_values["Command"] == "echo" + " --word" * 400


def test_placeholders_have_an_escape_and_leave_dollars_alone():
    words = ["/ckpt/${fold}", "${a:${data}}", "{{data}}/{data}", '{"a":{"b":1}}', "{{other}}"]
    filled = fill(words, {"data": "/d"}, {"fold": "3"})
    assert filled == [*words[:2], "{data}//d", *words[3:], "--fold", "3"]


def test_a_notebooks_parameters():
    words = ["--lr", "-3e-4", "--fast", "--sizes", "1", "2", "-p", "tag", "a=b", "ids=[1]", "n=007"]
    expected = {"lr": -3e-4, "fast": True, "sizes": [1, 2], "tag": "a=b", "ids": [1], "n": "007"}
    assert notebook_parameters(words) == expected
    assert notebook_parameters(["a=None", "b=1.10"], as_text={"b"}) == {"a": None, "b": "1.10"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (notebook("rate = 1"), {"args": ["--rat", "2"]}, "Did you mean rate"),
        (notebook("", "rate = 1"), {"args": ["--rate", "2"]}, "the tag `parameters`"),
        (notebook("rate = 1"), {"parameters": {"SweepFile": "s.yaml"}}, "takes no parameter depth"),
        (notebook("rate = 1"), {"args": ["2"]}, "Write --NAME VALUE"),
        (notebook(""), {"parameters": {"Ranks": 2}}, "a notebook is one process"),
        (notebook("").replace('"python"', '"R"'), {}, "is in R"),
        ("<<<<<<< HEAD", {}, "not a notebook"),
    ],
)
def test_a_notebook_that_would_do_the_wrong_thing_is_refused(here, text, options, message):
    write_files(here, {"n.ipynb": text, "s.yaml": "grid: {depth: [1]}"})
    with pytest.raises(FarmError, match=message):
        plan("n.ipynb", **options)


JOB = """
    command: SEED=1 python train.py --lr 3e-4 --epochs 10
    Max-Hours: 1.5
    gpus: 2
    env: {MODE: fast, NOTE: no}
    data: ../scans
    parameters: {SweepFile: sweep.yaml, CoresPerTrial: 2}
"""


def test_a_job_files_paths_start_beside_it_and_the_command_line_wins(here):
    write_files(here, {"jobs/train.py": "", "jobs/sweep.yaml": "grid: {a: [1]}", "scans/a": ""})
    (here / "jobs/a.yaml").write_text(JOB, "utf-8-sig", newline="\r\n")
    options = {"env": {"MODE": "slow"}, "parameters": {"corespertrial": 3}}
    planned = plan("jobs/a.yaml", args=["--epochs", "5"], gpus=1, **options)
    assert planned["Command"] == "python train.py --lr 3e-4 --epochs 5"
    assert planned["Variables"] == "SEED=1 MODE=slow NOTE=no"
    assert (planned["MaxHours"], planned["CoresPerTrial"]) == (1.5, 3)
    assert planned.plan.spec.gpus == 1
    paths = [planned[name] for name in ("CodeDir", "SweepFile", "DataDir")]
    assert paths == [str(here / "jobs" / name) for name in ("", "sweep.yaml", "../scans")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run: t.py\ngpu: 2", r"line 2: gpu = 2: unknown key\. Did you mean gpus"),
        ("run: t.py\ngpus: two", "line 2: gpus = two: not a number"),
        ("run: t.py\nlocal: true", "Give --local on the command line"),
        ("run: t.py\nmodule: t", "line 2: module = t: say what to run with one of"),
        ("run: t.py\nscript: t.py", "line 2: script repeats run"),
        ("", "say what to run"),
        ("run: trian.py", "no such file"),
        ("run: job.yaml", "can't run another"),
        ("run: t.py\nargs: --name 'a", "line 2: args"),
        ("dependencies: [python]", "Pass it as --requirements job.yaml"),
    ],
)
def test_a_bad_job_file_is_refused_by_its_line(here, text, message):
    write_files(here, {"t.py": "", "job.yaml": text})
    with pytest.raises(FarmError, match=message):
        plan("job.yaml")


def test_data_is_a_folder_a_file_or_an_address_and_a_new_source_replaces_the_old(here):
    write_files(here, {"t.py": "", "scans/a.csv": "1"})
    first = plan("t.py", data="scans")
    assert first["DataDir"] == str(here / "scans")
    second = plan("t.py", data="S3://bucket/x", after=first)
    assert (second["DataDir"], second["DataUri"]) == ("", "s3://bucket/x")
    values = plan("t.py", data="scans/a.csv").plan.inputs.write_in(here.parent)
    assert [path.name for path in here.joinpath(values["DataDir"]).iterdir()] == ["a.csv"]
    with pytest.raises(FarmError, match="--data scnas: no such folder"):
        plan("t.py", data="scnas")


def test_a_job_is_named_after_what_uv_runs(here):
    write_files(here, {"t.py": ""})
    assert plan(command=["uv", "run", "lab-train", "epochs=2"])["JobName"] == "lab-train"
