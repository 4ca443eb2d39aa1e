"""How the hot loops are compiled."""

from __future__ import annotations

import gc
import hashlib
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event, serialize

from kernstat.common.progress import is_watched
from kernstat.smoothers.backend import IMPORTED_SOURCE, source_digest

# Nothing compiled here allocates, and it all runs much faster without reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

helper = numba.njit(**_OPTIONS, no_cpython_wrapper=True)
inlined = numba.njit(**_OPTIONS, no_cpython_wrapper=True, forceinline=True)
# For large steps that are called once: compiling them apart would optimise them twice.
merged = numba.njit(**_OPTIONS, inline="always")


def _hash(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


_PREFIX = f"kernstat-{_hash(IMPORTED_SOURCE, source_digest())}-"


class _Cache(caching.FunctionCache):
    """A disk cache that is keyed on all the source, and whose failures only cost a compilation.

    Numba's own watches just the file of the function, not those of its helpers and constants.
    Its index can also name old code after a failed write, so here each file's name is its key.
    """

    def _path(self, sig: Any, codegen: Any) -> Path:
        # Numba's stamp serves where there are no source files, as in a frozen program.
        function = self._impl.filename_base, self._impl.locator.get_source_stamp()
        key = _hash(function, numba.__version__, self._index_key(sig, codegen))
        return Path(self.cache_path, f"{_PREFIX}{self._py_func.__name__.strip('<>')}-{key}.nbc")

    def _load_overload(self, sig: Any, context: Any) -> Any:
        with suppress(Exception):
            # zlib's checksum keeps damaged machine code from running.
            data = zlib.decompress(self._path(sig, context.codegen()).read_bytes())
            return self._impl.rebuild(context, pickle.loads(data))

    def _save_overload(self, sig: Any, result: Any) -> None:
        with suppress(OSError):
            for path in Path(self.cache_path).glob("kernstat-*.nbc"):
                if not path.name.startswith(_PREFIX):
                    path.unlink()
        with suppress(OSError):
            if self._impl.check_cachable(result):
                data = serialize.dumps(self._impl.reduce(result))
                self._path(sig, result.codegen).write_bytes(zlib.compress(data, 1))


_entries: list[Any] = []
_slow: list[Any] = []


def entry(function: Callable) -> Any:
    """Compile a function that Python calls, and cache it on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    # With nowhere to write, as in a read-only install, each process compiles for itself.
    with suppress(RuntimeError, OSError):
        compiled._cache = _Cache(function)
    _entries.append(compiled)
    return compiled


def announce(compiled: Any) -> None:
    """Mark an entry as one that takes seconds to compile."""
    _slow.append(compiled)


def is_stored(package: str) -> bool:
    """Return whether all the slow entries of an imported package are on the disk."""

    def is_on_disk(compiled: Any) -> bool:
        with suppress(AttributeError, OSError):
            return any(Path(compiled._cache.cache_path).glob(f"{_PREFIX}{compiled.__name__}-*"))
        return False

    return all(is_on_disk(each) for each in _slow if each.__module__.startswith(package))


class _Pause(event.Listener):
    """Tell whoever is watching why a fit pauses, and hold back the garbage collector meanwhile.

    It would take a sixth of the time. Numba's lock lets only one thread, and no fork, in here.
    """

    collecting = False

    def on_start(self, started: Any) -> None:
        if (compiled := started.data["dispatcher"]) in _entries:
            if compiled in _slow and is_watched():
                print("kernstat: compiling for large data, once; a few seconds.", file=sys.stderr)
            self.collecting = gc.isenabled()
            gc.disable()

    def on_end(self, ended: Any) -> None:
        if ended.data["dispatcher"] in _entries and self.collecting:
            gc.enable()


event.register("numba:compile", _Pause())
