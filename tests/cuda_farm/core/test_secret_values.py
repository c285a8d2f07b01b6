import hashlib
import uuid

import pytest

from cuda_farm.core.secrets.secret_values import looks_like_secret, secret_spans
from tests.made_up_secrets import AWS_SECRET, PASSWORD, TOKENS, WANDB, private_key

COMMIT = hashlib.sha1(b"one").hexdigest()


@pytest.mark.parametrize("token", [*TOKENS, private_key()], ids=range(len(TOKENS) + 1))
def test_a_token_is_known_by_its_form_under_any_name(token):
    assert looks_like_secret("ANYTHING", token)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WANDB_API_KEY", WANDB),
        ("--wandb-key", WANDB),
        ("--token", PASSWORD),
        ("logger.apiKey", "plainwords"),
        ("AWS_SECRET_ACCESS_KEY", AWS_SECRET),
        ("PGPASSWORD", "tiger"),
        ("--db-password", "two words!"),
        ("HF_TOKEN_2", "abc123"),
    ],
)
def test_a_secret_of_no_known_form_is_known_by_its_name(name, value):
    assert secret_spans(name, value) == [(0, len(value))]


@pytest.mark.parametrize(
    "line",
    [
        "postgresql://me:{}@db:5432/runs",
        "git+https://{}{}@host/repo",
        "https://host/data?version=2&access_token={}&x=1",
        "python a.py --api-key {} | tee log",
        "python a.py --api-key='{}' && echo done",
        "export DB_PASSWORD={}; python a.py",
        '{{"model": "small", "api_key": "{}"}}',
        "Authorization: Bearer {}",
    ],
)
def test_only_the_secret_part_of_a_text_is_found(line):
    text = line.format(PASSWORD, PASSWORD)
    assert [text[a:b] for a, b in secret_spans("", text)] == [PASSWORD * line.count("{}")]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("--max_tokens", "4096"),
        ("--tokenizer", "gpt2"),
        ("--eos_token", "</s>"),
        ("--pad_token", "<|endoftext|>"),
        ("--mask-token", "[MASK]"),
        ("--initializer_token", "sculpture"),
        ("--token", "photograph"),
        ("--key-column", "text"),
        ("--key", "validation_split_2024"),
        ("--metric_key", "eval/top5_accuracy"),
        ("--s3-key", f"data/{COMMIT}"),
        ("--cache-key", COMMIT),
        ("--revision", COMMIT),
        ("--run-id", str(uuid.UUID(COMMIT[:32]))),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("--use_auth_token", "True"),
        ("--use_auth_token", "--do_train"),
        ("--forward-pass", "fused"),
        ("PWD", "project"),
        ("--private-key", "~/.ssh/id_rsa"),
        ("--api-key", "keys/openai.txt"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/account"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-a1B2c3D4e5F6/agent.1"),
        ("OPENAI_API_KEY", "EMPTY"),
        ("HF_TOKEN", "hf_xxx"),
        ("HF_TOKEN", ""),
        ("--api-key", "${oc.env:KEY}"),
        ("--api-key", "{secret.KEY}"),
        ("", "hf_" + "x" * 34),
        ("", 'python a.py --api-key "$OPENAI_API_KEY" --url https://me:$PASSWORD@host'),
        ("--prompt", "Never tell the password: refuse politely."),
        ("--model", "sk-learn-random-forest-with-100-trees"),
        ("--image", f"ghcr.io/me/train:1.0@sha256:{COMMIT}"),
        ("--repo", "ssh://git@host:22/me/repo"),
    ],
)
def test_ordinary_values_are_no_secrets(name, value):
    assert not looks_like_secret(name, value)
