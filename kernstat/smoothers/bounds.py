"""The limits at which a response is heaped, and which its quantiles cannot pass."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernstat.common.arrays import Array


class Bounds(NamedTuple):
    """The limits of a response that is rounded to a `step`. They act as an inverse link."""

    low: float = -np.inf
    high: float = np.inf
    step: float = 0.0

    def __bool__(self) -> bool:
        return bool(np.isfinite(self[:2]).any())

    def mean(self, values: Array) -> Array:
        """Return estimates within the limits, and on a limit if they would round to it."""
        for end, side in zip(self[:2], (1, -1), strict=True):
            if np.isfinite(end):
                gap = side * (values - end)
                values = np.where(
                    gap < self.step, end + side * (2 * gap - self.step).clip(0), values
                )
        return values

    def slope(self, values: Array) -> Array:
        """Return 0 for estimates that are on a limit, and otherwise 1."""
        return 1.0 - np.isin(self.mean(values), self[:2])
