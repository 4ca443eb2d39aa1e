"""The wide local mean by which the errors' size is estimated."""

from __future__ import annotations

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.hierarchy import is_nested
from kernstat.smoothers.kernels import KERNELS
from kernstat.smoothers.partition import Partition
from kernstat.smoothers.windows import Nearest


def variance_cells(smoother: Smoother, counts: Array | None = None) -> Partition:
    """Return cells that are small beside the neighbourhood, which is counted in them."""
    local, count = smoother.local(), max(sizes.VARIANCE_CELLS, int(2 * smoother.nobs**0.5))
    if local.on_line and len(local.places) >= 2 * count:
        if counts is None:
            return Partition.runs(local.points.x[:, 0], count)
        return local.places.joined(counts, count)
    if local.on_line or local.window.automatic or is_nested(local.nobs):
        return local.partition(2 * count if local.on_line else count)
    few = local.nobs < 2 * count
    return (
        Partition(np.arange(local.nobs), local.nobs)
        if few
        else Partition.boxes(local.points, count)
    )


def neighbourhood(smoother: Smoother, cells: Partition, counts: Array | None = None) -> Smoother:
    """Return the local mean on cells of a smoother's rows, which may stand for `counts`."""
    local = smoother.local()
    return local_mean(local, local.moved(cells.centres(local.points, counts), cells.mass(counts)))


def local_mean(smoother: Smoother, pooled: Smoother) -> Smoother:
    """Give the wide window to `pooled`, whose weights count rows. Unpooled levels stay apart."""
    lambdas, points = smoother.window.lambdas, smoother.points
    separate = [j for j, lam in enumerate(lambdas) if lam == 0]
    groups = points.groups(separate).max() + 1 if separate else 1
    nobs = pooled.nobs * pooled.mean_weight
    window = Nearest(
        tuning.VARIANCE_NEIGHBOURS * (groups * points.x.shape[1] / nobs) ** 0.5, lambdas
    )
    return pooled.but(window=window, degree=0, kernel=KERNELS["epanechnikov"], widened=True)
