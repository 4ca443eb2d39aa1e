"""An additive fit's smooth terms one at a time: their points, their windows and their views."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Points, share_of_turn
from kernstat.common.validation import reject_unknown
from kernstat.data import Dataset, Numeric
from kernstat.inference.grid import grid_over
from kernstat.regression.additive_estimation import AdditiveEstimation, Smooth
from kernstat.regression.results import notes
from kernstat.regression.results.band import COLUMNS
from kernstat.regression.results.bandwidth import shown_widths
from kernstat.regression.results.plots import working_residuals
from kernstat.regression.results.query import Query, read_deriv
from kernstat.regression.results.scales import Affine
from kernstat.regression.results.section import Section
from kernstat.regression.results.summary import criteria, row_counts
from kernstat.regression.results.term_names import find_term
from kernstat.report.text import fixed
from kernstat.report.views import AdditiveView, Observations, Range
from kernstat.smoothers.base import Deriv


@dataclass(frozen=True, eq=False)
class SmoothTerms:
    """The smooth terms of a fit, by name."""

    estimation: AdditiveEstimation

    @property
    def _all(self) -> list[Smooth]:
        return self.estimation.terms.specification.smooths

    @property
    def names(self) -> list[str]:
        """Their names."""
        return [smooth.term.name for smooth in self._all]

    @property
    def is_whole(self) -> bool:
        """Whether the model is one smooth and nothing else."""
        data = self.estimation.data
        alone = len(self._all) == 1 and self._all[0].term.by_number is None
        return alone and not (data.linear_names or data.absorbed)

    def _find(self, name: Any) -> Smooth:
        return self._all[self.names.index(find_term(name, self.names))]

    def curves(self, name: str | None) -> list[int]:
        """Return the numbers of a term's curves, or of all."""
        pieces = self.estimation.terms.pieces
        if not pieces:
            raise ValueError("The model has no smooth term.")
        smooth = None if name is None else self._find(name)
        return [j for j, piece in enumerate(pieces) if smooth is None or piece.smooth is smooth]

    def _data(self, name: str, multiplier: bool = True) -> Dataset:
        """Return the dataset of the columns that a term reads."""
        (term, own, _), data = self._find(name), self.estimation.data
        by: list[Any] = [] if term.by_factor is None else [data.factors[term.by_factor]]
        by += [data.numeric[term.by_number]] if multiplier and term.by_number is not None else []
        return data.part((*own.numeric, *own.factors, *by))

    def _embedded(self, own: Dataset, at: Points) -> Points:
        """Return a term's points among all the columns; the others do not matter."""
        data = self.estimation.data
        points = data.points[np.zeros(len(at), dtype=np.intp)]
        points.x[:, [data.numeric.index(each) for each in own.numeric]] = at.x
        points.codes[:, [data.factors.index(each) for each in own.factors]] = at.codes
        return points

    def query(self, name: str, exog: Any) -> Query:
        """Return the user's points for a term; None is the rows of the data."""
        own = self._data(name)
        if exog is None:
            return self.estimation.query(None)
        query = Query.of(own, exog)
        assert query.at is not None
        return replace(query, at=self._embedded(own, query.at), offset=None)

    def _grid(self, name: str) -> Points:
        term, own = self._find(name).term, self._data(name, multiplier=False)
        knots = max(self.estimation.inference.smoother.curves[j].size for j in self.curves(name))
        rows = self._spread(name) or self._shown(name, own)
        grid = grid_over(rows, lambda low, high: max(201, knots | 1), term.period)
        turn = self._turn(name)
        return grid if turn is None else replace(grid, x=grid.x - grid.x.min() + turn[0])

    def _turn(self, name: str) -> Range | None:
        """Return the period to show: from 0, or from the first row for dates and a single turn."""
        term, own, _ = self._find(name)
        if term.period is None:
            return None
        (variable,), low, high = own.numeric, own.points.x.min(), own.points.x.max()
        # Such as months from 1 to 12, or angles from -π to π.
        single = high - low <= term.period and (low < 0 or high >= term.period)
        start = float(low) if single or variable.is_time or variable.origin else 0.0
        return start, start + term.period

    def _shown(self, name: str, own: Dataset) -> Points:
        """Return a term's rows; under a period, within one turn."""
        points, turn = own.points, self._turn(name)
        if turn is None:
            return points
        share = share_of_turn(points.x - turn[0], turn[1] - turn[0])
        return replace(points, x=turn[0] + share * (turn[1] - turn[0]))

    def _spread(self, name: str) -> Points | None:
        """Return rows that are spread as a term's are, if the fit's own are only a sample."""
        term, pieces = self._find(name).term, self.estimation.terms.pieces
        if self.estimation.remarks is None or term.period is not None:
            return None
        parts = [pieces[j].smoother.points for j in self.curves(name)]
        if term.by_factor is not None:
            parts = [
                replace(p, codes=np.c_[p.codes, np.full(len(p), j)]) for j, p in enumerate(parts)
            ]
        return Points.joined(parts)

    def knot_gap(self, variable: Numeric, value: float) -> float:
        """Return the widest distance between the knots around a value of a predictor."""
        column, gaps = self.estimation.data.numeric.index(variable), [0.0]
        for curve in self.estimation.inference.smoother.curves:
            if column in curve.term.numeric:
                knots, period = curve.axes[curve.term.numeric.index(column)], curve.term.period
                place = np.searchsorted(knots[1:-1], value if period is None else value % period)
                gaps.append(float(np.diff(knots)[max(place - 1, 0) : place + 2].max()))
        return max(gaps)

    def columns(self, name: str) -> list[str]:
        """Return the names of a term's predictors, with its `by`."""
        return list(self._data(name).names)

    def is_varying(self, name: str) -> bool:
        """Return whether a term is the coefficient of a number."""
        return self._find(name).term.by_number is not None

    def reads(self, name: str) -> Dataset:
        """Return the dataset of the predictors along which a term is drawn."""
        return self._data(name, multiplier=False)

    def grid(self, name: str) -> Query:
        """Return a grid over a term's predictors, with any multiplier at 1."""
        at = self._embedded(self._data(name, multiplier=False), self._grid(name))
        if (by := self._find(name).term.by_number) is not None:
            at.x[:, by] = 1.0
        return Query(at)

    def deriv(self, name: str, deriv: Any = 0, **others: Any) -> Deriv:
        """Return a term, or the derivative of it that a user asks for."""
        reject_unknown(others, ["deriv"], "keyword beside term:")
        term, own, _ = self._find(name)
        local = self.estimation.terms.pieces[self.curves(name)[0]].smoother
        if term.by_number is not None and isinstance(deriv, str):
            own = self._data(name)
        order, axis, _ = read_deriv(own, local, deriv)
        return Deriv(order, self.estimation.data.numeric.index(own.numeric[axis]), term.name)

    def narrowed(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """Return a band with the term's own predictors alone."""
        own = [f"{each}_exog" if each in COLUMNS else each for each in self._data(name).names]
        return table[[*own, *COLUMNS]]

    def describe(self, name: str) -> dict[str, Any]:
        """Return a term's span, bandwidth and degrees of freedom."""
        (term, own, _), estimation = self._find(name), self.estimation
        smoother, curves = estimation.inference.smoother, self.curves(name)
        windows = [estimation.windows[j] for j in curves]
        widths = [
            shown_widths(own, each.bandwidth) if each.constant else each.bandwidth and "varying"  # type: ignore[arg-type]
            for each in windows
        ]
        found: dict[str, Any] = {"span": [each.span for each in windows], "bandwidth": widths}
        for kind, values in found.items():
            single = term.by_factor is None or values[0] is None
            levels = (
                () if term.by_factor is None else estimation.data.factors[term.by_factor].levels
            )
            found[kind] = values[0] if single else dict(zip(levels, values, strict=True))
        df = sum(smoother.traces[smoother.layout.owned[j]].sum() for j in curves)
        return {**found, "df": float(df) - (not smoother.layout.is_centred)}

    def section(self, name: str, deriv: Any, linked: bool) -> Section:
        """Return a term as a function of its own predictors."""
        estimation, term, wanted = self.estimation, self._find(name).term, self.deriv(name, deriv)
        own, fit, label = self._data(name, multiplier=False), estimation.fit, term.name
        order, axis = wanted.order, term.numeric.index(wanted.axis)
        if term.by_number is not None and not order:
            wanted = Deriv(1, term.by_number, term.name)
            label = f"Coefficient of {estimation.data.numeric[term.by_number].name}"

        def embedded(at: Points) -> Points:
            points = self._embedded(own, at)
            if term.by_number is not None:
                points.x[:, term.by_number] = 1.0
            return points

        def observations() -> Observations:
            if term.by_number is not None:
                return Observations(None)
            rows = working_residuals(fit)
            values = fit.predict(None, wanted) + rows.values
            return rows._replace(values=values, about_curve=False, singly=fit.is_linear)

        points, rows = self._shown(name, own), estimation.order.rows
        return Section(
            estimation,
            own.but(response=label),
            points if rows is None else points[rows],
            wanted,
            order=order,
            axis=axis,
            scale=lambda query, deriv: Affine(),
            grid=partial(self._grid, name),
            observations=observations,
            embed=embedded,
            linked=linked,
            knot_gap=self.knot_gap,
            turn=self._turn(name),
            spread=self._spread(name),
        )


def additive_view(
    estimation: AdditiveEstimation,
    particulars: notes.Particulars,
    terms: pd.DataFrame,
    alpha: float,
) -> AdditiveView:
    """Return what the summary shows, with intervals at level 1 - `alpha`."""
    data, effects = estimation.data, estimation.effects
    smooths = estimation.terms.specification.smooths
    columns = [effects.params, effects.bse, effects.tvalues, effects.pvalues, effects.limits(alpha)]
    absorbed = [(f"Absorbed, {each.name}", f"{len(each.levels)} levels") for each in data.absorbed]
    return AdditiveView(
        title=estimation.specification.title,
        data=data,
        settings=[
            ("Dep. Variable", data.response),
            ("Model", estimation.specification.name),
            *particulars.settings,
            *absorbed,
            *row_counts(estimation),
        ],
        statistics=[*particulars.statistics, *criteria(estimation)],
        names=estimation.specification.param_names,
        effects=np.column_stack(columns),
        student=bool((effects.df < np.inf).any()),
        scale=particulars.scale,
        terms=[
            [
                f"{name}{_by_text(smooth, data)}",
                _window_text(row),
                fixed(row["df"], 2),
                fixed(row["chi2"]),
                fixed(row["chi2_df"], 2),
                fixed(row["pvalue"]),
            ]
            for smooth, (name, row) in zip(smooths, terms.iterrows(), strict=True)
        ],
        notes=notes.additive_notes(estimation, particulars, len(terms) > 0),
    )


def _by_text(smooth: Smooth, data: Dataset) -> str:
    term = smooth.term
    if not term.name.endswith(")") or not term.has_by:
        return ""
    if term.by_factor is not None:
        return f" by {data.factors[term.by_factor].name}"
    return f" times {data.numeric[term.by_number or 0].name}"


def _window_text(row: pd.Series) -> str:
    kind = "span" if isinstance(row["span"], dict) or pd.notna(row["span"]) else "bandwidth"
    values = row[kind]
    values = list(values.values()) if isinstance(values, dict) else [values]
    texts = [
        f"{x:.3g}" if isinstance(x, float) else str(x)
        for each in values
        for x in np.ravel(each).tolist()
    ]
    return f"{kind} {', '.join(texts[:4])}{', ...' * (len(texts) > 4)}"
