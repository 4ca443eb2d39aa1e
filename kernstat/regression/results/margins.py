"""Marginal effects, and predictions that are averaged over the data's other variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.validation import choice, reject_unknown, unknown
from kernstat.data import Dataset
from kernstat.data.query import Query
from kernstat.data.setting import Setting, completed, named_levels
from kernstat.data.values.columns import Table, column_keys
from kernstat.inference.covariance import Spread
from kernstat.inference.effects import Effects
from kernstat.inference.family import Response
from kernstat.inference.margins import AveragePrediction, Scenario, average_spreads, margins
from kernstat.inference.pointwise import Pointwise
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.scales import Ratio, Scale
from kernstat.regression.results.prediction import Prediction, comparison
from kernstat.regression.results.section import Section
from kernstat.regression.results.summary import table_of_effects
from kernstat.regression.specification import contrast_names
from kernstat.report import wording
from kernstat.report.tables import Summary
from kernstat.smoothers.base import VALUE

# The last is spelt as statsmodels spells it.
_INSTEAD = {
    "atexog": "For chosen values, give at a dict of variables.",
    "dummy": "A factor always gets the change from its reference level; write C(x) to make one.",
    "count": "For a step of one, use get_prediction with versus and others='average'.",
}


class Margins:
    """Slopes and contrasts on the scale of the response, as ``get_margeff`` returns them.

    As in statsmodels, the attributes are arrays and `summary_frame` is labelled.

    Attributes
    ----------
    margeff, margeff_se, margeff_cov : ndarray
        The effects, their standard errors and their covariance matrix.
    tvalues : ndarray
        The effects over their standard errors.
    pvalues : ndarray
        Their two-sided p-values.
    """

    def __init__(self, effects: Effects, data: Dataset, at: Any, cov_type: str) -> None:
        names = [v.name for v in data.numeric] + [*contrast_names(data), *data.linear_names]
        # A variable that is both a `by` and a linear term has one effect, in two parts.
        labels, unique = pd.Index(names).factorize()
        starts = np.arange(len(effects.params) // len(names)) * len(unique)
        effects, self._names = effects.summed(np.add.outer(starts, labels).ravel()), list(unique)
        self._effects, self._data, self._at, self._cov_type = effects, data, at, cov_type
        self.margeff, self.margeff_cov = effects.params.copy(), effects.cov.copy()
        self.margeff_se, self.tvalues, self.pvalues = effects.bse, effects.tvalues, effects.pvalues

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return confidence intervals.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        ndarray
            The lower and upper limits, as two columns.
        """
        return self._effects.limits(alpha)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects as a table.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            A row for each effect, with statsmodels' columns. Those keep the name `z` even where
            the p-values are Student's, as `summary` then shows. At several settings, their values
            are the outer levels of the index.
        """
        columns = [self.margeff, self.margeff_se, self.tvalues, self.pvalues, self.conf_int(alpha)]
        heads = ["dy/dx", "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
        index: Any = self._names
        if len(self.margeff) > len(index):
            keys = [(*setting, name) for setting in self._at for name in index]
            index = pd.MultiIndex.from_tuples(keys, names=[*self._at.names, None])
        return pd.DataFrame(np.column_stack(columns), index, heads)

    @property
    def _settings(self) -> list[str]:
        if isinstance(self._at, str):
            return [self._at]
        return [str(Setting(dict(zip(self._at.names, each, strict=True)))) for each in self._at]

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the effects.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        Summary
            It prints as text, and has ``as_text``, ``as_html``, ``as_latex`` and ``as_csv``.
        """
        data, left_out = self._data, self._effects.left_out
        title = "Slopes, and changes from the reference level"
        note = f"Some effects leave out {wording.counted(left_out, 'row')} far from the others."
        settings, tables = self._settings, []
        for setting, own in zip(
            settings, np.split(np.arange(len(self.margeff)), len(settings)), strict=True
        ):
            head = title if isinstance(self._at, str) else f"{title}, at {setting}"
            tables.append(
                table_of_effects(head, data, self._names, self._effects.take(own), alpha, "dy/dx")
            )
        at = self._at if isinstance(self._at, str) else "given values"
        return Summary(
            "Marginal Effects",
            [("Dep. Variable", data.response), ("Method", "dydx"), ("At", at)],
            [("No. Observations", data.nobs), ("Covariance Type", self._cov_type)],
            tables,
            [note] if left_out else [],
        )

    def __repr__(self) -> str:
        return f"<Margins of {', '.join(self._names)}, at={'; '.join(self._settings)!r}>"


