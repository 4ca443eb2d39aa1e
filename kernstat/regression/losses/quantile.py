"""One conditional quantile, and the centiles that several of them define."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.data import Dataset
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response
from kernstat.regression.losses.additive import AdditiveFit
from kernstat.regression.losses.base import (
    Loss,
    Observations,
    Particulars,
    working_residuals,
)
from kernstat.regression.losses.check import CheckLoss, check, local_quantiles, spread_of
from kernstat.regression.losses.scales import Scale
from kernstat.report.wording import fixed, number
from kernstat.smoothers.base import VALUE, Deriv, Smoother
from kernstat.smoothers.criteria import Criteria
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.windows import Window


@dataclass(frozen=True, eq=False)
class QuantileLoss(Loss):
    """The check loss of the quantile `q`, for a response that is rounded to a `step` or not."""

    has_rows = has_linear_rows = is_likelihood = False
    step: float
    q: float = 0.5

    def check(self, data: Dataset, on_knots: bool) -> None:
        """Refuse absorbed effects."""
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
        """Take the working weights as precisions, unless the user's own multiply them."""
        return replace(errors, scale=1.0) if data.weights is None else replace(errors, sampled=True)

    def scale(self, fit: Fit, at: Points | None, offset: Array | float, use_score: bool) -> Scale:
        """Return the scale of the response, within any limits that it has."""
        return Scale(offset) if np.any(offset) else Scale(confined=cast(QuantileFit, fit).confined)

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
        return super().observations(fit)._replace(in_bins=working_residuals(fit))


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
    def _solved(self) -> tuple[LinearFit, CheckLoss, Array]:
        """The working fit, its loss, and the spread of each row."""
        base, q, centre = cast(AdditiveSmoother, self.base), self.q, np.median(self.y)
        y, df = self.y - centre, max(float(base.traces.sum()), 1)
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
            spread = spread_of(y - fitted, self.of_spread, floor)
            loss = CheckLoss.about(y - fitted, spread, base.design.weights, q, self.step, df)
            noise = np.mean(loss.scores(y - fitted)[0] ** 2) if self.step else 0.0
            noise = np.clip(noise or np.inf, q * (1 - q) / 10, q * (1 - q) - 0.5 * loss.share)
            smoother = base.reweighted(1 / (noise * loss.sparsity**2))
            fitted = loss.solve(smoother, y, fitted, tolerance)
        response = centre + fitted + loss.sparsity * loss.scores(y - fitted)[0]
        return LinearFit(smoother, response), loss, spread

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
    def _limits(self) -> tuple[float, float]:
        """The least and greatest response if many rows hold them, as zeros do; else no limits."""
        ends = self.y.min(), self.y.max()
        low, high = ((self.y == end).sum() > 2 + len(self.y) / 200 for end in ends)
        return ends[0] if low else -np.inf, ends[1] if high else np.inf

    def confined(self, values: Array) -> Array:
        """Return estimates within those limits, and on a limit if they would round to it."""
        low, high = self._limits
        for end, side in ((low, 1), (high, -1)):
            if np.isfinite(end):
                gap = side * (values - end)
                ramp = np.maximum(2 * gap - self.step, 0)
                values = np.where(gap < self.step, end + side * ramp, values)
        return values

    def _alone(self, at: Points | None, deriv: Deriv) -> Array:
        """Return the estimates before they are kept from crossing."""
        if self.windows is None or deriv.term is not None:
            values = self.working.predict(at, deriv)
            return self.confined(values) if deriv == VALUE else values
        at = self.base.points if at is None else at
        _, first, index = np.unique(np.c_[at.x, at.codes], True, True, axis=0)
        if len(first) <= sizes.QUANTILE_POINTS:
            return local_quantiles(*self.windows, self.q, at[first], deriv)[index.ravel()]
        curve = cast(AdditiveSmoother, self.base).curves[0]
        return curve.interpolate(at, local_quantiles(*self.windows, self.q, curve.knots, deriv))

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

    @cached_property
    def criteria(self) -> Criteria:  # type: ignore[override]
        """The totals behind the criteria, under an asymmetric Laplace distribution."""
        n, q, working = len(self.y), self.q, self.working
        loss = max(self.loss_of(self.fitted), 1e-300)
        llf = n * (np.log(q * (1 - q) * n / loss) - 1)

        def left_out() -> float:
            return self.loss_of(
                self.fitted - working.resid * self.hat / np.maximum(1 - self.hat, 0.1)
            )

        return Criteria(n, float(self.hat.sum()), loss, float(llf), left_out)

    @property
    def pearson(self) -> float:  # type: ignore[override]
        """The sum of the squared working residuals."""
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
