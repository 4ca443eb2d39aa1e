"""An additive model before it is fitted, and with its windows settled."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kernstat import tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data import Dataset
from kernstat.inference.effects import Effects, average_effects
from kernstat.inference.family import Response
from kernstat.regression.additive_inference import AdditiveInference
from kernstat.regression.estimation import Estimation
from kernstat.regression.identify import check_knots, identified
from kernstat.regression.losses.additive import AdditiveFit
from kernstat.regression.results.state import unpack_window
from kernstat.regression.specification import Options, Specification
from kernstat.selection.auto import pilot_span
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.build import build_smoother
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.terms import Curve, Term, knot_budget
from kernstat.smoothers.order import Order
from kernstat.smoothers.windows import Smooth as SmoothWindow
from kernstat.smoothers.windows import Window


class Smooth(NamedTuple):
    """A smooth term, the dataset of its own predictors, and its options."""

    term: Term
    data: Dataset
    options: Options


class Piece(NamedTuple):
    """One curve of a smooth term: the smoother on its rows, which rows those are, and how many."""

    smooth: Smooth
    curve: Curve
    smoother: Smoother
    rows: Array
    nobs: float

    @property
    def pilot_span(self) -> float:
        """A span that is narrower than most curves need."""
        return pilot_span(self.nobs)

    def pilot(self, span: float) -> Window:
        """Return a default window, in which levels that may be pooled are nearly apart."""
        options = self.smooth.options
        lambdas = np.array(options.window.lambdas, dtype=float)
        lambdas[list(options.free_lambdas)] = 0.01
        return SmoothWindow(span, tuple(lambdas.tolist()), options.degree == 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveSpecification(Specification):
    """A list of terms under a family.

    Attributes
    ----------
    smooths : list of Smooth
        The smooth terms.
    family : statsmodels family
        The family.
    estimates_alpha : bool
        Whether that is a negative binomial whose dispersion is to be estimated.
    """

    smooths: list[Smooth]
    family: Any
    estimates_alpha: bool

    @property
    def param_names(self) -> list[str]:
        """The names of the linear coefficients."""
        return list(self.data.linear_names)


@dataclass(frozen=True, eq=False)
class Terms:
    """What all the fits of an additive model share, whatever their windows."""

    specification: AdditiveSpecification
    _smoothers: list[AdditiveSmoother] = field(default_factory=list)

    @cached_property
    def order(self) -> Order:
        """The order of the rows, which repeats them by any frequencies."""
        return Order.repeating(self.specification.data.repeats)

    @cached_property
    def points(self) -> Points:
        """The rows."""
        points, rows = self.specification.data.points, self.order.rows
        return points if rows is None else points[rows]

    @cached_property
    def pieces(self) -> list[Piece]:
        """The curves, term by term."""
        factors = self.specification.data.factors
        pieces = []
        for smooth in self.specification.smooths:
            by = smooth.term.by_factor
            count = 1 if by is None else len(factors[by].levels)
            pieces += [self._piece(smooth, level) for level in range(count)]
        return pieces

    def _piece(self, smooth: Smooth, level: int) -> Piece:
        term, points = smooth.term, self.points
        rows = np.arange(len(points))[term.own_rows(points, level)]
        inner = term.inner(points)
        inner = inner if len(rows) == len(points) else inner[rows]
        _check_rows(self.specification.data, term, level, inner)
        return self.piece_on(smooth, level, inner, rows)

    def piece_on(
        self, smooth: Smooth, level: int, inner: Points, rows: Array | None = None
    ) -> Piece:
        """Return a curve on some values of its own predictors, which are those of some `rows`."""
        (term, data, options), rows = smooth, np.arange(len(inner)) if rows is None else rows

        def build(points: Points) -> tuple[Smoother, Order]:
            ordered = tuple(factor.ordered for factor in data.factors)
            local: Any = {name: getattr(options, name) for name in ("kernel", "degree", "window")}
            return build_smoother(points, None, options.measured, ordered, exact=True, **local)

        response = Response(self.specification.family)
        counted = response.known_scale and response.is_unitless and term.by_number is None
        least = tuning.LEAST_INFORMATION * counted
        weights = self.specification.data.weights
        if weights is not None and self.specification.data.sampled:
            least *= weights.mean()
        smoother, order = build(inner)
        local = smoother
        if term.period is not None:
            turns = [
                replace(smoother.points, x=smoother.points.x + k * term.period) for k in (-1, 0, 1)
            ]
            local = build(Points.joined(turns))[0]
        return Piece(
            smooth, Curve(term, level, local, least=least), smoother, order.sort(rows), len(rows)
        )

    def unpacked(self, windows: Sequence[Any]) -> list[Window]:
        """Return each curve's window from its stored form."""
        pairs = zip(windows, self.pieces, strict=True)
        return [unpack_window(each, piece.smooth.options.window) for each, piece in pairs]

    def limited(self, j: int, window: Window, least: float = 0.0) -> Window:
        """Widen a default window to `least`, and a trend's to leave its predictor's cycle alone."""
        if not isinstance(window, SmoothWindow):
            return window
        piece, terms = self.pieces[j], [each.term for each in self.specification.smooths]
        window, own = window.resized(least) if window.span < least else window, piece.smooth.term
        periods = [term.period or 0 for term in terms if term.numeric == own.numeric]
        if own.period is None and max(periods):
            at = piece.smoother.points[:: len(piece.rows) // 8 + 1]
            while window.span < 10:
                if np.median(piece.smoother.but(window=window).bandwidths(at)) > 1.2 * max(periods):
                    break
                window = window.resized(1.15 * window.span)
        return window

    def fit(self, windows: Sequence[Window], alpha: float | None, **options: Any) -> AdditiveFit:
        """Return the fit with a window for each curve, and any negative binomial's α."""
        data, family = self.specification.data, copy.copy(self.specification.family)
        if alpha is not None:
            family = type(family)(family.link, alpha)
        y, offset = self.order.sort(data.y), self.order.sort(data.offset)
        smoother = self.smoother(windows)
        return AdditiveFit(smoother, y, offset, response=Response(family), exact=True, **options)

    def smoother(self, windows: Sequence[Window]) -> AdditiveSmoother:
        """Return the smoother with a window for each curve. The last keeps its solution."""
        last = vars(self).get("_last")
        if last is None or not all(map(operator.is_, last[0], windows)):
            last = vars(self)["_last"] = list(windows), self._smoother(windows)
        return last[1]

    def _smoother(self, windows: Sequence[Window]) -> AdditiveSmoother:
        curves = tuple(
            piece.curve.with_window(window, knot_budget(piece.nobs, len(windows)))
            for piece, window in zip(self.pieces, windows, strict=True)
        )
        check_knots([curve.size for curve in curves])
        for known in self._smoothers:
            if known.has_knots(curves):
                return known.but(curves=curves)
        data = self.specification.data
        smoother = AdditiveSmoother.of(self.points, self.order.sort(data.weights), curves)
        self._smoothers[:] = [identified(smoother, data.linear_names)]
        return self._smoothers[0]


def _check_rows(data: Dataset, term: Term, level: int, inner: Points) -> None:
    needed = 2 * inner.x.shape[1] + 2
    by = None if term.by_factor is None else data.factors[term.by_factor]
    where = "" if by is None else f" with {by.name} = {by.levels[level]}"
    if len(inner) < needed:
        raise ValueError(
            f"{term.name} needs at least {needed} rows, but there are {len(inner)}{where}. Add "
            "rows, merge levels, or make it linear."
        )
    if not np.ptp(inner.x, axis=0).all():
        turn = "" if term.period is None else ", at the same point of its period"
        raise ValueError(f"A predictor of {term.name} is constant in the rows{where}{turn}.")


@dataclass(eq=False, kw_only=True)
class AdditiveEstimation(Estimation):
    """What the results of an additive model are computed from.

    Attributes
    ----------
    terms : Terms
        The model's terms on its rows.
    windows : list of Window
        The window of each curve.
    alpha : float or None
        The negative binomial's dispersion, if it was estimated.
    """

    terms: Terms
    windows: list[Window]
    alpha: float | None

    @property
    def order(self) -> Order:
        """The order in which the fit holds the rows."""
        return self.terms.order

    @cached_property
    def fit(self) -> AdditiveFit:
        """The fit in the settled windows."""
        tight = {} if self.windows else {"tolerance": 1e-16}
        return self.terms.fit(self.windows, self.alpha, **tight)

    @cached_property
    def inference(self) -> AdditiveInference:
        """The fit with the model of its errors."""
        return AdditiveInference(self.fit, self.errors.in_order(self.order))

    @cached_property
    def effects(self) -> Effects:
        """The linear coefficients."""
        if self.specification.param_names:
            return average_effects(self.inference)
        return Effects(np.empty(0), np.empty((0, 0)), np.empty(0), 0)

    def criterion(self, name: str) -> float:
        """Return a criterion that counts an estimated α. AICc counts a dispersion already."""
        totals, extra = self.fit.criteria, self.alpha is not None and name in ("aic", "bic")
        return replace(totals, trace=totals.trace + extra).value(name)
