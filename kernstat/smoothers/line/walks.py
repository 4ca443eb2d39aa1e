"""Searches along sorted values in plain NumPy, with the very results of the sweep's walks."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kernstat.common.arrays import Array


def _first(guess: Array, total: int, before: Callable[[Array], Array]) -> Array:
    """Return the first index that is not `before` each answer, which rounding may have moved."""
    low, high = np.maximum(guess - 1, 0), np.minimum(guess, total - 1)
    if not total or (((guess == 0) | before(low)) & ((guess == total) | ~before(high))).all():
        return guess
    found = np.zeros(len(guess), dtype=np.intp)
    for bit in reversed(range(total.bit_length())):
        probe = np.minimum(found + 2**bit, total)
        found = np.where(before(probe - 1), probe, found)
    return found


def nearest_radius(ranked: Array, at: Array, rank: int, radius: Array) -> None:
    """Fill `radius` with the distance from each sorted point to its `rank`-th nearest row."""
    left, right = ranked[: len(ranked) - rank], ranked[rank:]
    guess = np.searchsorted(left / 2 + right / 2, at)
    first = _first(guess, len(left), lambda i: at - left[i] > right[i] - at)
    np.maximum(at - ranked[first], ranked[first + rank - 1] - at, out=radius)


def enclose(x: Array, at: Array, radius: Array, slack: float, edges: Array) -> None:
    """Fill the rows of `edges` with lo, mid and hi."""
    reach, mid = radius * slack, x.searchsorted(at)
    lo = _first(x.searchsorted(at - reach, "right"), len(x), lambda i: at - x[i] >= reach)
    hi = _first(x.searchsorted(at + reach), len(x), lambda i: x[i] - at < reach)
    edges[:] = np.minimum(lo, mid), mid, np.maximum(hi, mid)
