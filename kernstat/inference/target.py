"""What a band is for, and the curves that it runs along."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernstat import sizes
from kernstat.common.arrays import Array, Points
from kernstat.inference.covariance import Covariance
from kernstat.smoothers.base import Deriv, Smoother


@dataclass(frozen=True, eq=False)
class Target:
    """What a band is for: a derivative at some points, less that at others if they are given."""

    at: Points
    deriv: Deriv
    versus: Points | None = None

    def __getitem__(self, index: Array | slice) -> Target:
        return Target(self.at[index], self.deriv, self.versus and self.versus[index])

    @property
    def apart(self) -> list[int]:
        """The factors whose levels are compared."""
        if self.versus is None:
            return []
        return np.flatnonzero((self.at.codes != self.versus.codes).any(axis=0)).tolist()

    def digest(self) -> bytes:
        """Return what tells this target from any other."""
        digest = hashlib.sha256(repr(self.deriv).encode())
        for side in filter(None, (self.at, self.versus)):
            absorbed = () if side.absorbed is None else side.absorbed
            for part in map(np.asarray, (side.x, side.codes, side.linear, absorbed)):
                digest.update(repr((part.shape, part.dtype)).encode() + part.tobytes())
        return digest.digest()

    def rows(self, smoother: Smoother, slopes: Array | None = None) -> Any:
        """Return l at each point, as a sparse array. Two rows of `slopes` multiply the sides."""
        rows = smoother.sparse(self.at, self.deriv)
        if self.versus is None:
            return rows
        other = smoother.sparse(self.versus, self.deriv)
        if slopes is not None:
            for side, factor in zip((rows, other), slopes, strict=True):
                side.data *= np.repeat(factor, np.diff(side.indptr))
        return rows - other

    def apply(self, smoother: Smoother, y: list[Array]) -> Array:
        """Return l'y for each `y`."""
        values = smoother.evaluate(self.at, y, deriv=self.deriv).values
        if self.versus is None:
            return values
        return values - smoother.evaluate(self.versus, y, deriv=self.deriv).values

    def variance(
        self, covariance: Covariance, smoother: Smoother, slopes: Array | None = None
    ) -> Array:
        """Return the variance of l'y."""
        if self.versus is None:
            return covariance.spread(smoother, self.at, covariance.v, self.deriv).variance
        found = covariance.of_differences(smoother, (self.at, self.versus), self.deriv, slopes)
        if found is not None:
            return found
        step = 1 + (1 << 23) // smoother.nobs
        parts = (slice(start, start + step) for start in range(0, len(self.at), step))
        rows = (self[k].rows(smoother, None if slopes is None else slopes[:, k]) for k in parts)
        return np.concatenate([covariance.contrast(each) for each in rows])

    def curve_labels(self) -> Array | None:
        """Return which curve each point lies on; None unless they vary in one predictor alone."""
        at, other = self.at, self.versus or self.at
        varying = (at.x != at.x[0]).any(axis=0)
        if varying.sum() > 1 or (at.x.shape[1] == 1 and not np.array_equal(at.x, other.x)):
            return None
        if not (
            np.array_equal(at.x[:, varying], other.x[:, varying]) or (other.x == other.x[0]).all()
        ):
            return None
        absorbed = [each.absorbed for each in (at, other) if each.absorbed is not None]
        fixed = np.hstack(
            [at.codes, at.linear, other.codes, other.linear, other.x[:, ~varying], *absorbed]
        )
        labels = np.zeros(len(at), dtype=np.intp)
        if (fixed != fixed[0]).any():
            labels = np.unique(fixed, axis=0, return_inverse=True)[1].ravel()
        return labels if labels.max() < sizes.BAND_CURVES else None

    def traced(self) -> Target | None:
        """Return the points with an even grid along each curve; None if they are not curves."""
        if (labels := self.curve_labels()) is None:
            return None
        ends = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
        order = (self.at.x - self.at.x[0]).sum(axis=1)
        ends = [each[[order[each].argmin(), order[each].argmax()]] for each in ends]
        count = sizes.GRID_POINTS
        kept = np.arange(0, len(labels), len(labels) // sizes.BAND_POINTS + 1)
        target = self[np.r_[kept, np.repeat([each[0] for each in ends], count)]]
        for own, points in ((self.at, target.at), (self.versus, target.versus)):
            if own is not None and points is not None:
                lines = [np.linspace(own.x[a], own.x[b], count) for a, b in ends]
                points.x[len(kept) :] = np.concatenate(lines)
        return target

    def curves(self, smoother: Smoother) -> list[Target] | None:
        """Return each curve that the points lie on, traced finely; None if they are not curves."""
        at = self.at
        if at.x.shape[1] != 1 or (labels := self.curve_labels()) is None:
            return None
        curves = []
        for label in range(labels.max() + 1):
            members = np.flatnonzero(labels == label)
            x = _trace(smoother, at[members[:1]], at.x[members].min(), at.x[members].max())
            one = self[np.full(len(x), members[0])]
            curves.append(
                Target(replace(one.at, x=x), self.deriv, one.versus and replace(one.versus, x=x))
            )
        return curves


def _trace(smoother: Smoother, like: Points, low: float, high: float) -> Array:
    """Return points from `low` to `high` at steps that are small beside the local window."""
    if low == high:
        return np.array([[low]])
    data = smoother.points.x[:: smoother.nobs // 64 + 1, 0]
    probes = np.unique(np.r_[np.linspace(low, high, 33), data[(data > low) & (data < high)]])
    widths = smoother.bandwidths(replace(like[np.zeros(len(probes), int)], x=probes[:, None]))[:, 0]
    widths = np.minimum(widths * smoother.kernel.radius, (high - low) / 2)
    # A kernel with a jump makes a rough curve, which needs finer steps.
    density = (40 if smoother.kernel.flat else 6) * (1 + smoother.degree / 3)
    steps = np.r_[0, np.cumsum(np.diff(probes) * density / np.minimum(widths[1:], widths[:-1]))]
    count = int(min(steps[-1], 20 * smoother.nobs + 100)) + 2
    return np.interp(np.linspace(0, steps[-1], count), steps, probes)[:, None]
