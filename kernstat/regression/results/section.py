"""What is predicted, drawn or searched: the whole fit, or one smooth term of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import singledispatch
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points, share_of_turn
from kernstat.common.lazy import cached_property
from kernstat.common.validation import choice, reject_unknown
from kernstat.data import Dataset, Numeric
from kernstat.data.query import Query
from kernstat.data.rows import common_offset
from kernstat.data.setting import Setting, completed, with_absorbed
from kernstat.inference.contrasts import Target
from kernstat.inference.support import default_grid, grid_over, sound_range, trimmed_range
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.base import Observations
from kernstat.regression.losses.scales import InverseLink, Scale
from kernstat.regression.results.prediction import COLUMNS, band_table
from kernstat.regression.specification import SmoothTerm
from kernstat.report.figures import Range, predictor_range
from kernstat.report.places import typical_point
from kernstat.smoothers.base import VALUE, Deriv, Smoother, highest_degree
from kernstat.smoothers.knots.terms import Curve


@singledispatch
def section_of(estimation: Estimation, term: Any = None, deriv: Any = 0, **whole: Any) -> Section:
    """Return the fit, or a term of it. `whole` holds the options that only the fit takes."""
    if term is None:
        return Section(estimation, deriv)
    given = {name: value for name, value in whole.items() if value is not None}
    reject_unknown(given, ["deriv", "versus"], "keyword beside term:")
    return TermSection(estimation, deriv, estimation.specification.find(term))


@dataclass(frozen=True, eq=False)
class Section:
    """The whole fit, or the derivative that a user `asked` for, as a function of its predictors.

    A plot holds the variables in `at`, and subtracts the fit at those in `versus`.
    """

    estimation: Estimation
    asked: Any
    at: Setting = field(default_factory=Setting, kw_only=True)
    versus: Setting = field(default_factory=Setting, kw_only=True)

    # What is estimated

    @cached_property
    def deriv(self) -> Deriv:
        """The estimate."""
        return read_deriv(self.data, self.estimation.fit.base, self.asked)

    @property
    def compared(self) -> Deriv:
        """The estimate whose differences are wanted."""
        return self.deriv

    @property
    def drawn(self) -> Deriv:
        """The estimate that is drawn."""
        return self.deriv

    def scale(self, query: Query, which: str = "mean", difference: bool = False) -> Scale:
        """Return the way from the scale of the local polynomial to the one shown."""
        estimation, order, link = self.estimation, self.deriv.order, self.estimation.loss.link
        offset = 0.0 if query.offset is None else query.offset
        sign = 0 if difference else estimation.specification.direction(self.deriv)
        if choice("which", which, ("mean", "linear")) == "linear" or difference:
            return Scale(0.0 if order else offset, sign=sign)
        if order > 1 and link:
            raise ValueError(
                "Derivatives past the first are on the link scale: use which='linear'."
            )
        if order:
            bend = link or estimation.fit.bounds
            stretch = bend.slope(estimation.fit.predict(query.at) + offset) if bend else 1.0
            return Scale(0.0, stretch, sign=sign)
        # Wilson-type limits assume a single window, which fits on knots and averages do not have.
        adjusts = estimation.errors.bias_correction and not query.probes
        use_score = adjusts and not estimation.on_knots
        scale = estimation.loss.scale(estimation.fit, query.at, offset, use_score)
        if isinstance(scale, InverseLink) and estimation.on_knots and query.offset is None:
            return replace(scale, as_one_row=adjusts)
        return scale

    # The user's points

    def query(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points; None is the rows of the data."""
        query, data = self.estimation.query(exog, **offsets), self.estimation.data
        codes = (data.points if query.at is None else query.at).random
        for each in data.grouped:
            named = not each.is_random or (codes is not None and (codes[:, each.column] >= 0).any())
            if not (named and self.deriv.order):
                continue
            if (name := data.numeric[self.deriv.axis].name) in each.names:
                raise ValueError(
                    f"Each level of {each.factor.name} has its own slope in {name}, which deriv "
                    "leaves out. For the common slope give term=; for a level's, use versus=."
                )
        return query

    def band_query(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points; None is a grid over the data."""
        smooths = self.estimation.specification.smooths
        if exog is None and (len(smooths) != 1 or self.data.absorbed):
            example = f", as in term={smooths[0].term.name!r}" if smooths else ""
            raise ValueError(f"A band needs its points in exog, or a smooth term{example}.")
        if exog is not None:
            return self.query(exog, **offsets)
        return Query(at := self.grid(), offset=common_offset(len(at), **offsets))

    def reference(self, versus: Any, exog: Any, at: Points | None = None, **offsets: Any) -> Query:
        """Return the points of `versus`, whose other columns are those of `exog` or a grid."""
        return self.query(completed(self.estimation.data, versus, exog, at), **offsets)

    def narrowed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a band with only the predictors that it depends on."""
        return table

    # The curve

    @property
    def data(self) -> Dataset:
        """The predictors along which it is drawn."""
        return self.estimation.data

    @property
    def points(self) -> Points:
        """Their rows, in the fit's order."""
        summed = self.estimation.summed
        return summed.shown[0] if summed and summed.shown else self.estimation.fit.base.points

    @property
    def spread(self) -> Points:
        """Rows that are spread as the data are, which `points` need not be."""
        return self.estimation.ruler.points

    @property
    def turn(self) -> Range | None:
        """One period, if the curve repeats."""
        return None

    @property
    def axis(self) -> int:
        """The column of `points` along which any derivative is taken."""
        return self.deriv.axis

    def embed(self, at: Points) -> Points:
        """Return points of `data` as those of the model."""
        return with_absorbed(self.data, at)

    def typical(self) -> Points:
        """Return the point at which a plot holds what does not vary."""
        return typical_point(self.points)

    def grid(self) -> Points:
        """Return the points of the default band."""
        return default_grid(self.estimation.ruler)

    def observations(self) -> Observations:
        """Return the rows to draw beside the curve."""
        fit, summed, at = self.estimation.fit, self.estimation.summed, self.at
        rows = (
            summed.shown[1] if summed and summed.shown else self.estimation.loss.observations(fit)
        )
        if (at.linear is None and at.absorbed is None) or rows.about_curve or rows.values is None:
            return rows
        caption = "points are partial residuals"
        return rows._replace(values=fit.y - fit.fitted, caption=caption, about_curve=True)

    def extent(self, column: int) -> Range:
        """Return how far a curve along one predictor reaches."""
        return self.turn or extent(self.spread, column)

    @property
    def _curves(self) -> tuple[Curve, ...]:
        """The curves that are on knots."""
        smoother: Any = self.estimation.fit.base
        return smoother.curves if self.estimation.on_knots else ()

    def knot_gap(self, variable: Numeric, value: float) -> float:
        """Return the widest distance between the knots around a value of a predictor."""
        column, gaps = self.estimation.data.numeric.index(variable), [0.0]
        for curve in self._curves:
            if column in curve.term.numeric:
                knots, period = curve.axes[curve.term.numeric.index(column)], curve.term.period
                place = np.searchsorted(knots[1:-1], value if period is None else value % period)
                gaps.append(float(np.diff(knots)[max(place - 1, 0) : place + 2].max()))
        return max(gaps)

    def predict(self, at: Points) -> Array:
        """Return the estimate on the scale that is shown."""
        at = self.embed(at)
        return self.scale(Query(at)).value(self.estimation.fit.predict(at, self.drawn))

    def band(self, at: Points, versus: Points | None, alpha: float, kind: str) -> Array:
        """Return the fit, the centre of its band and the limits, as four rows."""
        at, versus, deriv = self.embed(at), versus and self.embed(versus), self.drawn
        deriv = deriv if versus is None or self.estimation.on_knots else self.compared
        scale = self.scale(Query(at), difference=versus is not None)
        if kind == "simultaneous":
            table = band_table(self.estimation, Query(at), deriv, scale, alpha, versus)
            return table[list(COLUMNS)].to_numpy().T
        if versus is None:
            found = self.estimation.inference.pointwise(at, deriv)
        else:
            found = self.estimation.contrast(Target(at, deriv, versus))
        columns = scale.columns(found, alpha)
        return np.array(
            [columns[k] for k in ("mean", "corrected", "mean_ci_lower", "mean_ci_upper")]
        )

    def holding(self, at: Setting, versus: Setting) -> Section:
        """Return it with some variables held, and perhaps less a reference."""
        if versus.given and not (versus.values and versus.within(self.data)):
            raise ValueError(
                f"In a plot, versus sets predictors of the smooth: {', '.join(self.data.names)}. "
                "For linear terms, use params or get_prediction(exog, versus=)."
            )
        return replace(self, at=at, versus=versus)


@dataclass(frozen=True, eq=False)
class TermSection(Section):
    """One `smooth` term, on the scale of the link and centred to mean 0 over the rows."""

    smooth: SmoothTerm

    @cached_property
    def deriv(self) -> Deriv:
        """The term, or its derivative."""
        estimation, (term, own, *_) = self.estimation, self.smooth
        own = self._read if term.by_number is not None and isinstance(self.asked, str) else own
        local = estimation.local(estimation.specification.curves_of(self.smooth)[0])
        order, axis, _ = read_deriv(own, local, self.asked)
        # On the rows there is one term, whose slope is the whole fit's.
        name = term.name if estimation.on_knots or not order else None
        return Deriv(order, estimation.data.numeric.index(own.numeric[axis]), name)

    @property
    def compared(self) -> Deriv:
        """The same, but on the rows without the centring, which cancels."""
        return self.deriv if self.estimation.on_knots else self.deriv._replace(term=None)

    @property
    def drawn(self) -> Deriv:
        """The same, but for a term with a numeric `by` its coefficient."""
        term = self.smooth.term
        plain = term.by_number is None or self.deriv.order
        return self.deriv if plain else Deriv(1, term.by_number or 0, term.name)

    def scale(self, query: Query, which: str = "mean", difference: bool = False) -> Scale:
        """Return the scale of the link."""
        return Scale(sign=0 if difference else self.estimation.specification.direction(self.deriv))

    def query(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points, which need only the term's columns."""
        if exog is None:
            return self.estimation.query(None)
        query = self._read.encode(exog)
        assert query.at is not None
        return replace(query, at=self._among_all(self._read, query.at), offset=None)

    def band_query(self, exog: Any, **offsets: Any) -> Query:
        """Return the user's points; None is a grid, with any multiplier at 1."""
        return Query(self.embed(self.grid())) if exog is None else self.query(exog)

    def reference(self, versus: Any, exog: Any, at: Points | None = None, **offsets: Any) -> Query:
        """Return the points of `versus`, whose other columns are those of `exog` or a grid."""
        if exog is None and at is not None:
            exog = self.estimation.data.decode(at)[list(self._read.names)]
        return super().reference(versus, exog)

    def narrowed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a band with the term's own predictors alone."""
        own = [f"{each}_exog" if each in COLUMNS else each for each in self._read.names]
        return table[[*own, *COLUMNS]]

    @cached_property
    def data(self) -> Dataset:  # type: ignore[override]
        """The term's predictors and any factor `by`, with the term as the response."""
        (term, own, *_), data = self.smooth, self.estimation.data
        by = [] if term.by_factor is None else [data.factors[term.by_factor]]
        label = term.name
        if self.asked == 0 and term.by_number is not None:
            label = f"Coefficient of {data.numeric[term.by_number].name}"
        return data.part((*own.numeric, *own.factors, *by)).but(response=label)

    @cached_property
    def _read(self) -> Dataset:
        """The same with any multiplier."""
        data, by = self.estimation.data, self.smooth.term.by_number
        own: Any = (*self.data.numeric, *self.data.factors)
        return self.data if by is None else data.part((*own, data.numeric[by]))

    @cached_property
    def points(self) -> Points:  # type: ignore[override]
        """The term's rows in the fit's order; under a period, within one turn."""
        points, turn, rows = self.data.points, self.turn, self.estimation.order.rows
        points = points if rows is None else points[rows]
        if not self.estimation.on_knots:
            points = self.smooth.term.inner(self.estimation.fit.base.points)
        if turn is None:
            return points
        share = share_of_turn(points.x - turn[0], turn[1] - turn[0])
        return replace(points, x=turn[0] + share * (turn[1] - turn[0]))

    @cached_property
    def spread(self) -> Points:  # type: ignore[override]
        """Rows that are spread as the term's are, even if the fit's own are only a sample."""
        estimation, term = self.estimation, self.smooth.term
        if estimation.summed is None or term.period is not None:
            return self.points
        parts = [
            estimation.local(j).points for j in estimation.specification.curves_of(self.smooth)
        ]
        if term.by_factor is not None:
            parts = [
                replace(p, codes=np.c_[p.codes, np.full(len(p), j)]) for j, p in enumerate(parts)
            ]
        return Points.joined(parts)

    @cached_property
    def turn(self) -> Range | None:  # type: ignore[override]
        """The period to show: from 0, or from the first row for dates and a single turn."""
        term, own, *_ = self.smooth
        if term.period is None:
            return None
        (variable,), low, high = own.numeric, own.points.x.min(), own.points.x.max()
        # Such as months from 1 to 12, or angles from -π to π.
        single = high - low <= term.period and (low < 0 or high >= term.period)
        start = float(low) if single or variable.is_time or variable.origin else 0.0
        return start, start + term.period

    @property
    def axis(self) -> int:
        """The column of `points` along which any derivative is taken."""
        return self.smooth.term.numeric.index(self.deriv.axis)

    def _among_all(self, own: Dataset, at: Points) -> Points:
        """Return a term's points among all the columns; the others do not matter."""
        data = self.estimation.data
        points = data.points[np.zeros(len(at), dtype=np.intp)]
        points.x[:, [data.numeric.index(each) for each in own.numeric]] = at.x
        points.codes[:, [data.factors.index(each) for each in own.factors]] = at.codes
        return points

    def embed(self, at: Points) -> Points:
        """Return points of `data` as those of the model, with any multiplier at 1."""
        points = self._among_all(self.data, at)
        if (by := self.smooth.term.by_number) is not None:
            points.x[:, by] = 1.0
        return points

    def grid(self) -> Points:
        """Return a grid over the term's predictors."""
        term, turn = self.smooth.term, self.turn
        if not self.estimation.on_knots:
            return term.inner(super().grid())
        knots = max(curve.size for curve in self._curves if curve.term == term)
        grid = grid_over(self.spread, lambda low, high: max(201, knots | 1), term.period)
        return grid if turn is None else replace(grid, x=grid.x - grid.x.min() + turn[0])

    def observations(self) -> Observations:
        """Return the partial residuals, which a coefficient does not have."""
        fit = self.estimation.fit
        rows = self.estimation.loss.term_observations(fit)
        if self.smooth.term.by_number is not None or rows.values is None:
            return Observations(None)
        term = fit.predict(None, self.deriv)
        rows, means = (
            each and each._replace(values=term + each.values, about_curve=False)
            for each in (rows, rows.in_bins)
        )
        return rows._replace(in_bins=means, singly=rows.singly or fit.is_linear)


def read_deriv(data: Dataset, smoother: Smoother, deriv: Any) -> Deriv:
    """Return the derivative that an order, a predictor's name or a pair of both stands for."""
    name, order = deriv if isinstance(deriv, tuple) and len(deriv) == 2 else (None, deriv)
    name, order = (order, 1) if isinstance(order, str) else (name, order)
    if isinstance(order, bool) or not isinstance(order, Integral):
        raise TypeError(f"deriv must be an order or the name of a predictor, not {deriv!r}.")
    if order == 0:
        return VALUE
    if not data.numeric:
        raise ValueError("deriv needs a smooth term. For linear terms, use get_margeff().")
    if name is None and len(data.numeric) > 1:
        raise ValueError(
            f"With several predictors, deriv names one, as in deriv={data.numeric[0].name!r}, or "
            f"deriv=({data.numeric[0].name!r}, 2) for a second derivative."
        )
    variable = data.numeric[0] if name is None else data.find(name)
    if not isinstance(variable, Numeric):
        raise ValueError(f"{name!r} is a factor, with no derivative. Compare levels with `versus`.")
    most = min(highest_degree(len(data.numeric)), smoother.max_degree)
    if not 0 < int(order) <= most:
        raise ValueError(f"deriv must be from 0 to {most} for these data, not {order}.")
    return Deriv(int(order), data.numeric.index(variable))


def extent(points: Points, column: int) -> Range:
    """Return the range of the default band, less any part that only an outlier reaches."""
    x = points.x[:, column]
    x = x if (x[1:] >= x[:-1]).all() else np.sort(x)
    low, high = sound_range(x) if points.x.shape[1] == 1 else trimmed_range(x, True)
    least, most = predictor_range(x)
    return max(low, least), min(high, most)
