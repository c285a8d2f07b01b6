"""What a run keeps of its sources: its uncommitted changes, and where its data came from."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from cuda_farm.core.console import listed
from cuda_farm.core.contents import can_change_a_result
from cuda_farm.core.layout import holds_run
from cuda_farm.core.records import Origin, load_summary
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.core.secrets.in_files import secret_in
from cuda_farm.core.secrets.secret_values import HIDDEN, looks_like_secret, secret_spans
from cuda_farm.jobs.history.references import job_in
from cuda_farm.jobs.planning.uploads.code_folder import CodeFolder
from cuda_farm.jobs.planning.uploads.git import git, git_names
from cuda_farm.spec.run_spec import RunSpec

MAX_DIFF_BYTES, MAX_FILE_DIFF_BYTES = 2**18, 2**16
MAX_COMPARED_BYTES, MAX_FILES = 2**22, 300
NAMES_SHOWN = 20
DIFF_OPTIONS = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--unified=3"),
    *("--src-prefix=a/", "--dst-prefix=b/", "--submodule=short"),
)
# Text that code gives to a name: by a key, a typed field, or as a default.
_GIVEN_TEXT = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{1,80}+)"""
    r"""(?:["']\]? ?[:=]|: str ?=|["'], (?:type=str, )?default=|(?<=[A-Z])["'],) ?"""
    r"""f?["'](?:(?:Bearer|Basic|[Tt]oken) )?(?P<text>[^"'\s]++)(?=["'])"""
)


def made_from(spec: RunSpec, code: CodeFolder | None) -> Origin:
    diff, data = _uncommitted(code) if code else "", _source_of_data(spec)
    return (Origin(diff=diff) if diff else Origin()) | (Origin(data=data) if data else Origin())


def fit_to_keep(diff: bytes, left_out: list[str]) -> str:
    """Without secrets, and within the limits. It starts by naming the files that it lacks."""
    kept, room = [], MAX_DIFF_BYTES
    for part in filter(None, re.split(rb"(?m)^(?=diff --git )", diff)):
        name = re.sub(
            r'^diff --git "?a/(.*?)"? "?b/.*',
            r"\1",
            part.partition(b"\n")[0].decode(errors="replace"),
        )
        contents = re.sub(rb"(?m)^[-+ ]", b"", part)
        is_text = b"\nBinary files " not in part and b"\0" not in part
        if (
            not is_text
            or len(part) > min(room, MAX_FILE_DIFF_BYTES)
            or secret_in(contents)
            or looks_like_credentials(Path(name))
        ):
            left_out = [*left_out, name]
            continue
        room -= len(part)
        lines = part.decode(errors="replace").split("\n")
        kept.append("\n".join(_masked(line, is_python=name.endswith(".py")) for line in lines))
    names = listed(left_out, NAMES_SHOWN)
    return f"# Too large, not text, or holding a secret: {names}\n" * bool(names) + "".join(kept)


def _uncommitted(code: CodeFolder) -> str:
    """Of the files that travel, and those that were deleted."""
    if not (history := code.history):
        return ""
    root = history.root
    top = root.relative_to(code.root)

    def size_of(name: str) -> int | None:
        return code.sizes.get(top / name, None if os.path.lexists(root / name) else 0)

    new = git_names(root, "ls-files", "-z", "--others", "--exclude-standard")
    new = [name for name in new if top / name in code.sizes and can_change_a_result(name)]
    new.sort(key=lambda name: (not name.endswith(".py"), name.count("/"), name))
    names = [name for name in (*sorted(history.changed), *new) if size_of(name) is not None]
    limits = dict.fromkeys(new, MAX_FILE_DIFF_BYTES)
    small = [n for n in names if (size_of(n) or 0) <= limits.get(n, MAX_COMPARED_BYTES)]
    read = dict.fromkeys(small[:MAX_FILES])
    tracked = [f":(literal){name}" for name in read if name in history.changed]
    diff = git(root, "diff", *DIFF_OPTIONS, "HEAD", "--", *tracked) if tracked else b""
    added = (line for n in read if n not in history.changed for line in _as_added(root, n))
    return fit_to_keep((diff or b"") + b"".join(added), [n for n in names if n not in read])


def _as_added(root: Path, name: str) -> Iterator[bytes]:
    path, content = os.fsencode(name), (root / name).read_bytes()
    yield b"diff --git a/%s b/%s\nnew file mode 100644\n" % (path, path)
    if lines := re.findall(rb"[^\n]*\n|[^\n]+", content):
        yield b"--- /dev/null\n+++ b/%s\t\n@@ -0,0 +1,%d @@\n" % (path, len(lines))
        yield from (b"+" + line for line in lines)
        yield b"" if content.endswith(b"\n") else b"\n\\ No newline at end of file\n"


def _masked(line: str, *, is_python: bool) -> str:
    line = _GIVEN_TEXT.sub(
        lambda m: (
            m[0].removesuffix(m["text"]) + HIDDEN
            if looks_like_secret(m["name"], m["text"])
            else m[0]
        ),
        line,
    )
    # As an argument would have it, and of the same length.
    plain = re.sub(r"( +)=( *)(?=[\"'\w])", lambda m: "_" * (len(m[0]) - 1) + "=", line[1:])
    plain = re.sub(r"(?<=\w)(: +)(?=\w)", lambda m: "_" * (len(m[0]) - 1) + "=", plain)
    for start, end in reversed(secret_spans("", plain)):
        if not is_python or line[start] in "\"':":  # otherwise it is a variable's name
            line = line[: start + 1] + HIDDEN + line[end + 1 :]
    return line


def _source_of_data(spec: RunSpec) -> str:
    bare = spec.data_dir or spec.data_file or spec.data_uri or spec.data_from
    named = (f"{name}={_shown(source, spec)}" for name, source in spec.named_data.items())
    return ", ".join(filter(None, [_shown(bare, spec), *named]))


def _shown(given: Path | str, spec: RunSpec) -> str:
    if isinstance(given, str):
        return given
    path = given.resolve()
    if not (run := next(filter(holds_run, (path, *path.parents)), None)):
        is_near = path.is_relative_to(spec.folder.parent)
        return Path(os.path.relpath(path, spec.folder)).as_posix() if is_near else str(path)
    summary, inside = load_summary(run), path.relative_to(run).as_posix()
    about = ", ".join(filter(None, [summary and summary["name"], job_in(run)]))
    return f"{run.name}:{inside}" + f" ({about})" * bool(about)
