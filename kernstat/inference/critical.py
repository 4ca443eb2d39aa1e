"""Critical values of simultaneous bands: by the tube formula, simulation or the bootstrap."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.common.parallel import serial_blas, thread_map
from kernstat.common.progress import progress
from kernstat.inference.pointwise import Inference, t_quantile
from kernstat.inference.sandwich import Sandwich
from kernstat.inference.target import Target
from kernstat.smoothers.base import Smoother

DRAWS = 4000


def _unit_rows(target: Target, smoother: Smoother, root: Any) -> Any:
    """Return l times a `root` of the errors' covariance, at length 1, or empty if undefined.

    The root is a sparse matrix, or a standard deviation for each row.
    """
    rows = target.rows(smoother)
    np.nan_to_num(rows.data, copy=False)
    if isinstance(root, np.ndarray):
        rows.data *= root[rows.indices]
    else:
        rows = rows @ root
    rows.eliminate_zeros()
    length = np.sqrt(np.add.reduceat(np.r_[rows.data**2, 0], rows.indptr[:-1]))
    rows.data /= np.repeat(np.where(length > 0, length, 1), np.diff(rows.indptr))
    return rows


def tube_length(curve: Target, smoother: Smoother, root: Any) -> float:
    """Return the length of the path that l/‖l‖ draws on the unit sphere."""
    steps = len(curve.at) - 1
    if steps > sizes.TUBE_STEPS:
        first = np.linspace(0, steps - 1, sizes.TUBE_STEPS // 2).astype(int)
        before, after = (_unit_rows(curve[first + shift], smoother, root) for shift in (0, 1))
    else:
        rows = _unit_rows(curve, smoother, root)
        before, after = rows[:-1], rows[1:]
    cosines = before.multiply(after).sum(axis=1)
    defined = np.diff(before.indptr) + np.diff(after.indptr) > 0
    return float(np.arccos(np.clip(cosines[defined], 0, 1)).sum() * steps / max(len(cosines), 1))


def tube_critical_value(length: float, curves: int, df: float, alpha: float) -> float:
    """Solve the tube formula, α = curves P(|T| > c) + (length / π)(1 + c²/df)^(-df/2)."""
    df = min(df, 1e8)
    c = float(t_quantile(df, alpha))
    for _ in range(100):
        tube = length / np.pi * np.exp(-df / 2 * np.log1p(c * c / df))
        excess = np.log((2 * curves * special.stdtr(df, -c) + tube) / alpha)
        # The logarithm of either tail falls by about this much for each unit of c.
        c += excess * (df + c * c) / ((df + 1) * c + df / (1 + c))
        if not abs(excess) > 1e-12:
            break
    return float(c)


@serial_blas()
def critical_value(
    inference: Inference, smoother: Smoother, target: Target, df: float, alpha: float
) -> float:
    """Return the critical value: by the tube formula along curves, or else by simulation."""
    if inference.has_root:
        traced = target.traced() or _thinned(target, np.random.default_rng(0))
        return _from_root(inference.root(smoother, traced), traced, df, alpha)
    v = inference.covariance.v
    if inference.covariance.raw:
        v = inference.variance(None) * smoother.unit_variance
    if not v.max() > 0:
        v = smoother.unit_variance
    curves, large = target.curves(smoother), smoother.nobs > sizes.EXACT_ROWS
    # A maximum over scattered points asks less of the correlations than a tube's small steps.
    coarse, cells = smoother.coarse(sizes.BAND_CELLS // (8 if large and curves is None else 1))
    roots = [np.sqrt(v if cells is None else cells.variance(v, smoother.weights))]
    if isinstance(covariance := inference.covariance, Sandwich) and covariance.resid.any():
        # What a cluster's rows share moves the whole curve at once, which shortens the tube.
        roots.append(
            (covariance if cells is None else covariance.pooled(cells, smoother.weights)).root
        )
    if curves is None:
        return min(_simulated(target, coarse, root, df, alpha, large) for root in roots)
    some = curves[:: len(curves) // sizes.TUBE_CURVES + 1] if large else curves
    length = min(sum(tube_length(curve, coarse, root) for curve in some) for root in roots)
    return tube_critical_value(length * len(curves) / len(some), len(curves), df, alpha)


def _unit(root: Array) -> Array:
    return root / (np.linalg.norm(root, axis=1, keepdims=True) + 1e-300)


def _from_root(root: Array, target: Target, df: float, alpha: float) -> float:
    """Return the critical value from a dense root of the estimates' covariance."""
    root = _unit(root)
    if (labels := target.curve_labels()) is None:
        return _simulated_maximum(root, np.random.default_rng(0), df, alpha)
    order = np.lexsort([*target.at.x.T, labels])
    same, root = np.diff(labels[order]) == 0, root[order]
    # The sign of a difference that passes through 0 flips at once, and draws no path.
    cosines = np.abs(np.einsum("ij,ij->i", root[1:], root[:-1]))[
        same & root[1:].any(axis=1) & root[:-1].any(axis=1)
    ]
    return tube_critical_value(np.arccos(np.minimum(cosines, 1)).sum(), labels.max() + 1, df, alpha)


