"""What a run was made from, for `show` and `compare`."""

import re
from pathlib import Path

from cuda_farm.core.contents import DATA, combined
from cuda_farm.core.own_program import parameters_in
from cuda_farm.core.records import Origin, Work
from cuda_farm.core.secrets.secret_values import looks_like_secret
from cuda_farm.spec.fields import Trait
from cuda_farm.spec.run_spec import RunSpec, fields_with
from cuda_farm.spec.sweep import EACH_FILE

# Reports get mailed, and people pass keys with --env too.
_PRIVATE = re.compile("key(?!point|word)|token(?!iz)|secret|passw|credential|auth", re.IGNORECASE)
_PLAIN = re.compile(r"[\d.]{1,7}|true|false", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/]*(?=@)")
_SOURCES = ("DataDir", "DataUri", "DataFrom")
MAX_FILES = 1000  # whose hashes are kept one by one


def origin_of(spec: RunSpec, from_client: Origin, work: Work | None) -> Origin:
    origin = Origin(settings=_settings(spec, has_source="data" in from_client)) | from_client
    if spec.commit:
        commit, _, dirty = spec.commit.partition("-")
        origin |= Origin(commit=commit, dirty=bool(dirty))
    parts = work["given"] | work["found"] if work else {}
    if data := {name: each for name, each in parts.items() if name.startswith(DATA)}:
        origin["data_hash"] = data[DATA] if data.keys() == {DATA} else combined(data)
    # A sweep's file keeps its empty hash, so that it doesn't seem gone beside a single run.
    if work and (code := {n: h[:8] for n, h in work["given"].items() if n not in data}):
        origin["code"] = _within_limit(code)
    return origin


def _within_limit(hashes: dict[str, str]) -> dict[str, str]:
    names = sorted(hashes, key=lambda name: (not name.endswith(".py"), name.count("/"), name))
    rest = {name: hashes[name] for name in names[MAX_FILES:]}
    kept = {name: hashes[name] for name in names[:MAX_FILES]}
    return kept | {"other files": combined(rest)[:8]} if rest else kept


def _settings(spec: RunSpec, *, has_source: bool) -> dict[str, str]:
    shown = parameters_in(w for w in spec.command if "=" in w) if spec.is_own_program else {}
    shown |= {
        field.parameter.name: field.kind.to_text(value)
        for field in fields_with(Trait.SHOWN)
        if field.parameter and (value := getattr(spec, field.name)) != field.default
    }
    # A worker's paths differ from job to job.
    shown = {n: Path(v).name if Path(v).is_absolute() else v for n, v in shown.items() if v}
    shown = {name: text for name, text in shown.items() if text != EACH_FILE}
    for name, value in spec.variables.items():
        shown[f"env {name}"] = shown_variable(name, value)
    return {n: text for n, text in shown.items() if not (has_source and n in _SOURCES)}


def may_be_private(name: str, value: str) -> bool:
    """A wider net than `looks_like_secret`, for where hiding too much does no harm."""
    is_plain = _PLAIN.fullmatch(value) and not looks_like_secret(name, value)
    return bool(_PRIVATE.search(name)) and not is_plain


def shown_variable(name: str, value: str) -> str:
    return "[hidden]" if may_be_private(name, value) else _LOGIN.sub("[hidden]", value)
