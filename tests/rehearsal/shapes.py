"""Holds requests and replies to botocore's model of a service.

botocore's own validation skips maximums, patterns and enumerations, which the service enforces.
"""

import re
from datetime import datetime

_TYPES = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "blob": str,  # in base64
    "boolean": bool,
    "integer": int,
    "long": int,
    "float": int | float,
    "double": int | float,
    "timestamp": str | int | float | datetime,
}


class ServiceError(Exception):
    def __init__(self, code, message, *, status=None, **fields):
        super().__init__(message)
        self.code, self.status, self.fields = code, status, fields


def invalid(message):
    return ServiceError("ValidationException", message, reason="FIELD_VALIDATION_FAILED")


def problems(value, shape, path="request"):
    """Yields each way in which `value` breaks `shape`."""
    if getattr(shape, "is_document_type", False):
        return
    if not isinstance(value, _TYPES[shape.type_name]):
        yield f"{path} must be a {shape.type_name}"
        return
    rules = shape.metadata
    if "min" in rules or "max" in rules:
        size = value if isinstance(value, int | float) else len(value)
        if not rules.get("min", size) <= size <= rules.get("max", size):
            yield f"{path} is {size}, outside {rules.get('min', '')}..{rules.get('max', '')}"
    if "enum" in rules and value not in rules["enum"]:
        yield f"{path} must be one of {rules['enum']}"
    # Python has no \p{...} classes.
    pattern = rules.get("pattern")
    if pattern and r"\p{" not in pattern and not re.fullmatch(pattern, value, re.DOTALL):
        yield f"{path} must match {pattern}"

    if shape.type_name == "list":
        for index, item in enumerate(value):
            yield from problems(item, shape.member, f"{path}[{index}]")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from problems(key, shape.key, f"{path} key")
            yield from problems(item, shape.value, f"{path}.{key}")
    elif shape.type_name == "structure":
        yield from _structure_problems(value, shape, path)


def _structure_problems(value, shape, path):
    if shape.is_tagged_union and len(value) != 1:
        yield f"{path} must have exactly one member"
    yield from (
        f"{path}.{name} is required" for name in shape.required_members if name not in value
    )
    for name, item in value.items():
        if name in shape.members:
            yield from problems(item, shape.members[name], f"{path}.{name}")
        else:
            yield f"{path}.{name} is unknown"


def project(value, shape):
    """The part of `value` that `shape` describes, so that one record can serve Get and List."""
    if shape.type_name == "structure" and not shape.is_document_type:
        return {
            name: project(value[name], member)
            for name, member in shape.members.items()
            if value.get(name) is not None
        }
    if shape.type_name == "list":
        return [project(item, shape.member) for item in value]
    if shape.type_name == "map":
        return {key: project(item, shape.value) for key, item in value.items()}
    if shape.type_name == "timestamp" and isinstance(value, datetime):
        return value.isoformat()
    return value
