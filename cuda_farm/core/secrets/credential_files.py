"""Tells a file of credentials by its name or its contents, so that it isn't uploaded."""

import functools
import re
from contextlib import suppress
from pathlib import Path

from cuda_farm.core.secrets.in_files import Finding, secret_in_file
from cuda_farm.core.secrets.secret_values import looks_like_secret, suspicion_of

_CREDENTIALS = re.compile(
    r"\.env(rc)?|\.env\..+|.+\.env|id_(rsa|dsa|ecdsa|ed25519)[^.]*|.+\.(p12|pfx|ppk|tfstate)"
    r"|\.(aws|azure|gnupg|kaggle|kube|ssh|netrc|npmrc|pypirc|git-credentials|pgpass|s3cfg|boto)"
    r"|\.(dockercfg|databrickscfg|vault-token|comet\.config|modal\.toml|my\.cnf|terraformrc)"
    r"|_netrc|(rclone|clearml)\.conf|kubeconfig|credentials|token\.pickle"
    r"|\.?secrets?\.(ya?ml|json|toml|ini)"
    r"|(kaggle|credentials|client_secret.*|service[-_]account.*)\.json",
    re.IGNORECASE,
)
# By the name of the folder that each lies in.
_IN_A_FOLDER = {
    "config.json": (".docker",),
    "config.local": (".dvc",),
    "token": (".huggingface", "huggingface"),
    "stored_tokens": (".huggingface", "huggingface"),
}
_TEMPLATE = re.compile(r"example|sample|template|defaults?\b|\.dist$|\.py$", re.IGNORECASE)
_MAY_HOLD_A_KEY = (".pem", ".key")
_KEY_WITHIN_BYTES = 2**16
# Such as wandb_key.txt or token.json, which may as well belong to a tokenizer.
_MAY_NAME_A_SECRET = re.compile(
    r"([\w.-]*?(?:key|token|secret|password))(?:\.txt|\.json)?", re.IGNORECASE
)
_ASSIGNED = re.compile(r'(?i)(key|token|secret|password)"?\s*[:=]\s*"?[\w./+-]{16}')
_SMALL_BYTES = 2**12


def may_name_credentials(name: str) -> bool:
    return bool(_CREDENTIALS.fullmatch(name)) or name.endswith(_MAY_HOLD_A_KEY)


def looks_like_credentials(path: Path) -> bool:
    """Whether it is a file or a folder of credentials, or a file that holds a key or a token."""
    if is_named_as_credentials(path):
        return True
    with suppress(OSError):
        facts = path.stat()
        return bool(_remembered_secret(path, facts.st_size, facts.st_mtime_ns))
    return False


def is_named_as_credentials(path: Path) -> bool:
    name = path.name
    if name in _IN_A_FOLDER and path.parent.name in _IN_A_FOLDER[name]:
        return True
    if name.lower().endswith(_MAY_HOLD_A_KEY):  # or it holds only certificates
        return b"PRIVATE KEY" in _start_of(path, _KEY_WITHIN_BYTES)
    if _CREDENTIALS.fullmatch(name):
        return not (_TEMPLATE.search(name) or (path.is_dir() and not name.startswith(".")))
    if (found := _MAY_NAME_A_SECRET.fullmatch(name)) and suspicion_of(found[1]):
        text = _start_of(path, _SMALL_BYTES).decode("latin-1")
        is_bare = len(text.split()) == 1 and looks_like_secret(found[1], text.strip())
        return len(text) < _SMALL_BYTES and (is_bare or bool(_ASSIGNED.search(text)))
    return False


@functools.lru_cache(2**16)
def _remembered_secret(path: Path, size: int, mtime_ns: int) -> Finding | None:
    """A worker asks about the same files at each sync."""
    return secret_in_file(path) if size else None


def _start_of(path: Path, size: int) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""
