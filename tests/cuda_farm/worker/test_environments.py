"""Each kind of environment, built for real by uv and rattler from what `make setup` fetched."""

import json
import shutil
from pathlib import Path

import pytest

from tests.cuda_farm.worker.jobs import PRELUDE, Job
from tests.hooks import trainings
from tests.projects import OFFLINE, PYPROJECT, SCRIPTS, commit, lock, write_files, write_wheel
from tests.rehearsal.conda_tools import OTHER_PYTHON

PACKAGE = {
    "src/lab/__init__.py": "import pathlib; ROOT = pathlib.Path(__file__).parents[2]",
    "src/lab/train.py": PRELUDE
    + """
import importlib.util, lab, tiny
def main():
    (lab.ROOT / "model.txt").write_text(ARGS.get("--n", "weights"))
    has = [name for name in ("other", "psutil") if importlib.util.find_spec(name)]
    tell(tiny=tiny.VERSION, has=has, python="%d.%d" % sys.version_info[:2])
if __name__ == "__main__":
    main()
""",
}
RANKS = "from mpi4py import MPI; tell(total=MPI.COMM_WORLD.allreduce(1))"


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """With one cache, as the jobs of one worker have."""
    return OFFLINE | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}


def project(tmp_path, env, requirements, files=None, *, script="", **parameters):
    parameters.setdefault("Command", "python train.py" if script else "python -m lab.train")
    job = Job(tmp_path, script, env=env, **parameters)
    write_files(job.code, {"pyproject.toml": PYPROJECT} | PACKAGE | (files or {}))
    for name in ("tiny", "other"):
        write_wheel(job.code / "wheels", "1", name=name)
    job.parameters["Requirements"] = job.code / requirements
    return job


def delivered(job, trial="main"):
    return sorted(path.name for path in job.file("", trial).iterdir())


@pytest.mark.long
def test_a_pyproject_with_an_extra_and_the_python_that_it_asks_for(tmp_path, offline):
    files = {".python-version": f"# pinned\r\n{OTHER_PYTHON}\r\n"}
    job = project(tmp_path, offline, "pyproject.toml", files, Command="lab-train", Extras="plots")
    assert job.run().facts() == {"tiny": "1", "has": ["other"], "python": OTHER_PYTHON}, job.log
    assert delivered(job) == ["facts.json", "model.txt", "output.log"]
    assert not list(Path(offline["XDG_CACHE_HOME"]).glob("cuda-farm/environments/*"))


@pytest.mark.long
def test_a_lock_is_followed_exactly_also_by_uv_run(tmp_path, offline):
    job = project(tmp_path, offline, "uv.lock", Command="uv run --no-index python -m lab.train")
    lock(job.code)
    write_wheel(job.code / "wheels", "2")
    facts = job.run().facts()
    assert (facts["tiny"], facts["has"]) == ("1", [])
    assert delivered(job) == ["facts.json", "model.txt", "output.log"]


@pytest.mark.long
def test_trials_side_by_side_each_import_their_own_copy(tmp_path, offline):
    waits = (
        '(SHARED / ARGS["--n"]).touch(); await_file("1"); await_file("2"); import lab.train as t'
    )
    options = {"sweep": "grid: {n: [1, 2, 3]}", "CoresPerTrial": 0.5}
    job = project(tmp_path, offline, "pyproject.toml", script=f"{waits}; t.main()", **options).run()
    assert [job.file("model.txt", f"trial-00{n}").read_text() for n in "123"] == list("123")


@pytest.mark.long
def test_a_folder_of_scripts_gets_only_its_dependencies(tmp_path, offline):
    text = SCRIPTS.format("tiny")
    files = {"pyproject.toml": text, "a.py": "", "b.py": ""}
    job = project(tmp_path, offline, "pyproject.toml", files, script="import tiny; tell(ok=1)")
    shutil.rmtree(job.code / "src")
    assert job.run().facts() == {"ok": 1}


