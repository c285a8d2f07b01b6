"""Builds into a folder channel, and what is refused before anything is submitted."""

import json

import pytest
from click.testing import CliRunner

from cuda_farm.cli import main
from cuda_farm.core.errors import FarmError
from cuda_farm.core.recipe_rules import architectures_in
from cuda_farm.jobs.planning.uploads.code_folder import select_parts
from cuda_farm.project.recipe import Recipe
from tests.job_bundles.conda_build.recipes import write_recipe
from tests.rehearsal.worker.host import package_sources
from tests.rehearsal.workstation import REPOSITORY

PACKAGE = 'package: {name: a, version: "1"}\n'
OUTPUTS = """\
context: {version: "1.10", build_number: 0}
recipe: {name: pair, version: "${{ version }}"}
source: {path: ../src}
outputs:
- package: {name: second}
  requirements: {run: ['${{ pin_subpackage("first", exact=True) }}']}
  build: {number: 4, script: "true"}
  tests: [{script: [first]}]
- package: {name: first}
  build: {noarch: generic, string: "n${{ build_number }}", script: {file: install.sh}}
"""


def build(laptop, recipe, **options):
    here = ("--local", "--channel", "my channel", "-p", "DependencyChannels=")
    return laptop.cuda_farm("build", recipe, *here, env=package_sources(), **options)


def records(laptop):
    indexes = laptop.project.glob("my channel/*/repodata.json")
    found = [r for path in indexes for r in json.loads(path.read_text())["packages.conda"].values()]
    return sorted((record["name"], record["version"], record["build_number"]) for record in found)


@pytest.mark.long
def test_outputs_saved_on_windows_share_the_next_number(laptop):
    for name, text in {
        "recipe/recipe.yaml": OUTPUTS,
        "recipe/install.sh": "mkdir -p $PREFIX/bin\ncp first $PREFIX/bin\n",
    }.items():
        (laptop.project / "pair" / name).parent.mkdir(parents=True, exist_ok=True)
        (laptop.project / "pair" / name).write_text(text, "utf-8-sig", newline="\r\n")
    (laptop.project / "pair/src").mkdir()
    (laptop.project / "pair/.gitignore").write_text("src/")
    (laptop.project / "pair/unrelated.txt").touch()
    (laptop.project / "pair/src/first").write_text("#!/bin/sh\n")
    for _ in range(2):
        output = build(laptop, "pair")
        assert output.startswith("Code: 3 files")
        assert "conda install -c" in output
    assert records(laptop) == [(name, "1.10", n) for name in ("first", "second") for n in (4, 5)]


PINS = """\
channel_sources: [conda-forge]
channel_targets: [conda-forge main]
docker_image: [linux-anvil]
flavour: ['{}']
is_abi3: [false]
pin_run_as_build: {{python: {{min_pin: x.x, max_pin: x.x}}}}
target_platform: [linux-64]
zip_keys: [[flavour, docker_image]]
"""


def test_a_feedstock_builds_as_it_is_cloned(laptop):
    recipe = write_recipe(laptop.project / "tiny-feedstock/recipe", "tiny") / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace('"1.10"', '"${{ 9 if is_abi3 else flavour }}"'))
    recipe.with_name("conda_build_config.yaml").write_text('flavour:  # [os.environ.get("X")]')
    (pins := recipe.parents[1] / ".ci_support").mkdir()
    for flavour, name in enumerate(["None_python3.12", "12.9python3.12", "12.9python3.13"]):
        (pins / f"linux_64_cuda_compiler_version{name}.yaml").write_text(PINS.format(flavour))
    assert "pins in linux_64_cuda_compiler_version12.9python3.12" in build(laptop, "tiny-feedstock")
    assert records(laptop) == [("tiny", "1", 0)]
    recipe.rename(recipe.with_name("meta.yaml"))
    assert "conda-build's format" in build(laptop, "tiny-feedstock", expect=1)


@pytest.mark.long
def test_a_fixed_build_string_is_never_overwritten(laptop, tmp_path):
    recipe = write_recipe(tmp_path / "r", "fixed", string="same", before=f"echo >>{tmp_path}/runs")
    build(laptop, recipe)
    assert "End the string with _${{ build_number }}" in build(laptop, recipe, expect=1)
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.long
def test_a_channel_that_cannot_be_indexed_gets_nothing(laptop, tmp_path):
    (folder := laptop.project / "my channel/linux-64").mkdir(parents=True)
    (folder / "torn-1-0.conda").write_bytes(b"PK")
    assert "can't be indexed" in build(laptop, write_recipe(tmp_path / "r", "good"), expect=1)
    assert [path.name for path in folder.glob("*.conda")] == ["torn-1-0.conda"]


