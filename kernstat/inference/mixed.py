"""The covariance of a response that has random effects."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.columns import scaled
from kernstat.common.lazy import cached_property
from kernstat.inference.covariance import Covariance, Spread
from kernstat.smoothers.base import Deriv, Smoother


@dataclass(frozen=True, eq=False, kw_only=True)
class Loaded(Covariance):
    """Independent effects alone, given as a sparse array with a row of `loads` for each."""

    loads: Any

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        return design.summed_gram(self.loads.multiply(design.weights[None]).tocsr())

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        totals = self.loads @ rows.T
        return totals.T @ totals, np.full(len(rows), self.df)

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return ((rows @ self.loads.T) ** 2).sum(axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixed(Covariance):
    """What a `cov_type` finds in the residuals, and the random effects that it cannot see there.

    `v` is the model's variance of each row, given its effects.

    Attributes
    ----------
    inner : Covariance
        That of the errors, with the effects that lie within its clusters.
    nested, weights : sparse array, ndarray
        The columns of Z for those effects, and the diagonal of W.
    others : tuple of Loaded
        The other effects, by their estimated variances.
    """

    inner: Covariance
    nested: Any
    weights: Array
    others: tuple[Loaded, ...]

    @cached_property
    def _parts(self) -> list[Covariance]:
        return [self.inner, *self.others]

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        return sum((each.meat(design) for each in self.others), self.inner.meat(design))

    def _df(self, own: Array, variance: Array, others: Any) -> Array:
        """Return the degrees of freedom of a variance, given its parts for the other effects."""
        shares = np.reshape(others, (len(self.others), len(variance))) / (variance + 1e-300)
        inverse = (1 - shares.sum(axis=0)).clip(0) / own + [
            1 / each.df for each in self.others
        ] @ shares
        return 1 / np.maximum(inverse, 1e-300)

    def spread(self, smoother: Smoother, at: Points | None, y: Array, deriv: Deriv) -> Spread:
        """Return l'y at each point with its variance."""
        found, knots = super().spread(smoother, at, y, deriv), smoother
        meats = [each.meat(smoother.design) for each in self.others]
        others = knots.variances(at, deriv, meats)  # type: ignore[attr-defined]
        return found._replace(df=self._df(found.df, found.variance, others))

    def df_for(self, n_eff: Array) -> Array:
        """Return the degrees of freedom of estimates that rest on so many rows."""
        return self.inner.df_for(n_eff)

    def df_of(self, design: Any, weights: Array, n_eff: float) -> float:
        """Return those of some combinations of X'Wy together, which rest on so many rows."""
        whole, *others = (np.sum(weights @ c.meat(design) * weights) for c in (self, *self.others))
        return self._df(self.df_for(np.array([n_eff])), np.array([whole]), others)[0]

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        covs, df = zip(*(each.of(rows) for each in self._parts), strict=True)
        cov = np.sum(covs, axis=0)
        return cov, self._df(df[0], np.diag(cov), [*map(np.diag, covs[1:])])

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return np.sum([each.contrast(rows) for each in self._parts], axis=0)

    def wild(self, resid: Array) -> Covariance:
        """Return the covariance of a wild bootstrap, in which the effects are drawn anew."""
        return replace(self, inner=self.inner.wild(resid))

    def under_null(self, resid: Array) -> Covariance | None:
        """Return the sandwich of the null model's residuals, if there are clusters."""
        if not self.nested.shape[1]:
            return None
        inner = self.inner.under_null(with_effects(resid, self.nested, self.weights))
        return inner and replace(self, inner=inner)

    def units(self, design: Any) -> Array | None:
        """Return each cluster's share of X'W times the residuals, if there are a few clusters."""
        return self.inner.units(design)


def with_effects(resid: Array, z: Any, weights: Array) -> Array:
    """Return residuals with some of the effects put back, whose estimates are Z'W times them."""
    return resid + z @ (resid @ scaled(z, weights))
