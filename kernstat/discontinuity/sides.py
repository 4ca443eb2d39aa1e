"""The weighted least squares polynomial on each side of the cutoff, and the covariates' part.

A fit is made from the moments of a sample, and keeps only coefficients. Applied to any chunk of
rows, it gives their residuals, their leverage, and their weights l in an estimate l'y.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernstat.common.arrays import Array
from kernstat.discontinuity.sample import Pair, Sample, TooFewRowsError, edges
from kernstat.smoothers.line.direct import newton_basis

# The factors by which the two sides enter a jump.
JUMP = np.array([-1.0, 1.0])
# A covariate that keeps less than this share of its square has only rounding errors left.
_UNEXPLAINED = 1e-11
ONE_SIDED = (
    "The effects or covariates tell which side of the cutoff a row near it is on, as when no unit "
    "has rows on both, so they leave no jump to estimate. Remove them, and cluster by the unit."
)


class Hat(NamedTuple):
    """A part of the hat matrix: ``basis.T @ solver`` among some of the rows."""

    rows: slice
    # Those of absorbed effects are sparse.
    basis: Any
    solver: Any


class Polynomial:
    """The weighted least squares polynomial of each of some columns, in Newton's basis.

    Attributes
    ----------
    inverse : ndarray
        The inverse of the basis' weighted Gram matrix.
    powers : ndarray
        Column j holds the coefficients of basis polynomial j, from the constant up.
    coefficients : ndarray
        Those of the basis, in a row for each column.
    aliases : ndarray
        What the fit makes of the next power of x, from the constant up.
    cov : ndarray
        The covariance of the basis' coefficients, if each cell's variance is 1 over its mass.
    """

    def __init__(
        self, x: Array, columns: Array, kernel: Array, weights: Array, degree: int
    ) -> None:
        self._scale = scale = float(max(-x[0], x[-1])) or 1.0
        (basis,), (self._nodes,) = newton_basis(
            x[None], np.sqrt(weights)[None], np.array([scale]), degree
        )
        weighted = basis * weights
        self.inverse = np.linalg.inv(weighted @ basis.T)
        solver = self.inverse @ weighted
        powers, following = [[1.0] + [0.0] * degree], x
        for node in self._nodes.tolist():
            last, following = powers[-1], following * x
            powers.append([(a - node * b) / scale for a, b in zip([0, *last], last, strict=False)])
        self.powers = np.array(powers).T
        self.coefficients = columns @ solver.T
        self.cov = self.inverse @ (basis * kernel) @ solver.T
        self.aliases = self.powers @ (solver @ following)

    def basis(self, x: Array) -> Array:
        """Return the basis polynomials at some scores, as rows."""
        basis = np.ones((len(self._nodes) + 1, len(x)))
        for j, node in enumerate(self._nodes):
            np.multiply(basis[j], (x - node) / self._scale, out=basis[j + 1])
        return basis


class Sides:
    """The polynomials on both sides, of every column less its value at the cutoff, `centre`."""

    def __init__(self, sample: Sample, degree: int, widths: Pair) -> None:
        self.kernel, self.widths, self.fits = sample.kernel, widths, []
        self.centre = sample.columns[:, sample.split, None].copy()
        for used, kernel in self._windows(sample):
            weights = kernel if sample.mass is None else kernel * sample.mass[used]
            columns = sample.columns[:, used] - self.centre
            self.fits.append(Polynomial(sample.x[used], columns, kernel, weights, degree))

    def _windows(self, sample: Sample) -> Iterator[tuple[slice, Array]]:
        """Yield each side's cells within the window, and the kernel's weights of them."""
        (start, stop), split = sample.x.searchsorted(edges(self.kernel, self.widths)), sample.split
        for used, width in zip((slice(start, split), slice(split, stop)), self.widths, strict=True):
            u = sample.x[used] / width
            yield used, np.ones(len(u)) if self.kernel.flat else self.kernel.shape(u)

    def weights(self, sample: Sample) -> Array:
        """Return the kernel's weights times the cells' own."""
        weights = np.zeros(len(sample.x))
        for used, kernel in self._windows(sample):
            weights[used] = kernel if sample.mass is None else kernel * sample.mass[used]
        return weights

    def value(self, power: int, factors: Array) -> Array:
        """Return for each column the sum over the sides of one coefficient times a factor."""
        return factors @ [fit.coefficients @ fit.powers[power] for fit in self.fits]

    def unit(self, power: int, factors: Array) -> float:
        """Return the variance of that sum, if that of a row is 1 over its weight."""
        return factors**2 @ [fit.powers[power] @ fit.cov @ fit.powers[power] for fit in self.fits]

    def bias(self, power: int, factors: Array) -> Array:
        """Return what that sum makes of the next power of x, on each side."""
        return factors * [fit.aliases[power] for fit in self.fits]

    def products(self, sample: Sample) -> tuple[Array, float]:
        """Return the weighted sums of products of the columns' residuals, and their weight."""
        near = sample.within(self.widths)
        local = Applied(self, near)
        products = (local.residuals * local.weights) @ local.residuals.T
        if near.scatter is not None:
            products += np.tensordot(local.weights / near.weights, near.scatter, 1)[1:, 1:]
        return products, float(local.weights.sum())


