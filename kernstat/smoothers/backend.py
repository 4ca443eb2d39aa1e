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
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.sizes import HUGE_ROWS

# Plain NumPy solves about this many (point, row) pairs in a second.
PAIRS_PER_SECOND = 4e7
# Importing Numba and reading an engine from the disk takes about so many seconds.
LOADING = 0.35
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
    package, above = Path(__file__).parents[1], {"data", "report", "density", "discontinuity"}
    folders = (each for each in package.glob("*/") if each.name not in above)
    files = [*package.glob("[!.]*.py"), *(f for each in folders for f in each.rglob("[!.]*.py"))]
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, sorted(files)))).hexdigest()


# The files may be upgraded between now and the loading of an engine.
IMPORTED_SOURCE = source_digest()


@dataclass(eq=False)
class Engine:
    """A compiled engine, which is put off until plain NumPy would cost more than it does.

    Attributes
    ----------
    name : str
        The module that drives it.
    compiling : float
        The seconds that it takes to compile.
    loads_past, compiles_past : int
        The rows past which one typical fit repays reading it from the disk, and compiling it.
    """

    name: str
    compiling: float
    loads_past: int = 0
    compiles_past: int = 0
    _module: ModuleType | None = None
    _seconds_spent: float = 0.0

    def suits(self, nobs: int, effort: float = 1.0) -> bool:
        """Return whether a new fit should use the engine for passes of any size.

        It should once that fit, or all those before it, outweigh the wait. A fit of `effort`
        times the typical work loads stored code sooner. Seconds are estimated, and never timed.
        """
        spent = self._seconds_spent
        if self._module is not None or spent > self.compiling or nobs > self.compiles_past:
            return True
        return effort * nobs > (1 - spent / LOADING) * self.loads_past and self.is_stored()

    def is_stored(self) -> bool:
        """Return whether the engine's compiled code is on the disk. This imports Numba."""
        load(self.name)
        return load("kernstat.smoothers.jit.compiler").is_stored(self.name.rpartition(".")[0])

    def charge(self, pairs: float) -> None:
        """Record a pass in plain NumPy."""
        self._seconds_spent += pairs / PAIRS_PER_SECOND + 1e-3

    def load(self) -> ModuleType:
        """Return the module that drives the engine."""
        self._module = load(self.name)
        return self._module


SWEEP = Engine("kernstat.smoothers.line.sweep.tiles", 5.0, 20_000, 300_000)
SCAN = Engine("kernstat.smoothers.surface.scan.driver", 2.5, 1000, HUGE_ROWS)


def aligned(*shape: int) -> Array:
    """Return an empty array that starts on a cache line, which halves the cost of vector loads."""
    size = math.prod(shape)
    memory = np.empty(size + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][:size].reshape(shape)


def scratch(shapes: tuple[tuple[int, ...], ...]) -> list[Array]:
    """Return this thread's scratch arrays of lanes."""
    return _scratch(threading.get_ident(), shapes)


@lru_cache(maxsize=32)
def _scratch(thread: int, shapes: tuple[tuple[int, ...], ...]) -> list[Array]:
    arrays = [aligned(*shape, LANES) for shape in shapes]
    for array in arrays:
        array.fill(0.0)
    return arrays


def engine_for(points: Points) -> Engine:
    """Return the engine that serves some rows."""
    return SWEEP if points.on_line else SCAN


def prefer_compiled(points: Points, effort: float = 1.0) -> bool:
    """Return whether a new fit to these rows should be compiled; see `Engine.suits`."""
    return engine_for(points).suits(len(points), effort)


def is_large(pairs: float) -> bool:
    """Return whether one pass over this many pairs alone repays compiling the scan."""
    return pairs > SCAN.compiling * PAIRS_PER_SECOND
