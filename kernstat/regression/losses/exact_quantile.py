"""The exact minimiser of the check loss in each window, by linear programming."""

from __future__ import annotations

import numpy as np
from scipy import special

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.surface.polynomials import exponents, monomials


def local_quantiles(smoother: Smoother, y: Array, q: float, at: Points, deriv: Deriv) -> Array:
    """Return at each point a coefficient of the local polynomial with the least check loss."""
    x, degree = smoother.points.x, max(smoother.degree, deriv.order)
    powers, found = exponents(degree, (degree,) * x.shape[1]), np.full(len(at), np.nan)
    wanted = (powers.sum(axis=1) == deriv.order) & (powers[:, deriv.axis] == deriv.order)
    for j in range(len(at)):
        weights = smoother.weighted(smoother.kernel_weights(at[j : j + 1])[0])
        if len(rows := np.flatnonzero(weights > 1e-14 * weights.max())):
            design = monomials((x[rows] - at.x[j]).T, powers).T
            found[j] = _minimiser(design, y[rows], weights[rows] / weights.max(), q)[wanted][0]
    return found * special.factorial(deriv.order)


def _minimiser(design: Array, y: Array, weights: Array, q: float) -> Array:
    """Solve the dual, with the rows that are far from the fit held at their bounds until wrong."""
    from scipy.optimize import linprog

    root = np.sqrt(weights)
    norms = np.linalg.norm(design * root[:, None], axis=0) + 1e-300
    design = design / norms
    beta, _, rank, _ = np.linalg.lstsq(design * root[:, None], y * root, rcond=1e-9)
    if rank < len(beta):
        return np.full(len(beta), np.nan)
    y = y - design @ beta
    unit = np.average(np.abs(y), weights=weights) + 1e-300
    order = np.argsort(y)
    resid = y - y[order[np.searchsorted(np.cumsum(weights[order]), q * weights.sum())]]
    count, tight = int(150 + 4 * len(y) ** 0.5), 1e-10
    while True:
        free = (
            np.abs(resid)
            <= np.partition(np.abs(resid), min(count, len(y) - 1))[min(count, len(y) - 1)]
        )
        held = np.where(free, 0, weights * (q - (resid < 0)))
        found = linprog(
            -y[free] / unit,
            A_eq=design[free].T,
            b_eq=-held @ design,
            bounds=np.outer(weights[free], [q - 1, q]),
            options={"primal_feasibility_tolerance": tight, "dual_feasibility_tolerance": tight},
        )
        if found.success:
            change = -unit * found.eqlin.marginals
            resid = y - design @ change
            if (held * resid >= 0).all():
                return (beta + change) / norms
        elif free.all():
            return np.full(len(beta), np.nan)
        count = int(count * (1.3 if found.success else 3))
