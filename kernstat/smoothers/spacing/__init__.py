"""How the rows are spread, along a line or over a surface."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.hierarchy import Hierarchy
from kernstat.smoothers.spacing.base import Bridges, Size, Spacing
from kernstat.smoothers.spacing.line import LineSpacing
from kernstat.smoothers.spacing.surface import SurfaceSpacing

__all__ = ["Bridges", "Size", "Spacing", "spacing_of"]


def spacing_of(x: Array, per_unit: Array, boxes: Hierarchy | None = None) -> Spacing:
    """Return the layout of rows, and any `boxes`, whose differences are times `per_unit`."""
    used = np.flatnonzero(per_unit)
    weights = per_unit / per_unit[used[0]]
    return LineSpacing(x, weights) if len(used) == 1 else SurfaceSpacing(x, weights, given=boxes)
