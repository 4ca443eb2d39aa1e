"""Marginal effects, under statsmodels' names."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.validation import choice, reject_unknown
from kernstat.data import Dataset
from kernstat.inference.effects import Effects
from kernstat.inference.family import Response
from kernstat.inference.margins import margins
from kernstat.regression.estimation import Estimation
from kernstat.regression.results.summary import table_of_effects
from kernstat.regression.specification import contrast_names
from kernstat.report import wording
from kernstat.report.tables import Summary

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
