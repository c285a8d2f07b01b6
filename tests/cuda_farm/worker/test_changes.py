"""A working folder's changes: found by quick looks as by whole scans, and undone."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuda_farm.worker.environments import changes
from cuda_farm.worker.environments.work_folders import WorkFolder

PATHS = st.lists(st.sampled_from(["a", "b", "model"]), min_size=1, max_size=3).map("/".join)
ACTIONS = {
    "write": lambda path: (path.parent.mkdir(parents=True, exist_ok=True), path.write_text("new")),
    "mkdir": lambda path: path.mkdir(parents=True),
    "remove": lambda path: (
        path.unlink() if path.is_symlink() or path.is_file() else shutil.rmtree(path)
    ),
    "rename": lambda path: path.rename(path.with_name("model")),
    "link": lambda path: path.symlink_to("nowhere/at/all"),
}


def tree(folder):
    paths = folder.rglob("*")
    return {p.relative_to(folder): p.read_text() if p.is_file() else p.is_dir() for p in paths}


def project(folder):
    (folder / "source/a/b").mkdir(parents=True)
    for name in ("b", "a/a", "a/b/model"):
        (folder / "source" / name).write_text(name)
    return WorkFolder(folder / "source", folder / "work")


@pytest.mark.long
@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(list(ACTIONS)), PATHS), max_size=8))
def test_whatever_a_program_does_is_undone(actions):
    with tempfile.TemporaryDirectory() as folder:
        work = project(Path(folder))
        for action, path in actions:
            with suppress(OSError):
                ACTIONS[action](work.cwd / path)
            work.tracker.watched()
        work.reset()
        assert tree(work.code) == tree(Path(folder, "source"))
        assert work.tracker.changes() == changes.Changes()


def test_a_quick_look_follows_saves_and_leaves_the_rest_of_the_project_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "SCAN_REST", 1e12)
    work, listed = project(tmp_path), []
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda at: listed.append(os.fstat(at).st_ino) or scandir(at))

    def seen(*open_paths):
        files = work.tracker.watched([work.cwd / path for path in open_paths])
        return {name.removeprefix("work/code/"): v.size for name, v in files.items()}

    (work.cwd / "out/step-1").mkdir(parents=True)
    (work.cwd / "out/step-1/model").write_text("1")
    assert seen() == {"out/step-1/model": 1}
    (work.cwd / "out/step-1/model").write_text("22")
    assert seen() == {"out/step-1/model": 2}
    (work.cwd / "out/step-1").rename(work.cwd / "out/step-2")
    assert seen() == {"out/step-2/model": 2}
    assert (work.cwd / "a/b").stat().st_ino not in listed
    (work.cwd / "a/b/model").write_text("333")
    assert seen("a/b/model") == seen() == {"out/step-2/model": 2, "a/b/model": 3}


def test_a_sync_sees_the_results_that_were_written_since_its_scan(tmp_path, monkeypatch):
    """A log of finished items is seen at once, and must not list one that is left out."""
    monkeypatch.setattr(changes, "SCAN_REST", 1e12)
    work = project(tmp_path)
    (work.cwd / "a/b/1.png").touch()
    work.tracker.changes()
    (work.cwd / "a/b/2.png").touch()
    assert "work/code/a/b/2.png" in work.tracker.changes(is_quick=True).files
