"""How the hot loops are compiled."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event

from kernstat.smoothers import cholesky
from kernstat.smoothers.backend import digest

# Nothing compiled here allocates, and it all runs much faster without reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

helper = numba.njit(**_OPTIONS, no_cpython_wrapper=True)
inlined = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
# For large steps that are called once: compiling them apart would optimise them twice.
merged = numba.njit(**_OPTIONS, inline="always")

solve = helper(cholesky.solve)

_DIGEST = digest()


class _Cache(caching.FunctionCache):
    """Numba's disk cache, except that a failure to read or write only costs a compilation."""

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(*arguments)
        with suppress(OSError):
            self.flush()

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)
            for path in Path(self.cache_path).glob("*.nb[ci]"):
                if _DIGEST not in path.name:
                    path.unlink()


def entry(function: Callable) -> Any:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba watches only the function's own file, but names the cached files after the function.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(**_OPTIONS)(function)
    # With nowhere to write, as in a read-only install, each process compiles for itself.
    with suppress(RuntimeError, OSError):
        compiled._cache = _Cache(function)
    return compiled


def slow_entry(function: Callable) -> Any:
    """Do the same for a function that takes seconds to compile, and tell anyone who is waiting."""
    compiled = entry(function)

    class Notice(event.Listener):
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"] is compiled and _is_watched():
                print("kernstat: compiling for large data, once; a few seconds.", file=sys.stderr)

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Notice())
    return compiled


def _is_watched() -> bool:
    """Return whether standard error is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
