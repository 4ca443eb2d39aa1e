"""One conditional quantile: its check loss, its fit, and the centiles that several define."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import special

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, effective_count
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.data import Dataset
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response
from kernstat.regression.losses.base import (
    Loss,
    Observations,
    Particulars,
    working_residuals,
)
from kernstat.regression.losses.likelihood import AdditiveFit
from kernstat.regression.losses.scales import Scale
from kernstat.regression.losses.simplex import local_quantiles
from kernstat.report.wording import fixed, number
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.bounds import Bounds
from kernstat.smoothers.criteria import Criteria
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.knots.smoother import AdditiveSmoother, DivergenceError
from kernstat.smoothers.windows import Window

MAX_STEPS = 200
# The scale of a logistic distribution whose standard deviation is 1.
_LOGISTIC = 3**0.5 / np.pi
# The multiples of this fill an interval evenly.
_GOLDEN = (5**0.5 - 1) / 2


def check(resid: Array, q: float) -> Array:
    """Return Koenker and Bassett's loss."""
    return resid * (q - (resid < 0))


@dataclass(frozen=True, eq=False)
class CheckLoss:
    """The check loss of a response that is blurred by a little logistic noise.

    Attributes
    ----------
    q : float
        The quantile.
    sparsity : ndarray
        One over the density of each row's response at its quantile.
    share : float
        The standard deviation of the noise, as a share of the probability.
    step : float
        That of a rounded response, over which each value is spread too.
    counted : float
        About how many rows the level of `sparsity` rests on.
    """

    q: float
    sparsity: Array
    share: float
    step: float
    counted: float

    @classmethod
    def about(
        cls, resid: Array, spread: Array, along: AdditiveSmoother, q: float, step: float, df: float
    ) -> CheckLoss:
        """Return the loss for residuals from a fit of `df`.

        The sparsity follows their `spread`, but where their shape clearly changes `along` a smooth.
        """
        n, both, weights = len(resid), q * (1 - q), along.design.weights
        share = 0.6 * n ** (-1 / 3) * (4 * both) ** 0.8
        reach = min(2 * share, 0.9 * min(q, 1 - q))
        ends = np.quantile(resid / spread, [q - reach, q + reach])
        loss = cls(q, spread * max(np.ptp(ends) / (2 * reach), 0.1), share, step, 3.5 * share * n)
        # A fit draws each residual towards 0, which would pass for a high density.
        resid = resid + df / n * loss.sparsity * loss.scores(resid)[0]
        loss, trace = loss._levelled(resid, weights), float(along.traces.sum())
        for _ in range(3):
            # A wider kernel is steadier, and its bias is much the same everywhere.
            density = loss.sparsity * replace(loss, share=2 * share).scores(resid)[1]
            density /= np.average(density, weights=weights) + 1e-300
            local = along.apply(None, density)
            chance = np.mean((density - local) ** 2) * trace / effective_count(weights)
            if not (kept := 1 - 2 * chance / (np.mean((local - 1) ** 2) + 1e-300)) > 0:
                break
            counted = 1 / (1 / loss.counted + kept**2 * chance)
            sparsity = loss.sparsity / local.clip(0.4, 4) ** kept
            loss = replace(loss, sparsity=sparsity, counted=counted)._levelled(resid, weights)
        error = (both * df / n) ** 0.5
        return replace(loss, share=(2 * tuning.BLUR_BIAS * min(q, 1 - q) * error) ** 0.5)

    def _levelled(self, resid: Array, weights: Array) -> CheckLoss:
        """Return the loss whose sparsity is right on average, by a kernel estimate."""
        loss = self
        for _ in range(2):
            ratio = np.average(loss.sparsity * loss.scores(resid)[1], weights=weights)
            loss = replace(loss, sparsity=loss.sparsity / np.clip(ratio, 0.3, 3))
        return loss

    def scores(self, resid: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives of the loss."""
        blur = _LOGISTIC * np.sqrt((self.share * self.sparsity) ** 2 + self.step**2 / 12)
        below = special.expit(-resid / blur)
        return self.q - below, below * (1 - below) / blur

    def solve(self, smoother: AdditiveSmoother, y: Array, start: Array, tolerance: float) -> Array:
        """Return the fit that the smoother gives back from its working response."""
        design, solver, x = smoother.design, smoother.solver, smoother.layout.x
        unit = design.weights.sum() / (design.weights @ self.sparsity**2) / np.mean(design.weights)

        def at(theta: Array) -> tuple[Array, Array, Array]:
            fitted = x @ theta
            score, slope = self.scores(y - fitted)
            totals = (design.weights * (fitted + self.sparsity * score)) @ x
            return fitted, solver @ totals - theta, self.sparsity * slope

        theta, damping = solver @ ((design.weights * start) @ x), 0.3
        fitted, gap, slope = at(theta)
        # Newton's steps, damped as Levenberg's are.
        for _ in range(MAX_STEPS):
            if (size := unit * gap @ design.raw @ gap) < tolerance:
                break
            flat = design.weighted_gram(design.weights * (1 - damping - slope))
            step = np.linalg.solve(np.eye(len(theta)) - solver @ flat, gap)
            trial, along = at(theta + step), design.raw @ step
            # Where few rows lie near the curve the loss is all but flat, and a step overshoots.
            if along @ trial[1] < -0.5 * abs(along @ gap) or along @ gap < 0:
                damping = max(4 * damping, 0.05)
            else:
                theta, damping, (fitted, gap, slope) = theta + step, damping / 5, trial
        if not size < 0.1:
            raise DivergenceError(
                f"The fit at q={self.q:g} did not converge. Use wider windows, or fewer terms."
            )
        return fitted


def spread_of(resid: Array, smoother: AdditiveSmoother, floor: float) -> Array:
    """Return a smooth and positive estimate of the residuals' size, that resists outliers."""
    size = np.abs(resid)
    usual = floor + np.quantile(size, 0.8)
    size = np.minimum(size, 30 * usual) + floor + 0.03 * usual
    log = smoother.apply(None, np.log(size)) + 0.3
    log += smoother.apply(None, np.minimum(size * np.exp(-log), 5) - 1)
    low, high = np.quantile(log, [0.01, 0.99])
    return np.exp(np.clip(log, low - 0.7, high + 0.7))


def _point_mass(y: Array) -> Array:
    """Return the rows at the commonest value, if it stands out from any rounding."""
    values, counts = np.unique(y, return_counts=True)
    clear = counts.max() > tuning.HEAP * np.sort(counts)[:-1].max(initial=1) + len(y) / 200
    clear &= len(values) > 1
    return np.flatnonzero(clear & (y == values[counts.argmax()]))


@dataclass(frozen=True, eq=False)
class QuantileLoss(Loss):
    """The check loss of the quantile `q`, for a response that is rounded to a `step` or not."""

    has_rows = has_linear_rows = is_likelihood = False
    step: float
    q: float = 0.5

    def check(self, data: Dataset, on_knots: bool) -> None:
        """Refuse absorbed and random effects."""
        if data.random:
            raise ValueError(
                "A quantile takes no random effects. For repeated measures, leave them out and "
                "use cov_type='cluster'."
            )
        if data.absorbed:
            raise ValueError(
                "Effects cannot be absorbed from a quantile. Write the factor as C(g), which needs "
                "many rows at each level."
            )

    def on_knots(self, terms: Any, windows: Sequence[Window], **options: Any) -> QuantileFit:
        """Return the fit of the quantile."""
        return QuantileFit(
            terms.smoother(windows),
            terms.y,
            response=Response(self.family),
            exact=True,
            q=self.q,
            step=self.step,
            of_spread=terms.pilot(windows),
            windows=terms.given_window(windows),
            **{"tolerance": 1e-8, **options},
        )

    def least_span(self, nobs: int) -> float:
        """Return the span that holds enough rows beyond the quantile."""
        return tuning.ROWS_BEYOND / (nobs * min(self.q, 1 - self.q))

    def parameters(self) -> dict[str, float]:
        """Return the quantile."""
        return {"q": self.q}

    def errors(self, errors: ErrorModel, data: Dataset, scale: Any = None) -> ErrorModel:
        """Return the known scale of the working response, whose weights include the user's."""
        if (weights := data.weights) is None:
            return replace(errors, scale=1.0)
        varied = bool(np.ptp(weights))
        return replace(errors, scale=float(np.average(weights, weights=weights)), sampled=varied)

    def scale(self, fit: Fit, at: Points | None, offset: Array | float, use_score: bool) -> Scale:
        """Return the scale of the response, within any limits that it has."""
        return Scale(offset) if np.any(offset) else Scale(confined=fit.bounds.mean)

    def null_loss(self, fit: Fit) -> float:
        """Return the check loss of the best constant."""
        order = np.argsort(fit.y)
        upto = np.cumsum(1 / fit.base.unit_variance[order])
        best = fit.y[order[np.searchsorted(upto, self.q * upto[-1])]]
        return cast(QuantileFit, fit).loss_of(best)

    def particulars(self, fit: Fit, errors: ErrorModel, explained: float) -> Particulars:
        """Return the quantile's part of the summary."""
        below = np.average(fit.y < fit.fitted, weights=fit.base.weights)
        note = f"The response is rounded, so each value is spread over its step of {self.step:.4g}."
        return Particulars(
            statistics=[
                ("Pseudo R-squared", fixed(explained)),
                ("Check Loss", number(fit.criteria.loss, 5)),
                ("Share Below", fixed(float(below))),
            ],
            settings=[("Quantile", f"{self.q:g}")],
            notes=[note] * bool(self.step),
            subject="quantile",
            weights="weights of the loss",
            known="a spread that changes smoothly",
        )

    def residuals(self, fit: Fit) -> tuple[str, Array]:
        """Return the residuals over their spread."""
        spread = cast(QuantileFit, fit).spread(None)
        return "Residual over the spread", (fit.y - fit.fitted) / spread

    def pulls(self, fit: Fit) -> Array:
        """Return the working residuals at a weight of 1."""
        return fit.working.resid / np.sqrt(fit.working.base.unit_variance)

    def observations(self, fit: Fit) -> Observations:
        """Return the rows. Bins take working residuals, as a mean is not the quantile."""
        rows = working_residuals(fit)
        rows = rows._replace(values=rows.values * fit.bounds.slope(fit.working.fitted))
        return super().observations(fit)._replace(in_bins=rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileFit(AdditiveFit):
    """Local scoring under the check loss, with weights that follow the spread of the response.

    Attributes
    ----------
    q, step : float
        The quantile, and the step of a rounded response or else 0.
    of_spread : AdditiveSmoother
        The smoother of the residuals' sizes.
    windows : (Smoother, ndarray), optional
        The smoother and the response of a lone smooth whose every window is solved exactly.
    peers : list of QuantileFit
        The fits of all the quantiles that must not cross, in rising order.
    """

    q: float
    step: float
    of_spread: AdditiveSmoother
    windows: tuple[Smoother, Array] | None = None
    peers: list[QuantileFit] = field(default_factory=list)

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        """False."""
        return False

    @cached_property
    @serial_blas()
    def _solved(self) -> tuple[LinearFit, CheckLoss, Array, Array]:
        """The working fit, its loss, and the spread and `_trust` of each row."""
        base, q, centre = cast(AdditiveSmoother, self.base), self.q, np.median(self.y)
        y, df = self._latent - centre, max(float(base.traces.sum()), 1)
        mass = _point_mass(y)
        floor = 0.3 * self.step + 1e-9 * (
            np.median(np.abs(y)) or np.abs(y).mean() or abs(centre) or 1
        )
        if self.start is None:
            # Least squares, with outliers drawn in: first to the bulk, and then to the curve.
            fitted = base.apply(None, np.clip(y, *3 * np.quantile(y, [0.1, 0.9])))
            spread = spread_of(y - fitted, self.of_spread, floor)
            fitted = base.apply(None, fitted + np.clip(y - fitted, -3 * spread, 3 * spread))
            fitted += spread * np.quantile((y - fitted) / spread, q)
        else:
            fitted = self.start - centre
        for tolerance in [0.1] * (self.tolerance < 0.1) + [self.tolerance]:
            resid = y - fitted
            # A point mass on the curve would pass for no spread, and for an infinite density.
            if len(mass) and (usual := np.median(np.abs(np.delete(resid, mass)))) > 3 * self.step:
                resid[mass] = np.copysign(np.maximum(np.abs(resid[mass]), usual), resid[mass])
            spread = spread_of(resid, self.of_spread, floor)
            loss = CheckLoss.about(resid, spread, self.of_spread, q, self.step, df)
            noise = np.mean(loss.scores(y - fitted)[0] ** 2) if self.step else 0.0
            noise = np.clip(noise or np.inf, q * (1 - q) / 10, q * (1 - q) - 0.5 * loss.share)
            trust = self._trust(centre + fitted, loss.sparsity)
            smoother = base.reweighted(trust / (noise * loss.sparsity**2))
            fitted = loss.solve(smoother, y, fitted, tolerance)
        response = centre + fitted + loss.sparsity * loss.scores(y - fitted)[0]
        return LinearFit(smoother, response), loss, spread, trust

    @property
    def _latent(self) -> Array:
        """The response with each heap at a limit spread out beyond it, as if it were censored.

        That leaves the quantiles inside the limits as they were. The density about carries on
        across the limit, so the curve has no kink there, and its rows do not pass for precise.
        """
        y, points = self.y.copy(), self.base.points
        for end, side, q in zip(self.bounds[:2], (1, -1), (self.q, 1 - self.q), strict=True):
            if not np.isfinite(end) or (heap := self.y == end).all():
                continue
            share = self.of_spread.apply(None, heap * 1.0).clip(1e-3, 1)
            logs = np.log(side * (self.y[~heap] - end))
            # The mean of an exponential that is fitted to the other rows near the heap.
            usual = np.exp(np.average(logs, weights=share[~heap]) + np.euler_gamma)
            q, rows = min(q, share[heap].mean()), np.flatnonzero(heap)
            keys = [*points[rows].columns.sort_keys(), *points.codes[rows].T, *points.x[rows].T]
            depths = usual * q / (1 - q) * ((np.arange(len(rows)) + 0.5) * _GOLDEN % 1)
            depths = depths // self.step * self.step if self.step else depths
            y[rows[np.lexsort(keys)]] -= side * depths
        return y

    def _trust(self, fitted: Array, sparsity: Array) -> Array:
        """Return what multiplies each row's weight: next to 0 where the curve is past a limit."""
        low, high, _ = self.bounds
        beyond = np.maximum(low - fitted, fitted - high) / sparsity / min(self.q, 1 - self.q)
        return np.clip(1 - beyond / tuning.CENSORED_REACH, tuning.CENSORED_WEIGHT, 1)

    @cached_property
    def variance_ratios(self) -> Array | None:  # type: ignore[override]
        """Each row's weight over its precision, on the scale of the user's weights."""
        working, loss, _, ratios = self._solved
        if (weights := self.base.weights) is not None:
            # Sampling weights may tell on which side of the curve a row lies.
            squares = np.square(working.resid / loss.sparsity) + 1e-300
            heavy = np.average(squares, weights=weights**2) / np.average(squares, weights=weights)
            ratios = ratios * weights * (heavy * weights.sum() / (weights @ weights))
        return None if np.allclose(ratios, 1) else ratios

    @property
    def working(self) -> LinearFit:  # type: ignore[override]
        """The least squares fit to the working response, whose weights are its precisions."""
        return self._solved[0]

    @property
    def variance_df(self) -> float:
        """The degrees of freedom of the estimated density at the quantile."""
        loose = 1 / self._solved[1].counted + self.of_spread.traces.sum() / len(self.y)
        return max(0.5 / loose, 4.0)

    def spread(self, at: Points | None) -> Array:
        """Return the typical distance of a response from the curve."""
        log = np.log(self._solved[2])
        return np.exp(np.clip(self.of_spread.apply(at, log), log.min(), log.max()))

    def for_intervals(self, corrected: Smoother) -> Smoother:
        """Return a narrower smoother, since the selector of a noisy quantile leaves more unseen."""

        def narrowed(local: Smoother) -> Smoother:
            narrowing = local.window.narrowing * tuning.QUANTILE_NARROWING
            window = replace(local.window, narrowing=narrowing)
            return local.but(window=window) if window.automatic else local

        return corrected.termwise(narrowed)

    def nonlinearity(self, at: Points | None, deriv: Deriv, n_eff: Array) -> Array:
        """Return the share that a variance gains where few rows lie beyond the curve."""
        if deriv == VALUE:
            # The effective rows are counted at the mean weight, and a row here has its own.
            n_eff = n_eff * self.spread(at) ** 2 * np.mean(self._solved[2] ** -2)
        return tuning.FEW_BEYOND / np.maximum(n_eff * min(self.q, 1 - self.q), 1)

    @cached_property
    def bounds(self) -> Bounds:  # type: ignore[override]
        """The least and greatest response if many rows hold them, as zeros do; else no limits."""
        ends = self.y.min(), self.y.max()
        low, high = ((self.y == end).sum() > 2 + len(self.y) / 200 for end in ends)
        return Bounds(ends[0] if low else -np.inf, ends[1] if high else np.inf, self.step)

    def unsorted(self, at: Points | None, deriv: Deriv) -> Array:
        """Return the estimates before they are confined, and kept from crossing."""
        return self.working.predict(at, deriv) if self.windows is None else self._alone(at, deriv)

    def _alone(self, at: Points | None, deriv: Deriv) -> Array:
        """Return the estimates before they are kept from crossing."""
        if self.windows is None or deriv.term is not None:
            values = self.working.predict(at, deriv)
            return self.bounds.mean(values) if deriv == VALUE else values
        at = self.base.points if at is None else at
        _, first, index = np.unique(np.c_[at.x, at.codes], True, True, axis=0)
        if len(first) <= sizes.QUANTILE_POINTS:
            return local_quantiles(*self.windows, self.q, at[first], deriv)[index.ravel()]
        curve = cast(AdditiveSmoother, self.base).curves[0]
        fits = partial(local_quantiles, *self.windows, self.q, deriv=deriv)
        return curve.interpolate(at, curve.through(fits))

    @cached_property
    def _at_the_rows(self) -> Array:
        return self._alone(None, VALUE)

    def predict(self, at: Points | None, deriv: Deriv = VALUE) -> Array:
        """Return the estimates; where curves would cross, those of the curve at this one's rank."""
        peers = self.peers if self.peers and deriv.term is None else [self]
        if len(peers) == 1 and deriv != VALUE:
            return self._alone(at, deriv)
        values = np.array([p._at_the_rows if at is None else p._alone(at, VALUE) for p in peers])
        ranked = np.argsort(values, axis=0, kind="stable")[peers.index(self)]
        values = values if deriv == VALUE else np.array([p._alone(at, deriv) for p in peers])
        return values[ranked, np.arange(len(ranked))]

    @cached_property
    def fitted(self) -> Array:  # type: ignore[override]
        """The quantile at each row."""
        return self.predict(None)

    def criteria_of(self, eta: Array, fitted: Array) -> Criteria:
        """Return the criteria of some fitted values, under an asymmetric Laplace distribution."""
        n, q, working = len(self.y), self.q, self.working
        loss = max(self.loss_of(fitted), 1e-300)
        llf = n * (np.log(q * (1 - q) * n / loss) - 1)

        def left_out() -> float:
            return self.loss_of(fitted - working.resid * self.hat / np.maximum(1 - self.hat, 0.1))

        return Criteria(n, float(self.hat.sum()), loss, float(llf), left_out)

    def pearson_of(self, fitted: Array) -> float:
        """Return the sum of the squared working residuals, which no fitted values move."""
        return self.working.ssr

    def loss_of(self, values: Array | float) -> float:
        """Return the weighted check loss of some estimates."""
        return float(self.base.weighted(check(self.y - values, self.q)).sum())


def centiles(fits: Sequence[QuantileFit], at: Points | None, y: Array) -> Array:
    """Return the share of responses below each of `y`, which is q on the curve of q.

    Between two curves, and past the outer ones, the rows of the data give the shape.
    """
    own = _places(fits, None, fits[0].y)
    order, count = np.argsort(own), len(fits)
    own, weights = own[order], 1 / fits[0].base.unit_variance[order]
    ranks = (np.cumsum(weights) - weights / 2) / weights.sum()
    own, index = np.unique(own, return_inverse=True)
    ranks = np.bincount(index, ranks) / np.bincount(index)
    curves = np.interp(np.arange(count), own, ranks)
    shares = np.interp(ranks, np.r_[0, curves, 1], [0, *(fit.q for fit in fits), 1])
    places = _places(fits, at, y)
    found = np.interp(places, own, shares)
    # Past every row, the tails fall off as the exponential's do.
    below, above = (np.exp(np.minimum(gap, 0)) for gap in (places - own[0], own[-1] - places))
    return np.where(below < 1, found * below, 1 - (1 - found) * above)


def _places(fits: Sequence[QuantileFit], at: Points | None, y: Array) -> Array:
    """Return j on the curve j, linear between curves, and in units of the spread beyond them."""
    curves = np.array([fit.predict(at) for fit in fits])
    gaps = np.maximum(np.diff(curves, axis=0), 1e-300)
    places = (np.clip(y - curves[:-1], 0, gaps) / gaps).sum(axis=0)
    places += np.minimum(y - curves[0], 0) / fits[0].spread(at)
    return places + np.maximum(y - curves[-1], 0) / fits[-1].spread(at)
