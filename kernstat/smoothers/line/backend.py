"""Decide when the compiled sweep is worth loading."""

from __future__ import annotations

import threading
from types import ModuleType

# Plain NumPy solves about this many (point, row) pairs in a second.
PAIRS_PER_SECOND = 4e7

_lock = threading.Lock()
_module: ModuleType | None = None
_seconds_spent = 0.0


def prefer_compiled(nobs: int) -> bool:
    """Return whether a new fit should use the sweep for passes of any size.

    It should past a few thousand rows, once the sweep is loaded, and once plain NumPy has cost
    about what compiling would.
    """
    return _module is not None or _seconds_spent > 4 or nobs > 3000


def is_large(pairs: float) -> bool:
    """Return whether one pass over this many pairs is too slow in plain NumPy."""
    return pairs > 0.3 * PAIRS_PER_SECOND


def charge(pairs: float) -> None:
    """Record a pass in plain NumPy."""
    global _seconds_spent
    _seconds_spent += pairs / PAIRS_PER_SECOND + 1e-3


def load() -> ModuleType:
    """Return the module that drives the sweep, which imports Numba."""
    global _module
    if _module is None:
        with _lock:
            from kernstat.smoothers.line.sweep import driver

            _module = driver
    return _module
