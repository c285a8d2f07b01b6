"""Tells a secret among variables and arguments, by its form or by what it is called."""

import os
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum

from cuda_farm.core.secrets.token_shapes import (
    PASSWORD_IN_ADDRESS,
    PRIVATE_KEY,
    is_stand_in,
    looks_random,
    tokens_in,
)

Span = tuple[int, int]
HIDDEN = "[secret]"

_PASSWORD = re.compile(r"(password|passwd|passphrase|\w (pwd|pass))$")
_SURE = re.compile(
    r"(secret|\bcredentials?|(api|access|secret|private|auth|account|subscription|license) ?key"
    r"|(\b(api|access|auth|bearer|session|refresh|secret|bot|hf|hub|face|gh)|github|gitlab"
    r"|huggingface|slack|wandb) ?token)$"
)
_MAYBE = re.compile(r"\b(key|token|auth|authorization|pat|sas|sig|signature)$")
_HARMLESS = re.compile(
    r"\b(pub|public|host|cache|sort|hash|range|primary|partition|object|s 3|run|work|idempotency"
    r"|next|page|pagination|continuation|sequence|request|client|change|sync|kms|gpg|signing)"
    r" (key|token)$|\b(forward|backward|first|second|single|multi|one|two|low|high|band) pass$"
)
_NO_VALUE = re.compile(r"(?i)true|false|none|null|empty|unset|unused|default|disabled|required")
# Another variable, a placeholder, a tokenizer's token or the next option.
_REFERENCE = re.compile(r"\$[A-Z_]+$|.*\$[({].*|`.*|\{.*\}$|<.*>$|\[.*\]$|--?[a-z][\w-]*(=|$)")
_PATH = re.compile(r"(~|\.{0,2})/|[A-Za-z]:\\|\w+://|arn:|.+\.[a-z]{2,4}$")
_BASE64_KEY = re.compile(r"[A-Za-z0-9+/]{40}")
_VALUE = r"""(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<bare>[^\s"';&|<>(),{}]+))"""
# Each only looks ahead, so that `--env KEY=VALUE` is read both ways.
_NAMED = re.compile(
    r"(?<![\w.-])(?=(?P<name>-{1,2}[\w.-]{1,80}[ \t]+|[\w.-]{1,80}(?:=|[\"']: ?|: ))"
    rf"(?:(?:Bearer|Basic|token) )?{_VALUE})"
)
_WEB_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}")
_USER_IN_ADDRESS = re.compile(r"://(?P<secret>[\w-]{20,}):?@")
_OUR_ADVICE = re.compile(r"--secret( \w+=)? ?$")
_OUR_STAND_IN = re.compile(r"(VALUE|NAME|SECRET|FILE|PATH)\b")


class Suspicion(IntEnum):
    """How much a name says of its value."""

    NONE = 0
    IF_RANDOM = 1
    SECRET = 2
    PASSWORD = 3


def looks_like_secret(name: str, value: str) -> bool:
    """Whether it is one or holds one. `name` is a variable's or an option's, and may be empty."""
    return bool(secret_spans(name, value))


def secret_spans(name: str, value: str) -> list[Span]:
    """Where the secrets are in `value`, which may be an address, JSON or a line for a shell."""
    if _is_named_secret(name, value) or PRIVATE_KEY.search(value):
        return [(0, len(value))]
    spans: list[Span] = []
    for start, end in sorted(_spans_within(value)):
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return spans


def hidden(text: str, secrets: Sequence[str]) -> str:
    """`secrets` are in order, longest first."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def masked(message: str) -> str:
    """For one of our own messages, which may repeat what was typed."""
    for start, end in reversed(secret_spans("", message)):
        if not (_OUR_ADVICE.search(message[:start]) or _OUR_STAND_IN.match(message[start:end])):
            message = f"{message[:start]}{HIDDEN}{message[end:]}"
    return message


def suspicion_of(name: str) -> Suspicion:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()
    words = re.sub(r"( \d+)+$", "", words)
    if _HARMLESS.search(words):
        return Suspicion.NONE
    if _PASSWORD.search(words):
        return Suspicion.PASSWORD
    if _SURE.search(words):
        return Suspicion.SECRET
    return Suspicion.IF_RANDOM if _MAYBE.search(words) else Suspicion.NONE


def _spans_within(text: str) -> Iterator[Span]:
    yield from (found.span() for found in (*tokens_in(text), *_WEB_TOKEN.finditer(text)))
    for found in PASSWORD_IN_ADDRESS.finditer(text):
        if not (_REFERENCE.match(found["secret"]) or is_stand_in(found["secret"])):
            yield found.span("secret")
    for found in _USER_IN_ADDRESS.finditer(text):
        if looks_random(found["secret"], at_least=20):
            yield found.span("secret")
    for found in _NAMED.finditer(text):
        group = next(each for each in ("double", "single", "bare") if found[each] is not None)
        # In a prompt, "the password: something" is prose.
        is_prose = found["name"].rstrip().endswith(":") and group == "bare"
        if _is_named_secret(found["name"], found[group]) and (
            not is_prose or looks_random(found[group], at_least=16)
        ):
            yield found.span(group)


def _is_named_secret(name: str, value: str) -> bool:
    if not (suspicion := suspicion_of(name)):
        return False
    if _NO_VALUE.fullmatch(value) or _REFERENCE.match(value) or is_stand_in(value):
        return False
    if _BASE64_KEY.fullmatch(value) and looks_random(value, at_least=40):  # it may start with /
        return True
    if _PATH.match(value) or os.path.exists(value):  # noqa: PTH110
        return False
    if suspicion is Suspicion.IF_RANDOM:
        return looks_random(value, at_least=16)
    if suspicion is Suspicion.PASSWORD:
        return len(value) >= 4
    return len(value) >= 6 and not value.isdecimal()
