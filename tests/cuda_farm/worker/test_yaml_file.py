import pytest

from cuda_farm.core.errors import FarmError
from cuda_farm.core.yaml_file import MAX_BYTES, read_yaml

TEXT = "name: Café\nlist:\n  - 010\n  - no\nblank:\n"
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def read(tmp_path, content):
    path = tmp_path / "é file.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_yaml(path)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        f"---\n{TEXT}---\n",
    ],
)
def test_scalars_stay_as_typed_however_the_file_was_saved(tmp_path, content):
    assert read(tmp_path, content).data == {"name": "Café", "list": ["010", "no"], "blank": None}


def test_a_key_is_located_by_its_line_or_its_parents(tmp_path):
    file = read(tmp_path, TEXT)
    assert file.locate(("list", 1)).endswith("line 4")
    assert file.locate(("list", "absent")).endswith("line 2")


@pytest.mark.parametrize("use", ["*x", "{*x : 1}"])
def test_aliases_may_not_multiply_a_long_text(tmp_path, use):
    with pytest.raises(FarmError, match=r"characters\. Use fewer aliases"):
        read(tmp_path, f"[&x {'x' * 100_000}{f', {use}' * 20}]")


def test_merged_keys_yield_to_those_written_out(tmp_path):
    file = read(tmp_path, "a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}")
    assert file.data["b"] == {"x": "1", "y": "2"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a:\n  b: 1\n  b: 2\n", "line 3: a.b is repeated; it is also on line 2"),
        ("a:\n\tb: 1\n", "line 2: not valid YAML .* not tabs"),
        ("a:\u00a01\nb: 2\n", "no-break spaces"),
        ("a: [1\nb: 2\n", "line 2: not valid YAML"),
        ("a: 1\n---\nb: 2\n", "line 3: a second YAML document"),
        ("[a]: 1", "a key must be a plain name"),
        ("<<: 1", "must refer to a mapping"),
        ("a: é".encode("cp1252"), "Save it as UTF-8"),
        pytest.param("[" * 100_000, "nested more than 20", id="deep"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than 256 KiB", id="large"),
        pytest.param(ALIAS_BOMB, "Use fewer aliases", id="aliases"),
        ("a: &a [*a]", "Use fewer aliases"),
    ],
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(FarmError, match=message):
        read(tmp_path, content)
