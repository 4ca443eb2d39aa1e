"""Decide when a compiled engine is worth loading, in place of plain NumPy."""

from __future__ import annotations

import importlib
import math
import threading
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from kernstat.arrays import Array, Points

# Plain NumPy solves about this many (point, row) pairs in a second.
PAIRS_PER_SECOND = 4e7
LARGE_ROWS = 3000
# The engines work on this many points, or rows, at once.
LANES = 32

_lock = threading.Lock()


@dataclass(eq=False)
class Engine:
    """A compiled engine, which is imported on first use.

    Attributes
    ----------
    name : str
        The module that drives it.
    patience : float
        The seconds that small fits may spend in plain NumPy before it is loaded for them too.
    """

    name: str
    patience: float
    _module: ModuleType | None = None
    _seconds_spent: float = 0.0

    def suits(self, nobs: int) -> bool:
        """Return whether a new fit should use the engine for passes of any size.

        It should on large data, once it is loaded, and once plain NumPy has cost enough.
        """
        spent = self._seconds_spent > self.patience
        return self._module is not None or spent or nobs > LARGE_ROWS

    def charge(self, pairs: float) -> None:
        """Record a pass in plain NumPy."""
        self._seconds_spent += pairs / PAIRS_PER_SECOND + 1e-3

    def load(self) -> ModuleType:
        """Return the module that drives the engine."""
        if self._module is None:
            with _lock:
                self._module = importlib.import_module(self.name)
        return self._module


SWEEP = Engine("kernstat.smoothers.line.sweep.driver", 4.0)
SCAN = Engine("kernstat.smoothers.surface.scan.driver", 0.25)


def aligned(*shape: int) -> Array:
    """Return an empty array that starts on a cache line, which halves the cost of vector loads."""
    size = math.prod(shape)
    memory = np.empty(size + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][:size].reshape(shape)


def engine_for(points: Points) -> Engine:
    """Return the engine that serves some rows."""
    return SWEEP if points.on_line else SCAN


def prefer_compiled(points: Points) -> bool:
    """Return whether a new fit to these rows should be compiled."""
    return engine_for(points).suits(len(points))


def is_large(pairs: float) -> bool:
    """Return whether one pass over this many pairs is too slow in plain NumPy."""
    return pairs > 0.3 * PAIRS_PER_SECOND
