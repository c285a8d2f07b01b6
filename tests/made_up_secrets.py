"""Secrets in the forms of real ones. They are made when a test runs, so that no file holds one."""

import random
import string

ALPHANUMERIC = string.ascii_letters + string.digits


def scramble(length: int, alphabet: str = ALPHANUMERIC, seed: int = 0) -> str:
    return "".join(random.Random(f"{length} {seed}").choices(alphabet, k=length))


HUGGING_FACE = "hf_" + scramble(34, string.ascii_letters)
OPENAI = "sk-" + "proj-" + scramble(120, ALPHANUMERIC + "_-")
GITHUB = "ghp_" + scramble(36)
WANDB = scramble(40, "0123456789abcdef")
AWS_SECRET = "/" + scramble(39, ALPHANUMERIC + "+/")
PASSWORD = scramble(18)
TOKENS = (
    HUGGING_FACE,
    OPENAI,
    GITHUB,
    "sk-" + scramble(48),
    "sk-" + "ant-api03-" + scramble(95, ALPHANUMERIC + "_-"),
    "AIza" + scramble(35),
    "glpat-" + scramble(20),
    "pypi-" + "AgE" + scramble(150),
    "xoxb-" + "1234567890-" + scramble(24),
    "wandb_v1_" + scramble(77),
)


def private_key(kind: str = "OPENSSH ") -> str:
    body = "".join(f"{scramble(64, ALPHANUMERIC + '+/', seed)}\n" for seed in range(5))
    return f"-----BEGIN {kind}PRIVATE KEY-----\n{body}-----END {kind}PRIVATE KEY-----\n"
