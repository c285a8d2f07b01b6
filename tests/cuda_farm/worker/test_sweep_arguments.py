import argparse

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from cuda_farm.spec.sweep_design import Passing
from tests.cuda_farm.worker.jobs import Job
from tests.trial_words import fill

PARSES = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--augment", action="store_true")
parser.add_argument("--bias", type=float)
tell(**vars(parser.parse_args()))
"""


@pytest.mark.parametrize("style", ["--name value", "--name=value"])
@pytest.mark.parametrize("text", ["-3.3e-05", "-1E+2", "-5.", "-.5e-3", "-1e-300", "-0.25"])
def test_argparse_takes_any_negative_number(style, text):
    parser = argparse.ArgumentParser()
    for name, count in (("--a", None), ("--b", "+"), ("--c", None)):
        parser.add_argument(name, type=float, nargs=count)
    words = fill(["--c", "{c}"], {}, {"a": text, "b": [text, "1"], "c": text}, Passing(style=style))
    number = float(text)
    assert vars(parser.parse_args(words)) == {"a": number, "b": [number, 1], "c": number}


def test_hydra_reads_each_value_as_it_was_meant():
    texts = ["a b", "x,y", "it's", "f(1)=2", "café", "", "a b\\", "s3://b/k", "${data.dir}"]
    values = {f"text{n}": text for n, text in enumerate(texts)}
    others = {"opt.lr": "-3e-4", "on": "true", "none": None, "+list": ["1", "a b"], "m": {"k": "2"}}
    words = fill([], {}, values | others, Passing(style="name=value"))
    overrides = OverridesParser.create().parse_overrides(words)
    assert [each.value() for each in overrides] == [*texts, -3e-4, True, None, [1, "a b"], {"k": 2}]
    assert fill([], {}, {"a": "1"}, Passing(style="++name=value")) == ["++a=1"]


def test_the_failure_suggests_flags_and_they_work(tmp_path):
    sweep = "grid: {augment: [true, False], bias: [-1e-5]}\n"
    job = Job(tmp_path / "without", PARSES, sweep=sweep).run()
    for row in job.trials.values():
        assert row["reason"].endswith("add `flags: [augment]` to the sweep file.")
    job = Job(tmp_path, PARSES, sweep=sweep + "flags: [--augment]").run()
    assert job.facts("trial-001") == {"augment": True, "bias": -1e-5}
    assert job.facts("trial-002") == {"augment": False, "bias": -1e-5}


def test_the_failure_of_a_hydra_program_suggests_its_style(tmp_path):
    script = """
    import hydra
    hydra.main(version_base=None)(lambda config: tell(lr=config.lr))()
    """
    job = Job(tmp_path / "without", script, sweep="grid: {lr: [1e-3]}").run()
    assert job.summary["reason"].endswith("add `style: name=value` to the sweep file.")
    job = Job(tmp_path, script, sweep="grid: {lr: [1e-3]}\nstyle: +name=value").run()
    assert job.facts("trial-001") == {"lr": 1e-3}
