"""Exact local quantiles, each the solution of a linear programme in its window."""

from __future__ import annotations

import numpy as np
from scipy import special

from kernstat.common.arrays import Array, Points
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.knots.design import pieces
from kernstat.smoothers.knots.smoother import DivergenceError
from kernstat.smoothers.surface.polynomials import exponents, monomials


def local_quantiles(smoother: Smoother, y: Array, q: float, at: Points, deriv: Deriv) -> Array:
    """Return at each point a coefficient of the local polynomial with the least check loss."""
    x, degree = smoother.points.x, max(smoother.degree, deriv.order)
    powers, found = exponents(degree, (degree,) * x.shape[1]), np.full(len(at), np.nan)
    wanted = (powers.sum(axis=1) == deriv.order) & (powers[:, deriv.axis] == deriv.order)
    # Parting any ties leaves one best vertex: of two that were as good, the lower.
    noise, centred = np.random.default_rng(0).random((2, len(y))), y - np.median(y)
    parted = centred + 1e-8 * noise[0] * np.median(
        np.abs(centred[centred != 0]) if np.ptp(y) else 1
    )
    through = np.empty(0, int)
    for part in pieces(len(at), len(y)):
        windows = smoother.weighted(smoother.kernel_weights(at[part])) * (1 + 1e-9 * noise[1])
        for j, weights in enumerate(windows, part.start):
            rows = np.flatnonzero(weights > 1e-14 * weights.max())
            design, start = monomials((x[rows] - at.x[j]).T, powers).T, np.isin(rows, through)
            if len(basis := _vertex(design, parted[rows], weights[rows], q - 1e-8, start)):
                through = rows[basis]
                found[j] = np.linalg.solve(design[basis], centred[through])[wanted][0]
    return found * special.factorial(deriv.order) + np.median(y) * (not deriv.order)


def _vertex(design: Array, y: Array, weights: Array, q: float, start: Array) -> Array:
    """Return the rows that the best fit passes through; none if it is not identified.

    This is the simplex method with Barrodale and Roberts' long steps. From the rows of a nearby
    point's fit, as its `start`, it takes a step or two, where a general solver takes milliseconds.
    """
    from scipy.linalg import lu

    if len(y) < (count := design.shape[1]):
        return np.empty(0, int)
    weighted = design * np.sqrt(weights)[:, None]
    weighted /= np.linalg.norm(weighted, axis=0) + 1e-300
    left, singular, _ = np.linalg.svd(weighted, full_matrices=False)
    if not singular[-1] > 1e-9 * singular[0]:
        return np.empty(0, int)
    design, basis = left / np.sqrt(weights)[:, None], np.flatnonzero(start)
    if len(basis) < count:
        basis = np.argsort(lu(left, p_indices=True)[0])[:count]
    for _ in range(100 + 10 * len(y)):
        pulls = design @ np.linalg.inv(design[basis])
        resid = y - pulls @ y[basis]
        resid[basis] = 0
        gain = (weights * (q * (resid > 0) + (q - 1) * (resid < 0))) @ pulls
        # The slope of the loss as the fit leaves each of its rows, upwards and then downwards.
        slopes = np.array([(1 - q) * weights[basis] - gain, q * weights[basis] + gain])
        down, leaving = divmod(slopes.argmin(), count)
        if slopes.min() > -1e-12 * weights @ np.abs(pulls[:, leaving]):
            return basis
        rise = pulls[:, leaving] * (1 - 2 * down)
        met = np.flatnonzero(resid * rise > 0)
        met = met[np.argsort(resid[met] / rise[met])]
        passed = np.cumsum(weights[met] * np.abs(rise[met]))
        basis[leaving] = met[np.searchsorted(passed[:-1], -slopes.min())]
    raise DivergenceError(f"The fit at q={q:g} did not converge. Use a lower degree.")
