"""Tells a file of credentials by its name, so that it isn't uploaded."""

import re
from contextlib import suppress
from pathlib import Path

_CREDENTIALS = re.compile(
    r"\.env(rc)?|\.env\..+|.+\.env|id_(rsa|dsa|ecdsa|ed25519)[^.]*|.+\.(p12|pfx|ppk)"
    r"|\.(aws|azure|gnupg|kaggle|kube|ssh|netrc|npmrc|pypirc|git-credentials)|_netrc"
    r"|(kaggle|credentials|client_secret.*|service[-_]account.*)\.json",
    re.IGNORECASE,
)
_TEMPLATE = re.compile(r"example|sample|template|defaults?\b|\.dist$|\.py$", re.IGNORECASE)
_MAY_HOLD_A_KEY = (".pem", ".key")
_KEY_WITHIN_BYTES = 2**16


def may_name_credentials(name: str) -> bool:
    return bool(_CREDENTIALS.fullmatch(name)) or name.endswith(_MAY_HOLD_A_KEY)


def looks_like_credentials(path: Path) -> bool:
    name = path.name
    if name.lower().endswith(_MAY_HOLD_A_KEY):  # or it holds only certificates
        with suppress(OSError), path.open("rb") as file:
            return b"PRIVATE KEY" in file.read(_KEY_WITHIN_BYTES)
    is_named_so = _CREDENTIALS.fullmatch(name) and not _TEMPLATE.search(name)
    return bool(is_named_so) and not (path.is_dir() and not name.startswith("."))
