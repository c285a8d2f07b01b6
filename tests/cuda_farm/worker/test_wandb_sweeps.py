"""Sweep files of Weights & Biases, written from its documentation."""

import json
import math
import os
import statistics
import subprocess
import sys
import tracemalloc

import pytest
import yaml

import cuda_farm
from cuda_farm.core.errors import FarmError
from cuda_farm.spec.sweep import read_sweep
from cuda_farm.spec.value_types import typed
from cuda_farm.worker.execution.wandb_agent import wandb_arguments, wandb_mode, wandb_variables
from tests.cuda_farm.worker.jobs import Job
from tests.rehearsal import offline

RANDOM = "method: random\nrun_cap: 2000\nparameters:\n  x: "
GRID = "program: train.py\nmethod: grid\nparameters: {x: {values: [1, 2]}}\n"
TRICKY = (
    "['3.10', 3.10, '1234e56', 'true', no, On, TRue, 010, 0x1F, 1_000, 1:30, .inf, ~, {a: '1'}]"
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "sweep.yaml").write_text(text)
        return read_sweep(tmp_path / "sweep.yaml")

    return read


@pytest.mark.long
def test_a_grid_of_wide_ranges_makes_only_the_values_that_it_reaches(read):
    wide = "".join(f"  p{n}: {{min: 0, max: 1000000000}}\n" for n in range(200))
    grid = f"method: grid\nparameters:\n{wide}  last: {{values: [a, b]}}\n"
    tracemalloc.start()
    try:
        with pytest.raises(FarmError, match="far too many"):
            read(grid)
        trials = read(f"{grid}run_cap: 5").trials
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    assert [t.values["p199"] + t.values["last"] for t in trials] == ["0a", "0b", "1a", "1b", "2a"]


@pytest.mark.parametrize(
    ("given", "low", "median", "high"),
    [
        ("{min: 1, max: 5}", 1, 3, 5),
        ("{min: 0.0, max: 1}", 0, 0.5, 1),
        ("{distribution: log_uniform, min: -4, max: 0}", math.exp(-4), math.exp(-2), 1),
        ("{distribution: log_uniform_values, min: 1e-4, max: 1}", 1e-4, 1e-2, 1),
        ("{distribution: inv_log_uniform, min: 0, max: 2}", math.exp(-2), math.exp(-1), 1),
        ("{distribution: inv_log_uniform_values, min: 1, max: 100}", 1, 10, 100),
        ("{distribution: q_uniform, min: 0, max: 1, q: 0.1}", 0, 0.5, 1),
        ("{distribution: q_log_uniform_values, min: 16, max: 256, q: 8}", 16, 64, 256),
        ("{distribution: q_log_uniform, min: 0, max: 4}", 1, 7, 55),
        ("{distribution: normal, mu: 100, sigma: 10}", 50, 100, 150),
        ("{distribution: q_normal, mu: 10}", 5, 10, 15),
        ("{distribution: log_normal, mu: 2, sigma: 0.1}", 4, math.exp(2), 13),
        ("{values: [1, 2, 3], probabilities: [0.1, 0.2, 0.7]}", 1, 3, 3),
        ("{distribution: constant, value: 7}", 7, 7, 7),
    ],
)
def test_each_distribution_is_as_documented(read, given, low, median, high):
    texts = [trial.values["x"] for trial in read(RANDOM + given).trials]
    drawn = list(map(float, texts))
    assert low <= min(drawn) <= max(drawn) <= high
    assert statistics.median(drawn) == pytest.approx(median, rel=0.25)
    if "q: 0.1" in given:
        assert len(set(texts)) == 11 > max(map(len, texts))
    elif "q_" in given and "q:" not in given:
        assert all(text.endswith(".0") for text in texts)
    elif "q_" in given or given == "{min: 1, max: 5}":
        assert all(map(str.isdigit, texts))


def test_a_grid_covers_whole_ranges_up_to_its_cap(read):
    text = (
        "Method: GRID\nparameters:\n  a: {min: 1, max: 2}\n"
        "  b: {distribution: q_uniform, min: 0.1, max: 0.35, q: 0.1}\n"
    )
    assert [tuple(trial.values.values()) for trial in read(text).trials] == [
        (a, b) for a in "12" for b in ("0.1", "0.2", "0.3")
    ]
    assert len(read(text + "run_cap: 4").trials) == 4
    huge = "".join(f"  c{n}: {{min: 1, max: 1000000000}}\n" for n in range(20))
    assert len(read(text + huge + "run_cap: 4").trials) == 4


def test_bayes_and_hyperband_say_what_they_are_here(read):
    text = RANDOM.replace("random", "bayes") + "{min: 0, max: 1}\nmetric: {name: loss}\n"
    sweep = read(text + "early_terminate: {type: hyperband, min_iter: 2, eta: 2}")
    assert (sweep.metric, sweep.goal, list(sweep.adaptive)) == ("loss", "minimize", ["x"])
    assert sweep.early_stop.rungs[:3] == [2, 4, 8]
    assert "TPE" in sweep.notes[0]
    assert "After 2, 4, 8, 16 and so on reports" in sweep.notes[1]
    assert read(
        text + "early_terminate: {type: hyperband, max_iter: 27, s: 2}"
    ).early_stop.rungs == [3, 9]


