"""A few points in each cell along one predictor, with the means and covariances of its rows."""

from __future__ import annotations

import numpy as np

from kernstat.common.arrays import Array
from kernstat.smoothers.cells import Moments

# Few cells get more points each, up to about so many in all, so that the third and fourth moments
# are near those of a normal distribution.
POINTS, MOST_EACH = 1 << 15, 512


def sigma_points(moments: Moments, cuts: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Return each point's cell, its share of that cell, and the columns as rows.

    Half of a cell's points lie on either side of the mean of the first column, within the `cuts`.
    The others' regression on that one passes through the mean of each half.
    """
    mean, cov = moments.mean, moments.scatter / moments.mass[:, None, None]
    varies, width = np.asarray(cov.any(axis=(1, 2))), mean.shape[1] - 1
    centres, cov, own = mean[varies], cov[varies], labels[varies]
    half = max((width + 3) // 2, min(POINTS // (len(cov) + 1), MOST_EACH) // 2)

    room = np.minimum(centres[:, 0] - cuts[own], np.r_[cuts, np.inf][own + 1] - centres[:, 0])
    variance = cov[:, 0, 0]
    arm = np.minimum(np.sqrt(variance), 0.999 * np.maximum(room, 0))
    tilt = cov[:, 0] * (arm / np.where(variance > 0, variance, np.inf))[:, None]
    left = (cov - tilt[:, :, None] * tilt[:, None])[:, 1:, 1:]

    points = centres[:, None] + np.repeat([-1.0, 1.0], half)[:, None] * tilt[:, None]
    points[:, :, 1:] += _noise(len(cov), half, width) @ _root(left)
    cells = np.r_[np.flatnonzero(~varies), np.repeat(np.flatnonzero(varies), 2 * half)]
    table = np.r_[mean[~varies], points.reshape(-1, width + 1)].T
    return cells, np.where(varies[cells], 0.5 / half, 1.0), table


def _noise(count: int, half: int, width: int) -> Array:
    """Return for each cell uncorrelated columns of variance 1, with mean 0 in either half."""
    noise = np.random.default_rng(0).standard_normal((count, 2, half, width))
    noise -= noise.mean(axis=2, keepdims=True)
    basis, triangle = np.linalg.qr(noise.reshape(count, 2 * half, width))
    return basis * np.sign(np.einsum("jii->ji", triangle))[:, None] * (2 * half) ** 0.5


def _root(cov: Array) -> Array:
    """Return R with R'R = `cov`, which keeps any exact relation between the columns."""
    units = np.sqrt(np.maximum(np.einsum("jii->ji", cov), 0))
    inverse = 1 / np.where(units > 0, units, np.inf)
    values, vectors = np.linalg.eigh(cov * inverse[:, :, None] * inverse[:, None])
    roots = np.sqrt(values * (values > 1e-11) + 0.0)
    return (vectors * roots[:, None]) @ vectors.transpose(0, 2, 1) * units[:, None]
