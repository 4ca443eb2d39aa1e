"""Settle a model's windows, and keep the arrays that follow from them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas
from kernstat.data.clock import find_series
from kernstat.data.query import Query
from kernstat.data.setting import with_absorbed
from kernstat.inference.bands import Band, Bootstrap, simultaneous_band
from kernstat.inference.contrasts import Target, Transform, contrast
from kernstat.inference.effects import Effects, average_effects, bias_allowance
from kernstat.inference.errors import ErrorModel
from kernstat.inference.margins import margins
from kernstat.inference.pointwise import Inference, Pointwise
from kernstat.regression.losses.base import Loss, Observations
from kernstat.regression.monotone import MonotoneFit
from kernstat.regression.options import Options
from kernstat.regression.smoothness import (
    RowPartials,
    choose,
    choose_windows,
    controlled,
    controls_in_memory,
    warned,
)
from kernstat.regression.specification import Specification
from kernstat.regression.terms import KnotTerms, RowTerms, refitted
from kernstat.regression.variances import shifts
from kernstat.selection.select import Selection
from kernstat.sizes import HUGE_ROWS
from kernstat.smoothers.base import Deriv, Smoother
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.knots.terms import Term
from kernstat.smoothers.line.smoother import fit_unsorted
from kernstat.smoothers.order import Order
from kernstat.smoothers.pilots import pilot
from kernstat.smoothers.windows import Window


class Summed(NamedTuple):
    """A fit that was made from sums over rows that are not at hand.

    Attributes
    ----------
    inference : Inference
        The fit, with the model of its errors.
    ruler : Smoother
        Its smoother on rows that are spread as the data are.
    dependence : str or None
        What rows are taken to be dependent, where the covariance does not tell.
    basis, caption : str
        What the rows were summed at, and what the points of a plot are.
    shown : (Points, Observations), optional
        Those points, if they are not the fit's own rows.
    """

    inference: Inference
    ruler: Smoother
    dependence: str | None
    basis: str
    caption: str
    shown: tuple[Points, Observations] | None = None


@dataclass(eq=False)
class Estimation:
    """What results are computed from. Each part waits for its first use, even the sort.

    Attributes
    ----------
    specification : Specification
        The model, with the parameters of its loss settled.
    errors : ErrorModel
        What is assumed about the errors, with any groups in the caller's order.
    terms : RowTerms or KnotTerms
        The terms on the smoother that runs.
    selections : list of Selection
        The window of each curve, and how it was found.
    summed : Summed, optional
        The fit to a Dask frame, of which the terms hold a sample.
    """

    specification: Specification
    errors: ErrorModel
    terms: RowTerms | KnotTerms
    selections: list[Selection]
    summed: Summed | None = None

    def __post_init__(self) -> None:
        self.data, self.loss = self.specification.data, self.specification.loss
        self.windows = [each.window for each in self.selections]
        self.on_knots = isinstance(self.terms, KnotTerms)
        # The tests of no effect, which both the summary and `terms` show, by their curves.
        self.tests: dict[tuple[int, ...], Any] = {}

    @cached_property
    def order(self) -> Order:
        """The order in which the fit holds the rows."""
        return Order(None) if self.summed else self.terms.order

    @cached_property
    def fit(self) -> Fit:
        """The fit in the settled windows, with any monotone terms projected."""
        fit = self.summed.inference.fit if self.summed else self.terms.fit(self.loss, self.windows)
        model = self.specification
        return cast(Fit, MonotoneFit(fit, model)) if model.monotone else fit

    @cached_property
    def ruler(self) -> Smoother:
        """The smoother on rows that are spread as the data are; in memory, on the data."""
        return self.summed.ruler if self.summed else self.fit.base

    @cached_property
    def inference(self) -> Inference:
        """The fit with the model of its errors."""
        if self.summed:
            return self.summed.inference
        fit, terms, moved = cast(Any, self.fit), cast(Any, self.terms), None
        if self.data.random and fit.is_laplace:
            moved = shifts(fit.free, terms.likelihood(fit.free))
        errors = self.loss.errors_about(fit, self.errors)
        return Inference(fit, errors.in_order(self.order), shifts=moved)

    @cached_property
    def effects(self) -> Effects:
        """The linear coefficients, or the average effects of a lone smooth."""
        if self.fit.bounds and self.specification.is_plain and not self.data.linear_names:
            return margins(self.inference, None, "overall", [])
        if self.specification.param_names:
            return self.allowing_for_bias(average_effects(self.inference))
        return Effects(np.empty(0), np.empty((0, 0)), np.empty(0), 0)

    def allowing_for_bias(self, effects: Effects, settings: int = 1) -> Effects:
        """Widen the effects of linear columns beside a curve of time, which may nearly follow them.

        Those come last in each of some `settings`.
        """
        data, errors = self.data, self.errors
        if not (data.linear_names and errors.selected and errors.bias_correction):
            return effects
        if errors.cov_type != "HAC" and not find_series(data, self.specification.periodic):
            return effects
        factors = np.ones((settings, len(effects.params) // settings))
        factors[:, -len(data.linear_names) :] = bias_allowance(self.inference)
        return effects.inflated(factors.ravel())

    @cached_property
    def null_loss(self) -> float:
        """The loss of the best constant."""
        return self.loss.null_loss(self.fit)

    @cached_property
    def explained(self) -> float:
        """The share of that which the fit removes; NaN for a constant response."""
        return self.loss.explained(self.fit, self.null_loss)

    def criterion(self, name: str) -> float:
        """Return a criterion that counts the loss's parameters. AICc counts a dispersion anyway."""
        totals, extra = self.fit.criteria, self.loss.estimated * (name in ("aic", "bic"))
        return replace(totals, trace=totals.trace + extra).value(name)

    # The curves

    @property
    def options(self) -> Options:
        """The options of the first smooth term."""
        return self.specification.smooths[0].options

    @property
    def window(self) -> Window:
        """The window of the first curve."""
        return self.windows[0]

    @property
    def lambdas(self) -> dict[str, float]:
        """The λ of each factor inside a smooth, by name."""
        return {
            factor.name: value
            for (smooth, _), window in zip(self.specification.curves, self.windows, strict=True)
            for factor, value in zip(smooth.data.factors, window.lambdas, strict=True)
        }

    @property
    def without_lines(self) -> list[Term]:
        """The smooth terms whose straight lines the absorbed effects hold."""
        smoother: Any = self.fit.base
        lost = smoother.layout.lineless if self.data.absorbed else ()
        return [*dict.fromkeys(smoother.curves[j].term for j in lost)]

    def local(self, curve: int = 0) -> Smoother:
        """Return the smoother of one curve on its own rows."""
        if isinstance(self.terms, RowTerms):
            return self.ruler
        return self.terms.pieces[curve].smoother.but(window=self.windows[curve])

    def df(self, curve: int) -> float:
        """Return what a curve adds to tr L, without the common level."""
        if not self.on_knots:
            return float(self.fit.hat.sum()) - self.fit.base.linear_terms - 1
        smoother: Any = self.fit.working.smoother
        layout = smoother.layout
        return float(smoother.traces[layout.owned[curve]].sum()) - (not layout.is_centred)

    def one_smooth(self, purpose: str) -> tuple[Fit, Order]:
        """Return the fit of the one smooth on the rows, and their order.

        On knots it is the least squares fit to the working response less the other terms.
        """
        if not self.specification.has_one_window:
            raise ValueError(f"{purpose} needs a model of one smooth term, without by or period.")
        if isinstance(self.terms, RowTerms):
            return self.fit.free, self.order
        working, piece = self.fit.working, self.terms.pieces[0]
        level = np.mean(working.fitted - working.smoother.linear_part(working.y))
        curve = working.predict(None, Deriv(term=piece.smooth.term.name)) + level
        own = Order(piece.rows)
        smoother = self.local().but(weights=own.sort(working.base.weights))
        fit = LinearFit(smoother, own.sort(working.y - working.fitted + curve))
        return fit, self.order.then(own)

    # Bands and comparisons

    def band(self, target: Target, alpha: float, bootstrap: Bootstrap | None = None) -> Band:
        """Return a simultaneous band."""
        return simultaneous_band(self.inference, target, alpha, bootstrap)

    def contrast(self, target: Target, transform: Transform | None = None) -> Pointwise:
        """Return the differences between two sets of points."""
        return contrast(self.inference, target, transform)

    # The user's points

    def unseen(self, at: Points | None) -> Array | float:
        """Return the variance of the random effects that a new row at each point brings."""
        if at is None or not (isinstance(self.terms, KnotTerms) and self.data.random):
            return 0.0
        at, total = with_absorbed(self.data, at), np.zeros(len(at))
        for each in (each for each in self.terms.effects if each.root is not None):
            new = True if at.random is None else at.random[:, each.column] < 0
            total += new * np.square(each.values(at)).sum(axis=1)
        return total * self.fit.effects_scale

    def extrapolated(self, query: Query) -> Array:
        """Return which points are outside the range of the data or of their level, or in a gap."""
        return query.extrapolated(self.fit.base)

    def warn_if_sparse(self, query: Query, values: Array, gaps: bool = True) -> None:
        """Warn of the points that have no estimate, or that lie in a gap."""
        query.warn_if_sparse(self.fit.base, values, gaps)

    def by_row(self, values: Array) -> Any:
        """Return a value of each row in the caller's order, labelled if the rows were."""
        return Query(None, None, self.data.index, order=self.order).series(values)

    def query(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points; None is the rows of the data."""
        if exog is not None:
            return self.data.encode(exog, **offsets)
        if any(value is not None for value in offsets.values()):
            raise ValueError("An offset or exposure for a prediction needs exog beside it.")
        return Query(None, None, self.data.index, self.order.sort(self.data.offset), self.order)

    def without_sorting(self, query: Query) -> tuple[Array, Array] | None:
        """Return a plain Gaussian fit on large data and its gaps, if that needs no sort."""
        if self.on_knots or self.specification.monotone:
            return None
        data, options, h = self.data, self.options, self.window.bandwidth
        plain = (
            type(self.loss) is Loss
            and self.window.constant
            and not options.kernel.compact
            and len(data.names) == 1
            and not data.linear_names
            and all(each is None for each in (data.weights, data.repeats, query.offset))
        )
        if not plain or query.at is None or data.nobs < HUGE_ROWS:
            return None
        assert data.y is not None and isinstance(h, np.ndarray)
        return fit_unsorted(data.points.x[:, 0], data.y, query.at.x[:, 0], h[0], options.degree)


def estimate(
    terms: RowTerms | KnotTerms, loss: Loss, errors: ErrorModel, assumed: ErrorModel
) -> Estimation:
    """Select each window that is not given, as if the errors were as `assumed`."""
    model = terms.specification
    if isinstance(terms, KnotTerms):
        found = _on_knots(terms, loss, errors, assumed)
        if not model.allows_rows:
            return found
        warned(found.selections[0], found.options)
        return found if terms.are_accurate(found.windows) else replace(found, terms=RowTerms(model))
    options = model.smooths[0].options
    selection = Selection(options.window)
    if not options.is_settled:
        if loss.estimated:
            narrow = pilot(terms.fit(loss, [options.window])).base.window
            loss = refitted(terms, loss, [narrow], 1)[0]
        fit = terms.fit(loss, [options.window])
        if options.window.automatic:
            assumed = assumed.counted(fit)
            errors = replace(errors, copies=assumed.copies)
        selection = choose(fit, options, assumed.in_order(terms.order))
        selection = controlled(selection, controls_in_memory(model).get(0), fit.base)
    loss = refitted(terms, loss, [selection.window], 8)[0]
    return Estimation(replace(model, loss=loss), errors, terms, [selection])


@serial_blas()
def _on_knots(terms: KnotTerms, loss: Loss, errors: ErrorModel, assumed: ErrorModel) -> Estimation:
    rows = RowPartials(terms, loss, assumed.in_order(terms.order))
    selections = choose_windows(rows)
    if loss.estimated or terms.specification.data.random:
        rows.refit([each.window for each in selections], 30)
    found = Estimation(replace(terms.specification, loss=rows.loss), errors, terms, selections)
    # Separation and the like are errors of the fit, and not of whatever is asked first.
    _ = found.fit.working.fitted
    terms.check_surfaces()
    return found
