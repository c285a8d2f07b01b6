"""Real git says the same in a job's copy as at home."""

import pytest

from cuda_farm.core.code_files import copy_code
from tests.plans import plan
from tests.projects import commit, git, write_files

QUESTIONS = (
    "rev-parse HEAD",
    "rev-parse --short HEAD",
    "rev-parse --abbrev-ref HEAD",
    "describe --always --dirty",
    "describe --always --dirty --tags --long --match *[0-9]*",
    "log -1 --format=%an%cI%s",
    "status --porcelain -uno",
    "diff HEAD",
)


def on_a_worker(here, **options):
    """Job attachments carry no empty folder, mode or link."""
    uploaded, copy = here.with_name("uploaded"), here.with_name("copy")
    code = plan("t.py", **options).plan.upload.code.copy_into(uploaded)
    for folder in sorted(code.rglob("*"), reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    copy_code(code, copy, is_chosen=True)
    return copy


def answers(folder):
    return {question: git(folder, *question.split()) for question in QUESTIONS}


def commits_in(folder):
    return int(git(folder, "rev-list", "--count", "HEAD"))


def test_it_has_the_commits_since_the_tag_and_no_old_contents_or_settings(here):
    commit(here, {"t.py": "", "old.txt": "an old password", "é b.txt": "1"})
    (here / "old.txt").unlink()
    commit(here, {"run.sh": "#!/bin/sh", ".env": "a tracked password"}, tag="v1.0")
    (here / "link").symlink_to("t.py")
    commit(here, {"notes.md": "left out"})
    git(here, "remote", "add", "origin", "https://user:a-token@example.invalid/x")
    copy = on_a_worker(here, exclude=["notes.md"])
    assert answers(copy) == answers(here)
    assert commits_in(copy) == 2
    assert "blob" not in git(copy, "cat-file", "--batch-all-objects", "--batch-check")
    assert "a-token" not in (copy / ".git/config").read_text()


def test_changes_show_as_they_do_at_home(here):
    commit(here, {"t.py": "one\n", "é b.txt": "1\n"}, tag="v1")
    write_files(here, {"t.py": "two\n", "new.py": "new\n", "é b.txt": "2\n"})
    git(here, "add", "new.py", "t.py")
    assert plan("t.py")["Commit"].endswith("-dirty")
    assert answers(on_a_worker(here)) == answers(here)


def test_a_branch_from_before_the_tag_and_tags_of_both_kinds(here):
    for number in range(3):
        commit(here, {"t.py": str(number)})
    git(here, "branch", "side")
    commit(here)
    commit(here, {"a": ""}, tag="v1")
    git(here, "checkout", "--quiet", "side")
    commit(here, {"b": ""})
    git(here, "checkout", "--quiet", "--detach", "main")
    git(here, "merge", "--quiet", "--no-edit", "side")
    git(here, "tag", "v2-rc")
    commit(here)
    copy = on_a_worker(here)
    assert answers(copy) == answers(here)
    assert commits_in(copy) == commits_in(here) - 2


@pytest.mark.parametrize("kind", ["untagged", "shallow", "worktree"])
def test_other_checkouts(here, kind):
    origin = here.with_name("origin")
    for number in range(3):
        commit(origin, {"t.py": str(number)})
    if kind == "worktree":
        git(origin, "worktree", "add", "--quiet", "-b", "try", here)
    else:
        git(here, "clone", "--quiet", *["--depth=1"] * (kind == "shallow"), origin.as_uri(), ".")
    copy = on_a_worker(here)
    assert (answers(copy), commits_in(copy)) == (answers(here), commits_in(here))


def test_a_submodule_has_its_own_commit_and_changes(here):
    commit(here / "vendor", {"a.py": "1"})
    commit(here, {"t.py": ""})
    write_files(here, {"vendor/a.py": "2"})
    copy = on_a_worker(here)
    assert (answers(copy), answers(copy / "vendor")) == (answers(here), answers(here / "vendor"))


def test_it_can_be_left_out_and_a_new_repository_has_none(here):
    write_files(here, {"t.py": ""})
    git(here, "init", "--quiet")
    assert plan("t.py")["Commit"] == ""
    commit(here)
    assert not (on_a_worker(here, exclude=[".git"]) / ".git").exists()