class Applied:
    """Both polynomials at some rows: their `weights` in the fit, and each column's `residuals`."""

    def __init__(self, sides: Sides, rows: Sample) -> None:
        self.weights, self.residuals = sides.weights(rows), rows.columns - sides.centre
        self._parts = [
            (side, fit, fit.basis(rows.x[side]))
            for side, fit in zip(rows.sides, sides.fits, strict=True)
        ]
        for side, fit, basis in self._parts:
            self.residuals[:, side] -= fit.coefficients @ basis

    def row(self, power: int, factors: Array) -> Array:
        """Return the l for which l'y is `Sides.value`."""
        pairs = zip(self._parts, factors, strict=True)
        parts = [
            factor * fit.powers[power] @ fit.inverse @ basis for (_, fit, basis), factor in pairs
        ]
        return np.concatenate(parts) * self.weights

    def hats(self) -> list[Hat]:
        """Return each side's part of the hat matrix."""
        return [
            Hat(side, basis, fit.inverse @ basis * self.weights[side])
            for side, fit, basis in self._parts
        ]


class Adjustment:
    """The covariates' coefficients, which are common to both sides.

    Those that the first fits leave open, as for a level of a factor with no row in their window,
    come from the later ones. The estimate is then the same for any coding of the factor.

    Attributes
    ----------
    slopes : ndarray
        The coefficients, in a column for each response.
    rank : int
        How many of them the data identify.
    """

    def __init__(self, sample: Sample, fits: list[Sides]) -> None:
        self._count = count = sample.responses
        self.slopes, self.rank = np.zeros((sample.n_covariates, count)), 0
        # For each fit, the map from the weighted sums of its residuals times y to the slopes.
        self._maps: list[tuple[Sides, Array]] = []
        size = np.ptp(sample.columns[count:], axis=1)
        if sample.scatter is not None:
            size += np.sqrt(np.diag(sample.scatter.sum(axis=0))[1 + count :] / sample.weights.sum())
        free = np.diag(1 / np.where(size > 0, size, np.inf))
        for sides in fits:
            if not len(free):
                break
            products, mass = sides.products(sample)
            cross, gram = np.split(products[count:], [count], axis=1)
            values, vectors = np.linalg.eigh(free @ gram @ free.T)
            known = values > _UNEXPLAINED * max(values[-1], 1e-6 * mass)
            directions = free.T @ vectors[:, known]
            inverse = directions / values[known] @ directions.T
            self.slopes += inverse @ (cross - gram @ self.slopes)
            self._maps = [(s, m - inverse @ gram @ m) for s, m in self._maps] + [(sides, inverse)]
            free = vectors[:, ~known].T @ free
            self.rank += int(known.sum())
        self._free = free

    def require(self, sides: Sides) -> None:
        """Refuse covariates of which some sum is a step at the cutoff."""
        if np.abs(self._free @ sides.value(0, JUMP)[self._count :]).max(initial=0) > 1e-3:
            raise TooFewRowsError(ONE_SIDED)

    def apply(self, columns: Array) -> Array:
        """Return the responses among some columns, less the covariates' part."""
        responses, covariates = columns[: self._count], columns[self._count :]
        return responses - self.slopes.T @ covariates if self.rank else responses

    def hat(self, rows: Sample) -> Hat:
        """Return the covariates' part of the hat matrix, whose solver takes y to the slopes."""
        fits = [(Applied(sides, rows), matrix) for sides, matrix in self._maps]
        solver = np.sum([m @ fit.residuals[self._count :] * fit.weights for fit, m in fits], axis=0)
        return Hat(slice(None), fits[0][0].residuals[self._count :], solver)
