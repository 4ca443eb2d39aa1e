"""The weighted least squares polynomial on each side of the cutoff."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array
from kernstat.discontinuity.sample import Pair, Sample
from kernstat.smoothers.line.direct import newton_basis

# A covariate that keeps less than this share of its square has only rounding errors left.
_UNEXPLAINED = 1e-11


class Polynomial:
    """One weighted least squares polynomial, as a linear map from the responses.

    Unlike a smoother, which keeps one number from each window, it gives every coefficient, and a
    residual at each row.
    """

    def __init__(self, x: Array, weights: Array, degree: int, width: float) -> None:
        basis, nodes = newton_basis(x[None], np.sqrt(weights)[None], np.array([width]), degree)
        self._basis, weighted = basis[0], basis[0] * weights
        gram = weighted @ self._basis.T
        norm = np.sqrt(np.diag(gram))
        self._solver = (
            np.linalg.inv(gram / norm / norm[:, None]) / norm / norm[:, None]
        ) @ weighted
        # Column j holds the coefficients of basis polynomial j, in powers of x / width.
        self._powers = np.eye(degree + 1)
        for j, node in enumerate(nodes[0] / width):
            self._powers[1:, j + 1] = self._powers[:-1, j]
            self._powers[:, j + 1] -= node * self._powers[:, j]
        self._powers /= (width ** np.arange(degree + 1.0))[:, None]

    def row(self, power: int) -> Array:
        """Return the l for which l'y is the coefficient of ``x**power``."""
        return self._powers[power] @ self._solver

    def coefficients(self, y: Array) -> Array:
        """Return the coefficients, from the constant up."""
        return self._powers @ (self._solver @ y)

    def residuals(self, y: Array) -> Array:
        """Return what the polynomial leaves of one response, or of each row of `y`."""
        return y - (y @ self._solver.T) @ self._basis

    def leverage(self, codes: Array | None = None) -> Array:
        """Return how much of each fitted value comes from its own row, or its own group."""
        return own_share(self._basis, self._solver, codes)


class Sides:
    """The polynomials on both sides, over all the rows of a sample, weighted or not.

    Attributes
    ----------
    fits : list of (slice, Polynomial)
        Each side's rows and its polynomial.
    weights : ndarray
        The kernel's weights times the rows' own.
    """

    def __init__(self, sample: Sample, degree: int, widths: Pair) -> None:
        self.weights, self.fits = np.zeros(len(sample.x)), []
        window = sample.window(widths)
        inside = slice(window.start, sample.split), slice(sample.split, window.stop)
        for rows, used, width in zip(sample.sides, inside, widths, strict=True):
            weight = 1.0 if sample.kernel.flat else sample.kernel.shape(sample.x[used] / width)
            self.weights[used] = weight if sample.weights is None else weight * sample.weights[used]
            scale = max(abs(sample.x[used.start]), abs(sample.x[used.stop - 1])) or width
            self.fits.append((rows, Polynomial(sample.x[rows], self.weights[rows], degree, scale)))

    def row(self, power: int, factors: Pair = (-1.0, 1.0)) -> Array:
        """Return the l of a sum over the sides of one coefficient; by default, of its jump."""
        pairs = zip(self.fits, factors, strict=True)
        return np.concatenate([factor * fit.row(power) for (_, fit), factor in pairs])

    def moments(self, row: Array, x: Array, power: int) -> Pair:
        """Return what a functional makes of ``x**power`` on each side."""
        product = row.copy()
        for _ in range(power):
            product *= x
        below, above = (float(product[rows].sum()) for rows, _ in self.fits)
        return below, above

    def residuals(self, y: Array) -> Array:
        """Return what the polynomials leave of one response, or of each row of `y`."""
        return np.concatenate([fit.residuals(y[..., rows]) for rows, fit in self.fits], axis=-1)

    def leverage(self, codes: Array | None = None) -> Array:
        """Return how much of each fitted value comes from its own row, or its own group."""
        return np.concatenate(
            [fit.leverage(None if codes is None else codes[rows]) for rows, fit in self.fits]
        )


class Adjustment:
    """The covariates' coefficients, common to both sides, as a linear map from the responses.

    Those that the first fits leave open, as for a level of a factor with no row in their window,
    come from the later ones. The estimate is then the same for any coding of the factor.
    """

    def __init__(self, z: Array, *fits: Sides) -> None:
        self.z = z = z - z[:, fits[0].fits[1][0].start, None]
        self.solver, self.rank = np.zeros(z.shape), 0
        self.left = fits[0].residuals(z)
        size = np.abs(z).max(axis=1)
        free = np.diag(1 / np.where(size > 0, size, np.inf))
        for sides in fits:
            if not len(free):
                break
            left = free @ (self.left if sides is fits[0] else sides.residuals(z))
            weighted = left * (sides.weights / sides.weights.sum())
            values, vectors = np.linalg.eigh(weighted @ left.T)
            known = values > _UNEXPLAINED * max(values[-1], 1e-6)
            solver = (vectors[:, known] / values[known]).T @ weighted
            self.solver += (free.T @ vectors[:, known]) @ (solver - (solver @ z.T) @ self.solver)
            free = vectors[:, ~known].T @ free
            self.rank += int(known.sum())

    def apply(self, y: Array) -> Array:
        """Return each row of `y` less the covariates' part."""
        return y - (y @ self.solver.T) @ self.z

    def whole(self, row: Array) -> Array:
        """Return the functional of y that equals `row` times the adjusted y."""
        return row - (self.z @ row) @ self.solver

    def leverage(self, codes: Array | None = None) -> Array:
        """Return what the covariates add to the polynomials' leverage."""
        return own_share(self.left, self.solver, codes)


def own_share(basis: Array, solver: Array, codes: Array | None) -> Array:
    """Return the sums of the hat matrix ``basis.T @ solver`` over each row's group."""
    if codes is not None:
        solver = np.array([np.bincount(codes, each)[codes] for each in solver])
    return np.einsum("ji,ji->i", basis, solver)
