"""Decide when a compiled engine is worth loading, in place of plain NumPy."""

from __future__ import annotations

import hashlib
import importlib
import math
import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from kernstat.arrays import Array, Points

# Plain NumPy solves about this many (point, row) pairs in a second.
PAIRS_PER_SECOND = 4e7
LARGE_ROWS = 3000
# The engines work on this many points, or rows, at once.
LANES = 32

_importing, _forking = threading.RLock(), ExitStack()


def _before_fork() -> None:
    """Wait for other threads to load and compile: a child would wait on their locks for ever."""
    _importing.acquire()
    if locks := sys.modules.get("numba.core.compiler_lock"):
        _forking.enter_context(locks.global_compiler_lock)


def _after_fork() -> None:
    _forking.close()
    _importing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


@cache
def load(name: str) -> ModuleType:
    """Import a module that needs Numba, in a way that is safe against forks."""
    with _importing:
        return importlib.import_module(name)


def can_compile() -> bool:
    """Return whether Numba is switched on. This imports it, so ask last."""
    return not load("numba").config.DISABLE_JIT


def source_digest() -> str:
    """Return a hash of the package's source, but for the layers that no engine may import."""
    package, above = Path(__file__).parents[1], {"data", "report", "results", "models"}
    folders = (each for each in package.glob("*/") if each.name not in above)
    files = [*package.glob("[!.]*.py"), *(f for each in folders for f in each.rglob("[!.]*.py"))]
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, sorted(files)))).hexdigest()


# The files may be upgraded between now and the loading of an engine.
IMPORTED_SOURCE = source_digest()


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
        self._module = load(self.name)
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
