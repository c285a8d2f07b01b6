"""Finds the project around a program, and chooses what of it travels."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cuda_farm.core.code_files import is_clutter
from cuda_farm.core.environment_files import PROJECT_FILE
from cuda_farm.core.errors import FarmError
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.jobs.events import Emit, Notice
from cuda_farm.jobs.planning.uploads import code_folder
from cuda_farm.jobs.planning.uploads.code_folder import (
    CodeFolder,
    Selection,
    TooLarge,
    Upload,
    listed_paths,
)
from cuda_farm.jobs.planning.uploads.empty_folders import folders_left_out
from cuda_farm.jobs.planning.uploads.files_with_secrets import refuse_secrets_in
from cuda_farm.jobs.planning.uploads.git import repository_of
from cuda_farm.jobs.planning.uploads.git_history import History
from cuda_farm.jobs.planning.uploads.include_exclude import Patterns, names_itself
from cuda_farm.jobs.planning.uploads.named_paths import find_named
from cuda_farm.jobs.planning.uploads.named_routes import Hosts, Route, describe_routes, routes_for
from cuda_farm.jobs.planning.uploads.path_words import PathWord
from cuda_farm.spec.run_spec import RunSpec

PROJECT_MARKS = (
    PROJECT_FILE,
    "setup.py",
    "environment.yml",
    "environment.yaml",
    "requirements.txt",
)


def projects_around(folder: Path) -> list[Path]:
    """Its repository, and then the nearest folder with a project's file, where it has those."""
    repository = own_repository(folder)
    for parent in (folder, *folder.parents):
        if _holds_home(parent) or (repository and not parent.is_relative_to(repository)):
            break
        if any((parent / name).is_file() for name in PROJECT_MARKS):
            return list(dict.fromkeys(filter(None, [repository, parent])))
    return [repository] if repository else []


def is_in_project_of(file: Path, folder: Path) -> bool:
    """A folder that is in no project counts as one, unless the file has a project of its own."""
    if projects := projects_around(folder):
        return file.is_relative_to(projects[0])
    is_below = file.is_relative_to(folder) and not _holds_home(folder)
    return is_below and not projects_around(file.parent)


def own_repository(folder: Path) -> Path | None:
    """A repository of dotfiles is no project."""
    repository = repository_of(folder)
    return None if repository and _holds_home(repository) else repository


def _holds_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder)


def choose_upload(
    spec: RunSpec,
    *,
    home: Path | None,
    needed: Mapping[Path, bool],
    words: Sequence[PathWord],
    hosts: Hosts,
    has_work_dir: bool,
    emit: Emit,
) -> tuple[Upload | None, list[Route]]:
    """`home` is the folder whose project travels. `needed` is as `Selection.of` takes it.

    A bundle that has no WorkDir takes only CodeDir.
    """
    if not spec.code_dir:
        if spec.include or spec.exclude:
            raise FarmError("--include and --exclude choose among CodeDir's files. Give a CodeDir.")
        return None, []
    cwd = spec.code_dir.resolve()
    projects = projects_around(home) if home and has_work_dir else []
    own = {cwd: True} | ({home: True} if home and not home.is_relative_to(cwd) else {})
    widest = projects[0] if projects and not projects[0].is_relative_to(cwd) else cwd
    starts = list(dict.fromkeys([spec.folder, widest, cwd]))
    excluded = Patterns("--exclude", spec.exclude, starts)
    included = Patterns("--include", spec.include, starts)
    # A script imports what lies beside it.
    for word in (word for word in spec.command[:2] if has_work_dir and word.endswith(".py")):
        folder = Path(os.path.normpath(cwd / word)).parent
        if Path(word).is_absolute() and not folder.is_relative_to(widest):
            words = [*words, PathWord(str(folder))]
        elif os.path.isfile(cwd / word) and not (folder.is_relative_to(cwd) or _holds_home(folder)):  # noqa: PTH113
            own[folder] = True
    named = find_named(words if has_work_dir else (), cwd=cwd, project=widest)
    routes = routes_for(named, hosts, cwd=cwd, excluded=excluded, included=included)
    outside = {each.path for each in named if each.outside}
    excluded.paths |= {r.named.path: "" for r in routes if r.in_place == "always"}
    parts = {**needed, **dict.fromkeys(_program_files(spec.command, cwd, widest), False)}
    asked_for = _included(included, widest, excluded)
    parts |= {path: False for path in asked_for if path not in outside}
    files = (r.named.path for r in routes if r.files and not r.named.outside)
    parts |= {path: False for path in files if path.is_file() and looks_like_credentials(path)}
    requirements = spec.requirements and resolved(spec.requirements)
    if requirements and (parts.keys() & needed or requirements.is_relative_to(widest)):
        parts[requirements] = False
    if not has_work_dir:
        parts = {path: parts[path] for path in parts if path.is_relative_to(cwd)}

    is_git_wanted = has_work_dir and ".git" not in (text.strip("/") for text in spec.exclude)
    repository = own_repository(home or cwd) if is_git_wanted else None
    folders = [path if path.is_dir() else path.parent for path in (*own, *parts)]
    folders += [each.path for each in named if not each.outside]
    root = Path(os.path.commonpath([*folders, *projects, *filter(None, [repository])]))
    wider = [project for project in projects if not project.is_relative_to(cwd)]
    code = _widest_that_fits(root, wider, own | parts, excluded, emit)
    refuse_secrets_in((p for p in (*needed, requirements) if p in parts.keys() - asked_for), root)
    code.history = History.of(repository) if repository else None
    code.empty_folders += folders_left_out(code) if has_work_dir else ()
    _report(code, routes, excluded, hosts, emit)
    paths = {"CodeDir": Path()}
    if requirements in parts and requirements:  # so that what it names is beside it on the worker
        paths["Requirements"] = requirements.relative_to(root)
    return Upload(code=code, paths=paths, work_dir=cwd.relative_to(root)), routes


