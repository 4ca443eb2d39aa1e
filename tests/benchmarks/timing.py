"""The clock and the table that both benchmarks use."""

import resource
import time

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