@pytest.mark.parametrize(
    ("macro", "words"),
    [
        ("args", ["--lr=0.001", "--on=True", "--off=False", "--opt={'beta': 0.9}"]),
        ("args_no_boolean_flags", ["--lr=0.001", "--on", "--opt={'beta': 0.9}"]),
        ("args_no_hyphens", ["lr=0.001", "on=True", "off=False", "opt={'beta': 0.9}"]),
        ("args_json", ['{"lr": 0.001, "on": true, "off": false, "opt": {"beta": 0.9}}']),
    ],
)
def test_the_commands_macros(read, tmp_path, macro, words):
    sweep = read(f"""
program: src/train.py
method: grid
parameters:
  lr: {{value: 1e-3}}
  on: {{value: true}}
  off: {{values: [False]}}
  opt: {{parameters: {{beta: {{value: 0.9}}}}}}
command:
  - ${{env}}
  - ${{interpreter}}
  - ${{program}}
  - --data=${{envvar:DATA}}/x
  - ${{{macro}}}
""")
    run, values = sweep.passing.wandb, sweep.trials[0].values
    assert (run.start, values["opt.beta"]) == (["python", "src/train.py"], "0.9")
    expanded = wandb_arguments(run, values, variables={"DATA": "/d"}, folder=tmp_path)
    assert expanded == ["--data=/d/x", *words]
    variables = wandb_variables(run, values, folder=tmp_path)
    with open(variables["WANDB_SWEEP_PARAM_PATH"]) as file:  # noqa: PTH123
        assert yaml.safe_load(file)["opt"] == {"value": {"beta": 0.9}}


def test_wandb_runs_offline_only_where_it_has_no_login(tmp_path):
    own = {"NETRC": str(tmp_path / "netrc")}
    assert wandb_mode(own) == {"WANDB_MODE": "offline"}
    assert not wandb_mode(own | {"WANDB_API_KEY": "k"})
    (tmp_path / "netrc").write_text("machine api.wandb.ai")
    assert not wandb_mode(own)


