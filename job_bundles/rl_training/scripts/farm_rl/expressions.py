"""Reads the Python expressions in a Zoo file, such as `dict(net_arch=[64])`, but runs none."""

import ast
from dataclasses import dataclass
from typing import Any

MAX_CHARACTERS = 4000


@dataclass(frozen=True)
class Name:
    """A class that an expression names, such as nn.ReLU. It is looked up later."""

    text: str


def read_expression(text: str) -> Any:
    """Raises ValueError for anything but literals, `dict(...)` and names."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"is longer than {MAX_CHARACTERS:,} characters.")
    try:
        return _value(ast.parse(" ".join(text.split()), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, TypeError):
        raise ValueError("can't be read. Write it like dict(net_arch=[64, 64]).") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
        case ast.List(elts=items):
            return [_value(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_value(item) for item in items)
        case ast.Dict(keys=keys, values=values) if all(keys):
            return {_value(k): _value(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.Call(func=ast.Name("dict"), args=[], keywords=named) if all(k.arg for k in named):
            return {keyword.arg: _value(keyword.value) for keyword in named}
        case ast.Name() | ast.Attribute() if ast.unparse(node).replace(".", "_").isidentifier():
            return Name(ast.unparse(node))
    raise ValueError(
        f"`{ast.unparse(node)[:60]}` would have to be run. Use numbers, lists, dict(...) and the "
        "names of classes."
    )
