"""A command that is pasted into a job file with backslashes at its lines' ends."""

import shlex

import pytest

from tests.plans import plan

FORMS = {
    "plain": "START \\\n    --lr 1e-4 \\\n      --to a\\ b",
    "literal": "|\n    START \\\n    --lr 1e-4 \\\n      --to a\\ b\n",
    "folded": ">-  # a comment\n    START \\\n    --lr 1e-4 \\\n      --to a\\ b\n",
    "single quotes": "'START \\\n    --lr 1e-4\\\n      --to a\\ b'",
    "double quotes": '"START \\\n    --lr 1e-4 \\\\\n      --to a\\\\ b"',
    "spaces after it": "START \\ \n    --lr 1e-4 \\  \n    --to a\\ b",
    "Windows": "|\r\n    START \\\r\n    --lr 1e-4 \\ \r\n    --to a\\ b\r\n",
    "carriage returns alone": "START \\\r    --lr 1e-4 \\\r    --to a\\ b\r",
}
WORDS = ["--lr", "1e-4", "--to", "a b"]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    ("before", "start", "parameter"),
    [
        ("command:", "python t.py", "Command"),
        ("run: t.py\nargs:", "-v", "Command"),
        ("run: t.py\non_resume:", "-v", "OnResume"),
        ("run: run_script\nparameters:\n  CodeDir: .\n  Command:", "python t.py", "Command"),
    ],
)
def test_the_program_gets_the_words_that_a_shell_would_give(here, form, before, start, parameter):
    (here / "t.py").touch()
    (here / "job.yaml").write_bytes(f"{before} {form.replace('START', start)}".encode())
    assert shlex.split(plan("job.yaml")[parameter])[-5:] == [start.split()[-1], *WORDS]


def test_a_variable_is_joined_too_and_other_backslashes_stay(here):
    (here / "t.py").touch()
    (here / "job.yaml").write_text(
        "run: t.py\nargs: |\n  'a\\\n  b' \"c\\\n  d\"\nenv:\n  A: -x \\\n    -y\n  B: C:\\runs\\\n"
    )
    planned = plan("job.yaml")
    assert planned.plan.spec.variables == {"A": "-x -y", "B": "C:\\runs\\"}
    assert shlex.split(planned["Command"])[2:] == ["a\\\nb", "cd"]
