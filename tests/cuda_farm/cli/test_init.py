import re
import subprocess
import sys

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.project.missing_imports import check_bundle
from cuda_farm.project.scaffold import write_project
from cuda_farm.project.worker_archive import build_archive
from tests.rehearsal.workstation import REPOSITORY


def test_it_overwrites_nothing_and_fills_in_the_rest(laptop):
    folder = laptop.home / "ma ferme é"
    folder.mkdir()
    (folder / "farm.yaml").write_text("name: Mine")
    assert "Kept your own farm.yaml." in laptop.cuda_farm("init", folder)
    assert (folder / "farm.yaml").read_text() == "name: Mine"
    assert (folder / "app.py").read_text() == (REPOSITORY / "app.py").read_text()
    assert list(folder.rglob("__pycache__")) == []
    assert laptop.cuda_farm("init", folder).startswith("Wrote 0 files")


def test_it_writes_the_app_and_the_gpu_test_and_nothing_more(tmp_path):
    written, _ = write_project(tmp_path)
    top = [name for name in written if not name.startswith(("stacks/", "job_bundles/gpu_test/"))]
    assert sorted(top) == [".gitignore", "app.py", "cdk.json", "farm.yaml"]


def test_a_copy_is_ready_for_the_deadline_client(laptop):
    laptop.cuda_farm("init", laptop.home, "--copy", "RL-training", "--copy", "cuda_hello")
    assert (laptop.home / "job_bundles/rl_training/scripts/train_rl.py").is_file()
    assert (laptop.home / "job_bundles/rl_training/worker.pyz").read_bytes() == build_archive()
    assert (laptop.home / "conda_recipes/cuda-hello/src/hello.cu").is_file()


def test_a_copy_is_not_mixed_into_a_folder_that_is_there(tmp_path):
    (mine := tmp_path / "job_bundles/rl_training").mkdir(parents=True)
    (mine / "template.yaml").write_text("mine")
    assert write_project(tmp_path, ["rl_training"])[1] == ["job_bundles/rl_training"]
    assert list(mine.iterdir()) == [mine / "template.yaml"]


def test_an_unknown_copy_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(FarmError, match=r"--copy rl_train: no such .* Did you mean rl_training"):
        write_project(tmp_path, ["rl_train"])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("script", "missing"),
    [
        ("import cuda_farm.core.gone", "cuda_farm.core.gone"),
        ("def f():\n  from cuda_farm.worker import errors", "cuda_farm.worker.errors"),
        ("from cuda_farm.core.errors import FarmError, Gone", "cuda_farm.core.errors.Gone"),
        ("try:\n  import cuda_farm.gone\nexcept ImportError:\n  pass", None),
        ("from .cuda_farm import gone", None),
        ("from cuda_farm import Farm\nfrom cuda_farm.cli import main", None),
        ("print 'no Python 3'", None),
    ],
)
def test_a_bundle_is_refused_only_for_an_import_that_would_fail(script, missing, tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/a.py").write_text(script)
    if missing:
        with pytest.raises(FarmError, match=rf"scripts/a.py:\d: {missing}\n"):
            check_bundle(tmp_path)
    else:
        check_bundle(tmp_path)


def test_no_import_of_the_shipped_bundles_is_taken_for_missing():
    for bundle in (REPOSITORY / "job_bundles").iterdir():
        check_bundle(bundle)


def test_the_bundle_to_start_from_imports_only_public_names():
    scripts = (REPOSITORY / "job_bundles/rl_training").rglob("*.py")
    text = "".join(script.read_text() for script in scripts)
    imported = re.findall(r"(?:from|import) (cuda_farm\S*(?: import program)?)", text)
    public = {"cuda_farm.worker.program", "cuda_farm.worker.fast_sb3"}
    assert set(imported) == {*public, "cuda_farm.worker import program"}


def test_a_file_in_the_way_gets_a_message(laptop):
    (laptop.home / "stacks").touch()
    assert laptop.cuda_farm("init", laptop.home, expect=1).endswith("stacks: File exists.\n")


def test_help_loads_no_heavy_library():
    program = "import sys, cuda_farm.cli; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aws_cdk", "boto3", "deadline", "openjd", "pydantic", "rich"} & set(loaded)
