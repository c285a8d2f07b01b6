"""Lets uv install a project that Poetry or PDM manages."""

import json
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from cuda_farm.core.environment_files import PROJECT_FILE, value_at
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.environments.installer import default_index, run_installer, run_uv
from cuda_farm.worker.environments.other_locks import commit_pins, locked_packages, version_pins
from cuda_farm.worker.environments.package_indexes import (
    DEFAULT_VARIABLES,
    EXTRA_VARIABLES,
    UvIndexes,
    has_no_index,
    without_hosts,
)
from cuda_farm.worker.environments.package_sources import (
    Source,
    Sources,
    normal,
    pdm_sources,
    poetry_sources,
    source_of,
)

# Or uv would also choose packages for every other one.
_THIS_SYSTEM = f"sys_platform == '{sys.platform}' and platform_machine == '{platform.machine()}'"
# Only Poetry's library can parse Poetry's syntax. It brings `packaging` along.
_LIST_DEPENDENCIES = """
import json, pathlib, sys
library, listing, *extras = sys.argv[1:]
sys.path.insert(0, library)
from poetry.core.factory import Factory
from packaging.markers import default_environment
here = dict(default_environment(), extra=set(extras) or "")
package = Factory().create_poetry(pathlib.Path.cwd()).package
wanted = [d for d in package.requires if not d.is_optional() or {*d.in_extras} & {*extras}]
groups = map(package.dependency_group, package.dependency_group_names(include_optional=True))
listed = [d for g in groups for d in getattr(g, "dependencies_for_locking", g.dependencies)]
def applies(d): return d.marker.validate(here)
pathlib.Path(listing).write_text(json.dumps([
    [d.base_pep_508_name for d in wanted if applies(d)],
    {d.name: d.source_name for d in listed if d.source_name and applies(d)},
]))
"""


def has_sources(project: dict[str, Any]) -> bool:
    return any(value_at(project, "tool", tool, "source") for tool in ("poetry", "pdm"))


