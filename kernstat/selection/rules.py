"""Bandwidths from formulas, and the span for given degrees of freedom."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.polynomial import Polynomial

from kernstat import sizes
from kernstat.common.arrays import Array
from kernstat.selection.search import WIDEST, bandwidths
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.fit import LinearFit, Within
from kernstat.smoothers.kernels import KERNELS, amse_bandwidth, equivalent_kernel


def rule_of_thumb(fit: LinearFit) -> float:
    """Return Fan and Gijbels' bandwidth, from a global polynomial three or four degrees higher."""
    smoother, (x, y, w, counts, squares) = fit.base, _columns(fit)
    order = equivalent_kernel(smoother.kernel, smoother.degree)[0]
    degree = min(order + 2, smoother.max_degree, len(x) - 2)
    polynomial, ssr = _polynomial(x, y, w, degree)
    noise = (ssr + squares.sum()) / (counts.sum() - degree - 1) * np.ptp(x) / w.sum()
    curvature = np.average(polynomial.deriv(order)(x) ** 2, weights=w)
    return _bounded(smoother, amse_bandwidth(smoother.kernel, smoother.degree, noise, curvature))


def plug_in(fit: LinearFit) -> float:
    """Return Ruppert, Sheather and Wand's direct plug-in bandwidth, for the model's kernel.

    Above degree 1, which they do not treat, the rule of thumb is the pilot for the curvature.
    """
    smoother, trim = fit.base, fit.nobs // 100
    upto = np.arange(1, len(fit.y) + 1) if fit.counts is None else np.cumsum(fit.counts)
    rows = np.flatnonzero((upto > trim) & (np.r_[0, upto[:-1]] < fit.nobs - trim))
    inner = smoother.subset(rows).but(kernel=KERNELS["gaussian"], widened=True)
    within = fit.within and Within(*(each[rows] for each in fit.within))
    trimmed = LinearFit(inner, fit.y[rows] - fit.y[0], within=within)
    x, y, w, *_ = columns = _columns(trimmed)
    order = equivalent_kernel(smoother.kernel, smoother.degree)[0]
    if inner.max_degree < order + 2 or len(x) < 2 * order + 6:
        return rule_of_thumb(fit)
    length, mass = np.ptp(x), w.sum()
    if order == 2:
        variance, mixed = _blocked_quartics(columns)
        constant = (3 / 8 if mixed < 0 else 15 / 16) / np.pi**0.5
        pilot = (constant * variance * length / (abs(mixed) * mass + 1e-300)) ** (1 / 7)
    else:
        pilot = 1.5 * rule_of_thumb(trimmed)
    derivative = _at_bandwidth(inner, pilot, order + 1).apply(None, y, Deriv(order))
    central = np.abs(x - (x[0] + x[-1]) / 2) < 0.45 * length
    central |= central.mean() < 0.5
    curvature = (w * derivative**2)[central].sum() / mass + 1e-300
    if order == 2:
        constant = 4 * (1 / 2 + 2 * 2**0.5 - 4 / 3 * 3**0.5) / (2 * np.pi) ** 0.5
        pilot = (constant * length) ** (1 / 9) * (variance / curvature / mass) ** (2 / 9)
    noise = replace(trimmed, base=_at_bandwidth(inner, pilot, order - 1)).scale * length / mass
    return _bounded(smoother, amse_bandwidth(smoother.kernel, smoother.degree, noise, curvature))


def _columns(fit: LinearFit) -> tuple[Array, ...]:
    """Return x, y and the weights, and the counts and sums of squares of any rows behind them."""
    ones, within = np.ones(len(fit.y)), fit.within
    rest = (ones, 0 * ones) if within is None else (within.counts, within.squares)
    return fit.base.points.x[:, 0], fit.y, 1 / fit.base.unit_variance, *rest


def _polynomial(x: Array, y: Array, w: Array, degree: int) -> tuple[Polynomial, float]:
    polynomial = Polynomial.fit(x, y - y[0], degree, w=np.sqrt(w), full=True)[0]
    return polynomial, float(w @ (y - y[0] - polynomial(x)) ** 2)


def _blocked_quartics(columns: tuple[Array, ...]) -> tuple[float, float]:
    """Return σ² and the mean of m''m'''' from quartics on the blocks that Mallows' Cp picks."""
    (x, y, w, counts, within), fits = columns, []
    for count in range(1, max(min(len(x) // 20, 5), 1) + 1):
        blocks = list(zip(*(np.array_split(values, count) for values in (x, y, w)), strict=True))
        if any(np.count_nonzero(np.diff(block[0])) < 4 for block in blocks):
            break
        ssr, mixed = within.sum(), 0.0
        for block in blocks:
            polynomial, squares = _polynomial(block[0], block[1], block[2], 4)
            ssr += squares
            mixed += block[2] @ (polynomial.deriv(2)(block[0]) * polynomial.deriv(4)(block[0]))
        fits.append((ssr, counts.sum() - 5 * count, mixed / w.sum()))
    finest = fits[-1][0] / fits[-1][1] + 1e-300
    ssr, df, mixed = min(fits, key=lambda fit: fit[0] / finest - 2 * fit[1])
    return ssr / df, mixed


def _at_bandwidth(smoother: Smoother, h: float, degree: int) -> Smoother:
    return smoother.with_bandwidth(np.array([_bounded(smoother, h)])).but(degree=degree)


def _bounded(smoother: Smoother, h: Array | float) -> float:
    """Keep a rule's bandwidth finite and positive when the noise or the curvature is 0."""
    length = float(np.ptp(smoother.points.x))
    if not 0 < h < WIDEST * length:
        return WIDEST * length
    least = bandwidths(smoother, np.array([True])).like.bandwidth
    assert isinstance(least, np.ndarray)
    return max(float(h), float(least[0]))


def span_for_df(smoother: Smoother, target: float) -> float:
    """Return the span whose tr L is closest to `target`."""
    n, traces = smoother.nobs, {}

    def span(rank: int) -> float:
        return rank / n if rank <= n else min(1.02 ** (rank - n), WIDEST**2)

    def trace(rank: int) -> float:
        if rank not in traces:
            trial = whole = smoother.with_span(span(rank))
            if n > sizes.LARGE_ROWS and (whole.linear_terms or not whole.on_line):
                trial = whole.coarse(400)[0]
            # Each linear term that the coarse smoother leaves out counts for 1.
            linear = whole.linear_terms - trial.linear_terms
            traces[rank] = float(trial.weighted(trial.evaluate(None).leverage).sum()) + linear
        return traces[rank]

    low, high = min(smoother.local().terms(smoother.degree) + 1, n), n + 466
    rank = int(np.clip(1.7 * n * smoother.terms(smoother.degree) / 2 / target, low, n))
    for step in range(64):
        low, high = (rank, high) if trace(rank) > target else (low, rank)
        if high - low <= 1:
            break
        # tr L is nearly proportional to 1/span; halving guards the steps that this suggests.
        guess = round(rank * trace(rank) / target) if rank <= n and step < 12 else (low + high) // 2
        rank = min(max(guess, low + 1), high - 1)
    best = min((high, low), key=lambda rank: abs(trace(rank) - target))
    return span(best)
