"""A state as a tree of JSON values, in which {"$tag": parts} stands for anything else."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernstat.storage import objects, trust

_ATOMS = {type(None), bool, int, str}
# Given a value that has no plain form, and the key that it is under, returns its node.
Leaf = Callable[[Any, str], Any]

READERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$dict": dict,
    "$float": float,
    "$bytes": bytes.fromhex,
    "$distribution": lambda parts: objects.distribution(*parts),
    "$name": lambda parts: trust.find(*parts),
    "$object": lambda parts: objects.rebuild(*parts),
}


def encode(value: Any, leaf: Leaf, key: str = "", exact: bool = False) -> Any:
    """Return the tree of a value. Unless `exact`, a named tuple and the like lose their class."""
    kind = type(value)
    if kind in _ATOMS:
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": str(value)}
    if kind is bytes:
        return {"$bytes": value.hex()}
    if isinstance(value, np.bool_ | np.integer | np.float32 | np.float64 | np.str_):
        return encode(value.item(), leaf)
    if exact and kind not in (list, tuple, dict):
        return leaf(value, key)
    if isinstance(value, list | tuple):
        items = list(value)
        if not _is_flat(items):
            items = [encode(item, leaf, key, exact) for item in items]
        return items if isinstance(value, list) else {"$tuple": items}
    if not isinstance(value, dict):
        return leaf(value, key)
    if all(type(name) is str and name[:1] != "$" for name in value):
        return {n: encode(item, leaf, key if exact else n, exact) for n, item in value.items()}
    return {"$dict": encode([list(pair) for pair in value.items()], leaf, key, exact)}


def decode(node: Any, readers: Mapping[str, Callable[[Any], Any]]) -> Any:
    """Return the value of a tree, given a reader for each tag."""
    if isinstance(node, list):
        return node if _is_flat(node) else [decode(item, readers) for item in node]
    if not isinstance(node, dict):
        return node
    values = {name: decode(item, readers) for name, item in node.items()}
    tag = next(iter(values), "")
    return readers[tag](values[tag]) if tag[:1] == "$" else values


def _is_flat(items: list[Any]) -> bool:
    """A million row labels must not be visited one at a time."""
    return set(map(type, items)) <= _ATOMS
