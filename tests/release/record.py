"""Records what a release stored and offered, for later ones to be tested against.

Run it with that release's own Python, from its checkout:
    .venv/bin/python PATH/TO/record.py DESTINATION
"""

import ast
import importlib
import inspect
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

# Stored runs name their own folder, so the tests need to know where they were made.
RECORDED_IN = Path("/tmp/cuda-farm-release")

SWEEP = "grid:\n  lr: [1e-3, 0.1]\nrandom:\n  seed: {int: [1, 99]}\nsamples: 1\nminimize: loss\n"
TRAIN = """\
import json, os, pathlib, sys, time
lr, state = float(sys.argv[sys.argv.index("--lr") + 1]), pathlib.Path(os.environ["CHECKPOINT_DIR"])
print("resumed" if (state / "step").exists() else "new", sys.argv[1:], os.environ["NOTE"])
if lr == 0.1 and not (state / "step").exists():
    (state / "step").write_text("7")
    time.sleep(600)
pathlib.Path(os.environ["OUTPUT_DIR"], "metrics.json").write_text(json.dumps({"loss": lr}))
"""


def cuda_farm(line):
    command = [Path(sys.executable).with_name("cuda-farm"), *line.split()]
    settings = {"XDG_CONFIG_HOME": str(RECORDED_IN / "settings")}
    subprocess.run(command, cwd=RECORDED_IN, env=os.environ | settings, check=True)


def record_runs():
    from tests.job_bundles.gsplat_pipeline.captures import write_solved

    shutil.rmtree(RECORDED_IN, ignore_errors=True)
    (RECORDED_IN / "code").mkdir(parents=True)
    (RECORDED_IN / "code/train.py").write_text(TRAIN)
    (RECORDED_IN / "code/sweep.yaml").write_text(SWEEP)
    (RECORDED_IN / "code/small.yml").write_text(
        "default: {n_steps: 64, policy_kwargs: 'dict(net_arch=[8])'}"
    )
    cuda_farm("init project")
    cuda_farm(
        "run code/train.py --local --output sweep -p SweepFile=code/sweep.yaml --env NOTE=kept "
        "--max-hours 0.002 -- --epochs 3"
    )
    cuda_farm(
        "run rl_training --local --output rl -p Timesteps=128 -p EvaluationEpisodes=1 "
        "-p Hyperparameters=code/small.yml"
    )
    solved = write_solved(RECORDED_IN / "solved")
    cuda_farm(
        "run gsplat_pipeline --local --output splat -p InputImageDir=solved -p Device=cpu "
        "-p ImageDownscaleFactor=10 -p MaxNumIterations=10 -p MaxSplats=600"
    )
    shutil.rmtree(solved)


def pack(destination):
    def without_owner(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as archive:
        archive.add(RECORDED_IN, ".", filter=without_owner)
    destination.write_bytes(content.getvalue())


def public_names(path):
    """Those that the module defines, or re-exports on purpose."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (each.id for each in ast.walk(target) if isinstance(each, ast.Name))
        elif isinstance(node, ast.ImportFrom):
            yield from (each.name for each in node.names if each.asname == each.name)


def parameters(function):
    """As in `path, *, seconds=`, where `=` marks a default."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception with no constructor of its own
        return ""
    words = []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + each.name + ("" if each.default is each.empty else "="))
    return ", ".join(words)


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith(("cuda_farm", "stacks"))


def describe(name, value):
    is_function = callable(value) and is_ours(value) and hasattr(value, "__qualname__")
    yield f"{name}({parameters(value)})" if is_function else name
    if is_function and inspect.isclass(value):
        for member, content in vars(value).items():
            if not member.startswith(("_", "model_")):
                is_method = inspect.isroutine(content) and not hasattr(content, "attrname")
                call = f"({parameters(getattr(value, member))})" if is_method else ""
                yield f"{name}.{member}{call}"


def interface():
    for path in sorted([*Path("cuda_farm").rglob("*.py"), *Path("stacks").glob("*.py")]):
        name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        module = importlib.import_module(name)
        yield name
        for member in dict.fromkeys([*public_names(path), *getattr(module, "__all__", ())]):
            if not member.startswith("_"):
                yield from describe(f"{name}:{member}", getattr(module, member))


def main(destination):
    sys.path.insert(0, "")
    from tests.templates import synthesize

    destination.mkdir(parents=True, exist_ok=True)
    (destination / "names.txt").write_text("".join(f"{line}\n" for line in interface()))
    template = synthesize()
    stack = {
        "resources": {key: value["Type"] for key, value in template["Resources"].items()},
        "outputs": list(template["Outputs"]),
    }
    (destination / "default_stack.json").write_text(json.dumps(stack, indent=1) + "\n")
    record_runs()
    pack(destination / "stored.tar.xz")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
