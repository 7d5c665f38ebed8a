"""Gives `Tensor` a method for each op in the host's table. Calling one runs no Python."""

import json
from collections.abc import Iterator
from inspect import Parameter, Signature
from typing import Any

from . import _native


def methods() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each name, and its row of the table. An op with no input is not a method."""
    for op in json.loads(_native.op_table()):
        if op["inputs"]:
            yield from ((name, op) for name in [op["name"], *op["aliases"]])


def signature(op: dict[str, Any]) -> Signature:
    """The inputs, of which the tensor is the first, and then the attributes."""
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    repeats = op["inputs"][0].endswith("...")
    if repeats:
        parameters.append(Parameter("others", Parameter.VAR_POSITIONAL))
    kind = Parameter.KEYWORD_ONLY if repeats else Parameter.POSITIONAL_OR_KEYWORD
    for name in op["inputs"][1:]:
        default = None if name.endswith("?") else Parameter.empty
        parameters.append(Parameter(name.rstrip("?"), kind, default=default))
    for attribute in op["attributes"]:
        parameters.append(Parameter(attribute["name"], kind, default=_value(attribute["default"])))
    if op["name"] in ("reshape", "transpose"):
        parameters.append(Parameter("more", Parameter.VAR_POSITIONAL))
    return Signature(parameters)


def _value(spelled: str | None) -> Any:
    if spelled is None or spelled == "all":
        return None
    try:
        return json.loads(spelled)
    except ValueError:
        return spelled


def describe(op: dict[str, Any]) -> str:
    return f"{op['summary']} The tensor is `{op['inputs'][0].replace('...', '[0]')}`."


def install() -> None:
    for name, op in methods():
        method = _native.Op(name)
        vars(method).update(
            __name__=name,
            __qualname__=f"Tensor.{name}",
            __doc__=describe(op),
            __signature__=signature(op),
        )
        setattr(_native.Tensor, name, method)