def resolved(file: Path) -> Path:
    """A link keeps its own name and place."""
    return file.parent.resolve() / file.name


def _program_files(command: Sequence[str], cwd: Path, project: Path) -> list[Path]:
    """They travel even if git ignores them."""
    paths = (Path(os.path.normpath(cwd / word)) for word in command[:2] if len(word) < 255)
    return [path for path in paths if path.is_relative_to(project) and os.path.isfile(path)]  # noqa: PTH113


def _included(patterns: Patterns, folder: Path, excluded: Patterns) -> dict[Path, bool]:
    parts: dict[Path, bool] = {}
    for path, pattern in patterns.everything_in(folder).items():
        inside = [each for each in (path, *path.parents) if not folder.is_relative_to(each)]
        is_secret = any(map(looks_like_credentials, inside))
        if path.exists() and not any(map(excluded.matches, inside)):
            parts |= {path: False} if not is_secret or names_itself(pattern, path) else {}
    return parts


def _widest_that_fits(
    root: Path, projects: list[Path], parts: dict[Path, bool], excluded: Patterns, emit: Emit
) -> CodeFolder:
    """What lies around the program's own folder is never a reason to refuse it, or to ask."""
    limit = code_folder.ASK_ABOVE_BYTES
    for project in projects:
        try:
            return Selection(root, excluded=excluded, max_bytes=limit).of({project: True} | parts)
        except (TooLarge, OSError) as error:
            why = error.fact if isinstance(error, TooLarge) else f"{error.filename} can't be read"
            emit(
                Notice(
                    f"Not all of {project} travels: {why}. Leave that out with --exclude, or "
                    "bring what the program needs with --include.",
                    is_warning=True,
                )
            )
    code = Selection(root, excluded=excluded).of(parts)
    above = {each for path in parts for each in path.parents if each.is_relative_to(root)}
    for folder in above - parts.keys() if projects else ():
        beside = (path for path in folder.iterdir() if path not in above and path not in parts)
        code.left_out += [path.relative_to(root) for path in beside if not is_clutter(path)]
    return code


def _report(
    code: CodeFolder, routes: Sequence[Route], excluded: Patterns, hosts: Hosts, emit: Emit
) -> None:
    reached = {route.named.path for route in routes if route.files or route.in_place == "always"}
    for paths in (code.left_out, code.credentials):
        paths[:] = [path for path in paths if code.root / path not in reached]
    emit(Notice(code.describe()))
    for line in describe_routes(routes, code, is_local=hosts.is_local):
        emit(Notice(line))
    if code.credentials:
        names = listed_paths(code.credentials, code_folder.CREDENTIALS_SHOWN)
        emit(
            Notice(
                f"These look like credentials, and stay behind: {names}. Pass a secret with "
                "--secret, or bring a file with --include.",
                is_warning=True,
            )
        )
    for pattern in excluded.unused():
        if pattern.strip("/") != ".git":
            emit(Notice(f"--exclude {pattern} matches nothing that travels.", is_warning=True))
