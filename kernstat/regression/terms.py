"""A model's terms on each of the two smoothers: what all its fits share, whatever their windows."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.data import Dataset
from kernstat.regression.losses.base import Loss
from kernstat.regression.losses.likelihood import AdditiveFit
from kernstat.regression.specification import SmoothTerm, Specification, check_knots, identified
from kernstat.regression.variances import LARGEST, SETTLED, Likelihood, first_effects, free_entries
from kernstat.selection.auto import pilot_span
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.build import build_smoother
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.knots.effects import Effect
from kernstat.smoothers.knots.smoother import AdditiveSmoother
from kernstat.smoothers.knots.surface import MARGIN, TOLERANCE, Surface, curve_of
from kernstat.smoothers.knots.terms import Curve, Term, knot_budget
from kernstat.smoothers.order import Order
from kernstat.smoothers.pilots import partial_fit
from kernstat.smoothers.windows import Smooth, Window


def local_smoother(
    smooth: SmoothTerm,
    points: Points,
    weights: Array | None = None,
    exact: bool = True,
    tiebreaks: Sequence[Array] = (),
) -> tuple[Smoother, Order]:
    """Return a term's smoother on some rows, and the order in which it holds them."""
    options = smooth.options
    return build_smoother(
        points,
        weights,
        options.measured,
        tuple(each.ordered for each in smooth.data.factors),
        exact=exact,
        tiebreaks=tiebreaks,
        kernel=options.kernel,
        degree=options.degree,
        window=options.window,
    )


class RowTerms:
    """One smooth, and any linear terms, on the rows. They are sorted on first use."""

    def __init__(self, specification: Specification) -> None:
        self.specification = specification

    @cached_property
    def _sorted(self) -> tuple[Smoother, Order, Array, Array | None]:
        model, data = self.specification, self.specification.data
        copies = Order.repeating(data.repeats)
        points = data.points if copies.rows is None else data.points[copies.rows]
        weights, keys = (
            copies.sort(data.weights),
            [copies.sort(data.y), *points.columns.sort_keys()],
        )
        smoother, order = local_smoother(model.smooths[0], points, weights, model.exact, keys)
        order = copies.then(order)
        return smoother, order, order.sort(data.y), order.sort(data.offset)

    @property
    def order(self) -> Order:
        """The order in which a fit holds the rows."""
        return self._sorted[1]

    def fit(self, loss: Loss, windows: Sequence[Window], **options: Any) -> Fit:
        """Return the fit in the smooth's window. Each window is solved in full, so no `options`."""
        smoother, _, y, offset = self._sorted
        return loss.on_rows(smoother.but(window=windows[0]), y, offset, self.specification.exact)


class Piece(NamedTuple):
    """One curve of a smooth term, and the number of rows that its knots must serve."""

    smooth: SmoothTerm
    curve: Curve
    nobs: float

    @property
    def smoother(self) -> Smoother:
        """The smoother on its rows."""
        return self.curve.once

    @property
    def rows(self) -> Array:
        """Which rows those are."""
        return self.curve.rows

    @property
    def pilot_span(self) -> float:
        """A span that is narrower than most curves need."""
        return pilot_span(self.nobs)

    def pilot(self, span: float) -> Window:
        """Return a default window, in which levels that may be pooled are nearly apart."""
        options = self.smooth.options
        lambdas = np.array(options.window.lambdas, dtype=float)
        lambdas[list(options.free_lambdas)] = 0.01
        return Smooth(span, tuple(lambdas.tolist()), options.degree == 2)


