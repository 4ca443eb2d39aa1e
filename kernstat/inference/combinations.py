"""Estimates that are combinations of X̃'Wy, whose rows l would be too many to hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.inference.covariance import Covariance, rescaled
from kernstat.inference.sandwich import TwoWay
from kernstat.smoothers.knots.design import Design, pieces, quadratic
from kernstat.smoothers.order import sort_values

# So many rows for each estimate give its degrees of freedom to about a fifth.
_DRAWS = 40


@dataclass(frozen=True, eq=False)
class Combinations:
    """The estimates AX̃'Wy, given the design and the `weights` A."""

    design: Design
    weights: Array

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, some: slice) -> Combinations:
        return Combinations(self.design, self.weights[some])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self.design.lift(self.weights)

    def under(self, covariance: Covariance) -> tuple[Array, Array]:
        """Return their covariance matrix and degrees of freedom, as ``covariance.of`` would."""
        meat = covariance.meat(self.design)
        cov = self.weights @ meat @ self.weights.T
        if self.design.nobs != len(covariance.v) or not (
            covariance.raw or isinstance(covariance, TwoWay)
        ):
            return cov, np.full(len(self), covariance.df)
        if covariance.is_diagonal and not self.design.rank:
            return cov, np.minimum(self._effective_rows(covariance.v, np.diag(cov)), covariance.df)
        runs = pieces(len(self), len(covariance.v) // 4)
        covs, df = zip(*(covariance.of(np.asarray(self[run])) for run in runs), strict=True)
        return rescaled(cov, np.concatenate([np.diag(each) for each in covs])), np.concatenate(df)

    def _effective_rows(self, v: Array, variances: Array) -> Array:
        """Return Kish's count of the l²v of each, from rows drawn by their share in them all.

        It matters only where a few rows decide an estimate, and those are all drawn.
        """
        design, unit = self.design, self.weights / np.sqrt(np.abs(variances) + 1e-300)[:, None]
        mass = design.weights**2 * v
        shares = np.maximum(quadratic(design.x, unit.T @ unit) * mass, 0)
        order, ranked = sort_values(shares)
        total = np.cumsum(ranked)
        if not total[-1] > 0:
            return np.ones(len(self))
        count = _DRAWS * max(len(self), 125)
        drawn = np.searchsorted(total, (np.arange(count) + 0.5) * (total[-1] / count))
        drawn = np.unique(drawn if order.rows is None else order.rows[drawn])
        stands = np.maximum(total[-1] / count / shares[drawn], 1)
        squares = np.square(design.x[drawn] @ unit.T)
        first = (stands * mass[drawn]) @ squares
        second = (stands * mass[drawn] ** 2) @ np.square(squares, out=squares)
        return np.maximum(first**2 / (second + 1e-300), 1)
