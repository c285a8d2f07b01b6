from types import SimpleNamespace

import pytest

from cuda_farm.worker.checkpoints.half_written import ProcessExit
from cuda_farm.worker.checkpoints.watcher import SaveWatcher
from cuda_farm.worker.environments.trial_folders import TrialFolders


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_save_made_during_the_last_look_is_doubted_only_after_a_kill(tmp_path, was_killed):
    def saves_while_it_is_asked():
        (folders.checkpoint / "state").write_text("whole")
        return set()

    folders = TrialFolders(tmp_path)
    folders.clear()
    watcher = SaveWatcher(folders, None)
    tree = SimpleNamespace(files_being_written=saves_while_it_is_asked, is_intact=lambda: True)
    assert watcher.look(tree).awaited
    exit = ProcessExit(
        was_killed=was_killed,
        closed_its_files=not was_killed,
        may_have_been_writing=True,
        is_orderly=False,
        signalled_at=0,
    )
    assert bool(watcher.last_look(exit).awaited) == was_killed


def test_a_mark_counts_for_a_save_that_is_seen_only_after_it(tmp_path, monkeypatch):
    folders = TrialFolders(tmp_path)
    folders.clear()
    watcher = SaveWatcher(folders, None)
    tree = SimpleNamespace(files_being_written=set, is_intact=lambda: True)
    (folders.checkpoint / "state").write_text("whole")
    folders.complete_mark.touch()
    with monkeypatch.context() as listed_too_soon:
        listed_too_soon.setattr(folders, "watched", lambda _: {})
        watcher.look(tree)
    assert watcher.look(tree).is_whole