def test_poetrys_own_list_is_installed_at_its_locked_versions(tmp_path, offline):
    files = {
        "pyproject.toml": '[tool.poetry]\npackage-mode = false\ndependencies = {tiny = "^1"}',
        "poetry.lock": '[[package]]\nname = "tiny"\nversion = "1"',
    }
    env = offline | {
        "PIP_FIND_LINKS": f"{offline['PIP_FIND_LINKS']} {(tmp_path / 'wheels').as_uri()}"
    }
    job = project(
        tmp_path, env, "pyproject.toml", files, script="import tiny; tell(v=tiny.VERSION)"
    )
    for version in ("1", "1.5"):
        write_wheel(tmp_path / "wheels", version)
    assert job.run().facts() == {"v": "1"}, job.log


@pytest.mark.long
@pytest.mark.parametrize(
    "source", ["", '[[tool.poetry.source]]\nname = "PyPI"'], ids=["plain", "with sources"]
)
def test_poetrys_lock_holds_for_a_branch_and_for_a_package_listed_twice(tmp_path, offline, source):
    about = '[project]\nname = "moving"\nversion = "1"\noptional-dependencies = {x = ["other"]}'
    first = commit(origin := tmp_path / "origin", {"pyproject.toml": about, "moving.py": "N = 1"})
    commit(origin, {"moving.py": "N = 2"})
    files = {
        "pyproject.toml": f"""
            [tool.poetry]
            package-mode = false
            dependencies.tiny = "*"
            dependencies.moving = {{git = "{origin.as_uri()}", extras = ["x"]}}
        """
        + f"\n{source}",
        "poetry.lock": f"""
            [[package]]
            name = "moving"
            version = "1"
            source = {{type = "git", url = "{origin.as_uri()}", resolved_reference = "{first}"}}
            [[package]]
            name = "tiny"
            version = "1"
            markers = "python_version >= '3.9'"
            [[package]]
            name = "tiny"
            version = "2"
            markers = "python_version < '3.9'"
        """,
    }
    for name, version in (("tiny", "1"), ("tiny", "2"), ("tiny", "3"), ("other", "1")):
        write_wheel(tmp_path / "wheels", version, name=name)
    links = {"PIP_FIND_LINKS": f"{offline['PIP_FIND_LINKS']} {(tmp_path / 'wheels').as_uri()}"}
    script = "import moving, other, tiny; tell(n=moving.N, v=tiny.VERSION)"
    job = project(tmp_path, offline | links, "pyproject.toml", files, script=script).run()
    assert job.summary["status"] == "succeeded", job.log
    assert job.facts() == {"n": 1, "v": "1"}


def test_each_copy_has_its_own_place_for_uv_run(tmp_path):
    script = """
    (SHARED / ARGS["--n"]).touch(); await_file("1"); await_file("2")
    tell(place=os.environ["UV_PROJECT_ENVIRONMENT"])
    """
    job = Job(tmp_path, script, sweep="grid: {n: [1, 2]}", CoresPerTrial=0.5).run()
    assert job.facts("trial-001") != job.facts("trial-002")


@pytest.mark.long
def test_a_conda_file_with_its_pip_section_and_variables(tmp_path, offline):
    text = f"""
        name: lab
        channels: [conda-forge, defaults]
        dependencies:
          - python={OTHER_PYTHON}
          - pip:
              - --find-links wheels
              - -e .
        variables: {{MODE: fast, MINE: file}}
    """
    script = """
    import lab.train; lab.train.main()
    print(os.environ["MODE"], os.environ["MINE"], sys.prefix == os.environ["CONDA_PREFIX"])
    """
    job = project(
        tmp_path,
        offline,
        "environment.yml",
        {"environment.yml": text},
        script=script,
        Variables="MINE=env",
    )
    assert job.run().facts() == {"tiny": "1", "has": [], "python": OTHER_PYTHON}, job.log
    assert "fast env True" in job.log
    assert delivered(job) == ["facts.json", "model.txt", "output.log"]


