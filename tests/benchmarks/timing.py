"""The clock and the table that the benchmarks use."""

import multiprocessing
import os
import resource
import tempfile
import time

from kernstat.smoothers import backend

REPEATS = 20
ENOUGH_SECONDS = 1.5


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_of(measure):
    """The least of a few measurements, or of fewer where they are slow."""
    times = []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        times.append(measure())
    return min(times)


def best_time(call):
    """Seconds for ``call``, after a first call that imports and compiles."""
    call()
    return best_of(lambda: seconds(call))


def load_engines():
    """Make every later fit take compiled code, as it does once a session has used it."""
    backend.SWEEP.load()
    backend.SCAN.load()


def seconds_compiling(call):
    from numba.core import event

    waits = [0.0]
    with event.install_timer("numba:compile", waits.append):
        call()
    return waits[-1]


def in_new_process(call, stored, measure=seconds):
    """Time a first ``call``, after the imports, with all compiled code `stored` or none."""
    with tempfile.TemporaryDirectory() as empty:
        # One process compiles what the engines need, and the next what a first fit needs besides.
        for warm in (True, False) if stored else ():
            _spawn(call, None, warm, seconds)
        return _spawn(call, None if stored else empty, False, measure)


def _spawn(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_first_call, arguments)


def _first_call(call, cache, warm, measure):
    if cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
    if warm:
        load_engines()
    return measure(call)


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def duration(value, digits=3):
    value = float(f"{value:.{digits}g}")
    return f"{value:g} s" if value >= 1 else f"{1000 * value:g} ms"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))
