"""Marginal effects, and predictions that are averaged over the data's other variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array, Points
from kernstat.common.validation import choice, reject_unknown, unknown
from kernstat.data import Dataset
from kernstat.data.query import Query
from kernstat.data.setting import named_levels
from kernstat.data.values.columns import Table, column_keys
from kernstat.inference.covariance import Spread
from kernstat.inference.effects import Effects
from kernstat.inference.family import Response
from kernstat.inference.margins import AveragePrediction, Scenario, margins
from kernstat.inference.pointwise import Pointwise
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.prediction import Prediction
from kernstat.regression.results.section import Section
from kernstat.regression.results.summary import table_of_effects
from kernstat.regression.specification import contrast_names
from kernstat.report import wording
from kernstat.report.tables import Summary
from kernstat.smoothers.base import VALUE

# The last is spelt as statsmodels spells it.
_INSTEAD = {
    "atexog": "For chosen values, use get_prediction with deriv or others.",
    "dummy": "A factor always gets the change from its reference level; write C(x) to make one.",
    "count": "For a step of one, compare predictions made with others='average'.",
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

    def __init__(self, effects: Effects, data: Dataset, at: str, cov_type: str) -> None:
        self._effects, self._data, self._at, self._cov_type = effects, data, at, cov_type
        self._names = [v.name for v in data.numeric] + [*contrast_names(data), *data.linear_names]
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
            the p-values are Student's, as `summary` then shows.
        """
        columns = [self.margeff, self.margeff_se, self.tvalues, self.pvalues, self.conf_int(alpha)]
        heads = ["dy/dx", "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
        return pd.DataFrame(np.column_stack(columns), self._names, heads)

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
        return Summary(
            "Marginal Effects",
            [("Dep. Variable", data.response), ("Method", "dydx"), ("At", self._at)],
            [("No. Observations", data.nobs), ("Covariance Type", self._cov_type)],
            [table_of_effects(title, data, self._names, self._effects, alpha, "dy/dx")],
            [note] if left_out else [],
        )

    def __repr__(self) -> str:
        return f"<Margins of {', '.join(self._names)}, at={self._at!r}>"


def check_options(at: Any, method: Any, options: dict[str, Any]) -> None:
    """Refuse what statsmodels' ``get_margeff`` takes and this one does not."""
    choice("at", at, ("overall", "mean"))
    choice("method", method, ("dydx",))
    for name in options:
        if name in _INSTEAD:
            raise TypeError(f"get_margeff does not take {name}. {_INSTEAD[name]}")
    reject_unknown(options, ("at", "method"))


def marginal_effects(estimation: Estimation, response: Response | None, at: str) -> Effects:
    """Return the effects, through the link of any `response`."""
    data, dummies = estimation.data, []
    for name, columns in data.linear_terms.items():
        # A number's column is named as its term, and other contrasts are not indicators.
        if columns and data.linear_names[columns[0]] != name:
            z = np.column_stack([data.points.columns.column(j) for j in columns])
            if not (z * (1 - z)).any() and z.sum(axis=1).max() <= 1:
                dummies.append(columns)
    return margins(estimation.inference, response, at == "mean", dummies)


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
) -> Any:
    """Return what `get_prediction` does under `others`, or without `intervals`, `predict`."""
    estimation, averaged = section.estimation, choice("others", others, ("mean", "average"))
    if section.asked != 0 or weights is not None:
        raise ValueError(
            "others takes neither deriv nor weights. For average slopes, use get_margeff()."
        )
    curved = estimation.loss.link if averaged == "average" and which == "mean" else None
    query, values, spreads = _average_predictions(estimation, exog, offsets, curved, intervals)
    scale = section.scale(query, which)
    if intervals:
        return Prediction(estimation, query, VALUE, scale, 1.0, spreads)
    query.warn_if_sparse(estimation.fit.base, values)
    return query.series(scale.value(values))


def _average_predictions(
    estimation: Estimation,
    exog: Any,
    offsets: dict[str, Any],
    response: Response | None,
    intervals: bool,
) -> tuple[Query, Array, Pointwise | None]:
    """Return the rows of `exog`, their averages on the link scale, and if wanted their spreads.

    With a `response`, the averages are taken on its scale.
    """
    data, table = estimation.data, _as_table(exog)
    shares = np.ones(len(data.points)) * estimation.order.copies
    if data.sampled and data.weights is not None:
        shares *= data.weights
    shares /= shares.sum()
    # In the fit's order, the sample does not depend on the caller's.
    ranked = estimation.order.sort(np.arange(len(shares)))
    some = ranked[np.linspace(0, len(ranked) - 1, _PROBES).astype(int)]
    valid, probes, values, shifts, spreads = [], [], [], [], []
    for points, offset in _scenarios(data, table, offsets):
        valid.append(len(points) == len(shares))
        if valid[-1]:
            # Under a link, the mean over the subjects is not that of one without effects.
            points = points if response else named_levels(data, points, table.keys)
            mean = AveragePrediction(Scenario(estimation.fit, points), shares, offset, response)
            probes.append(points[some])
            values.append(mean.value)
            shifts.append(mean.offset)
            spreads.append(mean.spreads(estimation.inference) if intervals else [])
    numbered = table.index is None and data.formula is not None
    query = Query(
        Points.joined([data.points[:0], *(each[_PROBES // 2 :][:1] for each in probes)]),
        np.array(valid, dtype=bool),
        pd.RangeIndex(len(valid)) if numbered else table.index,
        np.array(shifts),
        probes=probes,
    )
    if not intervals:
        return query, np.array(values), None
    both: Array = np.array(spreads).reshape(-1, 2, len(Spread._fields)).transpose(1, 2, 0)
    return query, np.array(values), Pointwise(*(Spread(*each) for each in both))


def _as_table(exog: Any) -> Table:
    if isinstance(exog, pd.Series) and exog.name is not None:
        exog = exog.to_frame()
    if isinstance(exog, Mapping):
        sized = pd.api.types.is_list_like
        count = max(map(len, filter(sized, exog.values())), default=1)
        exog = {key: value if sized(value) else [value] * count for key, value in exog.items()}
    if column_keys(exog) is None:
        raise TypeError("With others, exog must name what it sets: give a DataFrame or a dict.")
    return Table(exog)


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
