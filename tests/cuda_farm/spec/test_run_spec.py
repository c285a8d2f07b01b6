"""RunSpec, and what is made from its fields."""

import inspect
import json
import os
import shutil
import subprocess
import sys

import pytest

import cuda_farm
from cuda_farm.spec.run_spec import PARAMETERS, RunSpec
from tests.projects import write_files
from tests.rehearsal.workstation import REPOSITORY

NEW_FIELD = """\
    warm_minutes: Annotated[
        float,
        kinds.Amount("minutes, such as 30"),
        Option("N", "Warm up for so long."),
        Parameter("WarmMinutes", "Warms up.", "Program: Warm up"),
        Trait.CHANGES_RESULT,
        Trait.SHOWN,
    ] = 0

"""
USES_IT = """\
import inspect, json, re
import cuda_farm
from cuda_farm.project.generate import generate
from cuda_farm.project.locations import shipped_project
from cuda_farm.report.origin import origin_of
from cuda_farm.spec.run_spec import RunSpec
from tests.manual.reference import reference
from tests.plans import plan

generate(shipped_project())
first = plan("job.yaml")
(step, *_) = first.plan.bundle.document["steps"]
on_worker = RunSpec.from_parameters(first.plan.values)
print(json.dumps({
    "keyword": "warm_minutes" in inspect.signature(cuda_farm.Local().run).parameters,
    "reference": re.findall(".*--warm.*", reference()),
    "passed": "WarmMinutes={{Param.WarmMinutes}}" in step["script"]["actions"]["onRun"]["args"],
    "on worker": on_worker.warm_minutes,
    "resumed": plan(after=first)["WarmMinutes"],
    "replaced": plan(after=first, warm_minutes=7)["WarmMinutes"],
    "shown": origin_of(on_worker, {}, None)["settings"],
    "values": {name: first[name] for name in ("Command", "CondaPackages")},
    "keys": [on_worker.work_key(), on_worker.without("warm_minutes").work_key()],
}))
"""


def test_a_new_option_is_one_field(tmp_path):
    copy = tmp_path / "checkout"
    clutter = shutil.ignore_patterns("*.pyz", "*.xz")
    for name in ("cuda_farm", "job_bundles/run_script", "tests/manual"):
        shutil.copytree(REPOSITORY / name, copy / name, ignore=clutter)
    for name in ("app.py", "tests/__init__.py", "tests/plans.py"):
        shutil.copy(REPOSITORY / name, copy / name)
    model = copy / "cuda_farm/spec/run_spec.py"
    model.write_text(model.read_text().replace("    def __init__", f"{NEW_FIELD}    def __init__"))
    project = write_files(tmp_path / "p", {"t.py": "", "job.yaml": "run: t.py\nwarm-minutes: 5"})

    command, env = [sys.executable, "-c", USES_IT], os.environ | {"PYTHONPATH": str(copy)}
    found = json.loads(subprocess.check_output(command, cwd=project, env=env))
    with_it, without_it = found.pop("keys")
    assert with_it != without_it == RunSpec.from_parameters(found.pop("values")).work_key()
    assert found == {
        "keyword": True,
        "reference": [
            "| `--warm-minutes N` | `WarmMinutes` | Warm up for so long. |",
        ],
        "passed": True,
        "on worker": 5,
        "resumed": 5,
        "replaced": 7,
        "shown": {"WarmMinutes": "5.0"},
    }


def test_the_keywords_of_run_are_those_that_were_released():
    released = """what args module command parameters output resume replace_args on_resume retries
        workers max_hours env secrets gpus gpu_memory fleet nodes name metrics image extra data
        include exclude workdir local detach yes verbose show on_event"""
    assert set(released.split()) <= set(inspect.signature(cuda_farm.Local().run).parameters)
    with pytest.raises(TypeError, match="unexpected keyword argument 'gpu'"):
        cuda_farm.Local().run("t.py", gpu=1)


def test_the_key_of_a_released_run_is_unchanged():
    """The stamp is that of the sweep which d348f9a stored."""
    values = {"Command": "python train.py --epochs 3", "Variables": "NOTE=kept", "MaxHours": 2}
    assert RunSpec.from_parameters(values).command_key() == "64d2db7c558640a4"
    assert RunSpec.from_parameters(values | {"Ranks": 2}).command_key() != "64d2db7c558640a4"


def test_a_parameters_default_means_what_its_fields_does():
    """A task reads a field's own default, where its bundle doesn't have the parameter."""
    for name, field in PARAMETERS.items():
        if field.parameter.default is None:
            value = field.kind.from_text(str(field.definition()["default"]), name)
            assert value == field.default or not (value or field.default), name
