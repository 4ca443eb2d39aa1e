"""Functions, and other objects that are not plain data, by the names that find them again."""

from __future__ import annotations

import copyreg
import pickle
import sys
from functools import reduce
from types import FunctionType
from typing import Any

from kernstat.storage.trust import require_trust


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
    require_trust("a Python object")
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
