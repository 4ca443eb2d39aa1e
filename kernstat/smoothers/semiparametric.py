"""Speckman's estimator for a smooth term plus linear terms, as one linear smoother."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points, wide_svd
from kernstat.common.columns import Columns
from kernstat.common.lazy import cached_property
from kernstat.smoothers.base import VALUE, Deriv, DerivedSmoother, Estimates, Smoother
from kernstat.smoothers.partition import Partition


@dataclass(frozen=True, eq=False, kw_only=True)
class PartialSmoother(DerivedSmoother):
    """The smoother of y = m(x) + z'β.

    With S the local smoother and Z̃ = (I - S)Z, β = By for B = (Z̃'WZ̃)⁻¹Z̃'W(I - S), and the
    estimate at (x, z) is s(x)'y + (z - Z's(x))'By.

    Attributes
    ----------
    template : Smoother
        A smoother on the predictors of the smooth term, whose options this one overrides.
    """

    template: Smoother

    @classmethod
    def around(cls, template: Smoother, linear: Columns) -> PartialSmoother:
        """Add linear terms to a smoother."""
        points = replace(template.points, linear=linear)
        return cls(template=template, points=points, **template.options())

    def local(self) -> Smoother:
        """Return the smoother of the local part alone."""
        return self.template.but(**self.options())

    @cached_property
    def _z(self) -> Array:
        return np.asarray(self.points.linear)

    @cached_property
    def _solver(self) -> Array:
        """(Z̃'WZ̃)⁻¹Z̃'W."""
        z, root = self._z.T, 1 / np.sqrt(self.unit_variance)
        rest = (z - self.local().evaluate(None, list(z)).values) * root
        norms = z.std(axis=1, keepdims=True) + 1e-300
        left, singular, right = wide_svd(rest / norms)
        inverse = 1 / np.where(singular > 1e-15 * singular[0], singular, np.inf)
        return (left * inverse / norms) @ right * root

    @cached_property
    def coefficient_rows(self) -> Array:
        """B, with a row for each linear coefficient."""
        return self._solver - self.local().transpose(None, self._solver)

    def coefficients(self, y: Array) -> Array:
        """Return β, for which B itself is not needed."""
        return self._solver @ (y - self.local().apply(None, y))

    def terms(self, degree: int) -> int:
        """Return the number of coefficients of a global fit."""
        return super().terms(degree) + self.points.linear.shape[1]

    def evaluate(
        self,
        at: Points | None,
        y: Sequence[Array] = (),
        v: Sequence[Array] = (),
        deriv: Deriv = VALUE,
    ) -> Estimates:
        """Return l'y for each `y`, Σ l_i² v_i for each `v`, and the leverage at data rows."""
        z, b = self._z.T, self.coefficient_rows
        columns = [*y, *z, *(row * each for each in v for row in b)]
        values, variances, leverage = self.local().evaluate(at, columns, v, deriv)
        gap = self._linear(at, deriv) - values[len(y) : len(y) + len(z)]
        for row, each in enumerate(y):
            values[row] += (b @ (each - each.mean())) @ gap
        crosses = values[len(y) + len(z) :].reshape(len(v), *gap.shape)
        for row, each in enumerate(v):
            variances[row] += (gap * (2 * crosses[row] + (b * each) @ b.T @ gap)).sum(axis=0)
        if at is None:
            leverage += (gap * b).sum(axis=0) * self.unit_variance
        return Estimates(values[: len(y)], variances, leverage)

    def transpose(self, at: Points | None, u: Array, deriv: Deriv = VALUE) -> Array:
        """Return Σ_j u_j l(at_j) for each row of `u`, with a column for each row of the data."""
        back = self.local().transpose(at, u, deriv)
        own = 0.0 if deriv.order else u @ (self.points if at is None else at).linear
        return back + (own - back @ self.points.linear) @ self.coefficient_rows

    def matrix(self, at: Points, deriv: Deriv = VALUE) -> Array:
        """Return l at each point as a dense matrix."""
        l = self.local().matrix(at, deriv)
        return l + (self._linear(at, deriv).T - l @ self.points.linear) @ self.coefficient_rows

    def kernel_weights(self, at: Points) -> Array:
        """Return the kernel weights of the smooth term."""
        return self.local().kernel_weights(at)

    def count_grown(self) -> int:
        """Return how many rows' windows had to grow to identify the fit."""
        return self.local().count_grown()

    def leave_one_out(self, y: Array, rows: Array) -> Array:
        """Return the fit at each of `rows` with that row deleted from the smooth term."""
        linear = self.points.linear @ self.coefficients(y)
        return self.local().leave_one_out(y - linear, rows) + linear[rows]

    def moved(self, points: Points, weights: Array | None) -> Self:
        """Return the same smoother on other data."""
        return self.but(
            template=self.template.moved(points, weights), points=points, weights=weights
        )

    def reduced(self, points: Points, weights: Array | None) -> Self:
        """Return the smoother on fewer rows that summarise its own."""
        template = self.template.reduced(points, weights)
        return self.but(template=template, points=points, weights=weights)

    def coarse(self, size: int) -> tuple[Smoother, Partition | None]:
        """Return that of the smooth term: on large data the linear terms hardly correlate."""
        return self.local().coarse(size) if self.nobs > sizes.MEDIUM_ROWS else (self, None)

    def _linear(self, at: Points | None, deriv: Deriv) -> Array:
        linear = (self._z if at is None else np.asarray(at.linear)).T
        return linear if deriv.order == 0 else np.zeros_like(linear)
