"""Named warnings, and the wording that errors share."""

from __future__ import annotations

import difflib
import inspect
import warnings
from collections.abc import Iterable


class KernstatWarning(UserWarning):
    """The base of every warning that kernstat gives."""


class SparseDataWarning(KernstatWarning):
    """Some points have too little data near them for the answer asked for."""


class SelectionWarning(KernstatWarning):
    """The criterion was lowest at the least smoothing allowed."""


def warn(message: str, category: type[KernstatWarning]) -> None:
    """Warn at the caller's own line, however deep in the package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("kernstat.", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def unknown(kind: str, name: object, valid: Iterable[object]) -> str:
    """Return the message for a name that is not valid, with the nearest one that is."""
    names = {str(option).lower(): str(option) for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(repr(option) for option in list(names.values())[:20])
    return f"Unknown {kind} {name!r}.{hint} Choose from: {listed or 'none'}."


def choice(kind: str, name: object, valid: Iterable[str]) -> str:
    """Return `name` if it is among `valid`, and raise a ValueError if not."""
    valid = list(valid)
    if not isinstance(name, str) or name not in valid:
        raise ValueError(unknown(kind, name, valid))
    return name