@dataclass(frozen=True, kw_only=True)
class ManagedProject:
    folder: Path
    project: dict[str, Any]
    extras: Sequence[str]
    own: Environment  # to install into
    scratch: Path

    def lock_options(self) -> list[str]:
        locked, options = locked_packages(self.folder), []
        pins = {"constraint": version_pins(locked), "override": commit_pins(locked, self.project)}
        for kind, lines in pins.items():
            if text := "\n".join(lines):
                (file := self.scratch / f"{kind}s.txt").write_text(text)
                options.append(f"--{kind}={file.as_uri()}")
        return options

    def poetry_requirements(self) -> str:
        """Writes its dependencies as a pip file."""
        (file := self.scratch / "dependencies.txt").write_text("\n".join(self._ask_poetry()[0]))
        return str(file)

    def install_from_its_sources(self, *, is_package: bool) -> None:
        """Through a uv project that says the same: only there can any package name its index."""
        project, locked, variables = self.project, locked_packages(self.folder), self.own.variables
        commits = list(commit_pins(locked, project))
        if is_poetry := value_at(project, "tool", "poetry", "source"):
            wanted, named = self._ask_poetry()
            sources = poetry_sources(project, named, locked, variables)
            locked = [
                p for p in locked if sources.by_package.get(normal(p["name"])) == source_of(p)
            ]
        else:
            wanted = self._listed_dependencies()
            names = [*(each["name"] for each in locked), *map(_name_in, wanted)]
            sources = pdm_sources(project, names, variables, is_locked=bool(locked))
        settings, environment = self._uv_settings(sources)
        # uv finds the index of an indirect dependency only through a constraint with a version.
        any_version = [f"{name}>=0" for name in sources.by_package]
        settings["constraint-dependencies"] = [*version_pins(locked), *any_version]
        settings["override-dependencies"] = commits
        if is_package and not is_poetry:
            name = project["project"]["name"]
            wanted = [f"{name}[{','.join(self.extras)}]"]
            settings["sources"][name] = {"path": str(self.folder), "editable": True}
        python = f"=={self.own.inspect().version}"
        about = {"name": "cuda-farm-job", "version": "0", "requires-python": python}
        (folder := self.scratch / "project").mkdir()
        (folder / PROJECT_FILE).write_text(
            f"project = {_toml(about | {'dependencies': wanted})}\ntool.uv = {_toml(settings)}\n",
            "utf-8",
        )
        run_uv(["sync"], environment, cwd=folder, what=PROJECT_FILE)
        if is_package and is_poetry:
            install = ["pip", "install", "--no-deps", "-e", str(self.folder)]
            builders = value_at(project, "build-system", "requires") or ()
            if {normal(_name_in(each)) for each in builders} <= {"poetry", "poetry-core"}:
                # Poetry has its builder with it, so its sources need not.
                environment, folder = self.own, self.scratch
                install.append("--no-config")
            run_uv(install, environment, cwd=folder, what=PROJECT_FILE)

    def _uv_settings(self, sources: Sources) -> tuple[dict[str, Any], Environment]:
        """Logins go in variables, so that no file holds them."""
        environment = UvIndexes(has_any=True).leading(self.own)
        public = default_index(environment, cwd=self.scratch)
        environment = without_hosts(environment, *EXTRA_VARIABLES)
        environment = environment.with_variables(dict.fromkeys(DEFAULT_VARIABLES, ""))
        last = [source for source in sources.ordered if not source.is_explicit][-1:]
        indexes, insecure = {}, []
        for number, source in enumerate(sources.ordered):
            name = f"source{number}"
            url, login = _without_login(source, public=public, folder=self.folder)
            environment = environment.with_variables(
                {f"UV_INDEX_{name.upper()}_{key}": text for key, text in login.items() if text}
            )
            indexes[source.name] = {
                "name": name,
                "url": url,
                "explicit": source.is_explicit,
                "default": source in (last or sources.ordered[:1]),
                "format": "flat" if source.is_flat else "simple",
            }
            insecure += [] if source.is_verified else [urlsplit(url).netloc]
        # A package that is tied to an index can't come from a host's folder of wheels.
        untied = {s.name for s in sources.ordered if not s.url and has_no_index(self.own)}
        by_package = [pair for pair in sources.by_package.items() if pair[1] not in untied]
        return {
            "index": list(indexes.values()),
            "index-strategy": sources.strategy,
            "allow-insecure-host": insecure,
            "sources": {package: {"index": indexes[each]["name"]} for package, each in by_package},
            "environments": [_THIS_SYSTEM],
        }, environment

    def _listed_dependencies(self) -> list[str]:
        groups = value_at(self.project, "project", "optional-dependencies") or {}
        chosen = [groups[name] for name in groups if normal(name) in map(normal, self.extras)]
        lists = [value_at(self.project, "project", "dependencies") or [], *chosen]
        root = self.folder.as_uri()
        return [text.replace("file:///${PROJECT_ROOT}", root) for each in lists for text in each]

    def _ask_poetry(self) -> tuple[list[str], dict[str, str]]:
        """What it needs on this host, and the source of each package that names one."""
        library, listing = self.scratch / "poetry-core", self.scratch / "dependencies.json"
        install = ["pip", "install", "--no-config", f"--target={library}", "poetry-core>=1.9"]
        run_uv(install, self.own, cwd=self.scratch, what="Poetry's library")
        command = [self.own.python, "-c", _LIST_DEPENDENCIES, str(library), str(listing)]
        failure = "Poetry can't read pyproject.toml."
        run_installer([*command, *self.extras], self.own, cwd=self.folder, failure=failure)
        wanted, named = json.loads(listing.read_text())
        return wanted, named


def _name_in(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement.strip())[0]


def _without_login(source: Source, *, public: str, folder: Path) -> tuple[str, dict[str, str]]:
    url = source.url.replace("file:///${PROJECT_ROOT}", folder.as_uri()) or public
    parts = urlsplit(url)
    user, password = source.login
    login = {"USERNAME": user or unquote(parts.username or "")}
    login["PASSWORD"] = password or unquote(parts.password or "")
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1), login


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml(key)} = {_toml(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
