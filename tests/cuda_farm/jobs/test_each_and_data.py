"""`--each`, several `--data`, and options that are given twice."""

import json

import pytest

from cuda_farm import FarmError
from cuda_farm.jobs.planning.data_source import place_in_output
from tests.plans import plan
from tests.projects import write_files


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    files = {"t.py": "", "in/b.csv": "", "in/a b.csv": "", "one/x": "1", "date=1/x": "2"}
    monkeypatch.chdir(write_files(tmp_path / "lab", files))
    return tmp_path / "lab"


def values_of(typed):
    return [trial.values["x"] for trial in plan("t.py", each={"x": typed}).plan.sweep.trials]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("1..3", ["1", "2", "3"]),
        ("-1..1", ["-1", "0", "1"]),
        ("08..10", ["08", "09", "10"]),
        ("0..10..5,7", ["0", "5", "10", "7"]),
        ("3e-4, 3.10,no,", ["3e-4", "3.10", "no"]),
        ("2024-01,", ["2024-01"]),
        ("../x", ["../x"]),
        ("in/*.csv", ["in/a b.csv", "in/b.csv"]),
        ("https://example.invalid/a?b", ["https://example.invalid/a?b"]),
        (["a,b", "*"], ["a,b", "*"]),
        (range(2), ["0", "1"]),
    ],
)
def test_values(typed, values):
    assert values_of(typed) == values


@pytest.mark.parametrize("start", ["", "\ufeff", "# prompts\n\n"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n\n"])
def test_a_list_has_a_value_on_each_line(project, start, end):
    (project / "list.txt").write_bytes(f"{start}a, b{end}#fff{end}".encode())
    assert values_of("@list.txt") == ["a, b", "#fff"]


@pytest.mark.parametrize(
    ("typed", "problem"),
    [
        ("1-5", r"Write 1\.\.5 for a range"),
        ("5..1", "holds no number"),
        ("0.1..0.5", "whole numbers"),
        ("1...5", "two dots"),
        ("1..999999999999", "more than 10,000"),
        ("*.png", "matches nothing"),
        ("s3://bucket/*.csv", "only files on this machine"),
        ("", "has no values"),
        ("@absent.txt", "can't be read"),
        ("@utf-16.txt", "Save it as UTF-8"),
    ],
)
def test_values_that_are_refused(project, typed, problem):
    (project / "utf-16.txt").write_text("a\nb", "utf-16")
    with pytest.raises(FarmError, match=problem):
        values_of(typed)


def test_a_misspelt_placeholder_is_refused_and_code_is_left_alone():
    with pytest.raises(FarmError, match=r"\{sede\} stands for nothing. Did you mean \{seed\}"):
        plan("t.py", args=["--seed={sede}"], each={"seed": "1..2"})
    with pytest.raises(FarmError, match=r"Did you mean \{data.train\}"):
        plan("t.py", args=["{data.trian}"], data={"train": "one"})
    words = ["python", "-c", "print(f'{x}')", "{{epoch}}.ckpt"]
    assert plan(command=words, each={"n": "1,2"}).plan.spec.command[2:] == [
        words[2],
        "{epoch}.ckpt",
    ]
    assert plan("t.py", args=["{epoch}"]).plan.spec.command[-1] == "{epoch}"


def test_a_resume_keeps_them_by_name_with_no_absolute_path(project):
    (project / "list.txt").write_text("a\nb")
    first = plan("t.py", each={"x": "@list.txt", "n": "1..2"}, data={"a": "one", "b": "in"})
    assert str(project) not in json.dumps(first.plan.stored)
    (project / "list.txt").unlink()
    second = plan(after=first, each={"n": "1..3"}, data={"b": "date=1"}).plan
    assert (second.trials, second.spec.named_data) == (
        6,
        {"a": project / "one", "b": project / "date=1"},
    )


@pytest.mark.long
def test_each_input_is_its_placeholder_and_a_change_to_one_is_seen(project, laptop):
    def run(*more):
        sources = ("--data", "a=one", "--data", "b=one/x", "--data", "date=1", "--each", "n=1,2")
        command = ("--", "cat", "{data.a}/x", "{data.b}", "{data}/x", "one/x")
        return laptop.cuda_farm("run", "--local", *sources, *more, *command, cwd=project)

    assert "[trial-002] 1121" in run("--output", "../out", "--env", "N={n}")
    (project / "date=1/x").write_text("3")
    (project / "one/x").write_text("4")
    output = run("--resume", "../out")
    assert "the data a, the data b" in output
    assert "[trial-002] 4434" in output


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("run t.py --data one --data in", "--data is given twice. Name each"),
        ("run t.py --data a=one --data a=in", "--data a: given twice"),
        ("run t.py --env A=1 --env A=2", "--env A: given twice"),
        ("run t.py --gpus 1 --gpus=2", "--gpus takes one value, and is given 2"),
        ("show x --minimize a --minimize b", "--minimize takes one value"),
        ("machine list --region a --region b", "--region takes one value"),
    ],
)
def test_what_takes_one_value_is_refused_two(project, laptop, words, problem):
    status = 2 if "takes" in problem else 1
    words = [*words.split(), *["--local"] * words.startswith("run")]
    assert problem in laptop.cuda_farm(*words, cwd=project, expect=status)


SWEEP = [f"trials/trial-00{n}/{name}" for n in (1, 2) for name in ("model.pt", "best/weights")]


@pytest.mark.parametrize(
    ("typed", "names", "place"),
    [
        ("best/model.pt", SWEEP, "trials/trial-002/model.pt"),
        ("best", SWEEP, "trials/trial-002"),
        ("best/weights", SWEEP, "trials/trial-002/best/weights"),
        (
            "best/model.pt",
            ["trials/main/best/model.pt", "trials/main/model.pt"],
            "trials/main/best/model.pt",
        ),
    ],
)
def test_best_is_the_best_trial(typed, names, place):
    assert place_in_output(typed, names, lambda: {"best": "trial-002"}, source="") == place


def test_unranked_trials_have_no_best():
    with pytest.raises(FarmError, match="no metric ranks its trials"):
        place_in_output("best/model.pt", SWEEP, lambda: {"best": None}, source="")
