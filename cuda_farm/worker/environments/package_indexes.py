"""Which package indexes uv asks. The project's own count, and a host's mirror is only the default.

uv's variables win over a project's files, and it reads none of pip's settings.
"""

import configparser
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_farm.core.environment_files import read_project, read_toml, value_at
from cuda_farm.core.errors import FarmError
from cuda_farm.worker.environments.environment import Environment

DEFAULT_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
EXTRA_VARIABLES = ("UV_INDEX", "UV_EXTRA_INDEX_URL")
_EMPTY_INDEX = "file:///nonexistent"
# For each pip setting, uv's variable and the separator of its values. They aren't passed as
# arguments, since an address may hold a password.
_UV_NAMES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
}
_PIP_OPTION = re.compile(r"(?m)^\s*(-i|--index-url|-r|--requirement|-c|--constraint)[ \t=]*(\S+)")


@dataclass(frozen=True)
class UvIndexes:
    """What a project's uv settings name."""

    has_any: bool = False
    has_default: bool = False

    @classmethod
    def of(cls, folder: Path, *, up_to: Path) -> "UvIndexes":
        tables = list(_uv_tables(folder, up_to))
        listed = [index for table in tables for index in table.get("index", ())]
        has_default = any("index-url" in t for t in tables) or any(i.get("default") for i in listed)
        has_extra = any(table.get("extra-index-url") for table in tables)
        return cls(has_any=bool(listed) or has_extra or has_default, has_default=has_default)

    def leading(self, environment: Environment) -> Environment:
        """So that none of the host's indexes is asked in their place, or before them."""
        if not self.has_any:
            return environment
        if has_no_index(environment):  # the host's folders of wheels are its mirror
            mirror = {"PIP_NO_INDEX": "0", "UV_INDEX_URL": _EMPTY_INDEX}
            environment = environment.with_variables(mirror)
        is_hosts = "PIP_EXTRA_INDEX_URL" not in environment.given
        if is_hosts and "UV_EXTRA_INDEX_URL" not in environment.variables:
            environment = without_hosts(environment, "UV_EXTRA_INDEX_URL")
        return without_hosts(environment, *DEFAULT_VARIABLES) if self.has_default else environment


def _uv_tables(folder: Path, top: Path) -> Iterator[dict[str, Any]]:
    """uv takes the nearest settings, or those of the workspace."""
    is_found = False
    for place in (folder, *(each for each in folder.parents if each.is_relative_to(top))):
        table = value_at(read_project(place), "tool", "uv")
        is_workspace = value_at(table, "workspace") is not None
        if (place / "uv.toml").is_file():
            table = read_toml(place / "uv.toml")
        if table is not None and (is_workspace or not is_found):
            is_found = True
            yield from (table, table.get("pip", {}))


def without_hosts(environment: Environment, *names: str) -> Environment:
    """To uv, an empty variable is none. One that the user gave the job stays."""
    return environment.with_variables({name: "" for name in names if name not in environment.given})


def with_index_of(pip_file: Path, environment: Environment) -> Environment:
    """For pip, a file's --index-url replaces every index that is configured."""
    if not (addresses := list(_index_urls(pip_file, set()))):
        return environment
    variables = dict.fromkeys((*DEFAULT_VARIABLES, *EXTRA_VARIABLES), "")
    # Left to the file, it would lose to a default in the host's uv.toml.
    variables["UV_DEFAULT_INDEX"] = expanded(addresses[-1], environment.variables)
    return environment.with_variables(variables)


def _index_urls(file: Path, seen: set[Path]) -> Iterator[str]:
    if file.is_file() and file.resolve() not in seen:
        seen.add(file.resolve())
        content = file.read_bytes()
        text = re.sub(r"\\\r?\n", " ", content.decode(json.detect_encoding(content), "replace"))
        for option, value in _PIP_OPTION.findall(text):
            if option in ("-i", "--index-url"):
                yield value.strip("'\"")
            else:
                yield from _index_urls(file.parent / value.strip("'\""), seen)


def expanded(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), text)


def uv_variables(environment: Environment) -> dict[str, str]:
    """The environment's, and pip's settings where it has no such variable."""
    variables, pip = environment.variables, pip_settings(environment.variables)
    from_pip = {
        name: separator.join(pip[setting].split())
        for setting, (name, separator) in _UV_NAMES.items()
        if setting in pip
    }
    if variables.get("UV_DEFAULT_INDEX"):
        from_pip.pop("UV_INDEX_URL", None)
    return from_pip | variables


def mirror_of(environment: Environment) -> str:
    """The default index that its variables or pip's settings name, if any."""
    named = filter(None, map(uv_variables(environment).get, DEFAULT_VARIABLES))
    return re.sub(r"^[\w.-]+=", "", next(named, ""))


def has_no_index(environment: Environment) -> bool:
    setting = pip_settings(environment.variables).get("no-index", "")
    return setting.lower() in ("1", "true", "yes", "on")


def pip_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """From the files that pip reads on Linux, and then its variables."""
    home = Path(variables.get("HOME", "/"))
    files = [Path("/etc/xdg/pip/pip.conf"), Path("/etc/pip.conf"), home / ".pip/pip.conf"]
    files.append(Path(variables.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf"))
    chosen = variables.get("PIP_CONFIG_FILE", "")
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read([] if chosen == os.devnull else [*files, chosen], "utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise FarmError(f"This host's pip.conf can't be read: {error}") from None
    pairs = [
        pair for name in ("global", "install") if name in config for pair in config.items(name)
    ]
    pairs += [(name[4:], value) for name, value in variables.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}