@pytest.mark.long
def test_a_pip_file_keeps_the_jobs_packages_and_an_editable_packages_files(tmp_path, offline):
    files = {"requirements.txt": "-f wheels\n-e .\nneeds-torch"}
    job = project(tmp_path, offline, "requirements.txt", files)
    write_wheel(job.code / "wheels", "1", name="needs_torch", needs=["torch>=2"])
    assert job.run().facts()["has"] == ["psutil"], job.log
    assert "Trying pip" not in job.log
    assert delivered(job) == ["facts.json", "model.txt", "output.log"]


@pytest.mark.long
def test_a_command_of_the_jobs_packages_sees_those_of_the_pip_file(tmp_path, offline):
    files = {"requirements.txt": "-f wheels\ntiny", "test_it.py": "def test(): import tiny"}
    command = "pytest -q -p no:cacheprovider test_it.py"
    env = offline | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    job = project(tmp_path, env, "requirements.txt", files, Command=command).run()
    assert "1 passed" in job.log


@pytest.mark.long
def test_a_newer_wheel_or_a_changed_included_file_is_never_missed(tmp_path, offline):
    def version():
        job.output = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
        return job.resumed(Resume="").run().facts()["version"]

    job = project(tmp_path, offline, "r.txt", script="import tiny; tell(version=tiny.VERSION)")
    (job.code / "r.txt").write_text("-f wheels\r\n-r base.txt\r\n", "utf-16")
    (job.code / "base.txt").write_text("tiny")
    assert version() == "1"
    write_wheel(job.code / "wheels", "2")
    assert version() == "2"
    (job.code / "base.txt").write_text("tiny==1")
    assert version() == "1"


@pytest.mark.long
def test_pip_installs_what_only_it_can_read(tmp_path, offline):
    files = {"r.txt": "--find-link wheels\ntiny"}  # pip takes an option's prefix, and uv doesn't
    job = project(tmp_path, offline, "r.txt", files, script="import tiny; tell(ok=1)").run()
    assert "Trying pip" in job.log
    assert job.facts() == {"ok": 1}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "-f wheels\ntiny"),
        ("pyproject.toml", SCRIPTS.format("mpi4py")),
    ],
)
def test_mpi_works_in_a_new_environment(tmp_path, offline, name, text):
    job = project(tmp_path, offline, name, {name: text}, script=RANKS, Ranks=2)
    shutil.rmtree(job.code / "src")
    assert job.run().facts() == {"total": 2}, job.log


@pytest.mark.long
@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"pyproject.toml": PYPROJECT.replace('["tiny"]', '["tiny>5"]')}, "tiny>5"),
        ({".python-version": "3.29"}, "asks for Python ==3.29.*, which neither this host nor"),
    ],
)
def test_what_cant_be_installed_is_the_jobs_reason(tmp_path, offline, files, reason):
    assert reason in project(tmp_path, offline, "pyproject.toml", files).run().summary["reason"]


