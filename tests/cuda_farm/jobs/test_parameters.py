from pathlib import Path

import pytest

from cuda_farm.cli.options import typed_parameters
from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.history.output_folders import Outputs, outputs_in
from cuda_farm.jobs.planning import parameters
from cuda_farm.jobs.planning.bundle import find_bundle, load_bundle
from cuda_farm.jobs.planning.outputs import direct_outputs, prepare_outputs
from tests.farms import path_parameter, step, write_bundle

DEFINITIONS = [
    {"name": "Steps", "type": "INT", "default": 1, "minValue": 1},
    {"name": "Rate", "type": "FLOAT", "default": 0.1},
    {"name": "Device", "type": "STRING", "default": "cpu", "allowedValues": ["cpu", "cuda"]},
    {"name": "Note", "type": "STRING", "default": ""},
    path_parameter("Video", "IN", "FILE", default=""),
    path_parameter("OutputDir", "OUT", default="out"),
    path_parameter("Frames", "OUT", default="frames"),
    path_parameter("Table", "OUT", "FILE", default="table.csv"),
]


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return load_bundle(write_bundle(tmp_path / "b", step("S", "true"), parameters=DEFINITIONS))


def resolve(bundle, *assignments, output=None):
    definitions = parameters.definitions_of(bundle, [])
    given = parameters.by_declared_name(typed_parameters(assignments), definitions)
    return parameters.resolve(bundle, definitions, given | direct_outputs(bundle, given, output))


@pytest.mark.parametrize(
    ("assignment", "name", "value"),
    [
        ("steps=1e6", "Steps", 1_000_000),
        ("Steps=10_000", "Steps", 10_000),
        ("Rate=3e-4", "Rate", 0.0003),
        ("Device=CUDA", "Device", "cuda"),
        ("Note=a=b  $(c)", "Note", "a=b  $(c)"),
    ],
)
def test_values_are_read_as_people_type_them(bundle, assignment, name, value):
    assert resolve(bundle, assignment)[name] == value


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["Steps"], "Write -p Steps=VALUE"),
        (["Step=1"], "Did you mean Steps?"),
        (["Steps=1", "steps=2"], "given twice"),
        (["Steps=1.5"], "'Steps' .* not an integer"),
        (["Steps=0"], "'Steps' .*minValue"),
        (["Rate=nan"], "finite"),
        (["Device=cude"], "Did you mean cuda?"),
        (["Note=" + "x" * 1025], "longer than 1,024"),
        (["Video=absent.mov"], "absent.mov: doesn't exist"),
        (["Video=absent%04d.png"], "doesn't exist"),
        (["Video=~no-such-user/a"], "doesn't exist"),
        (["Video=."], "is a folder. Give a file"),
        (["Video=s3://a/b"], "must be a path on this machine"),
        (["Steps=0", "Device=x"], "(?s)Steps.*Device"),
    ],
)
def test_refusals_name_the_parameter_and_the_fix(bundle, assignments, message):
    with pytest.raises(FarmError, match=message):
        resolve(bundle, *assignments)


def test_output_takes_every_output_parameter(bundle, tmp_path):
    values = resolve(bundle, output=Path("o"))
    places = [values[name] for name in ("OutputDir", "Frames", "Table")]
    assert places == [str(tmp_path / path) for path in ("o", "o/Frames", "o/table.csv")]


def test_by_default_all_outputs_go_to_a_new_folder(bundle, tmp_path):
    first = resolve(bundle)
    paths = prepare_outputs(bundle, first)
    assert [path.is_relative_to(tmp_path / "runs") for path in paths] == [True] * 3
    assert resolve(bundle)["OutputDir"] != first["OutputDir"]


def test_a_folder_that_holds_another_run_is_refused(bundle):
    for name in ("ours/notes", "theirs/summary.json"):
        Path(name).parent.mkdir()
        Path(name).touch()
    prepare_outputs(bundle, resolve(bundle, output=Path("ours")))
    for folder in ("ours", "theirs"):
        with pytest.raises(FarmError, match="holds another run"):
            prepare_outputs(bundle, resolve(bundle, output=Path(folder)))


def test_an_output_file_is_counted_without_its_neighbours(bundle, tmp_path):
    paths = prepare_outputs(bundle, resolve(bundle, "Table=top.csv"))
    Path("top.csv").touch()
    assert outputs_in(paths) == [Outputs(tmp_path / "top.csv", 1)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("template.json", b"", "holds no job template"),
        ("template.json", b"{", "template.json: Error loading"),
        ("template.json", b'{"specificationVersion": "jobtemplate-2023-09"}', "steps"),
        ("template.json", "é".encode("cp1252"), "Save it as UTF-8"),
        pytest.param("template.json", b"[" * 200_000, "nested too deeply", id="deep"),
        pytest.param("template.json", b" " * 1_000_001, "above the service's", id="large"),
        ("parameter_values.json", b'{"parameterValues": [{}]}', "parameter_values: not laid out"),
    ],
)
def test_a_broken_bundle_gets_a_message(bundle, name, content, message):
    (bundle.folder / name).write_bytes(content)
    with pytest.raises(FarmError, match=message):
        load_bundle(bundle.folder)


def test_an_unknown_bundle_gets_a_suggestion():
    with pytest.raises(FarmError, match="Did you mean gpu_test"):
        find_bundle("gputest")
