"""Finds a private key or a token in a file's contents."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cuda_farm.core.secrets.secret_values import Suspicion, suspicion_of
from cuda_farm.core.secrets.token_shapes import PRIVATE_KEY, is_stand_in, looks_random, tokens_in

FIRST_BYTES = 2**14
# A longer file is data, or was generated. A notebook's pictures lie between its cells.
MAX_BYTES, MAX_BYTES_BY_SUFFIX = 2**16, {".py": 2**19, ".ipynb": 2**27}
_KEY_FILE = re.compile(rb"\s*(-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File-\d)")
_SERVICE_ACCOUNT = re.compile(r'"private_key": ?"-----BEGIN PRIVATE KEY-----(\\n|\n)(\w[^"]*)"')
_PASSWORD_IN_ADDRESS = re.compile(rb"://[^/\s:@]*+:([^/\s@]{12,200}+)@(?!localhost|127\.|example)")
# Most tokens are a long stretch of these. Looking only there is far faster than the patterns.
_MARKS = bytes(ord("a" if re.match(rb"[\w+/-]", bytes([n])) else " ") for n in range(256))
_STRETCH, _LONGEST_TOKEN = b"a" * 32, 400
_SHORT_TOKEN = b"glpat-"
# Most of them are names and paths. A token has a long part, or digits among its letters.
_LIKE_A_TOKEN = re.compile(rb"[_-][A-Za-z0-9]{20}|[0-9][A-Za-z][A-Za-z0-9]{2}")
_NAME_BEFORE = re.compile(
    r"""(login\(\s*(?:key|token)|[\w.-]++)(?:\\?["']\]?)?(?:\s*=\s*|:?\s+|:(?=\\?["']))(?:\\?["'])?$"""
)
_NAMES = re.compile(rb"key|token|secret|passw")
_NAME_WITHIN = 50


class Finding(NamedTuple):
    line: int
    is_private_key: bool = False


def secret_in_file(path: Path) -> Finding | None:
    with suppress(OSError):
        # A pipe must not block.
        file = os.open(
            path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
        )
        try:
            content = os.read(file, FIRST_BYTES)
            if len(content) == FIRST_BYTES and b"\0" not in content:
                limit = MAX_BYTES_BY_SUFFIX.get(path.suffix, MAX_BYTES) - FIRST_BYTES
                content += os.read(file, min(limit, os.fstat(file).st_size))
        finally:
            os.close(file)
        return secret_in(content)
    return None


def secret_in(content: bytes) -> Finding | None:
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):  # as PowerShell writes text
        content = content.decode("utf-16", errors="replace").encode()
    if content.find(b"\0", 0, FIRST_BYTES) >= 0:
        return None
    if (place := _private_key(content)) is not None:
        return Finding(content.count(b"\n", 0, place) + 1, is_private_key=True)
    if (place := next(_tokens(content), None)) is not None:
        return Finding(content.count(b"\n", 0, place) + 1)
    return None


def _private_key(content: bytes) -> int | None:
    if _KEY_FILE.match(content) and not is_stand_in(content[:100].decode("latin-1")):
        return 0
    if b"PRIVATE KEY" not in content:
        return None
    text = content.decode("latin-1")
    for found in (*PRIVATE_KEY.finditer(text), *_SERVICE_ACCOUNT.finditer(text)):
        if not is_stand_in(found[0][:100]):
            return found.start()
    return None


def _tokens(content: bytes) -> Iterator[int]:
    marks, end = content.translate(_MARKS), 0
    while (start := marks.find(_STRETCH, end)) >= 0:
        end = marks.find(b" ", start) % (len(marks) + 1)  # the file's end, if there is none
        if end - start <= _LONGEST_TOKEN and _LIKE_A_TOKEN.search(content, start, end):
            before = content[max(0, start - _NAME_WITHIN) : start]
            text = (before + content[start : end + 1]).decode("latin-1")
            if any(tokens_in(text, len(before))) or _is_assigned(before, content[start:end]):
                yield start
    if _SHORT_TOKEN in content:
        yield from (token.start() for token in tokens_in(content.decode("latin-1")))
    for found in _PASSWORD_IN_ADDRESS.finditer(content) if b"@" in content else ():
        if looks_random(found[1].decode("latin-1"), at_least=12):
            yield found.start()


def _is_assigned(before: bytes, value: bytes) -> bool:
    """For keys that have no form of their own, as those of AWS and W&B."""
    if not _NAMES.search(before.lower()):
        return False
    found = _NAME_BEFORE.search(before.decode("latin-1"))
    if not (found and looks_random(value.decode(), at_least=len(_STRETCH))):
        return False
    return found[1].startswith("login(") or suspicion_of(found[1]) >= Suspicion.SECRET
