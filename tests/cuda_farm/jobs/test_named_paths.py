"""Which of the files, folders and variables at home reach a job, and how."""

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.core.layout import EMPTY_FOLDER_MARK, OUTSIDE
from cuda_farm.jobs.planning.uploads import code_folder, named_routes
from cuda_farm.jobs.start import confirm_size, confirmation
from tests.made_up_secrets import HUGGING_FACE
from tests.plans import plan
from tests.projects import commit, write_files


@pytest.fixture
def project(here, monkeypatch):
    monkeypatch.setenv("HOME", str(write_files(here.with_name("home"), {"d/h.txt": "x"})))
    write_files(here.with_name("far"), {"a.txt": "x", "deep/b.txt": "x", ".env": "KEY=x"})
    ignored = dict.fromkeys(("data/a.txt", "data/b.txt", "wandb/run/x", ".env"), "x")
    commit(here, {"t.py": "", ".gitignore": "data\nwandb\nout\n.env"} | ignored)
    return here


def added(planned, folder):
    """What is sent besides the tracked files, with an outside path by its own name."""
    copy = planned.sent_into(folder / "sent")
    paths = (p.relative_to(copy) for p in copy.rglob("*") if p.is_file() and ".git" not in p.parts)
    names = {"/".join(p.parts[2:] if p.parts[0] == OUTSIDE else p.parts) for p in paths}
    return {n for n in names - {"t.py", ".gitignore"} if not n.endswith(EMPTY_FOLDER_MARK)}


def routes(planned):
    return {r.named.path.name: r.in_place for r in planned.plan.inputs.routes if r.named.texts}


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"args": ["--data", "data"]}, "data/a.txt data/b.txt"),
        ({"args": ["--files=data/a.txt,FAR/a.txt"]}, "data/a.txt a.txt"),
        ({"args": ["+files=[data/a.txt, 'data/b.txt']"]}, "data/a.txt data/b.txt"),
        ({"args": ["data/a*"]}, "data/a.txt"),
        ({"args": ["FAR/deep/*.txt"]}, "deep/b.txt"),
        ({"args": ["FAR/"]}, "far/a.txt far/deep/b.txt"),
        ({"args": ["FAR"], "exclude": ["b.txt"]}, "far/a.txt"),
        ({"args": ["--data=~/d"]}, "d/h.txt"),
        ({"args": ["HERE/data/b.txt"]}, "data/b.txt"),
        ({"args": ["--env-file", ".env"]}, ".env"),
        ({"env": {"DATA": "data/a.txt", "SCRATCH": "FAR"}}, "data/a.txt"),
        ({"on_resume": ["--init", "data/a.txt"]}, "data/a.txt"),
        ({"args": ["data"], "exclude": ["data"]}, ""),
        ({"args": ["--report_to", "wandb", ".", "HERE", "/", "/tmp", "~", "/dev/null"]}, ""),
        ({"args": [".e*", "--route", "/api/v1", "/usr/bin/env", "s3://b/data", "x" * 999]}, ""),
        ({"args": ["--cache_dir", "FAR"]}, ""),
    ],
)
def test_what_a_job_names_is_sent(project, tmp_path, keywords, expected):
    def filled(text):
        return text.replace("FAR", str(project.with_name("far"))).replace("HERE", str(project))

    keywords = {
        name: {n: filled(v) for n, v in each.items()} if name == "env" else list(map(filled, each))
        for name, each in keywords.items()
    }
    assert added(plan("t.py", **keywords), tmp_path) == set(expected.split())


def test_so_is_what_a_sweep_or_a_shell_line_names(project, tmp_path):
    write_files(tmp_path, {"s.yaml": "grid: {file: [data/a.txt, none]}"})
    line = 'cat $HOME/d/h.txt|python t.py "$@">"out put.txt"'
    planned = plan(command=[line], parameters={"SweepFile": tmp_path / "s.yaml"})
    assert added(planned, tmp_path) == {"data/a.txt", "h.txt"}


@pytest.mark.parametrize("is_absolute", [True, False])
def test_a_script_outside_the_project_brings_its_neighbours(project, tmp_path, is_absolute):
    script = write_files(project.with_name("lib"), {"run.py": "", "helper.py": ""}) / "run.py"
    planned = plan(command=["python", str(script) if is_absolute else "../lib/run.py"])
    assert {"lib/run.py", "lib/helper.py"} <= added(planned, tmp_path)


def test_the_question_about_size_counts_named_files(project, monkeypatch):
    write_files(project.with_name("far"), {"big.bin": "x" * 5000})
    monkeypatch.setattr("cuda_farm.jobs.start.ASK_ABOVE_BYTES", 1000)
    made = plan("t.py", args=[str(project.with_name("far"))]).plan
    with pytest.raises(FarmError, match=r"Most of it is \S+/far \(4.9 KiB\)"):
        confirm_size(made.upload.code, confirmation(False), made.inputs.routes)


