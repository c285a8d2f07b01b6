"""Finds the CDK app and the job bundles: those in the current folder, or else the shipped ones."""

import re
from collections.abc import Callable
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
ARCHIVE = "worker.pyz"
COLLECTIONS = ("job_bundles", "conda_recipes")
APP = ("app.py", "stacks")
SHIPPED_PARTS = (*APP, "cdk.json", "farm.yaml", *COLLECTIONS)
_LEFT_BY_TOOLS = re.compile(
    rf"/(__pycache__/|\.DS_Store$)|^job_bundles/[^/]+/(output/|{re.escape(ARCHIVE)}$)"
)


def shipped_project() -> Path:
    """A wheel carries the project inside the package; in a checkout it surrounds the package."""
    packed = PACKAGE / "shipped"
    return packed if packed.is_dir() else PACKAGE.parent


def source_files(project: Path, *parts: str) -> list[str]:
    """The files in those parts of a project, without what tools and jobs leave among them."""
    paths = (path for part in parts for path in [project / part, *(project / part).rglob("*")])
    names = (p.relative_to(project).as_posix() for p in paths if p.is_file() or p.is_symlink())
    return sorted(name for name in names if not _LEFT_BY_TOOLS.search(name))


def is_project(folder: Path) -> bool:
    # Many folders have an app.py of their own, which we must not run.
    return all((folder / name).is_file() for name in ("app.py", "stacks/farm_stack.py"))


def find_project() -> Path:
    return Path.cwd() if is_project(Path.cwd()) else shipped_project()


def folders_named(part: str, is_wanted: Callable[[Path], object]) -> dict[str, Path]:
    """Those under `part` of each project. The user's own win over the shipped ones."""
    return {
        folder.name: folder
        for project in (shipped_project(), find_project(), Path.cwd())
        for folder in sorted((project / part).glob("*"))
        if is_wanted(folder)
    }
