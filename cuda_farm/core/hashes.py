"""The hash that names a stored file or an input. Job attachments use the same one."""

import hashlib
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

SHA256_DIGITS = 64


def new_hash(like: str = "") -> Any:
    """Of the kind that `like` is. Format 1 has SHA-256, which takes eight times as long."""
    return hashlib.sha256() if len(like) == SHA256_DIGITS else xxh3_128()


def hash_of(path: Path, *, like: str = "") -> str:
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, lambda: new_hash(like)).hexdigest())


def has_content(path: Path, digest: str) -> bool:
    return hash_of(path, like=digest) == digest
