import subprocess

import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.jobs.planning.uploads import code_folder
from cuda_farm.jobs.planning.uploads.code_folder import Selection


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")


def chosen(root, *named):
    parts = {root: True} | {root / name: False for name in named}
    return sorted(map(str, Selection(root).of(parts).sizes))


def git(root, *arguments):
    subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True)


def test_environments_and_earlier_runs_stay_behind_with_no_repository(tmp_path):
    write(tmp_path, "é b.py", "a.ckpt", "keep.ckpt", "data/x", "__pycache__/a.pyc", "runs/tb/event")
    write(tmp_path, "py/pyvenv.cfg", "mamba/conda-meta/x", "old/summary.json", "old/report.html")
    (tmp_path / ".gitignore").write_bytes("*.ckpt\r\n!keep.ckpt\r\ndata/\r\n".encode("utf-8-sig"))
    assert chosen(tmp_path) == [".gitignore", "keep.ckpt", "runs/tb/event", "é b.py"]


def test_a_repositorys_rules_reach_its_folders(tmp_path):
    write(tmp_path, "src/a.py", "src/a.log", "src/tracked.log", "src/lib/b.py", "src/lib/b.bin")
    write(tmp_path, "scratch/try.py", "scratch/helper.py")
    (tmp_path / ".gitignore").write_text("*.log\nscratch/")
    (tmp_path / "src/lib/.gitignore").write_text("*.bin")
    for root in (tmp_path, tmp_path / "src/lib"):
        git(root, "init")
    git(tmp_path, "add", "--force", "src/tracked.log")
    assert chosen(tmp_path / "src") == ["a.py", "lib/.gitignore", "lib/b.py", "tracked.log"]
    assert "a.log" in chosen(tmp_path / "src", "a.log")
    assert chosen(tmp_path / "scratch") == ["helper.py", "try.py"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, "code/a.py", "shared/b.py")
    for name, target in {"lib": "../shared", "up": "..", "broken": "absent"}.items():
        (tmp_path / "code" / name).symlink_to(target)
    assert chosen(tmp_path / "code") == ["a.py", "lib/b.py"]


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(code_folder, "MAX_FILES", 2)
    write(tmp_path, "images/1", "images/2", "images/3")
    with pytest.raises(FarmError, match=r"more than 2 files, such as images/3\. List data in"):
        chosen(tmp_path)
