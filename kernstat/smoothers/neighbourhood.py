"""The wide local mean by which the errors' size is estimated."""

from __future__ import annotations

from kernstat.kernels import KERNELS
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.pool import Pool

# The window holds this multiple of √n rows.
NEIGHBOURS = 5.0


def variance_pool(smoother: Smoother) -> Pool:
    """Return pools of rows that are small beside the neighbourhood."""
    return smoother.local().pool(max(1024, int(2 * smoother.nobs**0.5)))


def neighbourhood(smoother: Smoother, pool: Pool) -> Smoother:
    """Return the local mean on pools of a smoother's rows. Unpooled levels stay apart."""
    local = smoother.local()
    separate = [j for j, lam in enumerate(local.window.lambdas) if lam == 0]
    cells = local.points.cells(separate).max() + 1 if separate else 1
    span = NEIGHBOURS * (cells * local.points.x.shape[1] / local.nobs) ** 0.5
    pooled = local.moved(pool.centres(local.points), pool.mass(None))
    return pooled.with_span(span, degree=0, kernel=KERNELS["epanechnikov"], spare=True)
