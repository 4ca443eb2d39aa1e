"""Named warnings."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn


class KernstatWarning(UserWarning):
    """The base of every warning that kernstat gives."""


class SparseDataWarning(KernstatWarning):
    """Some points have too little data near them for the answer asked for."""


class SelectionWarning(KernstatWarning):
    """The criterion was lowest at the least smoothing allowed."""


_muted: ContextVar[tuple[type, ...]] = ContextVar("muted", default=())


@contextmanager
def muted(category: type[KernstatWarning]) -> Iterator[None]:
    """Hold back a kind of warning in this thread. Python's filters are shared by all threads."""
    token = _muted.set((*_muted.get(), category))
    try:
        yield
    finally:
        _muted.reset(token)


def warn(message: str, category: type[KernstatWarning]) -> None:
    """Warn at the caller's own line, however deep in the package the cause was found."""
    if issubclass(category, _muted.get()):
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("kernstat."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class RemovedDataError(AttributeError, ValueError):
    """A member needs the rows, but the fit was saved with ``remove_data=True``."""

    @classmethod
    def of(cls, what: str) -> RemovedDataError:
        """Return the error for a member or an option."""
        return cls(
            f"{what} needs the rows, but this fit was saved with remove_data=True. Use the "
            "original fit, or save it with its data."
        )


def removed(results: object, name: str) -> NoReturn:
    """Refuse a member of results that were saved without their rows."""
    raise RemovedDataError.of(name)


class UnsupportedError(AttributeError, ValueError, NotImplementedError):
    """An option or a member needs the rows in memory, but they are in a Dask frame."""


def unsupported(what: str, cure: str = "Fit in memory, to data.compute() or a sample") -> NoReturn:
    """Refuse what cannot be done with a Dask frame."""
    raise UnsupportedError(f"{what} is not supported on a Dask frame. {cure}.")
