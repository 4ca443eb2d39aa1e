"""Attributes that are computed on first use."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """`functools.cached_property` as in Python 3.12, which has no lock.

    That of 3.11 holds one lock for a whole class, so that fits in different threads wait for
    each other, and a fork at that moment hangs.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.name, self.compute(instance))


class Recent:
    """The last few results of a computation, whose arguments may be arrays."""

    def __init__(self, size: int = 1) -> None:
        self.size = size
        self.kept: list[tuple[Any, Any]] = []

    def get(self, key: Any, compute: Callable[[], Value], same: Callable = operator.eq) -> Value:
        """Return the result for a key that is the `same`, or else compute it and keep it."""
        for known, found in self.kept:
            if same(known, key):
                return found
        found = compute()
        self.kept = [(key, found), *self.kept][: self.size]
        return found


def same_objects(one: Iterable[Any], other: Iterable[Any]) -> bool:
    """Return whether two sequences of equal length hold the very same objects."""
    return all(map(operator.is_, one, other))


def properties(names: Iterable[str], get: Callable[..., Any]) -> Callable[[Value], Value]:
    """Give a class a property for each name that it lacks, computed by ``get(self, name=name)``."""

    def add(cls: Value) -> Value:
        for name in set(names) - set(dir(cls)):
            setattr(cls, name, property(partial(get, name=name), doc=""))
        return cls

    return add
