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

from kernstat import sizes
from kernstat.common.arrays import Array

# The engines work on this many points, or rows, at once.
LANES = 32
RAMP = np.arange(float(LANES))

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


# Every file whose functions or constants end up in compiled code.
SOURCES = (
    "smoothers/jit/*.py",
    "smoothers/line/sweep.py",
    "smoothers/surface/scan.py",
    "smoothers/backend.py",
    "smoothers/cholesky.py",
    "smoothers/kernels.py",
    "smoothers/knots/compiled.py",
    "inference/family.py",
    "regression/losses/compiled.py",
    "regression/losses/scoring.py",
)


def digest() -> str:
    """Return a hash of the sources, and of the version in memory, which may be older than they."""
    package = Path(__file__).parents[1]
    texts = [path.read_bytes() for each in SOURCES for path in sorted(package.glob(each))]
    version = sys.modules["kernstat"].__version__
    return hashlib.sha256(b"\0".join([version.encode(), *texts])).hexdigest()[:16]


@cache
def _is_stored(module: str) -> bool:
    """Return whether the disk cache holds this version's code, without waiting to import Numba."""
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(__file__).with_name("jit"))
    return any(folder.rglob(f"{module.rpartition('.')[2]}.*{digest()}*.nbi"))


@dataclass(eq=False)
class Engine:
    """Compiled code that small jobs do without, so that they wait for no compiler.

    Attributes
    ----------
    name : str
        The module that holds it.
    threshold : float
        The size of the largest job that is left to plain NumPy.
    passes : float
        What has been left to it so far, in passes of that size.
    """

    name: str
    threshold: float
    passes: float = 0.0

    def suits(self, size: float) -> bool:
        """Return whether a job should use the engine: if it is large, or the engine is loaded.

        Many small jobs count as a large one. The two ways differ only by rounding.
        """
        if self.name not in sys.modules:
            overhead, to_load, to_compile = sizes.PLAIN_PASSES
            self.passes += overhead + size / self.threshold
            repeated = self.passes > to_compile or (self.passes > to_load and _is_stored(self.name))
            if size <= self.threshold and not repeated:
                return False
            self.load()
        return can_compile()

    def load(self) -> ModuleType:
        """Return the module of the engine."""
        return load(self.name)


SWEEP = Engine("kernstat.smoothers.jit.sweep", sizes.HUGE_ROWS)
SCAN = Engine("kernstat.smoothers.jit.scan", sizes.PLAIN_PAIRS)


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