class KnotTerms:
    """A sum of terms on knots.

    Attributes
    ----------
    specification : Specification
        The model.
    least_knots : int
        The fewest knots of a curve, beyond what its rows and its window ask for.
    order : Order
        The order of the rows, which repeats them by any frequencies.
    points, y, offset
        The rows in that order.
    pieces : list of Piece
        The curves, term by term; by default on those rows.
    effects : tuple of Effect
        The absorbed and random effects, with the variances that were last estimated.
    error : float
        In standard errors, how far the worst surface of the last final fit is from exact fits.
    """

    def __init__(
        self, specification: Specification, least_knots: int = 0, pieces: list[Piece] | None = None
    ) -> None:
        self.specification, self.least_knots, data = specification, least_knots, specification.data
        self.order = order = Order.repeating(data.repeats)
        self.points = data.points if order.rows is None else data.points[order.rows]
        self.y: Array = order.sort(data.y)
        self.offset: Array | None = order.sort(data.offset)
        self.pieces = pieces or [self._piece(*each) for each in specification.curves]
        # The last smoother keeps its solution, and the last with new knots its X and X'WX.
        self._last: tuple[Sequence[Window], AdditiveSmoother] | None = None
        self._on_same_knots: AdditiveSmoother | None = None
        # The surfaces of a final fit, by their number and window. Only its own rows can check them.
        self._settled: dict[tuple[int, Window], Surface] = {}
        self._has_rows, self.error = pieces is None, 0.0
        self._weight = 1.0 if data.weights is None else float(data.weights.mean())
        self.effects = first_effects(data.grouped, self.points, self._weight)

    def likelihood(self, fit: Any) -> Likelihood:
        """Return that of the variances of the random effects, about a fit."""
        return Likelihood(fit, free_entries(self.specification.data.grouped), self._weight**-0.5)

    def use(self, effects: tuple[Effect, ...]) -> None:
        """Take other variances."""
        self.effects = effects
        if self._last is not None:
            self._on_same_knots = self._last[1].but(effects=effects)
            self._last = self._last[0], self._on_same_knots

    def _piece(self, smooth: SmoothTerm, level: int) -> Piece:
        term, points = smooth.term, self.points
        rows = np.arange(len(points))[term.own_rows(points, level)]
        inner = term.inner(points)
        inner = inner if len(rows) == len(points) else inner[rows]
        _check_rows(self.specification.data, term, level, inner)
        return self.piece_on(smooth, level, inner, rows)

    def piece_on(
        self, smooth: SmoothTerm, level: int, inner: Points, rows: Array | None = None
    ) -> Piece:
        """Return a curve on some values of its own predictors, which are those of some `rows`."""
        term, data = smooth.term, self.specification.data
        rows = np.arange(len(inner)) if rows is None else rows
        least = self.specification.loss.least_information(data) * (term.by_number is None)
        if data.weights is not None and data.sampled:
            least *= data.weights.mean()
        smoother, order = local_smoother(smooth, inner)
        local = smoother
        if term.period is not None:
            turns = [
                replace(smoother.points, x=smoother.points.x + k * term.period) for k in (-1, 0, 1)
            ]
            local = local_smoother(smooth, Points.joined(turns))[0]
        curve = curve_of(term)(term, level, local, smoother, order.sort(rows), least=least)
        return Piece(smooth, curve, len(rows))

    def limited(self, j: int, window: Window, least: float = 0.0) -> Window:
        """Widen a default window to `least`, and a trend's to leave its predictor's cycle alone.

        An interaction's is narrowed until it can be more than a product.
        """
        if not isinstance(window, Smooth):
            return window
        piece, terms = self.pieces[j], [each.term for each in self.specification.smooths]
        own = piece.smooth.term
        if own.margins and piece.smooth.options.selector and window.span > 1:
            cells = piece.smoother.on(piece.smoother.partition(sizes.SEARCH_CELLS // 2))
            wanted = tuning.INTERACTION_DF * cells.terms(2)
            while window.span > 1:
                if cells.weighted(cells.but(window=window).evaluate(None).leverage).sum() > wanted:
                    break
                window = window.resized(window.span / 1.2)
        window = window.within(least)
        periods = [term.period or 0 for term in terms if term.numeric == own.numeric]
        if own.period is None and max(periods):
            if piece.smooth.options.selector:
                window = replace(window, stretch=None, precise=False)
            at = piece.smoother.points[:: len(piece.rows) // 8 + 1]
            while window.span < 10:
                if np.median(piece.smoother.but(window=window).bandwidths(at)) > 1.2 * max(periods):
                    break
                window = window.resized(1.15 * window.span)
        return window

    def fit(self, loss: Loss, windows: Sequence[Window], **options: Any) -> AdditiveFit:
        """Return the fit with a window for each curve. Without curves it is a GLM, solved fully.

        With no `options` it is final, and its surfaces are refined until they match exact fits.
        """
        own = [j for j, piece in enumerate(self.pieces) if isinstance(piece.curve, Surface)]
        if options or not own:
            options = options or ({} if windows else {"tolerance": 1e-16})
            return loss.on_knots(self, windows, **options)
        # Steps of scoring are much quicker on a pilot's knots.
        fit, share = loss.on_knots(self, windows, tolerance=0.1), 1 / len(own)
        found = {j: self._curve(j, windows).settled(share) for j in own}
        while True:
            self._settled, self._last = {(j, windows[j]): found[j] for j in own}, None
            fit = loss.on_knots(
                self, windows, start=None if fit.is_linear else fit.linear_predictor
            )
            errors = {j: self._error(j, fit) for j in own}
            spare = sizes.MAX_ALL_KNOTS - sum(each.size for each in self.smoother(windows).curves)
            finer = {j: found[j].mended(errors[j], share, spare) for j in own}
            if finer == found:
                break
            found = finer
        self.error = max(errors.values())
        return fit

    def check_surfaces(self) -> None:
        """Refuse a final fit whose knots fall short. A wider window would only add bias."""
        if self.error > MARGIN * TOLERANCE:
            raise ValueError(
                "A surface is more detailed than its knots can follow, and would lie "
                f"{self.error:.1f} standard errors from its local fits. Split it into smooths of "
                "fewer predictors, or fit it without knots: by ks.locpoly, or by ks.semipar with "
                "the other terms linear or as bs() splines."
            )

    def _error(self, j: int, fit: AdditiveFit) -> float:
        """Return that of a surface, presumed where its rows are not at hand or not all it fits."""
        smoother: Any = fit.working.smoother
        curve = smoother.curves[j]
        if not self._has_rows or (curve.least and curve.local.window.automatic):
            return curve.presumed_error
        partial = partial_fit(fit.working, j).fit
        return curve.error(smoother.operators[j], partial.smoother, partial.y)

    def smoother(self, windows: Sequence[Window]) -> AdditiveSmoother:
        """Return the smoother with a window for each curve."""
        last = self._last
        if last is None or not all(map(operator.is_, last[0], windows)):
            last = self._last = list(windows), self._smoother(windows)
        return last[1]

    def _curve(self, j: int, windows: Sequence[Window]) -> Any:
        piece = self.pieces[j]
        budget = max(knot_budget(piece.nobs, len(windows)), self.least_knots)
        return self._settled.get((j, windows[j])) or piece.curve.with_window(windows[j], budget)

    def _smoother(self, windows: Sequence[Window]) -> AdditiveSmoother:
        curves = tuple(self._curve(j, windows) for j in range(len(windows)))
        check_knots([curve.size for curve in curves])
        known = self._on_same_knots
        if known is not None and known.effects is self.effects and known.has_knots(curves):
            return known.but(curves=curves)
        data = self.specification.data
        smoother = AdditiveSmoother.of(
            self.points, self.order.sort(data.weights), curves, self.effects
        )
        # The rows can still tell apart columns that are too collinear for knots.
        if not self.specification.allows_rows:
            found = identified(self.specification.loss.identifying(smoother), data.linear_names)
            smoother = smoother.but(layout=found.layout)
        self._on_same_knots = smoother
        return smoother

    def pilot(self, windows: Sequence[Window]) -> AdditiveSmoother:
        """Return a smoother in default windows, for a nuisance function such as the spread."""
        wide = [
            piece.pilot(min(1.3 * piece.pilot_span, 2 * (window.span or 1e9)))
            for piece, window in zip(self.pieces, windows, strict=True)
        ]
        return self.smoother([self.limited(j, each) for j, each in enumerate(wide)])

    def given_window(self, windows: Sequence[Window]) -> tuple[Smoother, Array] | None:
        """Return the smoother and the response on the rows, for a lone smooth in a given window."""
        model = self.specification
        if not model.is_plain or model.data.linear_names or windows[0].automatic:
            return None
        piece = self.pieces[0]
        weights = self.order.then(Order(piece.rows)).sort(model.data.weights)
        return piece.smoother.but(window=windows[0], weights=weights), self.y[piece.rows]

    def are_accurate(self, windows: Sequence[Window]) -> bool:
        """Return whether the knots resolve a curve, and keep the digits of the linear terms."""
        # No textbook's numbers bind a default window.
        smoother, least = self.smoother(windows), 0.5 if windows[0].automatic else 1
        return smoother.curves[0].resolution >= least and smoother.inflation < sizes.MOST_INFLATION


def terms_of(model: Specification) -> RowTerms | KnotTerms:
    """Return a model's terms on the smoother that it starts on."""
    if not model.allows_rows:
        return KnotTerms(model)
    data, columns = model.data, len(model.data.linear_names)
    # On the rows each linear column is smoothed, and each pair of them enters every variance.
    large = data.nobs > (sizes.EXACT_ROWS if columns < sizes.WIDE_COLUMNS else sizes.SMALL_ROWS)
    # No textbook's numbers bind a default window.
    large |= model.smooths[0].options.window.automatic and data.nobs * columns > sizes.LARGE_ROWS
    if columns and large and data.points.on_line and model.loss.has_knots and not model.exact:
        return KnotTerms(model, sizes.LONE_KNOTS)
    return RowTerms(model)


def refitted(
    terms: RowTerms | KnotTerms, loss: Loss, windows: Sequence[Window], steps: int, fit: Any = None
) -> tuple[Loss, Any]:
    """Alternate between the parameters of a loss, with any variances, and the `fit` in hand."""
    random, last = bool(terms.specification.data.random), None
    for _ in range(steps * (loss.estimated or random)):
        fit = fit or terms.fit(loss, windows, tolerance=0.1)
        updated, gain = loss.updated(fit), 0.0
        if random and isinstance(terms, KnotTerms):
            likelihood = terms.likelihood(fit)
            point, gain = likelihood.lowest()
            if np.abs(point).max() >= LARGEST:
                raise ValueError(
                    "The random effects leave nothing of the response to explain. If it is "
                    "constant within their levels, fit one row for each."
                )
            if gain > SETTLED:
                here = point, point - likelihood.point
                terms.use(likelihood.at(_ahead(here, last)))
                last = None if fit.is_linear else here
        if updated is loss and gain <= SETTLED:
            break
        loss, tolerance = updated, 1e-4 if not random else min(gain / 100, 0.1) + 1e-8
        start = fit.linear_predictor if isinstance(terms, KnotTerms) else None
        fit = terms.fit(loss, windows, tolerance=tolerance, start=start)
    return loss, fit


def _ahead(now: tuple[Array, Array], last: tuple[Array, Array] | None) -> Array:
    """Return about where an iteration will end, by the secant of its last two points and steps."""
    if last is None:
        return now[0]
    change = now[1] - last[1]
    share = np.clip(now[1] @ change / (change @ change + 1e-300), -4, 0.7)
    return now[0] - (share * (now[0] - last[0])).clip(-0.3, 0.3)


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
