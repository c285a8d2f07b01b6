"""Keys and tokens among a project's files."""

import hashlib
import json
import sysconfig
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cuda_farm.core.errors import FarmError
from cuda_farm.core.secrets.credential_files import looks_like_credentials
from cuda_farm.jobs.planning.uploads.code_folder import select_parts
from tests.cuda_farm.jobs.test_git_history import on_a_worker
from tests.made_up_secrets import (
    AWS_SECRET,
    GITHUB,
    HUGGING_FACE,
    PASSWORD,
    TOKENS,
    WANDB,
    private_key,
    scramble,
)
from tests.plans import plan
from tests.projects import commit, git, write_files

KEY = ec.generate_private_key(ec.SECP256R1())
PEM = serialization.Encoding.PEM
PRIVATE = KEY.private_bytes(
    PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
).decode()
PUBLIC = (
    KEY.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
)
HASH = hashlib.sha256(b"one").hexdigest()


def notebook(*lines):
    picture = {"data": {"image/png": scramble(400_000)}}
    return json.dumps({"cells": [{"outputs": [picture]}, {"source": list(lines)}]}, indent=1)


def test_keys_and_tokens_stay_behind_under_any_name_unless_they_are_named(here):
    secret = {
        "keys/deploy": private_key(),
        "keys/bundle": f"Bag Attributes\n{PRIVATE}",
        "my-project-4f2a91.json": json.dumps({"type": "x", "private_key": PRIVATE}, indent=1),
        "wandb_key.txt": WANDB,
        "token.json": json.dumps({"refresh_token": PASSWORD}),
        "job.yaml": f"run: t.py\nenv: {{HF_TOKEN: {HUGGING_FACE}}}",
        **{f"notes/{n}.md": f"Mine is `{token}`." for n, token in enumerate(TOKENS)},
        **dict.fromkeys((".streamlit/secrets.toml", ".docker/config.json", ".pgpass"), "x"),
    }
    write_files(here, secret | {"t.py": ""})
    (here / "from-windows.txt").write_text(f"{HUGGING_FACE}\r\n", encoding="utf-16")
    planned = plan("t.py", include=["*", "keys"])
    assert planned.files == ["t.py"]
    assert "keys/deploy" in planned.said
    assert plan("t.py", include=["keys/deploy"]).files == ["keys/deploy", "t.py"]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("hub.py", f"import os\nlogin('{HUGGING_FACE}')", 2),
        ("log.py", f"wandb.login(key='{WANDB}')", 1),
        ("sign.py", f'KEY = """\n{PRIVATE}"""', 2),
        ("go.sh", f"set -e\n\nexport AWS_SECRET_ACCESS_KEY={AWS_SECRET}", 3),
        ("conf/db.yaml", f"url: postgres://me:{PASSWORD}@db/runs", 1),
        ("conf/log.json", json.dumps({"apiKey": WANDB}), 1),
        ("shard-7.jsonl", f"{{}}\n{json.dumps({'text': chr(10) + GITHUB})}", 2),
        ("requirements.txt", f"lab @ git+https://{GITHUB}@host/lab", 1),
        ("try.ipynb", notebook(f'os.environ["WANDB_API_KEY"] = "{WANDB}"'), 14),
    ],
    ids=lambda value: value if len(str(value)) < 17 else "",
)
def test_a_file_that_the_job_may_need_is_refused(here, name, text, line):
    write_files(here, {"t.py": "", name: text})
    with pytest.raises(FarmError, match=rf"^{name}, line {line}: [^\n]*\n.*--include {name}\.$"):
        plan("t.py")
    assert name in plan("t.py", include=[name]).files


def test_the_program_is_named_and_an_excluded_file_is_no_obstacle(here):
    write_files(here, dict.fromkeys(("t.py", "old.py"), f"login('{HUGGING_FACE}')"))
    assert plan("t.py", exclude=["old.py"]).files == ["t.py"]


def test_a_recipes_sources_are_looked_at_too(here):
    write_files(here, {"setup.py": "", "deploy": private_key()})
    code = select_parts(here, {here: False}, without=())
    assert (list(code.sizes), "Left out: deploy" in code.describe()) == ([Path("setup.py")], True)
    write_files(here, {"hub.py": f"login('{HUGGING_FACE}')"})
    with pytest.raises(FarmError, match="a `source` of its own"):
        select_parts(here, {here: False}, without=())


def test_ordinary_files_travel(here):
    vocabulary = {word: n for n, word in enumerate(["token", "secret", "key", "sk-", "hf_"])}
    files = {
        "tokenizer.json": json.dumps({"vocab": vocabulary, "charsmap": scramble(5000)}),
        "token.json": json.dumps(vocabulary),
        "token.txt": "the\nof\nand\n",
        "special_tokens_map.json": json.dumps({"eos_token": "<|end_of_text_and_of_turn_too|>"}),
        "deps.lock": f'hash = "sha256:{HASH}"\ncache_key = "{HASH}"\nrev = "{HASH[:40]}"',
        "keys/public.pem": PUBLIC,
        ".env.example": f"HF_TOKEN=hf_{'x' * 34}\nKEY=sk-proj-your-key-goes-right-here-000000",
        "read.py": 'if "-----BEGIN PRIVATE KEY-----" in text: token = os.environ["HF_TOKEN"]',
        "account.json": json.dumps({"private_key": "-----BEGIN PRIVATE KEY-----\n...\n"}),
        "compose.yaml": "url: postgres://postgres:postgres@db/runs\npassword: ${DB_PASSWORD}",
        "plots.ipynb": notebook('<div class="sk-toggleable__label-arrow sk-estimator-id-12">'),
        "t.py": "hf_hub_download_with_retries_and_backoff_2 = None",
    }
    write_files(here, files)
    assert plan("t.py").files == sorted(files)


def test_no_file_of_the_libraries_that_handle_credentials_is_taken_for_one():
    packages = Path(sysconfig.get_path("purelib"))
    names = ("boto3", "cryptography", "deadline", "requests", "urllib3", "certifi")
    files = [path for name in names for path in (packages / name).rglob("*") if path.is_file()]
    assert len(files) > 300
    assert not list(filter(looks_like_credentials, files))


def test_a_token_that_was_committed_and_then_removed_does_not_travel_in_git(here):
    commit(here, {"t.py": f"login('{HUGGING_FACE}')\n", "b.py": "1\n", ".env": "A=1"})
    write_files(here, {"t.py": f"login('{GITHUB}')\n"})
    git(here, "add", "t.py")
    write_files(here, {"t.py": "login()\n", "b.py": "2\n", ".env": "A=2"})
    copy = on_a_worker(here)
    stored = git(copy, "cat-file", "--batch-all-objects", "--batch-check")
    assert stored.count("blob") == 1
    assert git(copy, "diff") == git(here, "diff", "b.py")
    assert git(copy, "diff", "HEAD") == git(here, "diff", "b.py")


def test_a_token_in_a_commits_message_is_refused(here):
    commit(here, {"t.py": ""})
    git(here, "commit", "--allow-empty", "-m", f"Log in with {HUGGING_FACE}")
    with pytest.raises(FarmError, match=r"in git holds .* --exclude \.git"):
        on_a_worker(here)
