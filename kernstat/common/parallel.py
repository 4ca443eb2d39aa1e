"""Threads for work that releases the GIL."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_limit: int | None = None


def set_num_threads(count: int | None) -> None:
    """Limit the threads that kernstat uses. Results do not depend on their number.

    Parameters
    ----------
    count : int or None
        The most threads to run. None restores the default: ``OMP_NUM_THREADS`` where it is set,
        as joblib and Dask do for their workers, and otherwise one for each core that the
        process may run on.
    """
    global _limit
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise ValueError(f"The number of threads must be a positive integer or None, not {count}.")
    _limit = count


def get_num_threads() -> int:
    """Return the most threads that kernstat will run at once."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _limit or (int(setting) if setting.isdigit() else 0) or cores or 1


def halves(middle: int) -> list[slice]:
    """Return the parts before and from `middle`, or only the second if the first is empty."""
    return [slice(middle), slice(middle, None)] if middle else [slice(None)]


def thread_map(work: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Iterator[Outcome]:
    """Yield the outcome of each task, in order."""
    nested = threading.current_thread().name.startswith("kernstat")
    if len(tasks) < 2 or nested or get_num_threads() < 2:
        yield from map(work, tasks)
        return
    # A pool that ends with its tasks is safe across forks, and Ctrl-C drops its queue.
    pool = ThreadPoolExecutor(get_num_threads(), thread_name_prefix="kernstat")
    try:
        # Few tasks run ahead, so that large outcomes do not pile up.
        running: deque[Future[Outcome]] = deque()
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > 2 * get_num_threads():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


_blas_owner = threading.Lock()
_blas_threads: dict[Any, int] = {}


def _restore_blas() -> None:
    while _blas_threads:
        library, count = next(iter(_blas_threads.items()))
        library.set_num_threads(count)
        del _blas_threads[library]


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, so that it does not fight kernstat's own for the cores.

    Never yield inside it: a generator that is left unfinished would keep the limit.
    """
    # Only the first caller sets the limit, and lifts it: some libraries keep one for each thread.
    owner = _blas_owner
    if not owner.acquire(blocking=False):
        yield
        return
    try:
        for library in _blas():
            # A limit of 1 may be someone else's, which must not be put back after they lift it.
            if (count := library.num_threads or 1) > 1:
                _blas_threads[library] = count
                library.set_num_threads(1)
        yield
    finally:
        _restore_blas()
        owner.release()


def _after_fork() -> None:
    """Drop what belongs to the parent's calls, which will never end in the child."""
    global _blas_owner
    _blas_owner = threading.Lock()
    _restore_blas()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
