from contextlib import nullcontext

import pytest
import yaml

from cuda_farm.core.conda import CUDA_BUILD
from cuda_farm.core.errors import FarmError
from cuda_farm.project.generate import generate
from cuda_farm.project.templates import generated_templates
from tests.plans import plan
from tests.rehearsal.workstation import REPOSITORY
from tests.release.stored import unpack

SOURCE = """\
specificationVersion: jobtemplate-2023-09
name: Mine
parameterDefinitions:
- {name: Word, type: STRING, default: hello}
- {shared: OutputDir, default: elsewhere}
- shared: [JobName, Resume, Runtime, ScriptDir]
steps:
- trials: {program: train.py, arguments: [Word]}
"""
TRAIN = """\
import sys
from cuda_farm.worker import program

def main(parameters):
    program.write_results({"length": len(parameters["Word"])}, program.Details(facts={}))

sys.exit(program.run_program(main))
"""


def write(project, source):
    scripts = project / "job_bundles/mine/scripts"
    scripts.mkdir(parents=True)
    (scripts / "train.py").write_text(TRAIN)
    (scripts.parent / "bundle.yaml").write_text(source)


def test_the_committed_templates_are_current():
    templates = generated_templates(REPOSITORY)
    assert len(templates) == 5
    for path, text in templates.items():
        assert path.read_text() == text, "Run `make generate`."
        assert not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text))


def meaning_of(parameter):
    """Less its wording. That a GPU step's PyTorch is a CUDA build was always meant."""
    default = str(parameter.get("default")).replace(CUDA_BUILD, "")
    return parameter | {"default": default, "description": "", "userInterface": ""}


def test_each_bundle_keeps_its_released_parameters_and_steps(tmp_path):
    for folder in (unpack(tmp_path) / "project/job_bundles").iterdir():
        then, now = (
            yaml.safe_load((f / "template.yaml").read_bytes())
            for f in (folder, REPOSITORY / "job_bundles" / folder.name)
        )
        kept = list(map(meaning_of, now["parameterDefinitions"]))
        assert [p for p in then["parameterDefinitions"] if meaning_of(p) not in kept] == []
        assert [step["name"] for step in now["steps"]] == [step["name"] for step in then["steps"]]


def test_a_new_bundle_is_one_source_and_one_script(laptop):
    write(laptop.project, SOURCE)
    generate(laptop.project)
    assert "Metrics: length 3\n" in laptop.cuda_farm("run", "mine", "--local", "-p", "Word=abc")


@pytest.mark.parametrize(
    ("default", "problem"),
    [("''", "needs an objective"), ("length", "write `maximize"), ("maximize length", None)],
)
def test_early_stopping_needs_the_sweeps_objective_or_the_bundles(default, problem, tmp_path):
    listed = f"- shared: SweepFile\n- {{shared: DefaultObjective, default: {default}}}\nsteps:"
    write(tmp_path, SOURCE.replace("steps:", listed))
    generate(tmp_path)
    (sweep := tmp_path / "sweep.yaml").write_text("grid: {Word: [a, b]}\nearly_stop: true")
    with pytest.raises(FarmError, match=problem) if problem else nullcontext():
        plan(str(tmp_path / "job_bundles/mine"), parameters={"SweepFile": sweep})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("JobName", "Jobname", "Did you mean JobName?"),
        ("program:", "programme:", "Did you mean program?"),
        ("steps:", "step:", "not laid out"),
        ("steps:", "- {name: A, type: INT}\n" * 50 + "steps:", "a template holds 50"),
    ],
)
def test_a_mistake_in_a_source_is_named(tmp_path, old, new, message):
    write(tmp_path, SOURCE.replace(old, new))
    with pytest.raises(FarmError, match=f"bundle.yaml: .*{message}"):
        generate(tmp_path)
