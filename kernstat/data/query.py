"""The points at which a user asks for something, and the way back to their rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.exceptions import SparseDataWarning, warn
from kernstat.inference.support import Support
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.order import Order


@dataclass(frozen=True, eq=False)
class Query:
    """Where estimates are wanted.

    Attributes
    ----------
    at : Points or None
        The complete rows, or None for the rows of the data.
    valid : ndarray or None
        Which of the user's rows they are.
    index : Index or None
        The labels of the user's rows.
    offset : ndarray or None
        The offset at each point.
    order : Order
        The order of the points.
    versus : Points or None
        The points that these are compared with.
    probes : list of Points, optional
        Where each point stands for a mean over all the rows, a sample of those.
    """

    at: Points | None
    valid: Array | None = None
    index: pd.Index | None = None
    offset: Array | None = None
    order: Order = field(default_factory=lambda: Order(None))
    versus: Points | None = None
    probes: list[Points] | None = None

    def expand(self, values: Array) -> Array:
        """Return one value for each of the user's rows, with NaN or False for incomplete ones."""
        if self.valid is None or self.valid.all():
            return self.order.restore(values)
        full = np.full(len(self.valid), False if values.dtype == bool else np.nan)
        full[self.valid] = values
        return full

    def series(self, values: Array) -> Any:
        """Return values on the user's rows, labelled if those were."""
        shown = self.expand(values)
        return shown if self.index is None else pd.Series(shown, self.index, copy=False)

    def frame(self, columns: dict[str, Array]) -> pd.DataFrame:
        """Return columns as a frame on the user's rows."""
        return pd.DataFrame(
            {name: self.expand(v) for name, v in columns.items()}, self.index, copy=False
        )

    def extrapolated(self, smoother: Smoother) -> Array:
        """Return which points are outside the range of the data or of their level, or in a gap."""
        if self.at is None or not len(self.at):
            return np.zeros(smoother.nobs if self.at is None else 0, dtype=bool)
        if self.probes:
            return np.array([Query(at).extrapolated(smoother).mean() > 0.5 for at in self.probes])
        if self.versus is not None:
            return Query(self.at).extrapolated(smoother) | Query(self.versus).extrapolated(smoother)
        low, high = np.reshape([x[[0, -1]] for x in smoother.points.ranked], (-1, 2)).T
        outside = ((self.at.x < low) | (self.at.x > high)).any(axis=1)
        return (
            outside | smoother.unbridged(self.at) | Support(smoother.points).outside_level(self.at)
        )

    def warn_if_sparse(self, smoother: Smoother, values: Array, gaps: bool = True) -> None:
        """Give one warning for the points that have no estimate, or that lie in a gap."""
        fixed = smoother.design is None and smoother.window.span is None
        unbridged = np.zeros(0, dtype=bool)
        if gaps and fixed and self.at and smoother.on_line:
            unbridged = smoother.unbridged(self.at)
        self.warn_if_lost(values, unbridged, fixed)

    def warn_if_lost(self, values: Array, unbridged: Array, fixed: bool) -> None:
        """Give that warning, where the gaps are known. `fixed` says if the window is."""
        lost = np.isnan(values)
        message = "have too few rows in their window to identify the estimate, and are NaN"
        if not lost.any():
            lost = unbridged
            message = "lie in a gap that their window does not bridge, and are extrapolated"
        cure = (
            "Use a wider bandwidth, or a span."
            if fixed
            else "Use a larger factor_bandwidth or a lower degree."
        )
        if lost.any():
            warn(f"{lost.sum()} of {len(lost)} points {message}. {cure}", SparseDataWarning)
