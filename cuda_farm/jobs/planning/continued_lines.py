"""Joins the lines of a YAML value that end in a backslash, as a shell would.

YAML folds such a line's end into a space, which the backslash would then escape.
"""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from cuda_farm.core.yaml_file import YamlFile
from cuda_farm.spec.kinds import without_continuations

_MARK = "\ue000"  # for private use, so no text has it
_AT_LINE_END = r"(?=[ \t]*[\r\n])"
_CONTINUATION = re.compile(rf"(?<!\\)((?:\\\\)*)\\{_AT_LINE_END}")
# There, YAML itself joins after a single backslash, and reads two as one.
_IN_DOUBLE_QUOTES = re.compile(rf"(?<!\\)()\\\\{_AT_LINE_END}")


def with_lines_joined(file: YamlFile) -> Any:
    """Its data."""
    scalars = [each for each in yaml.scan(file.path.read_bytes()) if type(each) is yaml.ScalarToken]
    return _replaced(file.data, {each.value: text for each in scalars if (text := _joined(each))})


def _joined(scalar: yaml.ScalarToken) -> str:
    """Empty if it has no such line."""
    start, end = scalar.start_mark, scalar.end_mark
    source = start.buffer[start.pointer : end.pointer]
    marked, count = (_IN_DOUBLE_QUOTES if scalar.style == '"' else _CONTINUATION).subn(
        rf"\1{_MARK}", source
    )
    if not count:
        return ""
    if scalar.style == "|":
        return without_continuations(scalar.value)
    [value] = yaml.load(f"key: {marked}", yaml.BaseLoader).values()
    return re.sub(rf" *{_MARK}\s*", " ", value).strip(" ")


def _replaced(data: Any, texts: Mapping[str, str]) -> Any:
    if isinstance(data, dict):
        return {key: _replaced(value, texts) for key, value in data.items()}
    if isinstance(data, list):
        return [_replaced(item, texts) for item in data]
    return texts.get(data, data)
