"""How the hot loops are compiled."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event

from kernstat.progress import is_watched

# Nothing compiled here allocates, and it all runs much faster without reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

helper = numba.njit(**_OPTIONS, no_cpython_wrapper=True)
inlined = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
# For large steps that are called once: compiling them apart would optimise them twice.
merged = numba.njit(**_OPTIONS, inline="always")


def entry(function: Callable) -> Any:
    """Compile a function that Python calls, and cache it on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    # With nowhere to write, as in a read-only install, each process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def announce(compiled: Any) -> None:
    """Tell whoever is watching why the first large fit pauses."""

    class Notice(event.Listener):
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"] is compiled and is_watched():
                print("kernstat: compiling for large data, once; a few seconds.", file=sys.stderr)

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Notice())
