"""Gives a program its secrets: those of Secrets Manager, and those typed for a local run."""

import json
import os
from collections.abc import Mapping, Sequence

from cuda_farm.spec.notebooks import is_notebook
from cuda_farm.spec.run_spec import RunSpec
from cuda_farm.spec.secret_placeholders import TYPED_SECRETS_VARIABLE, with_secrets
from cuda_farm.store.retry import with_retries
from cuda_farm.worker.environments.environment import Environment
from cuda_farm.worker.execution.placeholders import Placeholders

# Hiding a password such as `test` or `1234` would spoil the log, and the metrics read from it.
MIN_HIDDEN_CHARACTERS = 6


def environment_with_secrets(spec: RunSpec, variables: Mapping[str, str]) -> Environment:
    variables = {name: text for name, text in variables.items() if name != TYPED_SECRETS_VARIABLE}
    if not ((typed := _typed()) or spec.secrets):
        return Environment(variables=variables, secrets=[])
    from cuda_farm.core.secrets.manager import (
        fetch_secrets,
        texts_to_hide,
    )  # boto3 is slow to import

    fetched = with_retries(lambda: fetch_secrets(dict(spec.secrets)), what="fetching the secrets")
    filled = {name: with_secrets(text, typed | fetched) for name, text in spec.variables.items()}
    hidden = [value for value in typed.values() if len(value) >= MIN_HIDDEN_CHARACTERS]
    hidden = texts_to_hide([*fetched.values(), *hidden])
    if is_notebook(spec.command[0]):  # its runner writes its parameters and outputs into a file
        variables["CUDA_FARM_HIDDEN"] = json.dumps(hidden)
    return Environment(variables=variables | filled | fetched, secrets=hidden)


def command_with_secrets(
    command: Sequence[str], spec: RunSpec, variables: Mapping[str, str]
) -> list[str]:
    """`variables` are the program's."""
    typed, fetched = _typed(), {name: variables[name] for name in spec.secrets if name in variables}
    if is_notebook(spec.command[0]):  # whose arguments are JSON by now
        typed, fetched = ({n: json.dumps(v)[1:-1] for n, v in e.items()} for e in (typed, fetched))
    # A typed one goes back as it stood in the line. A shell must not read one that was fetched.
    words = Placeholders({f"secret.{name}": fetched[name] for name in fetched}).in_command(command)
    return [with_secrets(word, typed) for word in words]


def _typed() -> dict[str, str]:
    return dict(json.loads(os.environ.get(TYPED_SECRETS_VARIABLE, "{}")))
