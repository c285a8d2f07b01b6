"""How the code of one run differs from that of another."""

import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.contents import differences
from cuda_farm.core.records import Origin
from cuda_farm.jobs.planning.provenance import DIFF_OPTIONS, fit_to_keep
from cuda_farm.jobs.planning.uploads.git import git, repository_of


@dataclass(frozen=True)
class CodeChange:
    files: list[str]  # empty where a run didn't record its files
    diffs: dict[str, str]  # by a heading


def code_change(
    before: Origin, after: Origin, labels: tuple[str, str], *, folders: Iterable[Path]
) -> CodeChange | None:
    """A diff between commits needs their repository, which is looked for around `folders`."""
    versions = [(each.get("commit"), each.get("diff")) for each in (before, after)]
    has_hashes = "code" in before and "code" in after
    files = _changed_files(before["code"], after["code"]) if has_hashes else []
    has_commits = all(commit for commit, _ in versions)
    if not (files if has_hashes else has_commits and versions[0] != versions[1]):
        return None
    roots = dict.fromkeys(repository_of(each.resolve()) for each in folders if each.is_dir())
    found = (_diff_in(root, before, after) for root in roots if root and has_commits)
    if diff := next(filter(None, found), ""):
        return CodeChange(files, {f"From {labels[0]} to {labels[1]}": diff})
    own = zip(labels, versions, strict=True)
    return CodeChange(files, {f"Uncommitted in {label}": diff for label, (_, diff) in own if diff})


def _changed_files(*versions: dict[str, str]) -> list[str]:
    unhashed = {name for each in versions for name in each if not each[name]}
    return differences(*({n: h for n, h in each.items() if n not in unhashed} for each in versions))


def _diff_in(root: Path, before: Origin, after: Origin) -> str:
    """In a repository of its own, which borrows the user's objects and changes nothing there."""
    objects = git(root, "rev-parse", "--path-format=absolute", "--git-path", "objects")
    with tempfile.TemporaryDirectory() as name:
        folder, trees = Path(name), []
        if not objects or git(folder, "init", "--bare", "--template=") is None:
            return ""
        (folder / "objects/info/alternates").write_bytes(objects)
        for run in (before, after):
            patch, own = run.get("diff", "").encode(errors="replace"), ("--git-dir=.",)
            if (
                not re.fullmatch("[0-9a-f]+", run["commit"])
                or git(folder, *own, "read-tree", run["commit"]) is None
            ):
                return ""
            if (
                b"diff --git" in patch
                and git(folder, *own, "apply", "--cached", given=patch) is None
            ):
                return ""
            trees.append(os.fsdecode(git(folder, *own, "write-tree") or b"").strip())
        return fit_to_keep(git(folder, *own, "diff", *DIFF_OPTIONS, *trees) or b"", [])