def test_a_host_that_has_a_large_path_uses_it_in_place(project, tmp_path, monkeypatch):
    far = project.with_name("far")
    words = ["--data", str(far), "--output_dir", str(project.with_name("new")), "/mnt/lab/scans"]
    small = plan("t.py", args=words, are_own=True)
    assert routes(small) == {"far": "if same", "new": "if there", "scans": "if there"}

    write_files(far, {"big.bin": "x" * 5000})
    monkeypatch.setattr(code_folder, "ASK_ABOVE_BYTES", 1000)
    declined = plan("t.py", args=words, are_own=True)
    assert "needn't be sent if your machines have it" in declined.said
    assert (routes(declined)["far"], added(declined, tmp_path)) == ("always", set())
    assert routes(plan("t.py", args=words, are_own=True, agrees=True))["far"] == "if same"
    assert routes(plan("t.py", args=words, are_own=True, include=[str(far)]))["far"] == "if same"
    assert routes(plan("t.py", args=words))["far"] == "never"


def test_a_local_run_copies_no_large_input(project, tmp_path, monkeypatch):
    monkeypatch.setattr(named_routes, "LOCAL_COPY_FILES", 1)
    planned = plan("t.py", args=["data", "data/a.txt"], is_local=True)
    assert "Used in place: data." in planned.said
    assert added(planned, tmp_path) == set()


def test_folders_exist_there_unless_an_empty_one_would_mislead(project, tmp_path):
    inner = ("plots/train/a.png", "checkpoint-500/a", "2026-01-02/a", "lab.egg-info/PKG-INFO")
    write_files(project, {f"out/{name}": "" for name in inner} | {"keys/id_rsa": "x"})
    write_files(project, {"env/pyvenv.cfg": "", "only/w.pt": ""})
    copy = plan("t.py", exclude=["*.pt"]).sent_into(tmp_path / "sent")
    folders = {str(p.parent.relative_to(copy)) for p in copy.rglob(EMPTY_FOLDER_MARK)}
    assert {name for name in folders if not name.startswith((".", "wandb"))} == {
        *("data", "keys", "only", "out", "out/plots", "out/plots/train")
    }


READS = {
    "t.py": "import os; os.environ['A']; os.getenv('HOME'); os.environ.get(\"NOT_SET\")",
    "lib/u.py": "from os import environ; import os\nif 'B' in os.environ: environ.get('HF_TOKEN')",
    "run.sh": 'echo "${C:-none}" $PATH',
    "conf.yaml": "root: ${oc.env:D}",
}


@pytest.fixture
def shell(project, monkeypatch):
    write_files(project, READS)
    for name in ("A", "B", "C", "D", "UNREAD"):
        monkeypatch.setenv(name, name.lower())
    monkeypatch.setenv("HF_TOKEN", "a-long-made-up-value")


def test_the_farm_gets_the_variables_that_the_code_reads_if_the_user_agrees(shell):
    planned = plan("t.py", env={"A": "typed"}, agrees=True)
    assert planned["Variables"] == "A=typed B=b C=c D=d"
    assert "--secret HF_TOKEN=NAME" in planned.said
    assert "made-up" not in planned.said + str(planned.plan.stored)

    declined = plan("t.py")
    assert declined["Variables"] == ""
    assert '--env A="$A" --env B="$B"' in declined.said


def test_a_local_run_records_them_and_a_resume_takes_the_shells_again(shell, monkeypatch):
    first = plan("t.py", env={"A": "typed"}, is_local=True)
    assert first.plan.stored["settings"]["variables"]["B"] == "b"
    monkeypatch.setenv("B", "new")
    monkeypatch.delenv("C")
    assert plan(after=first, is_local=True)["Variables"] == "A=typed B=new C=c D=d"
    assert "B=typed" in plan(after=first, env={"B": "typed"}, is_local=True)["Variables"]


def test_a_file_with_a_token_travels_only_if_it_is_named_itself(project, tmp_path):
    write_files(project, {"data/c.yaml": f"token: {HUGGING_FACE}"})
    with pytest.raises(FarmError, match=r"data/c.yaml, line 1.*\n.*--include data/c.yaml"):
        plan("t.py", args=["data"])
    assert "data/c.yaml" in added(plan("t.py", args=["data"], include=["data/c.yaml"]), tmp_path)
    (project / "data/c.yaml").rename(project / "c.yaml")
    assert "c.yaml" in plan("t.py", args=["--config", "c.yaml"]).files


def test_an_excluded_output_is_left_as_it_was_typed(project):
    new = str(project.with_name("new"))
    planned = plan("t.py", args=["--out", new], exclude=[new], is_local=True)
    assert [each.has_place for each in planned.plan.inputs.routes if each.named.outside] == [False]
    assert "matches nothing" not in planned.said


def test_a_glob_with_many_matches_names_their_folder(project):
    write_files(project, {f"data/{number}.jpg": "" for number in range(1001)})
    planned = plan("t.py", args=["data/**/*.jpg"])
    assert [route.named.path.name for route in planned.plan.inputs.routes] == ["data", "t.py"]
