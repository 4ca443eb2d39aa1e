"""A conditional density that is reflected at the edges of its variables."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from kernstat.common.arrays import Array
from kernstat.density.base import DensityEstimate, Estimator, Traits
from kernstat.density.plain import Density


@dataclass(frozen=True, eq=False)
class Folded(Estimator):
    """A plain Gaussian estimate, with what it puts past an edge folded back inside.

    Attributes
    ----------
    plain : Density
        The estimate.
    support : ndarray
        The ends of each variable whose density it is, as two columns.
    """

    plain: Density
    support: Array

    def _images(self, at: Array) -> tuple[Array, Array]:
        """Return the points and their mirror images, and which points lie in the support."""
        own, given = np.split(at, [len(self.support)], axis=1)
        columns = (
            [x, *(2 * end - x for end in ends[np.isfinite(ends)])]
            for x, ends in zip(own.T, self.support, strict=True)
        )
        inside: Any = ((own >= self.support[:, 0]) & (own <= self.support[:, 1])).all(axis=1)
        return np.array([np.column_stack([*each, given]) for each in product(*columns)]), inside

    def pdf(self, at: Array) -> Array:
        """Return the density."""
        images, inside = self._images(at)
        return sum(map(self.plain.pdf, images)) * inside

    def estimate(self, at: Array) -> DensityEstimate:
        """Return the density with its variance."""
        images, inside = self._images(at)
        value, variance, dispersion, tail = np.stack([*map(self.plain.estimate, images)], axis=1)
        # The estimates at two images are correlated as far as their kernels overlap.
        overlap = np.exp(-(((images[:, None] - images) / self.widths) ** 2).sum(axis=3) / 4)
        variance = np.einsum("in,ijn,jn->n", variance**0.5, overlap, variance**0.5)
        found = value.sum(axis=0), variance, dispersion[0] * overlap[0].sum(axis=0), tail[0]
        return DensityEstimate(*(each * inside for each in found))

    def undersmoothed(self) -> Folded:
        """Return the density with narrower windows, on which intervals are built."""
        return replace(self, plain=self.plain.undersmoothed())

    def margin(self, columns: list[int]) -> Folded:
        """Return the density of some columns, given the same others."""
        return Folded(self.plain.margin(columns), self.support[columns])

    @property
    def widths(self) -> Array:
        """The bandwidth along each variable."""
        return self.plain.bandwidth

    @property
    def traits(self) -> list[Traits]:
        """The support of each variable."""
        return [Traits((low, high)) for low, high in self.support.tolist()]

    @property
    def window(self) -> dict[str, Any]:
        """All that was chosen, as plain data."""
        return {"bandwidth": self.widths, "support": self.support}
