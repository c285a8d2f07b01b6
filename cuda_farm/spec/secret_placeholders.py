"""`{secret.NAME}` stands for a secret in a command or a variable, until the program starts."""

import re
from collections.abc import Mapping

# Takes the values of a local run from its client to its task, as JSON.
TYPED_SECRETS_VARIABLE = "CUDA_FARM_TYPED_SECRETS"
# `${secret.NAME}` is Hydra's.
_PLACEHOLDER = re.compile(r"(?<!\$)\{secret\.([A-Za-z_]\w*)\}", re.ASCII)


def placeholder(name: str) -> str:
    return f"{{secret.{name}}}"


def names_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def with_secrets(text: str, secrets: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: secrets.get(found[1], found[0]), text)
