"""How the rows are spread, along a line or over a surface."""

from __future__ import annotations

import numpy as np

from kernstat.arrays import Array
from kernstat.smoothers.spacing.base import Bridges, Size, Spacing
from kernstat.smoothers.spacing.line import LineSpacing
from kernstat.smoothers.spacing.surface import SurfaceSpacing

__all__ = ["Bridges", "Size", "Spacing", "spacing_of"]


def spacing_of(x: Array, per_unit: Array) -> Spacing:
    """Return the layout of rows whose differences are multiplied by `per_unit`."""
    used = np.flatnonzero(per_unit)
    return (LineSpacing if len(used) == 1 else SurfaceSpacing)(x, per_unit / per_unit[used[0]])