def check_options(at: Any, method: Any, options: dict[str, Any]) -> None:
    """Refuse what statsmodels' ``get_margeff`` takes and this one does not."""
    if not isinstance(at, Mapping):
        choice("at", at, ("overall", "mean"))
    choice("method", method, ("dydx",))
    for name in options:
        if name in _INSTEAD:
            raise TypeError(f"get_margeff does not take {name}. {_INSTEAD[name]}")
    reject_unknown(options, ("at", "method"))


def marginal_effects(estimation: Estimation, at: Any) -> tuple[Effects, Any]:
    """Return the effects through any link, and `at` as a word or an index of its settings."""
    data, dummies = estimation.data, []
    for name, columns in data.linear_terms.items():
        # A number's column is named as its term, and other contrasts are not indicators.
        if columns and data.linear_names[columns[0]] != name:
            z = np.column_stack([data.points.columns.column(j) for j in columns])
            if not (z * (1 - z)).any() and z.sum(axis=1).max() <= 1:
                dummies.append(columns)
    where = at
    if isinstance(at, Mapping):
        for name in at.keys() - data.columns().keys():
            raise ValueError(unknown("variable in at:", name, data.columns()))
        values = [list(each) if pd.api.types.is_list_like(each) else [each] for each in at.values()]
        if not (values and all(values)):
            raise ValueError("at needs at least one variable, and a value for each.")
        at, order, where = pd.MultiIndex.from_product(values, names=list(at)), estimation.order, []
        for points, offset in _scenarios(data, Table(at.to_frame(index=False)), {}):
            if len(points) < len(data.points):
                raise ValueError("A value in at leaves a term of the model without a value.")
            rows = order.sort(np.arange(len(points)))
            where.append((points[rows], np.broadcast_to(offset, len(points))[rows]))
    effects = margins(estimation.inference, estimation.loss.link, where, dummies)
    effects = estimation.allowing_for_bias(effects, count := 1 if isinstance(at, str) else len(at))
    # Where the absorbed effects hold a smooth's line, nothing tells its slope.
    lost = np.ones((count, len(effects.params) // count))
    lost[:, [axis for term in estimation.without_lines for axis in term.numeric]] = np.nan
    return effects._replace(
        params=effects.params * lost.ravel(), cov=effects.cov * lost.ravel()
    ), at


# So many of a scenario's points tell whether most of them are extrapolated.
_PROBES = 101


def with_others(
    section: Section,
    exog: Any,
    others: str,
    which: str,
    offsets: dict[str, Any],
    intervals: bool,
    weights: Any = None,
    versus: Any = None,
    compare: str = "link",
) -> Any:
    """Return what `get_prediction` does under `others`, or without `intervals`, `predict`."""
    estimation, averaged = section.estimation, choice("others", others, ("mean", "average"))
    if section.asked != 0 or weights is not None:
        raise ValueError(
            "others takes neither deriv nor weights. For average slopes, use get_margeff()."
        )
    curved = estimation.loss.link if averaged == "average" and which == "mean" else None
    tables = [_as_table(exog := _named(exog))]
    if versus is not None:
        tables.append(_as_table(completed(estimation.data, _named(versus), exog)))
        if tables[1].nrows not in (1, tables[0].nrows):
            raise ValueError(f"versus must have one row, or as many as exog ({tables[0].nrows}).")
    query, values, spreads = _average_predictions(
        estimation, tables, offsets, curved, compare if intervals else None
    )
    scale = Ratio() if compare == "ratio" else section.scale(query, which)
    scale = Scale() if versus is not None and compare != "ratio" else scale
    if intervals:
        return Prediction(estimation, query, VALUE, scale, 1.0, spreads)
    query.warn_if_sparse(estimation.fit.base, values)
    return query.series(scale.value(values))


def _average_predictions(
    estimation: Estimation,
    tables: list[Table],
    offsets: dict[str, Any],
    response: Response | None,
    compare: str | None,
) -> tuple[Query, Array, Pointwise | None]:
    """Return the rows of a table, their averages on the link scale, and their spreads.

    With a `response`, the averages are taken on its scale. The spreads are of the comparison with
    any second table; none are wanted if there is no way to `compare`.
    """
    data, fit, table = estimation.data, estimation.fit, tables[0]
    shares = np.ones(len(data.points)) * estimation.order.copies
    if data.sampled and data.weights is not None:
        shares *= data.weights
    shares /= shares.sum()
    # In the fit's order, the sample does not depend on the caller's.
    ranked = estimation.order.sort(np.arange(len(shares)))
    some = ranked[np.linspace(0, len(ranked) - 1, _PROBES).astype(int)]

    def averages(table: Table) -> Iterator[AveragePrediction | None]:
        for points, offset in _scenarios(data, table, offsets):
            # Under a link, the mean over the subjects is not that of one without effects.
            points = points if response else named_levels(data, points, table.keys)
            whole = len(points) == len(shares)
            yield (
                AveragePrediction(Scenario(fit, points), shares, offset, response)
                if whole
                else None
            )

    valid, probes, values, shifts, spreads = [], [], [], [], []
    others = (cycle(averages(each)) if each.nrows == 1 else averages(each) for each in tables[1:])
    for row in zip(averages(table), *others, strict=False):
        valid.append(all(row))
        if len(sides := [side for side in row if side]) == len(row):
            probes.append(sides[0].scenario.points[some])
            values.append(sides[0].value)
            shifts.append(sides[0].offset)
            if compare:
                own = np.array([side.offset for side in sides])
                transform = comparison(estimation.loss, compare, own) if sides[1:] else None
                spreads.append(average_spreads(estimation.inference, sides, transform))
    numbered = table.index is None and data.formula is not None
    query = Query(
        Points.joined([data.points[:0], *(each[_PROBES // 2 :][:1] for each in probes)]),
        np.array(valid, dtype=bool),
        pd.RangeIndex(len(valid)) if numbered else table.index,
        np.array(shifts),
        probes=probes,
    )
    if not compare:
        return query, np.array(values), None
    both: Array = np.array(spreads).reshape(-1, 2, len(Spread._fields)).transpose(1, 2, 0)
    return query, np.array(values), Pointwise(*(Spread(*each) for each in both))


def _named(exog: Any) -> Any:
    return exog.to_frame() if isinstance(exog, pd.Series) and exog.name is not None else exog


def _as_table(exog: Any) -> Table:
    if isinstance(exog, Mapping):
        sized = pd.api.types.is_list_like
        count = max(map(len, filter(sized, exog.values())), default=1)
        exog = {key: value if sized(value) else [value] * count for key, value in exog.items()}
    if column_keys(exog) is None:
        raise TypeError(
            "With others, exog and versus must name what they set: give a DataFrame or a dict."
        )
    table = Table(exog)
    # Its length is known once a column has been read.
    for key in list(table.keys)[:1]:
        table.read(key)
    return table


def _scenarios(
    data: Dataset, table: Table, offsets: dict[str, Any]
) -> Iterator[tuple[Points, Array | float]]:
    """Yield the data's complete points and their offsets, with each row of `table` set in turn."""
    own, count = data.columns(), len(data.points)
    offsets = {name: value for name, value in offsets.items() if value is not None}
    first = {name: column[:1] for name, column in own.items()}
    # Where the model's offset is also a predictor, `encode` finds that part of it by itself.
    found = None if data.encode(first).offset is None else data.encode_own({}).offset
    given = {name: table.read(name) for name in table.names() if name in own}
    named = [value for value in offsets.values() if isinstance(value, str)]
    extra = {name: table.read(name) for name in table.keys if name not in [*own, *named]}
    for name in extra:
        probe = data.encode(first | {name: [np.pi]}).offset
        if probe is None or (found is not None and probe[0] == found[0]):
            raise ValueError(
                f"With others, exog holds only variables to set. {unknown('variable', name, own)}"
            )
    if not given:
        raise ValueError(f"With others, exog must set at least one of {', '.join(own)}.")
    options = {
        name: table.option(
            value if isinstance(value, str) or np.ndim(value) else [value] * (table.nrows or 0),
            name,
        )
        for name, value in offsets.items()
    }
    for row in range(table.nrows or 0):
        rows = np.full(count, row)
        new: Any = data.encode_own(
            {name: column[rows] for name, column in (given | extra).items()},
            **{name: column[rows] for name, column in options.items()},
        )
        offset: Any = new.offset if options or extra or found is not None else data.offset
        if found is not None and not (options or extra) and new.valid.all():
            offset = offset + data.offset - found
        yield new.at, 0.0 if offset is None else offset