def _simulated(
    target: Target, smoother: Smoother, errors: Any, df: float, alpha: float, large: bool
) -> float:
    rng = np.random.default_rng(0)
    rows = _unit_rows(_thinned(target, rng), smoother, errors)
    if not large:
        return _simulated_maximum(_square_root(rows), rng, df, alpha)
    # On large data the rank is nearly full, and so not worth finding.
    gram = _gram(rows)
    root = np.linalg.cholesky(gram + 1e-6 * np.eye(len(gram))).astype(np.float32)

    def maxima(stream: np.random.Generator) -> Array:
        return np.abs(root @ stream.standard_normal((len(root), DRAWS // 4), root.dtype)).max(
            axis=0
        )

    return _studentised(np.concatenate([*thread_map(maxima, rng.spawn(4))], dtype=float), df, alpha)


def _simulated_maximum(root: Array, rng: np.random.Generator, df: float, alpha: float) -> float:
    # Fixing each column's sign makes the draws the same whatever LAPACK chose.
    root = root * np.sign(rng.standard_normal(len(root)) @ root)
    maxima = np.abs(rng.standard_normal((DRAWS, root.shape[1])) @ root.T).max(axis=1, initial=0)
    return _studentised(maxima, df, alpha)


def _gram(rows: Any) -> Array:
    """Return RR' for a sparse R."""
    if rows.nnz < 0.04 * rows.shape[0] * rows.shape[1]:
        return (rows @ rows.T).toarray()
    dense = rows.toarray()
    return dense @ dense.T


def _square_root(rows: Any) -> Array:
    """Return a matrix with few columns and nearly the same RR' as the sparse `rows`."""
    count, nobs = rows.shape
    values, vectors = np.linalg.eigh(_gram(rows if count < nobs else rows.T))
    kept = values > 1e-4 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept]) if count < nobs else rows @ vectors[:, kept]


def _thinned(target: Target, rng: np.random.Generator) -> Target:
    count = len(target.at)
    return (
        target
        if count <= sizes.BAND_POINTS
        else target[rng.choice(count, sizes.BAND_POINTS, replace=False)]
    )


def _studentised(maxima: Array, df: float, alpha: float) -> float:
    """Return the critical value for maxima whose scale is then estimated on `df` degrees."""
    pointwise = float(t_quantile(df, alpha))
    tail = special.ndtr(-np.quantile(maxima, 1 - alpha))
    return max(float(t_quantile(df, 2 * max(tail, 1e-300))) if tail < 0.5 else 0.0, pointwise)


@serial_blas()
def bootstrap_critical_value(
    inference: Inference,
    smoother: Smoother,
    target: Target,
    df: float,
    alpha: float,
    rng: np.random.Generator,
    draws: int,
) -> float:
    """Return the critical value from a wild bootstrap of the residuals."""
    curves = target.curves(smoother) or [_thinned(target, rng)]
    source = inference.variance.fit
    wild = inference.covariance.wild(source.resid / np.sqrt(np.maximum(source.shares, 0.05)))
    if (factor := inference.factor_of(wild)) is not None:
        # The multipliers are normal, so their few sums can be drawn without the rows.
        normal = rng.standard_normal((factor.shape[1], draws))
        roots = (_unit(np.nan_to_num(inference.root(smoother, each, factor))) for each in curves)
        tops = [np.abs(root @ normal).max(axis=0, initial=0) for root in roots]
        return _studentised(np.max(tops, axis=0), df, alpha)
    weights = smoother.weights
    smoother, cells = (
        smoother.coarse(sizes.BAND_CELLS) if smoother.nobs > sizes.QUICK_ROWS else (smoother, None)
    )
    wild = wild if cells is None else wild.pooled(cells, weights)
    errors = [np.sqrt(curve.variance(wild, smoother)) for curve in curves]
    batch, maxima = int(np.clip(4e6 / smoother.nobs, 1, 250)), np.zeros(draws)
    small = sum(len(curve.at) for curve in curves) * smoother.nobs < 1e7
    dense = [curve.rows(smoother).toarray().T for curve in curves if small]
    for start in progress(range(0, draws, batch), "Bootstrap"):
        part = maxima[start : start + batch]
        noise = wild.noise(rng, len(part))
        for j, (curve, error) in enumerate(zip(curves, errors, strict=True)):
            values = noise @ dense[j] if small else curve.apply(smoother, list(noise))
            ratios = np.abs(values[:, error > 0]) / error[error > 0]
            np.maximum(part, ratios.max(axis=1, initial=0), out=part)
    return _studentised(maxima, df, alpha)
