"""A state as a tree of JSON values, in which {"$tag": parts} stands for anything else."""

from __future__ import annotations

import copyreg
import math
import pickle
import sys
from collections.abc import Callable, Mapping
from functools import reduce
from types import FunctionType
from typing import Any

import numpy as np

from kernstat.storage import trust

_ATOMS = {type(None), bool, int, str}
# Given a value that has no plain form, and the key that it is under, returns its node.
Leaf = Callable[[Any, str], Any]

READERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$dict": dict,
    "$float": float,
    "$bytes": bytes.fromhex,
    "$distribution": lambda parts: distribution(*parts),
    "$name": lambda parts: trust.find(*parts),
    "$object": lambda parts: rebuild(*parts),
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
        items = [encode(item, leaf, key, exact) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if not isinstance(value, dict):
        return leaf(value, key)
    if all(type(name) is str and name[:1] != "$" for name in value):
        return {n: encode(item, leaf, key if exact else n, exact) for n, item in value.items()}
    return {"$dict": encode([list(pair) for pair in value.items()], leaf, key, exact)}


def decode(node: Any, readers: Mapping[str, Callable[[Any], Any]]) -> Any:
    """Return the value of a tree, given a reader for each tag."""
    if isinstance(node, list):
        return [decode(item, readers) for item in node]
    if not isinstance(node, dict):
        return node
    values = {name: decode(item, readers) for name, item in node.items()}
    tag = next(iter(values), "")
    return readers[tag](values[tag]) if tag[:1] == "$" else values


def describe(value: Any, key: str) -> tuple[str, list[Any]]:
    """Return "$name" and a module and name, or "$object" and the arguments of `rebuild`."""
    problem = "is a lambda or local function"
    try:
        if isinstance(value, type | FunctionType):
            recipe = value.__qualname__
        else:
            reducer: Any = copyreg.dispatch_table.get(type(value))  # type: ignore[attr-defined]
            recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    except (TypeError, pickle.PicklingError):
        problem = f"holds a {type(value).__name__}"
    else:
        if not isinstance(recipe, str):
            function, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
            return "$object", [function, arguments, state, list(items or ()), list(pairs or ())]
        module = "<" not in recipe and pickle.whichmodule(value, recipe)  # type: ignore[attr-defined]
        if module in ("__main__", "__mp_main__"):
            problem = "only this script defines"
        elif module:
            # A private module can move, so its public parent is tried first.
            for home in (module.partition("._")[0], module):
                found: Any = sys.modules.get(home)
                if reduce(lambda at, n: getattr(at, n, None), recipe.split("."), found) is value:
                    return "$name", [home, recipe]
    raise ValueError(
        f"Cannot save the function {key!r}, which {problem}. Define it at the top level of an "
        "importable module, or add its values to the data."
    )


def rebuild(function: Any, arguments: tuple, state: Any, items: list, pairs: list) -> Any:
    """Return an object from the parts that its ``__reduce__`` gave."""
    trust.require_trust("a Python object")
    value = function(*arguments)
    if state is not None and hasattr(value, "__setstate__"):
        value.__setstate__(state)
    elif state is not None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        if attributes:
            vars(value).update(attributes)
        for name, each in slots.items():
            setattr(value, name, each)
    for item in items:
        value.append(item)
    for name, item in pairs:
        value[name] = item
    return value


def describe_distribution(value: Any) -> list[Any] | None:
    """Return the arguments of `distribution`, if the value is one of SciPy's own."""
    stats = sys.modules.get("scipy.stats")
    family: Any = getattr(value, "dist", value)
    if stats is None or not isinstance(family, stats.rv_continuous):
        return None
    name = vars(family)["name"]
    if type(vars(stats).get(name)) is not type(family):
        return None
    return [name] if family is value else [name, value.args, value.kwds]


def distribution(name: str, arguments: tuple | None = None, keywords: Any = None) -> Any:
    """Return a distribution of scipy.stats, frozen if there are `arguments`."""
    from scipy import stats

    family = vars(stats).get(name)
    if not isinstance(family, stats.rv_continuous):
        raise ValueError(f"scipy.stats has no distribution {name!r}.")
    return family if arguments is None else family(*arguments, **keywords)
