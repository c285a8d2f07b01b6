"""The package, installed away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from cuda_farm.project.locations import SHIPPED_PARTS
from cuda_farm.project.worker_archive import archive_paths, build_archive
from tests.farms import step, write_bundle
from tests.job_bundles.gsplat_pipeline.captures import write_capture
from tests.job_bundles.mlagents_training.builds import write_build
from tests.rehearsal.worker.host import package_sources
from tests.rehearsal.workstation import REPOSITORY

PACKAGING = ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


def run(*command, **options):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A wheel and a git URL of the working tree."""
    folder = tmp_path_factory.mktemp("sources")
    tree = folder / "tree"
    tree.mkdir()
    for name in (*SHIPPED_PARTS, "cuda_farm", *PACKAGING):
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(
            REPOSITORY / name, tree / name
        )
    for archive in archive_paths(tree):
        archive.unlink()
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run("git", *identity, *arguments, cwd=tree, env={"PATH": os.environ["PATH"]})
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "-w", folder, tree)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{tree.as_uri()}", "tree": tree}


def use_installed(laptop, environment):
    """Everything that needs no AWS account, with only `environment` and cdk on hand."""
    cdk = Path(sys.prefix, "node/node_modules/.bin")
    laptop.environment["PATH"] = (
        f"{environment / 'bin'}:{cdk}:{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    )
    empty = laptop.home / "empty"
    empty.mkdir()
    laptop.cuda_farm("export", "-o", "t.yaml", cwd=empty)
    assert (empty / "t.yaml").read_text() == (REPOSITORY / "console/cuda-farm.yaml").read_text()
    gpu_test = laptop.start("cuda-farm", "run", "gpu_test", "--local", cwd=empty).communicate()[0]
    assert "Host: " in gpu_test
    (empty / "train.py").write_text("print('trained')")
    assert "\ntrained\n" in laptop.cuda_farm("run", "train.py", "--local", cwd=empty)
    assert list(environment.glob("lib/*/site-packages/cuda_farm/**/*.pyz")) == []

    laptop.cuda_farm("init", "new farm", cwd=empty)
    project = empty / "new farm"
    assert "AWS::Deadline::Fleet" in laptop.run("cdk", "synth", "--no-notices", cwd=project)
    where = step("Where", "python3 -c 'import cuda_farm; print(cuda_farm.__file__)'")
    write_bundle(project / "job_bundles/mine", where)
    assert f"{environment}/lib/" in laptop.cuda_farm("run", "mine", "--local", cwd=project)


@pytest.mark.long
def test_the_wheel_has_one_import_name_and_no_pytorch(sources):
    names = zipfile.ZipFile(sources["wheel"]).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"cuda_farm"}
    assert {name.split("/")[2] for name in names if "/shipped/" in name} == set(SHIPPED_PARTS)
    assert [name for name in names if name.endswith((".pyc", ".pyz"))] == []
    base = [item for item in metadata.requires("cuda-farm") if "extra ==" not in item]
    assert [item for item in base if "torch" in item] == []


def test_installing_from_a_clone_leaves_its_bundles_ready_for_the_deadline_client(sources):
    archives = archive_paths(sources["tree"])
    assert len(archives) == 5
    assert {path.read_bytes() for path in archives} == {build_archive()}


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_it_works_outside_the_checkout(sources, source, laptop, tmp_path):
    """The libraries are borrowed, so that this needs no network. The checkout itself is not."""
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    libraries = sysconfig.get_path("purelib", vars={"base": environment})
    Path(libraries, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(
        environment / "bin/python",
        "-m",
        "pip",
        "install",
        "--ignore-installed",
        *OFFLINE,
        sources[source],
    )
    use_installed(laptop, environment)


@pytest.mark.slow
def test_its_declared_dependencies_are_enough(sources, laptop, tmp_path):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", "-c", REPOSITORY / "constraints.txt", sources["git"])
    assert list(environment.glob("lib/*/site-packages/torch*")) == []
    use_installed(laptop, environment)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_each_bundle_runs_from_a_new_project_with_windows_line_ends(
    sources, source, laptop, real_packages, tmp_path
):
    environment, project = tmp_path / "environment", laptop.home / "new farm"
    run(sys.executable, "-m", "venv", environment)
    address = sources["git"] if source == "git" else sources["wheel"].as_uri()
    address = address.replace("file:///", "file://localhost/")  # as pip 23 wants it
    pins = REPOSITORY / "constraints.txt"
    run(environment / "bin/pip", "install", "-c", pins, f"cuda-farm[rl,splat] @ {address}")
    node = Path(shutil.which("node")).parent
    laptop.environment |= package_sources() | {"PATH": f"{environment}/bin:{node}:/usr/bin:/bin"}
    laptop.environment["XDG_CACHE_HOME"] = str(Path(sys.prefix, "slow-cache"))
    laptop.cuda_farm("init", project)
    (project / "mine").mkdir()
    (project / "mine/train.py").write_text("print('trained')\n")
    for path in project.rglob("*.*"):
        if path.is_file() and path.suffix != ".pyz":
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))

    laptop.cuda_farm("export", "-o", "t.yaml", cwd=project)
    assert (project / "t.yaml").read_text() == (REPOSITORY / "console/cuda-farm.yaml").read_text()
    write_capture(project / "walk.mp4")
    for arguments in (
        ["run", "mine/train.py"],
        ["run", "rl_training", "-p", "Timesteps=2000"],
        ["run", "mlagents_training", *write_build(project)],
        ["run", "gsplat_pipeline", "-p", "InputVideoFile=walk.mp4", "-p", "MaxNumIterations=20"],
        ["build", "cuda-hello", "--channel", "channel"],
    ):
        assert "\nSucceeded.\n" in laptop.cuda_farm(*arguments, "--local", cwd=project, timeout=900)
