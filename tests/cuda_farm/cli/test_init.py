import subprocess
import sys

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


def test_a_file_in_the_way_gets_a_message(laptop):
    (laptop.home / "stacks").touch()
    assert laptop.cuda_farm("init", laptop.home, expect=1).endswith("stacks: File exists.\n")


def test_help_loads_no_heavy_library():
    program = "import sys, cuda_farm.cli; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aws_cdk", "boto3", "deadline", "openjd", "pydantic", "rich"} & set(loaded)
