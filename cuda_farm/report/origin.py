"""What a run was made from, for `show` and `compare`."""

import re
from collections.abc import Mapping
from pathlib import Path

from cuda_farm.core.parameters import parameters_in
from cuda_farm.core.records import Origin
from cuda_farm.spec.settings import Settings

# Reports get mailed, and people pass keys with --env too.
_PRIVATE = re.compile("key|token|secret|passw|credential|auth", re.IGNORECASE)
_SHOWN = ("Requirements", "Extras", "DataDir", "DataUri", "DataFrom", "SweepFile", "OnResume")
_UNLESS_DEFAULT = {"Ranks": "1", "Nodes": "1", "Launcher": "auto", "Device": "auto"}


def origin_of(settings: Settings, parameters: Mapping[str, str]) -> Origin:
    shown = (
        parameters_in(w for w in settings.command if "=" in w) if settings.is_own_program else {}
    )
    shown |= {name: parameters.get(name, "") for name in _SHOWN}
    shown |= {
        n: v
        for n, default in _UNLESS_DEFAULT.items()
        if (v := parameters.get(n, default)) != default
    }
    # A worker's paths differ from job to job.
    shown = {n: Path(v).name if Path(v).is_absolute() else v for n, v in shown.items() if v}
    for name, value in settings.variables.items():
        is_private = _PRIVATE.search(name) or re.search(r"://[^/]*@", value)
        shown[f"env {name}"] = "[hidden]" if is_private else value
    commit, _, dirty = settings.commit.partition("-")
    return Origin(settings=shown) | (
        Origin(commit=commit, dirty=bool(dirty)) if commit else Origin()
    )
