"""Tells a token or a private key by its own form, whatever it is called."""

import re
from collections.abc import Iterator
from itertools import pairwise

_ISSUED = (
    r"hf_[A-Za-z0-9]{30,40}|api_org_[A-Za-z0-9]{34}",  # Hugging Face
    r"wandb_v1_[\w-]{40,}|local-[0-9a-f]{40}",  # Weights & Biases
    r"sk-(?:[A-Za-z0-9]{20,}|(?:proj|svcacct|admin|None|ant|or|lf)-[\w-]{30,})",  # LLM services
    r"gsk_[A-Za-z0-9]{48,}|xai-[A-Za-z0-9]{40,}|pplx-[A-Za-z0-9]{40,}|nvapi-[\w-]{50,}",
    r"r8_[A-Za-z0-9]{37}|lsv2_[ps][tk]_\w{32,}|KGAT_\w{32,}|dapi[0-9a-f]{32}",  # ML platforms
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{60,}|gl(?:pat|dt|rt|ptt)-[\w.-]{20,}",
    r"AIza[\w-]{35}|GOCSPX-[\w-]{28}|ya29\.[\w-]{50,}",  # Google
    r"pypi-AgE[\w-]{50,}|npm_[A-Za-z0-9]{36}|dckr_pat_[\w-]{27,}",
    r"xox[abeprs]-\d{6,}-[A-Za-z0-9-]{20,}|sk_live_[A-Za-z0-9]{24,}",  # Slack, Stripe
    r"T[A-Z0-9]{8,11}/B[A-Z0-9]{8,11}/[A-Za-z0-9]{24}",  # a Slack webhook
    r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
)
TOKEN = re.compile(rf"(?:{'|'.join(_ISSUED)})(?![A-Za-z0-9_])", re.ASCII)
# Apart, since it would slow the search. In JSON, a line starts after `\n`.
_STARTS_A_WORD = re.compile(r"(?<![A-Za-z0-9_+])|(?<=\\n)")
# The heading alone is in every program that reads keys, so a body must follow it.
PRIVATE_KEY = re.compile(
    r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
    r"(?:[\s\"',+]|\\+[rn\"]|[A-Z][\w-]{3,12}: [^\n\\]{1,80}){0,40}+(?P<body>[A-Za-z0-9+/]{40})"
)
PASSWORD_IN_ADDRESS = re.compile(r"://[^/\s:@\"']*:(?P<secret>[^/\s\"']+)@(?=[\w\[])")
_STAND_IN = re.compile(
    r"(?i)x{5}|\*{3}|\.{3}|example|your[-_ ]|placeholder|redacted|dummy|change[-_]?me|[-_]here$"
)
_FEWEST_DISTINCT = 6


def tokens_in(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    while found := TOKEN.search(text, start):
        if not _STARTS_A_WORD.match(text, found.start()):
            start = found.start() + 1
            continue
        body, start = found[0][-20:], found.end()
        is_a_word = body.isalpha() and body.islower()
        if len(set(body)) >= _FEWEST_DISTINCT and not (is_a_word or is_stand_in(found[0])):
            yield found


def is_stand_in(value: str) -> bool:
    """Such as `hf_xxx` or `your-key-here`."""
    return bool(_STAND_IN.search(value) or re.fullmatch(r"(?i)\w{2,4}[-_]x+", value))


def looks_random(value: str, *, at_least: int) -> bool:
    """Words and numbers come in long stretches of one kind of character. A key has none."""
    if len(value) < at_least or len(set(value)) < _FEWEST_DISTINCT or is_stand_in(value):
        return False
    if not re.fullmatch(r"[\w+/=.~-]+", value, re.ASCII) or not re.search(r"\d", value):
        return False
    kinds = [(each.isdigit(), each.isupper()) for each in value if each.isalnum()]
    changes = sum(before != after for before, after in pairwise(kinds))
    return changes >= len(value) / 4
