"""Secrets among a run's variables and arguments."""

import json

import pytest
from click.testing import CliRunner

import cuda_farm
from cuda_farm.cli import main
from cuda_farm.core.errors import FarmError
from cuda_farm.farm.error_translation import as_farm_errors
from tests.made_up_secrets import HUGGING_FACE, OPENAI, PASSWORD, WANDB
from tests.plans import plan
from tests.projects import OFFLINE, write_files

# It shows that it has them, prints them as programs do, and fails with them in its last words.
TELLS = """
    import os, pathlib, sys
    got = " ".join([*sys.argv[1:], os.environ["HF_TOKEN"], os.environ.get("DB", "")])
    pathlib.Path(os.environ["GOT"]).write_text(got)
    assert not any("SECRETS" in name for name in os.environ)
    sys.exit("ValueError: " + got)
"""


@pytest.fixture(autouse=True)
def project(here, tmp_path, monkeypatch):
    write_files(here, {"t.py": TELLS})
    for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "own"))
    monkeypatch.setenv("GOT", str(tmp_path / "got"))
    for name in ("HF_TOKEN", "API_KEY", "DB"):
        monkeypatch.delenv(name, raising=False)


def files_holding(folder, *secrets):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [p.name for p in files if any(secret.encode() in p.read_bytes() for secret in secrets)]


@pytest.mark.long
def test_they_reach_a_local_program_and_nothing_else_also_after_a_resume(tmp_path, monkeypatch):
    address, events = f"postgres://me:{PASSWORD}@db/runs", []
    arguments = ["--api-key", OPENAI, f"log.wandb_key={WANDB}", "--eos_token", "</s>"]
    env = {"HF_TOKEN": HUGGING_FACE, "DB": address}
    local, secrets = cuda_farm.Local(), (OPENAI, WANDB, HUGGING_FACE, PASSWORD)
    first = local.run("t.py", arguments, env=env, output="out", on_event=events.append).wait()
    assert (tmp_path / "got").read_text() == " ".join([*arguments, *env.values()])
    assert "--api-key [secret] log.wandb_key=[secret] --eos_token </s>" in first.reason
    assert files_holding(tmp_path, *secrets) == ["got"]

    with pytest.raises(FarmError, match=r"HF_TOKEN wasn't stored. Add --env HF_TOKEN=VALUE, or"):
        local.run(resume="out")
    for name, value in (env | {"WANDB_KEY": WANDB, "LOG_WANDB_KEY": WANDB}).items():
        monkeypatch.setenv(name, value)
    local.run(None, ["--api-key", "another-key"], resume="out", on_event=events.append).wait()
    arguments[1] = "another-key"
    assert (tmp_path / "got").read_text() == " ".join([*arguments, *env.values()])
    assert files_holding(tmp_path, *secrets, "another-key") == ["got"]
    assert not [secret for secret in secrets if secret in repr(events)]


@pytest.mark.long
@pytest.mark.parametrize(
    "how",
    [
        {"command": ["HF_TOKEN={1}", "python", "t.py", "--password={0}"]},
        {"command": ["HF_TOKEN={1} python t.py --password='{0}' | cat"]},
        {"what": "job.yaml"},
    ],
)
def test_other_ways_to_type_them(here, tmp_path, how):
    job = {"run": "t.py", "args": [f"--password={PASSWORD}"], "env": {"HF_TOKEN": HUGGING_FACE}}
    write_files(here, {"job.yaml": json.dumps(job)} if "what" in how else {})
    words = [word.format(PASSWORD, HUGGING_FACE) for word in how.get("command", [])]
    cuda_farm.Local().run(**how | {"command": words}).wait()
    assert (tmp_path / "got").read_text() == f"--password={PASSWORD} {HUGGING_FACE} "
    assert {*files_holding(tmp_path, PASSWORD, HUGGING_FACE)} <= {"got", "job.yaml"}


@pytest.mark.long
def test_a_notebook_gets_one_and_does_not_keep_it(here, tmp_path):
    secret = f'{PASSWORD}"é\\'
    cells = [
        "password = ''",
        "import os; print(password); open(os.environ['GOT'], 'w').write(password)",
    ]
    common = {"cell_type": "code", "outputs": [], "execution_count": None}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}}
    notebook["cells"] = [
        common | {"source": source, "metadata": {"tags": tags}}
        for source, tags in zip(cells, (["parameters"], []), strict=True)
    ]
    (here / "n.ipynb").write_text(json.dumps(notebook))
    assert cuda_farm.Local().run("n.ipynb", ["--password", secret], env=OFFLINE).wait().succeeded
    assert (tmp_path / "got").read_text() == secret
    assert files_holding(tmp_path, PASSWORD) == ["got"]


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ({"env": {"HF_TOKEN": HUGGING_FACE}}, "pass --secret HF_TOKEN=hf-token."),
        ({"args": ["--api-key", OPENAI]}, "--api-key {secret.API_KEY}, and pass --secret API_KEY="),
        ({"args": [f"--db=mysql://me:{PASSWORD}@db"]}, "--db=mysql://me:{secret.DB_SECRET}@db"),
        ({"args": ["--api-key", "{secret.KEY}"]}, "has no value. Pass --secret KEY=key."),
        ({"secrets": {"HF_TOKEN": HUGGING_FACE}}, "looks like the secret itself"),
    ],
)
def test_the_farm_refuses_them_with_the_fix(given, fix):
    with pytest.raises(FarmError) as caught, as_farm_errors():
        plan("t.py", **given)
    assert fix in str(caught.value)
    assert not [each for each in (HUGGING_FACE, OPENAI, PASSWORD) if each in str(caught.value)]


def test_a_local_run_goes_on_to_the_farm_with_secret():
    first = plan("t.py", args=["--key", OPENAI], env={"HF_TOKEN": HUGGING_FACE}, is_local=True)
    with pytest.raises(FarmError, match="Pass --secret HF_TOKEN=hf-token"):
        plan(after=first)
    second = plan(after=first, secrets={"HF_TOKEN": "a", "KEY": "b"})
    assert second.plan.spec.work_key() == first.plan.spec.work_key()


def test_a_sweep_file_may_not_hold_one(here):
    write_files(here, {"../s.yaml": f"grid:\n  token: [{HUGGING_FACE}]"})
    with pytest.raises(FarmError, match=r"s\.yaml, line 2: holds"):
        plan("t.py", parameters={"SweepFile": "../s.yaml"}, is_local=True)


@pytest.mark.parametrize(
    "words", [["t.py", "--env", HUGGING_FACE], ["gpu_test", "--", "--password", PASSWORD]]
)
def test_an_error_does_not_repeat_them(words):
    result = CliRunner().invoke(main, ["run", "--local", *words])
    assert "[secret]" in result.output
    assert words[-1] not in result.output
