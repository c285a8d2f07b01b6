"""Reads a YAML file that a person typed.

Every scalar stays text, for the reader's schema to convert. YAML 1.1's own guesses would make
`no` a boolean, `010` eight and `3e-4` a string.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

import yaml

from cuda_farm.core.errors import FarmError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
MAX_CHARACTERS = 4 * MAX_BYTES
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

KeyPath = tuple[str | int, ...]


@dataclass
class YamlFile:
    path: Path
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    characters: int = 0  # of its keys and values, with aliases expanded
    scalar: Callable[[yaml.Node], Any] = attrgetter("value")

    def locate(self, key: KeyPath) -> str:
        """The file, and the line of `key` or else of the nearest key that encloses it."""
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.path}, line {self.lines[key]}" if key else str(self.path)


def dotted(key: KeyPath) -> str:
    return ".".join(part for part in key if isinstance(part, str))


def read_yaml(path: Path, *, scalar: Callable[[yaml.Node], Any] = YamlFile.scalar) -> YamlFile:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise FarmError(f"{path}: can't be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_BYTES:
        raise FarmError(f"{path}: larger than {MAX_BYTES // 1024} KiB. Is it the right file?")

    file = YamlFile(path, scalar=scalar)
    try:
        _check_depth(path, content)
        documents = [node for node in yaml.compose_all(content) if not _is_null(node)]
    except yaml.reader.ReaderError as error:
        raise FarmError(
            f"{path}: not plain UTF-8 text ({error.reason}, at position {error.position}). "
            "Save it as UTF-8."
        ) from None
    except yaml.MarkedYAMLError as error:
        raise FarmError(_syntax_message(path, error)) from None
    if len(documents) > 1:
        raise FarmError(
            f"{_at(path, documents[1])}: a second YAML document. Remove the `---` above it."
        )
    if documents:
        file.data = _convert(file, documents[0], ())
    return file


def _check_depth(path: Path, content: bytes) -> None:
    # The parser doesn't recurse, but the composer that follows it does.
    depth = 0
    for event in yaml.parse(content):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise FarmError(f"{path}: nested more than {MAX_DEPTH} levels deep. Flatten it.")


def _syntax_message(path: Path, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark or error.context_mark
    where = f"{path}, line {mark.line + 1}" if mark else str(path)
    if r"'\t'" in str(error.problem):
        fix = "Use spaces, not tabs."
    elif "'`'" in str(error.problem):
        fix = "Remove the ``` lines that came with the text, or quote a value that starts with `."
    elif mark and "\N{NO-BREAK SPACE}" in (mark.buffer or ""):
        fix = "The file holds no-break spaces, as text from a web page does. Retype them."
    else:
        fix = "Check the indentation and brackets up to here, and quote text with `: ` or `#`."
    return f"{where}: not valid YAML ({error.problem}). {fix}"


def _at(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _convert(file: YamlFile, node: yaml.Node, key: KeyPath) -> Any:
    # Aliases can make a small file expand without end.
    if len(key) > MAX_DEPTH or len(file.lines) > MAX_VALUES:
        raise FarmError(
            f"{file.path}: expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels. "
            "Use fewer aliases."
        )
    name = key[-1] if key and isinstance(key[-1], str) else ""
    file.characters += len(name) + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
    if file.characters > MAX_CHARACTERS:
        raise FarmError(
            f"{file.path}: expands past {MAX_CHARACTERS:,} characters. Use fewer aliases."
        )
    file.lines.setdefault(key, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_convert(file, item, (*key, index)) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        return _convert_mapping(file, node, key)
    return None if _is_null(node) else file.scalar(node)


def _convert_mapping(file: YamlFile, node: yaml.MappingNode, key: KeyPath) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name_node, value_node in node.value:
        if not isinstance(name_node, yaml.ScalarNode):
            raise FarmError(f"{_at(file.path, name_node)}: a key must be a plain name.")
        name = name_node.value
        if name in values:
            raise FarmError(
                f"{_at(file.path, name_node)}: {dotted((*key, name))} is repeated; it is also on "
                f"line {file.lines[(*key, name)]}. Keep one."
            )
        file.lines[(*key, name)] = name_node.start_mark.line + 1
        values[name] = _convert(file, value_node, (*key, name))

    merged = values.pop("<<", [])
    for base in merged if isinstance(merged, list) else [merged]:
        if not isinstance(base, dict):
            raise FarmError(f"{file.locate((*key, '<<'))}: `<<` must refer to a mapping.")
        values = base | values
    return values