def notebook(*sources):
    cells = [
        {"cell_type": "code", "id": f"c{n}", "source": text, "outputs": [], "execution_count": None}
        | {"metadata": {} if n else {"tags": ["parameters"]}}
        for n, text in enumerate(sources)
    ]
    kernel = {"name": "my-own-kernel", "display_name": "Mine", "language": "python"}
    return json.dumps(
        {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
    )


@pytest.mark.long
def test_a_notebook_gets_its_parameters_and_comes_back_though_a_cell_fails(tmp_path, offline):
    sources = (
        "lr = 0.1\nbatch_size: int = 4",
        "import lab\nprint('lr', lr * 2, batch_size)",
        "{}['label']",
    )
    files = {"a study.ipynb": notebook(*sources, "print('never')")}
    command = "'a study.ipynb' --batch-size 8 lr=3e-4"
    job = project(tmp_path, offline, "pyproject.toml", files, Command=command).run()
    assert job.summary["reason"].endswith("KeyError: 'label' (in cell [4] of a study.ipynb)"), (
        job.log
    )
    done = json.loads(job.file("a study.ipynb").read_text())
    texts = [
        "".join(out.get("text", "")) for cell in done["cells"] for out in cell.get("outputs", [])
    ]
    assert texts == ["lr 0.0006 8\n", ""]
    assert done["metadata"]["kernelspec"]["name"] == "my-own-kernel"
    assert "lr 0.0006 8" in job.file("output.log").read_text()


@pytest.mark.long
@pytest.mark.parametrize("requirements", ["pyproject.toml", None])
def test_a_notebooks_pip_installs_into_the_jobs_own_environment(tmp_path, offline, requirements):
    cells = (
        # A pip of an environment outside the job would say so here, and change nothing.
        "import sys\nsaid = !pip --version; command -v pip\nassert 'cuda-farm/env' in said[1]\n"
        "assert 'cuda-farm/env' in sys.prefix",
        "%pip install -q -f wheels other\n!pip install -q -f wheels third",
        "import other, third\nprint('in', other.__file__, third.__file__)",
    )
    files = {"study.ipynb": notebook(*cells)}
    job = project(tmp_path, offline, "pyproject.toml", files, Command="study.ipynb")
    write_wheel(job.code / "wheels", "1", name="third")
    job.parameters["Requirements"] = job.code / requirements if requirements else ""
    assert job.run().summary["status"] == "succeeded", job.log
    [line] = [line for line in job.log.splitlines() if line.startswith("in /")]
    assert line.count(f"{offline['XDG_CACHE_HOME']}/cuda-farm/environments/") == 2


@pytest.mark.long
def test_a_notebooks_widget_bar_is_in_the_log_and_gives_its_metric(tmp_path, offline):
    cell = """from tqdm.auto import tqdm
for step in (bar := tqdm(range(4), desc="Fit <a>", mininterval=0)):
    bar.set_postfix(loss=1 / (step + 1))
print("is a widget:", hasattr(bar, "container"))"""
    files = {"study.ipynb": notebook(cell), "pyproject.toml": SCRIPTS.format('tqdm", "ipywidgets')}
    options = {"Command": "study.ipynb", "Metrics": "'loss=Fit <a>.*loss=([0-9.]+)'"}
    job = project(tmp_path, offline, "pyproject.toml", files, **options)
    shutil.rmtree(job.code / "src")
    assert job.run().summary["metrics"] == {"loss": 0.25}, job.log
    assert "\nis a widget: True\n" in job.log


@pytest.mark.long
def test_a_hooked_training_in_a_notebook_continues_in_its_cell(tmp_path, offline):
    cells = notebook("n = 1", "import toy\ntoy.fit(20)", "for _ in range(2): toy.fit(60)")
    files = {"study.ipynb": cells, "toy.py": (trainings.SCRIPTS / "toy.py").read_text()}
    job = project(tmp_path, offline, "pyproject.toml", files, Command="study.ipynb")
    first, last = trainings.interrupt(job, "SIGTERM", after_steps=90), trainings.finish(job)
    assert "Toy continues from step" in last.log
    assert last.steps() == [*range(last.steps()[0], 61)]
    assert last.steps()[0] > first.steps()[-1]


@pytest.mark.long
def test_a_command_that_replaces_the_python_path_keeps_its_hooks(tmp_path, offline):
    files = {"lib/toy.py": (trainings.SCRIPTS / "toy.py").read_text()}
    options = {"script": "import toy; toy.fit(2)", "Command": "env PYTHONPATH=lib python train.py"}
    job = project(tmp_path, offline, "pyproject.toml", files, **options)
    assert "Toy will continue after an interruption." in trainings.finish(job).log