def test_values_have_the_types_that_pyyaml_gives_them(read, tmp_path):
    sweep = read(f"method: grid\nparameters: {{x: {{value: {TRICKY}}}, y: {{value: '3.10'}}}}")
    run, values = sweep.passing.wandb, json.loads(json.dumps(sweep.trials[0].values))
    words = wandb_arguments(run, values, variables={}, folder=tmp_path)
    assert words == [f"--x={yaml.safe_load(TRICKY)}", "--y=3.10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRID.replace("grid", "random"), "line 2: method: random would run for ever"),
        (GRID + "metric: {name: a, target: 0.1}", "metric.target: a sweep can't end at a value"),
        (GRID + "scheduler: {job: a}", "scheduler: names a scheduler of W&B Launch"),
        (GRID + "early_terminate: {type: envelope}", "envelope isn't a choice"),
        (GRID + "early_terminate: {type: hyperband}", "needs `min_iter`"),
        (GRID + "early_terminate: {type: hyperband, max_iter: 2, s: 1}", "has no bracket"),
        (GRID + "command: [python, '${arg}']", "has no macro arg. Did you mean args?"),
        (GRID + "command: python train.py", "must be a list"),
        (GRID.replace("values: [1, 2]", "min: 0.1, max: 1"), "a grid can't cover this range"),
        (GRID.replace("values: [1, 2]", "min: 1, max: 99999"), "the limit is 10,000"),
        (RANDOM + "{distribution: beta}", "beta isn't supported"),
        (RANDOM + "{distribution: loguniform, min: 1, max: 2}", "Did you mean log_uniform?"),
        (RANDOM + "{distribution: log_uniform, min: 1, max: 1000}", "use log_uniform_values"),
        (RANDOM + "{distribution: log_uniform_values, min: 0, max: 1}", "a number above 0"),
        (RANDOM + "{min: 2, max: 1}", "1 is below min"),
        (RANDOM + "{min: 2}", "needs `max`"),
        (RANDOM + "{min: 1, max: 9, q: 2}", "q: has no meaning for the distribution int_uniform"),
        (RANDOM + "{values: [1, 2], probabilities: [1]}", "must be 2 numbers"),
        (RANDOM + "[1, 2]", "parameters.x: must hold keys and their values"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(read, text, message):
    with pytest.raises(FarmError) as error:
        read(text)
    assert message in str(error.value)


@pytest.mark.long
def test_the_file_runs_its_own_program_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text("import sys; print('got', sys.argv[1:])")
    (project / "sweep.yaml").write_text(GRID + "name: My sweep")
    result = cuda_farm.Local().run("project/sweep.yaml", args=["--fast"], output="out").wait()
    assert "got ['--fast', '--x=2']" in (result.output / "trials/trial-002/output.log").read_text()
    assert json.loads((result.output / "summary.json").read_text())["name"] == "My sweep"
    (project / "sweep.yaml").write_text(GRID + "command: ['${program}', '${envvar:HOME}']")
    with pytest.raises(FarmError, match="Add --env HOME=VALUE"):
        cuda_farm.Local().run("project/sweep.yaml")


@pytest.fixture(scope="module")
def with_wandb(tmp_path_factory):
    """The variables of a Python that has W&B's own libraries."""
    folder = tmp_path_factory.mktemp("wandb")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}"]
    subprocess.run([*pip, "wandb==0.32.0", "sweeps==0.3.0"], check=True)
    return {"PYTHONPATH": str(folder), "WANDB_ERROR_REPORTING": "false"}


SUGGESTS = """
import json, sys, sweeps
from wandb.sdk.launch.sweeps.utils import load_sweep_config
config = load_sweep_config(sys.argv[1])
runs = sweeps.next_runs(config, [], n=config.pop("run_cap", 1000))
rows = [{name: each["value"] for name, each in run.config.items()} for run in runs if run]
print(json.dumps(rows, default=lambda value: value.item()))
"""
GRIDS = f"""
method: grid
parameters:
  a: {{values: [no, '3.10', 3.10, 3.1, '1234e56']}}
  b: {{value: {TRICKY}}}
  c: {{min: 1, max: 2}}
  d: {{distribution: q_uniform, min: 0, max: 1, q: 0.5}}
  e: {{distribution: q_uniform, min: 8, max: 24, q: 8}}
"""
DRAWS = """
method: random
run_cap: 300
parameters:
  a: {min: 0, max: 3}
  b: {min: 0.0, max: 1.0}
  c: {min: 100000, max: 999999.5}
  d: {distribution: uniform, min: 100000, max: 900000}
  e: {distribution: q_uniform, min: 0, max: 2, q: 0.5}
  f: {distribution: q_uniform, min: 0.0, max: 4.0}
  g: {distribution: q_log_uniform_values, min: 8, max: 32, q: 8}
  h: {distribution: q_normal, sigma: 0.01, q: 1.0}
  i: {distribution: q_log_normal, sigma: 0.01}
  j: {distribution: log_uniform_values, min: 100000, max: 900000}
"""


@pytest.mark.slow
@pytest.mark.parametrize("text", [GRIDS, DRAWS], ids=["grid", "random"])
def test_values_and_types_are_those_of_wandbs_own_libraries(read, tmp_path, with_wandb, text):
    ours = [typed(trial.values) for trial in read(text).trials]
    command = [*offline.namespace_prefix(), sys.executable, "-c", SUGGESTS, tmp_path / "sweep.yaml"]
    theirs = json.loads(subprocess.check_output(command, env=os.environ | with_wandb))
    if text == GRIDS:
        assert [repr(sorted(row.items())) for row in ours] == [
            repr(sorted(row.items())) for row in theirs
        ]
    for name in ours[0] if text == DRAWS else ():
        drawn = [{row[name] for row in rows} for rows in (ours, theirs)]
        types = [{type(row[name]) for row in rows} for rows in (ours, theirs)]
        assert types[0] == types[1], name
        assert drawn[0] == drawn[1] or min(map(len, drawn)) > 100, name


@pytest.mark.slow
def test_a_summary_counts_with_no_account_and_no_sweep_file_of_wandb(tmp_path, with_wandb):
    script = """
    import wandb
    wandb.login()
    run, values = wandb.init(), {"a": [0.5, 0.9, 0.6], "b": [0.5, 0.6, 0.7]}[ARGS["--m"]]
    run.define_metric("f1", summary="max")
    run.summary["f1"] = 0
    for value in values:
        run.log({"val_acc": value, "f1": value})
    run.summary["val_acc"] = max(values)
    run.summary.update({"test": {"acc": 0.25}})
    """
    job = Job(tmp_path, script, sweep="grid: {m: [b, a]}\nmaximize: val_acc", env=with_wandb)
    job.prefix = offline.namespace_prefix()
    expected = {"val_acc": 0.9, "f1": 0.6, "f1.max": 0.9, "test.acc": 0.25}
    assert (job.run().summary["best"], job.summary["metrics"]) == ("trial-002", expected)


@pytest.mark.slow
def test_a_program_that_knows_only_wandb_is_ranked(tmp_path, with_wandb):
    script = """
    import wandb
    wandb.init(config={"x": 99})
    for step in range(1500):  # which fill several of its file's blocks
        wandb.log({"val": {"loss": wandb.config.x + 1 / (step + 1)}, "n": -step, "s": "a" * step})
    wandb.finish()
    """
    job = Job(tmp_path, script, sweep=GRID + "metric: {name: val.loss}", env=with_wandb)
    job.prefix = offline.namespace_prefix()
    job.run()
    assert job.summary["metrics"] == {"val.loss": 1 + 1 / 1500, "n": -1499}
    curves = json.loads((job.output / "workers/curves/trial-002.json").read_text())["curves"]
    assert curves["n"]["steps"] == list(range(1500))
