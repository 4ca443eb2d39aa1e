"""Fisher scoring in many windows at once."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.inference.family import Response
from kernstat.smoothers.backend import load
from kernstat.smoothers.base import Deriv
from kernstat.smoothers.surface import direct, scan
from kernstat.smoothers.surface.polynomials import LocalDesign, solve_grams
from kernstat.smoothers.surface.smoother import SurfaceSmoother

# Scoring stops once the mean squared change of the linear predictor is this small.
CONVERGED = 1e-15
# A step at whose end the likelihood falls by this share of its rise at the start is bisected,
# until the slope is less than that either way.
OVERSHOOT = 0.5


def solve_windows(
    response: Response,
    windows: SurfaceSmoother,
    y: Array,
    offset: Array | None,
    at: Points,
    deriv: Deriv,
    row_weight: float,
) -> Array:
    """Return a table of the estimates, their variances at a dispersion of 1, and e'(Z'WZ)⁻¹e.

    `row_weight` is the weight of a typical row of the data, which these rows may summarise.
    """
    problem, (at, place) = windows.problem, at.distinct()
    radius, table = problem.radii(at), np.full((3, len(at)), np.nan)
    if response.form and problem.uses_scan(len(at)):
        scanner = load("kernstat.regression.losses.compiled").scanner
        columns = np.array([y, np.zeros(len(y)) if offset is None else offset])
        start = float(response.start(y) - columns[1].mean())
        loop, none = scanner(response.form, start), np.empty((0, len(at)))
        table, _ = scan.solve(problem, at, radius, deriv, [*columns], np.zeros(1), none, loop)
        table = table[[1, 2, 0]]

    def solve(block: direct.SolvedPoints) -> Array:
        with np.errstate(all="ignore"):
            found = maximise(response, windows, block, y, offset, row_weight)
            part = _sandwich(block.solution.design, *found, deriv)
        return np.where(np.isnan(block.solution.leverage), np.nan, part)

    rest = np.flatnonzero(np.isnan(table[2]))
    for where, part in direct.blocks(problem, at[rest], deriv, solve, radius[rest]):
        table[:, rest[where]] = part
    return table if place is None else table[:, place]


def _sandwich(
    design: LocalDesign, beta: Array, weight: Array, kernel: Array, deriv: Deriv
) -> Array:
    target = design.functional(deriv)
    row = solve_grams(design.penalised(design.gram(weight)), target)
    variance = np.einsum("ij,ijk,ik->i", row, design.gram(weight * kernel), row)
    return np.array([(beta * target).sum(axis=1), abs(variance), abs((row * target).sum(axis=1))])


def maximise(
    response: Response,
    windows: SurfaceSmoother,
    block: direct.SolvedPoints,
    y: Array,
    offset: Array | None,
    row_weight: float,
) -> tuple[Array, Array, Array]:
    """Return the coefficients in each window of a block, the weights at them, and the kernel's.

    Where the likelihood has no maximum, as when every y is 0, a fraction of a row is added to
    the effective number.
    """
    near, design, prior = block.near, block.solution.design, block.solution.weight
    kernel = prior if windows.weights is None else prior / windows.weights[near]
    y, offset = y[near], None if offset is None else offset[near]
    rows = prior.sum(axis=1) ** 2 / np.einsum("ij,ij->i", prior, kernel) / row_weight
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
    if len(stuck) and response.has_zeros:
        beta[stuck] = start[stuck]
        nudged = response.nudged(y, rows[:, None])
        _score(response, design, prior, nudged, offset, beta, weight, stuck)
    return beta, weight, kernel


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
    basis, taken, before = design.basis, np.zeros_like(beta), np.full(len(beta), np.inf)
    rise, searching = np.full(len(beta), np.inf), np.zeros(len(beta), dtype=bool)
    separable = response.has_zeros and not response.limits
    for _ in range(16 if separable and len(y) == 1 else 100 if response.limits else 60):
        if not len(active):
            break
        near = prior if len(active) == len(prior) else prior[active]
        eta = beta[active] @ basis
        if offset is not None:
            eta += offset
        information, pull, curvature = response.score(y if len(y) == 1 else y[active], eta)
        weight[active] = information = information * near
        gram, mass = design.gram(curvature * near), information.sum(axis=1)
        ridges = design.ridges[active] * mass[:, None]
        gram += ridges[:, None] * np.eye(len(basis))
        pull *= near
        gradient = pull @ basis.T - ridges * beta[active]
        step = solve_grams(gram, gradient)
        change = np.abs((step * gradient).sum(axis=1)) / mass
        move = step @ basis if response.bounded and not response.limits else step
        step *= response.step_length(change, eta, move, near)[:, None]
        # A row of little weight can overshoot and swamp the rest; half of that step is undone.
        over = response.is_log & (mass > 1e3 * before[active])
        way = np.full(len(step), -1.0)
        if response.limits:
            slope = (gradient * taken[active]).sum(axis=1)
            over = (np.abs(slope) > OVERSHOOT * rise[active]) & ((slope < 0) | searching[active])
            rise[active] = np.where(over, rise[active] / 2, (gradient * step).sum(axis=1))
            way, searching[active] = np.sign(slope), over
        step[over], change[over] = taken[active[over]] / 2, np.inf
        taken[active] = step
        beta[active] += step * np.where(over, way, 1.0)[:, None]
        before[active[~over]] = mass[~over]
        size = 1.0 if response.is_unitless else np.einsum("ij,ij->i", information, eta * eta) / mass
        active = active[~(change <= CONVERGED * size)]
    return active
