"""Checked interpolation of fitted values, for data too large to fit at every row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernstat.arrays import Array, Points
from kernstat.smoothers.polynomials import exponents, monomials
from kernstat.smoothers.pool import cell_rows, halve

EXACT_ROWS = 10_000
# In standard errors. The rows that are checked must do well under the promised tenth.
TOLERANCE = 0.04


class Patch(NamedTuple):
    """Rows whose values are ``weights @ values[nodes]``; with no weights, they are the nodes."""

    rows: Array
    nodes: Array
    weights: Array | None


@dataclass(frozen=True, eq=False)
class Mesh:
    """A linear map from exact fits at some rows to all the rows.

    Attributes
    ----------
    nodes : ndarray
        The rows that are fitted exactly.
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
        for rows, nodes, weights in self.patches:
            out[:, rows] = values[:, nodes] if weights is None else values[:, nodes] @ weights.T
        return out

    def collect(self, u: Array) -> Array:
        """Apply the transpose of `spread`."""
        out = np.zeros((len(u), len(self.nodes)))
        for rows, nodes, weights in self.patches:
            out[:, nodes] += u[:, rows] if weights is None else u[:, rows] @ weights
        return out


@dataclass(frozen=True, eq=False)
class Mesher:
    """Splits the rows until a polynomial through a few exact fits predicts others well.

    Attributes
    ----------
    points : Points
        The rows.
    scales : ndarray
        What each predictor is divided by.
    probe : callable
        Given row numbers, returns a table: the exact values, their variances when σ² is 1, the
        leverages, and the squared residuals that estimate σ².
    """

    points: Points
    scales: Array
    probe: Callable[[Array], Array]

    @cached_property
    def mesh(self) -> Mesh:
        """The mesh."""
        x, rng = self.points.x / self.scales, np.random.default_rng(0)
        degree = {1: 6, 2: 5, 3: 4}.get(x.shape[1], 3)
        powers = exponents(degree, (degree,) * x.shape[1])
        table, known = np.empty((4, len(x))), np.zeros(len(x), dtype=bool)
        cells, patches = cell_rows(self.points), []
        while cells:
            trials = [_propose(x, rows, powers, known, rng) for rows in cells]
            wanted = np.unique(np.concatenate([np.r_[t.nodes, checks] for t, checks in trials]))
            wanted = wanted[~known[wanted]]
            table[:, wanted], known[wanted], cells = self.probe(wanted), True, []
            for patch, _ in trials:
                if _holds(patch, table, known):
                    patches.append(patch)
                else:
                    cells += halve(x, patch.rows)
        nodes = np.unique(np.concatenate([patch.nodes for patch in patches]))
        patches = [patch._replace(nodes=np.searchsorted(nodes, patch.nodes)) for patch in patches]
        return Mesh(nodes, patches, len(x), table[:3, nodes])


def _holds(patch: Patch, table: Array, known: Array) -> bool:
    """Return whether a patch is close enough to every exact fit inside it."""
    if patch.weights is None:
        return True
    seen = known[patch.rows]
    values, variances, _, squares = table[:, patch.rows[seen]]
    miss = np.abs(patch.weights[seen] @ table[0, patch.nodes] - values)
    allowed = TOLERANCE * np.sqrt(variances * squares.mean()) + 1e-11 * np.abs(values).max()
    return bool((miss <= allowed).all())


def _propose(
    x: Array, rows: Array, powers: Array, known: Array, rng: np.random.Generator
) -> tuple[Patch, Array]:
    """Return a patch through well-spread rows, and the rows on which to check it."""
    from scipy.linalg import qr

    if len(rows) <= 3 * len(powers):
        return Patch(rows, rows, None), rows[:0]
    t = x[rows].T.copy()
    low, high = t.min(axis=1, keepdims=True), t.max(axis=1, keepdims=True)
    basis = monomials((2 * t - low - high) / np.where(high > low, high - low, 1), powers)
    pool = np.r_[rng.integers(len(rows), size=8 * len(powers)), t.argmin(axis=1), t.argmax(axis=1)]
    for _ in range(2):
        # Pivoting picks approximate Fekete points; rows that it serves badly join the pool.
        left, singular, right = np.linalg.svd(basis[:, pool], full_matrices=False)
        rank = (singular > 1e-9 * singular[0]).sum()
        nodes = pool[qr(right[:rank], mode="r", pivoting=True)[1][:rank]]
        weights = basis.T @ (left[:, :rank] @ np.linalg.inv(basis[:, nodes].T @ left[:, :rank]))
        gain = np.einsum("ij,ij->i", weights, weights)
        if rank < len(powers):
            gain += 1e12 * ((basis - basis[:, nodes] @ weights.T) ** 2).sum(axis=0)
        if gain.max() < 9:
            break
        pool = np.r_[pool, np.argpartition(-gain, 2 * len(powers))[: 2 * len(powers)]]
    count = max(len(powers) * 2 // 3 - known[rows].sum() // 2, 4)
    worst = [part[gain[part].argmax()] for part in np.array_split(np.argsort(t[0]), count // 2)]
    checks = np.r_[worst, rng.integers(len(rows), size=count - len(worst))]
    return Patch(rows, rows[nodes], weights), rows[checks]