@pytest.mark.long
def test_when_a_later_output_fails_the_earlier_one_is_not_published(laptop, tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        'recipe: {name: pair, version: "1"}\noutputs:\n'
        '- {package: {name: good}, build: {script: "true"}}\n'
        "- {package: {name: bad}, build: {script: exit 3}, requirements: {host: [good]}}"
    )
    reason = build(laptop, tmp_path / "recipe.yaml", expect=1).splitlines()[-2]
    assert "Nothing was published. Script failed" in reason
    assert records(laptop) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PACKAGE + "buidl: {number: 1}", "recipe.yaml, line 2: invalid value for 'recipe'"),
        (PACKAGE + "build:\n\tnumber: 1", "recipe.yaml, line 3: not valid YAML"),
        ("package:\n  name: a\n  version: ${{ nope }}", "line 3: Template rendering failed"),
        (PACKAGE + "requirements:\n  run:\n  - foo >>>3", "recipe.yaml, line 4"),
        (PACKAGE + "source:\n  path: gone", "recipe.yaml, line 3: gone doesn't exist"),
        ('package:\n  name: ""\n  version: "1"', "line 2: the package's name is empty"),
        (f"```yaml\n{PACKAGE}```", "Remove the ``` lines"),
        ("package:\n  name: a\n  version: 1.0-beta", "line 3: version = 1.0-beta: conda allows no"),
        (PACKAGE + "build: {string: cuda-12}", "line 2: string = cuda-12: conda allows no dash"),
        (PACKAGE + "build:\n  script: {file: gone.sh}", "line 3: gone.sh doesn't exist"),
        ("", "missing required field 'package'"),
    ],
)
def test_a_broken_recipe_is_reported_with_its_line(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    options = ["--local", "--channel", str(tmp_path / "channel")]
    result = CliRunner().invoke(main, ["build", str(tmp_path), *options])
    assert message in result.output
    assert (result.exit_code, (tmp_path / "channel").exists()) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cuda_helo"], "Did you mean cuda-hello?"),
        (["gsplat", "--local"], "Add --channel DIR"),
        (["gsplat", "--channel", "x"], "Add --local"),
        (["gsplat", "--local", "--channel", "x", "--architectures", "a10g"], "like `8.6 8.9`"),
        (["."], "meta.yaml is conda-build's format"),
    ],
)
def test_mistakes_on_the_command_line(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "meta.yaml").touch()
    assert message in CliRunner().invoke(main, ["build", *arguments]).output


def test_for_a_worker_a_source_must_be_relative(tmp_path):
    (path := tmp_path / "recipe.yaml").write_text(f"{PACKAGE}source: {{path: {tmp_path}}}")
    with pytest.raises(FarmError, match="line 2: a worker has no"):
        Recipe(path, architectures="8.6", platform="linux-64").local_inputs()


def test_what_is_ignored_stays_behind_unless_a_source_asks_for_it(tmp_path):
    for name in ("src/a.c", "src/w.pt", "weights/w.pt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text("w.pt")
    parts = {tmp_path / "src": True, tmp_path / "weights": False, tmp_path: True}
    chosen = select_parts(tmp_path, parts, without=[]).sizes
    assert sorted(map(str, chosen)) == [".gitignore", "src/a.c", "weights/w.pt"]


def test_architectures_as_people_type_them():
    assert architectures_in("12.0, SM_89;8.6 86") == "8.6 8.9 12.0"
    with pytest.raises(FarmError, match="isn't a compute capability"):
        architectures_in("8.6 $(id)")


@pytest.mark.parametrize("name", ["cuda-hello", "gsplat", "nerfstudio"])
def test_the_shipped_recipes_render_with_tests_and_hashed_sources(name):
    folder = REPOSITORY / "conda_recipes" / name
    recipe = Recipe(folder / "recipe.yaml", architectures="7.5", platform="linux-64")
    assert (recipe.names, bool(recipe.packages[0]["tests"])) == ([name], True)
    for sources in folder.glob("sources.txt"):
        pins = [line for line in sources.read_text().splitlines() if not line.startswith("#")]
        assert all("==" in pin and "--hash=sha256:" in pin for pin in pins)
