"""Checked interpolation of fitted values, for data too large to fit at every row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.smoothers.pool import cell_rows, halve, leaves
from kernstat.smoothers.surface.polynomials import exponents, monomials

EXACT_ROWS = 10_000
# In standard errors: the largest and the root mean square misfit allowed at a patch's nodes,
# which keep its other rows under the promised tenth.
LARGEST, TYPICAL = 0.04, 0.016


class Patch(NamedTuple):
    """Rows whose values are ``values[nodes] @ fit @ basis``; with no basis, they are the nodes."""

    rows: Array
    nodes: Array
    fit: Array | None = None
    basis: Array | None = None


@dataclass(frozen=True, eq=False)
class Mesh:
    """A linear map from fits at some rows to all the rows.

    Attributes
    ----------
    nodes : ndarray
        The rows that are fitted.
    patches : list of Patch
        The map, with `nodes` counted by their place in the array above.
    nobs : int
        The number of rows.
    probed : ndarray
        The values, variances and leverages at the nodes, of the fit that it was made for.
    """

    nodes: Array
    patches: list[Patch]
    nobs: int
    probed: Array

    def spread(self, values: Array) -> Array:
        """Interpolate each row of `values` from the nodes to all the rows."""
        out = np.empty((len(values), self.nobs))
        for rows, nodes, fit, basis in self.patches:
            out[:, rows] = values[:, nodes] if basis is None else values[:, nodes] @ fit @ basis
        return out

    def collect(self, u: Array) -> Array:
        """Apply the transpose of `spread`."""
        out = np.zeros((len(u), len(self.nodes)))
        for rows, nodes, fit, basis in self.patches:
            out[:, nodes] += (
                u[:, rows] if basis is None or fit is None else u[:, rows] @ basis.T @ fit.T
            )
        return out


def build_mesh(points: Points, scales: Array, probe: Callable[[Array], Array]) -> Mesh:
    """Split the rows until a polynomial fits the values at twice as many rows as it has terms.

    Given row numbers, `probe` returns a table: the values, their variances when σ² is 1, the
    leverages, and the squared residuals that estimate σ².
    """
    x, rng = points.x / scales, np.random.default_rng(0)
    degree = {1: 6, 2: 4, 3: 3}.get(x.shape[1], 2)
    powers = exponents(degree, (degree,) * x.shape[1])
    table, known = np.empty((4, len(x))), np.zeros(len(x), dtype=bool)
    cells, patches = leaves(x, len(x) // 4 ** min(x.shape[1], 2) + 1, cell_rows(points)), []
    while cells:
        trials = [_propose(x, rows, powers, known, rng) for rows in cells]
        wanted = np.concatenate([trial.nodes for trial in trials])
        wanted, cells = wanted[~known[wanted]], []
        table[:, wanted], known[wanted] = probe(wanted), True
        for patch in trials:
            if _holds(patch, table):
                patches.append(patch)
            else:
                cells += halve(x, patch.rows)
    nodes = np.flatnonzero(known)
    patches = [patch._replace(nodes=np.searchsorted(nodes, patch.nodes)) for patch in patches]
    return Mesh(nodes, patches, len(x), table[:3, nodes])


def _holds(patch: Patch, table: Array) -> bool:
    """Return whether a patch's polynomial is close enough to the values at its nodes."""
    if patch.basis is None or patch.fit is None:
        return True
    values, variances, _, squares = table[:, patch.nodes]
    hat = patch.fit @ patch.basis[:, : len(values)]
    error = np.sqrt(variances * squares.mean()) + 1e-9 * np.abs(values).max() + 1e-300
    misfit = np.abs(values @ hat - values) / error / np.sqrt(np.maximum(1 - np.diag(hat), 0.05))
    return bool(misfit.max() <= LARGEST and np.mean(misfit**2) <= TYPICAL**2)


def _propose(x: Array, rows: Array, powers: Array, known: Array, rng: np.random.Generator) -> Patch:
    """Return a patch, with its nodes first, in which no row is extrapolated from them."""
    count = 2 * len(powers) + 6
    if len(rows) <= 1.5 * count:
        return Patch(rows, rows)
    t = x[rows].T.copy()
    low, high = t.min(axis=1, keepdims=True), t.max(axis=1, keepdims=True)
    basis = monomials((2 * t - low - high) / np.where(high > low, high - low, 1), powers)
    values, vectors = np.linalg.eigh(basis @ basis.T)
    real = values > 1e-12 * values[-1]
    basis = (vectors[:, real] / np.sqrt(values[real])).T @ basis
    # Drawing rows by their leverage favours the edges, where a polynomial needs them.
    chosen = known[rows]
    clock = rng.exponential(size=len(rows)) / np.einsum("ij,ij->j", basis, basis)
    chosen[np.argpartition(np.where(chosen, 0, clock), count)[:count]] = True
    inverse = np.linalg.inv(basis[:, chosen] @ basis[:, chosen].T + 1e-12 * np.eye(len(basis)))
    gain = np.einsum("ij,ij->j", basis, inverse @ basis)
    for _ in range(2 * count):
        worst = gain.argmax()
        if gain[worst] <= 1:
            break
        chosen[worst], pull = True, inverse @ basis[:, worst] / np.sqrt(1 + gain[worst])
        inverse -= np.outer(pull, pull)
        gain -= (pull @ basis) ** 2
    order = np.argsort(~chosen, kind="stable")
    fit = np.linalg.pinv(basis[:, chosen])
    return Patch(rows[order], rows[chosen], fit, basis[:, order])
