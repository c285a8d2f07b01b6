"""`run --local`, with no AWS credentials."""

import signal
import sys

import psutil
import pytest

from tests.farms import GRACEFUL, SAVES_ON_SIGTERM, after, path_parameter, step, tasks, write_bundle
from tests.rehearsal.worker.host import HERE, write_command
from tests.rehearsal.workstation import REPOSITORY, read_until

SOMEONE_ELSES = """\
specificationVersion: jobtemplate-2023-09
extensions: [FEATURE_BUNDLE_1, TASK_CHUNKING, EXPR]
name: "Frames {{Param.Frames}}"
parameterDefinitions:
- {name: Frames, type: STRING, default: 1-5}
- {name: Loud, type: BOOL, default: false}
steps:
- name: Render
  parameterSpace:
    taskParameterDefinitions:
    - name: Frame
      type: CHUNK[INT]
      range: "{{Param.Frames}}"
      chunks: {defaultTaskCount: 2, targetRuntimeSeconds: 60, rangeConstraint: CONTIGUOUS}
  bash:
    script: echo "frames {{Task.Param.Frame}} {{ 'loud' if Param.Loud else 'quiet' }}"
"""


def environment(name, enter):
    actions = {
        "onEnter": {"command": "bash", "args": ["-c", enter]},
        "onExit": {"command": "echo", "args": [f"left {name}"]},
    }
    return {"name": name, "script": {"actions": actions}}


def test_the_gpu_test_runs_here(laptop, tmp_path):
    write_command(tmp_path / "nvidia-smi", sys.executable, HERE / "nvidia_smi.py")
    env = {"PATH": f"{tmp_path}:{laptop.environment['PATH']}", "REHEARSAL_GPUS": "l4"}
    output = laptop.cuda_farm("run", "GPU-test", "--local", env=env, cwd=laptop.home)
    assert "GPU 0: NVIDIA L4 (simulated)" in output
    assert output.endswith("Succeeded.\n")


def test_steps_run_in_order_inside_their_environments(laptop):
    bundle = write_bundle(
        laptop.home / "b",
        step("Last", 'cat "$1"/*', "{{Param.Out}}", dependencies=after("First")),
        step(
            "First",
            'echo "$GREETING $2" > "$1/$2"',
            "{{Param.Out}}",
            "{{Task.Param.N}}",
            parameterSpace=tasks(2),
            stepEnvironments=[environment("inner", "echo openjd_env: GREETING=hello")],
        ),
        parameters=[path_parameter("Out", "OUT")],
        jobEnvironments=[environment("outer", "echo entered")],
    )
    output = laptop.cuda_farm("run", bundle, "--local", "--output", "été", "-p", "CondaPackages=x")
    story = ["entered", "left inner", "hello 1", "hello 2", "left outer"]
    assert [line for line in output.splitlines() if line in story] == story
    assert "[First] 100%, succeeded, 2 of 2 tasks" in output
    assert f"Outputs: {laptop.project / 'été'} (2 files)" in output
    assert "doesn't install x" in output


def test_a_bundle_with_extensions_runs_however_it_was_saved(laptop):
    (laptop.project / "template.yaml").write_bytes(
        SOMEONE_ELSES.replace("\n", "\r\n").encode("utf-8-sig")
    )
    (laptop.project / "parameter_values.yaml").write_text(
        "parameterValues: [{name: RezPackages, value: maya}, {name: 'deadline:priority', value: 9}]"
    )
    output = laptop.cuda_farm("run", "template.yaml", "--local", "-p", "Loud=true")
    lines = [line for line in output.splitlines() if line.startswith("frames")]
    assert lines == ["frames 1-2 loud", "frames 3-4 loud", "frames 5-5 loud"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"action": {"args": ["-c", "exit 3"]}}, "A task of Bad failed with exit code 3."),
        ({"action": {"timeout": 1}}, "it ran past its timeout."),
        ({"action": {"command": "absent-program"}}, "A task of Bad failed with exit code 127."),
        (
            {"stepEnvironments": [environment("broken", "exit 4")]},
            "The environment broken failed with exit code 4.",
        ),
    ],
)
def test_a_failure_stops_the_job_and_still_leaves_its_environments(laptop, fields, reason):
    bundle = write_bundle(
        laptop.home / "b",
        step("Bad", "sleep 60", **fields),
        step("Never", "echo ran", dependencies=after("Bad")),
        jobEnvironments=[environment("outer", "true")],
    )
    lines = laptop.cuda_farm("run", bundle, "--local", expect=1).splitlines()
    assert lines[-2].endswith(reason)
    assert "left outer" in lines
    assert "ran" not in lines


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_lets_the_task_save_and_leaves_no_process(laptop, number):
    bundle = write_bundle(laptop.home / "b", step("Long", SAVES_ON_SIGTERM, action=GRACEFUL))
    with laptop.start("cuda-farm", "run", bundle, "--local") as process:
        read_until(process, "started")
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        output, _ = process.communicate(timeout=30)
    assert "\nsaved\n" in output
    assert (process.returncode, output.splitlines()[-1]) == (1, "Cancelled.")
    assert children
    assert [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE] == []


def test_a_closed_pipe_cancels_the_job_properly(laptop, tmp_path):
    script = "trap 'touch \"$1\"; exit' TERM; while :; do echo tick; sleep 0.2; done"
    bundle = write_bundle(
        laptop.home / "b", step("Chat", script, str(tmp_path / "saved"), action=GRACEFUL)
    )
    with laptop.start("cuda-farm", "run", bundle, "--local") as process:
        read_until(process, "tick")
        process.stdout.close()
        assert process.wait(timeout=30) == 1
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("module", "command"),
    [("pycolmap", f"{REPOSITORY}[splat]'"), ("sklearn", "-m pip install scikit-learn")],
)
def test_a_missing_library_gets_its_install_command(laptop, module, command):
    # -S hides the installed libraries.
    action = {"command": "python3", "args": ["-S", "-c", f"import {module}"]}
    bundle = write_bundle(laptop.home / "b", step("Import", "", action=action))
    assert laptop.cuda_farm("run", bundle, "--local", expect=1).endswith(f"{command}\n")
