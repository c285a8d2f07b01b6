import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.spec.sweep import read_sweep
from cuda_farm.spec.value_types import typed
from tests.trial_words import fill

RANDOM = """\
random:
  lr: {log_uniform: [1e-5, 1e-1]}
  dropout: {uniform: [0, 0.5]}
  layers: {int: [2, 4]}
  act: [relu, gelu]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "sweep.yaml").write_bytes(text.encode(encoding))
        return read_sweep(tmp_path / "sweep.yaml")

    return read


def values(sweep):
    return [trial.values for trial in sweep.trials]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_grid_keeps_its_values_as_typed(read, encoding):
    sweep = read("Grid:\r\n  lr: [3e-4, 1.10]\r\n  note: [no, é]\r\nMAXIMIZE: acc\r\n", encoding)
    assert values(sweep) == [
        {"lr": lr, "note": note} for lr in ("3e-4", "1.10") for note in ("no", "é")
    ]
    assert (sweep.metric, sweep.goal) == ("acc", "maximize")


def test_a_random_sample_follows_its_seed_and_its_ranges(read):
    drawn = values(read(RANDOM + "samples: 200\nseed: 7"))
    assert drawn[:50] == values(read(RANDOM + "samples: 50\nseed: 7"))
    assert drawn[:50] != values(read(RANDOM + "samples: 50\nseed: 8"))
    assert {each["layers"] for each in drawn} == {"2", "3", "4"}
    assert {each["act"] for each in drawn} == {"relu", "gelu"}
    assert all(0 <= float(each["dropout"]) <= 0.5 for each in drawn)
    assert 70 < sum(1e-5 <= float(each["lr"]) < 1e-3 for each in drawn) < 130


def test_a_trial_keeps_its_key_when_the_sweep_grows(read):
    small, big = read("grid: {a: [2, 2]}"), read("grid: {a: [1, 2, 2]}")
    assert [t.key for t in small.trials] == [t.key for t in big.trials[1:]]
    assert len({t.key for t in big.trials}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no sweep"),
        ("grid:", "has no values to try"),
        ("gird: {a: [1]}", "line 1: gird: no such key. Did you mean grid?"),
        ("grid: [1]", "must map names to values"),
        (
            "grid:\n  lr: 0.1, 0.2",
            "line 2: grid.lr: must be a list with something in it, as in [0.1",
        ),
        ("grid: {a: []}", "must be a list"),
        ("grid: {a b: [1]}", "isn't an option's name"),
        ('grid: {a: ["\\0"]}', "NUL"),
        ("grid: {a: [1}", "not valid YAML"),
        ("grid: {a: [1]}\nsamples: 3", "counts draws from `random:`"),
        ("random: {a: [1]}", "Add `samples: 20`"),
        ("random: {a: [1]}\nsamples: 2.5", "2.5 isn't a whole number"),
        ("random: {a: [1]}\nsamples: 0", "too few"),
        ("random: {a: [1]}\nsamples: 10001", "makes 10,001 trials, and the limit is 10,000"),
        ("random: {a: {unifrom: [0, 1]}}\nsamples: 1", "Did you mean uniform?"),
        ("random: {a: {log_uniform: [0, 1]}}\nsamples: 1", "two numbers above 0"),
        ("random: {a: {uniform: [2, 1]}}\nsamples: 1", "[LOW, HIGH]"),
        ("grid: {a: [1]}\nrandom: {a: [1]}\nsamples: 1", "is in the grid too"),
        ("grid: {a: [1]}\nminimize: x\nmaximize: y", "ranked by one metric"),
        ("grid: {a: [1]}\nearly_stop: 3", "Write `true`, or {grace: 3, reduction: 3}"),
        ("grid: {a: [1]}\nearly_stop: {grase: 3}", "Did you mean grace?"),
        ("grid: {a: [1]}\nearly_stop: {reduction: 1}", "early_stop.reduction: 1 is too few"),
        ("grid: {a: [1]}\nearly_stop: {grace: 1e300}", "too many"),
        ("grid: {a: [1, 2]}\nsearch: tpe", "grid.a: `search: tpe` chooses every value"),
        ("grid: {a: [1]}\nsearch: bayes", "Use one of: random, tpe"),
        ("grid: {a: [1]}\nflags: [a]", "a holds 1, and a flag is true or false"),
        ("grid: {aug: [true]}\nflags: [agu]", "Did you mean aug?"),
        ("grid: {a: [1]}\nstyle: hydra", "Use one of: --name value, --name=value, name=value"),
    ],
)
def test_a_malformed_sweep_is_refused(read, text, message):
    with pytest.raises(FarmError) as error:
        read(text)
    assert message in str(error.value)


def test_an_enormous_grid_is_counted_and_not_expanded(read):
    with pytest.raises(FarmError, match="far too many"):
        read("grid:\n" + "".join(f"  a{n}: [1, 2, 3]\n" for n in range(200)))
    assert len(read(f"grid: {{a: {list(range(100))}, b: {list(range(100))}}}").trials) == 10_000


def test_values_become_arguments():
    values = {
        "lr": "3e-4",
        "-n": "{data}/{x}{{data}}",
        "sizes": ["8", "9"],
        "off": None,
        "x": "y z",
    }
    command = ["run", "--to={output}/a", "x={x}", "{other}"]
    assert fill(command, {"output": "/o", "data": "/d"}, values) == [
        *("run", "--to=/o/a", "x=y z", "{other}"),
        *("--lr", "3e-4", "-n", "/d/{x}{data}", "--sizes", "8", "9"),
    ]


def test_the_summary_gets_numbers_where_they_were_meant():
    texts = ["3e-4", "10", "007", "True", "no", "1e999", ".5"]
    assert typed(texts) == [0.0003, 10, "007", True, "no", "1e999", 0.5]
