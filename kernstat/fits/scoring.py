"""Fisher scoring in many windows at once."""

from __future__ import annotations

import numpy as np

from kernstat.arrays import Array
from kernstat.fits.family import Response
from kernstat.smoothers.surface.polynomials import LocalDesign, invert


def maximise_windows(
    response: Response,
    design: LocalDesign,
    prior: Array,
    rows: Array,
    y: Array,
    offset: Array | None,
) -> tuple[Array, Array]:
    """Return the coefficients in each window, and the weights at them.

    Where the likelihood has no maximum, as when every y is 0, a fraction of a row is added to
    the effective number, `rows`.
    """
    mass = prior.sum(axis=1) + 1e-300
    mean = prior @ y / mass
    start = np.zeros((len(prior), len(design.powers)))
    start[:, 0] = response.family.link(response.nudged(mean, rows))
    if offset is not None:
        shift = np.log(prior @ np.exp(offset) / mass) if response.is_log else prior @ offset / mass
        start[:, 0] -= shift
    regular = np.flatnonzero(~response.on_boundary(mean))
    beta, weight = start.copy(), np.empty_like(prior)
    stuck = _score(response, design, prior, y[None], offset, beta, weight, regular)
    stuck = np.union1d(stuck, np.setdiff1d(np.arange(len(prior)), regular))
    if len(stuck) and response.known_scale:
        beta[stuck] = start[stuck]
        nudged = response.nudged(y, rows[:, None])
        _score(response, design, prior, nudged, offset, beta, weight, stuck)
    return beta, weight


def _score(
    response: Response,
    design: LocalDesign,
    prior: Array,
    y: Array,
    offset: Array | None,
    beta: Array,
    weight: Array,
    active: Array,
) -> Array:
    """Run Fisher scoring on the `active` windows in place; return those that did not converge."""
    basis = design.basis
    for _ in range(16 if response.known_scale and len(y) == 1 else 60):
        if not len(active):
            break
        near = prior if len(active) == len(prior) else prior[active]
        eta = beta[active] @ basis
        if offset is not None:
            eta += offset
        information, resid = response.linearise(y if len(y) == 1 else y[active], eta)
        information *= near
        weight[active] = information
        gram = design.gram(information)
        pull = resid * information
        gradient = pull @ basis.T
        step = (invert(gram)[0] @ gradient[:, :, None])[:, :, 0]
        # The mean squared change of the linear predictor.
        change = np.abs((step * gradient).sum(axis=1)) / gram[:, 0, 0]
        move = step @ basis if response.bounded else step
        beta[active] += step * response.step_length(change, eta, move, near)[:, None]
        size = (
            1.0
            if response.is_unitless
            else np.einsum("ij,ij->i", information, eta * eta) / gram[:, 0, 0]
        )
        active = active[change > 1e-15 * size]
    return active
