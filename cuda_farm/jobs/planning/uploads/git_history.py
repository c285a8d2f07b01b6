"""Writes a small .git for a job's copy, in which git names the same commit as it does at home.

It has the commits back to the nearest tags, and the names of the current one's files. Of contents
it has only the committed versions of changed files, which `git diff` needs, and none that
holds a secret.
"""

import io
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from cuda_farm.core.errors import FarmError
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.core.secrets.in_files import secret_in
from cuda_farm.jobs.planning.uploads.git import git, git_names, git_words

MAX_COMMITS = 100_000
# The tags that `git describe` starts from: by default, with --tags, and for setuptools-scm.
_TAG_CHOICES = ((), ("--tags",), ("--tags", "--match=*[0-9]*"))
_SUBMODULE = "160000"


@dataclass(frozen=True)
class History:
    root: Path
    commit: str
    changed: frozenset[str]  # tracked files that differ from the commit

    @classmethod
    def of(cls, root: Path) -> "History | None":
        """None before the first commit."""
        if not (head := git_words(root, "rev-parse", "--verify", "--quiet", "HEAD")):
            return None
        status = git_names(root, "status", "--porcelain", "-z", "-uno", "--no-renames")
        return cls(root, head[0], frozenset(line[3:] for line in status))

    @property
    def label(self) -> str:
        return f"{self.commit}-dirty" if self.changed else self.commit

    def check(self) -> None:
        """Refuses what `write_in` would, and writes nothing."""
        commits = self._commits()[0]
        _refuse_messages(self._holding_secrets([*commits, *self._tags(commits)[1]]))
        has_submodules = (self.root / ".gitmodules").exists()
        for line in git_names(self.root, "ls-files", "-z", "--stage") if has_submodules else ():
            folder = self.root / line.partition("\t")[2]
            is_there = line.startswith(_SUBMODULE) and (folder / ".git").exists()
            if history := is_there and History.of(folder):
                history.check()

    def write_in(self, copy: Path, *, travels: Callable[[str], bool]) -> None:
        """`copy` is that of `root`. `travels` says whether a tracked file is in it."""
        hashes = "".join(git_words(self.root, "rev-parse", "--show-object-format"))
        options = ["--object-format=sha256"] if hashes == "sha256" else []
        _must(git(copy, "-c", "init.defaultRefFormat=files", "init", "--template=", *options))
        folder, (commits, oldest) = copy / ".git", self._commits()
        refs, tag_objects = self._tags(commits)
        branch = git_words(self.root, "symbolic-ref", "--quiet", "HEAD")
        entries = git_names(self.root, "ls-files", "-z", "--stage")

        trees = git_words(self.root, "rev-parse", "HEAD^{tree}")
        contents, committed = [], {}
        for line in git_names(self.root, "ls-tree", "-z", "-r", "-t", "HEAD"):
            about, _, name = line.partition("\t")
            mode, kind, item = about.split()
            committed[name] = f"{mode} {item} 0\t{name}"
            trees += [item] if kind == "tree" else []
            contents += [(name, item)] if kind == "blob" else []
        staged = (line.partition("\t") for line in entries if not line.startswith(_SUBMODULE))
        contents += [(name, about.split()[1]) for about, _, name in staged]
        changed = [(name, item) for name, item in contents if name in self.changed]
        sent = [item for name, item in changed if travels(name)]
        secret = self._holding_secrets([*commits, *tag_objects, *sent])
        _refuse_messages(secret.difference(sent))
        # `git diff` would fail for want of these contents, so their files count as unchanged.
        withheld = {
            name
            for name, item in changed
            if item in secret or looks_like_credentials(self.root / name)
        }
        blobs = [item for name, item in changed if travels(name) and name not in withheld]
        wanted = "\n".join(dict.fromkeys([*commits, *tag_objects, *trees, *blobs])).encode()
        pack = _must(git(self.root, "pack-objects", "--stdout", "--quiet", given=wanted))
        _must(git(copy, "index-pack", "--stdin", given=pack))

        refs |= dict.fromkeys(branch, self.commit)
        lines = (f"{item} {name}\n" for name, item in sorted(refs.items()))
        (folder / "packed-refs").write_bytes(os.fsencode("".join(lines)))
        head = f"ref: {branch[0]}" if branch else self.commit
        (folder / "HEAD").write_bytes(os.fsencode(f"{head}\n"))
        (folder / "refs" / ".keep").touch()  # git needs the folder, and an empty one won't travel
        if oldest:
            (folder / "shallow").write_bytes("".join(f"{each}\n" for each in oldest).encode())
        entries = [line for line in entries if line.partition("\t")[2] not in withheld]
        entries += [committed[name] for name in withheld & committed.keys()]
        self._write_index(copy, entries, self.changed - withheld)
        digits = len("".join(git_words(self.root, "rev-parse", "--short", "HEAD")))
        for name, value in {"abbrev": digits, "fileMode": "false", "ignoreCase": "false"}.items():
            _must(git(copy, "config", f"core.{name}", str(value)))
        for path in (folder / "objects" / "pack").iterdir():
            path.chmod(0o644)
        for line in (line for line in entries if line.startswith(_SUBMODULE)):
            self._write_submodule(line.partition("\t")[2], copy, travels)

    def _holding_secrets(self, items: list[str]) -> set[str]:
        given = "".join(f"{item}\n" for item in items).encode()
        listing, found = (
            io.BytesIO(_must(git(self.root, "cat-file", "--batch", given=given))),
            set(),
        )
        for item, *facts in map(bytes.split, listing):  # its kind and size, unless it is missing
            if facts[1:] and secret_in(listing.read(int(facts[1]) + 1)):
                found.add(item.decode())
        return found

    def _write_submodule(self, name: str, copy: Path, travels: Callable[[str], bool]) -> None:
        is_there = (self.root / name / ".git").exists() and (copy / name).is_dir()
        if history := is_there and History.of(self.root / name):
            history.write_in(copy / name, travels=lambda inner: travels(f"{name}/{inner}"))

    def _commits(self) -> tuple[list[str], list[str]]:
        """Those that travel, and those of them whose parents don't."""
        tags = [git_words(self.root, "describe", "--abbrev=0", *how) for how in _TAG_CHOICES]
        bases = git_words(self.root, "rev-parse", *(f"{tag[0]}^{{commit}}" for tag in tags if tag))
        # A branch that was merged since a tag may have begun before it. Unless the history has one
        # start, git would count such a branch's base among the commits since the tag.
        while True:
            bases = git_words(self.root, "merge-base", "--octopus", *bases) if bases else []
            listing = ("rev-list", "--boundary", f"--max-count={MAX_COMMITS}", "HEAD")
            words = git_words(self.root, *listing, *(f"^{base}" for base in bases))
            oldest = sorted({word[1:] for word in words if word[0] == "-"} | set(bases))
            if oldest == bases or not bases:
                break
            earlier = git_words(self.root, "merge-base", "--octopus", *oldest)
            if earlier == bases:  # MAX_COMMITS cut it short
                break
            bases = earlier
        commits = [word for word in words if word[0] != "-"] + oldest
        place = _must(git(self.root, "rev-parse", "--git-path", "shallow"))
        at_home = self.root / os.fsdecode(place).removesuffix("\n")
        cut_at_home = set(at_home.read_text().split()) if at_home.is_file() else set()
        return commits, sorted({*oldest, *cut_at_home.intersection(commits)})

    def _tags(self, commits: list[str]) -> tuple[dict[str, str], list[str]]:
        """The refs of those commits' tags, and the objects of the annotated ones."""
        known, refs, objects = set(commits), {}, []
        form = "--format=%(refname) %(objectname) %(*objectname)"
        listing = os.fsdecode(git(self.root, "for-each-ref", form, "refs/tags") or b"")
        for name, item, *target in map(str.split, listing.splitlines()):
            if (target or [item])[0] in known:
                refs[name] = item
                objects += [item] if target else []
        return refs, objects

    def _write_index(self, copy: Path, entries: list[str], changed: frozenset[str]) -> None:
        """A file that is unchanged at home counts as unchanged, whatever became of it on the way.

        It may have been left out, or be a link's target, or have had its line ends converted.
        """
        _must(git(copy, "update-index", "-z", "--index-info", given=_joined(entries)))
        names = {line.partition("\t")[2] for line in entries} - changed
        _must(
            git(copy, "update-index", "-z", "--assume-unchanged", "--stdin", given=_joined(names))
        )


def _refuse_messages(with_secrets: set[str]) -> None:
    if with_secrets:
        raise FarmError(
            f"The message of {min(with_secrets)[:12]} in git holds what looks like a secret, and "
            "would travel with the job. Reword it, or add --exclude .git."
        )


def _joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def _must(output: bytes | None) -> bytes:
    if output is None:
        raise FarmError(
            "git couldn't copy the project's commit. To go without, add --exclude .git."
        )
    return output
