"""What a run was made from, for `show` and `compare`."""

import re
from pathlib import Path

from cuda_farm.core.own_program import parameters_in
from cuda_farm.core.records import Origin
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.run_spec import RunSpec, fields_with

# Reports get mailed, and people pass keys with --env too.
_PRIVATE = re.compile("key|token|secret|passw|credential|auth", re.IGNORECASE)


def origin_of(spec: RunSpec) -> Origin:
    shown = parameters_in(w for w in spec.command if "=" in w) if spec.is_own_program else {}
    shown |= {
        field.parameter.name: field.kind.to_text(value)
        for field in fields_with(Trait.SHOWN)
        if field.parameter and (value := getattr(spec, field.name)) != field.default
    }
    # A worker's paths differ from job to job.
    shown = {n: Path(v).name if Path(v).is_absolute() else v for n, v in shown.items() if v}
    for name, value in spec.variables.items():
        is_private = _PRIVATE.search(name) or re.search(r"://[^/]*@", value)
        shown[f"env {name}"] = "[hidden]" if is_private else value
    commit, _, dirty = spec.commit.partition("-")
    return Origin(settings=shown) | (
        Origin(commit=commit, dirty=bool(dirty)) if commit else Origin()
    )
