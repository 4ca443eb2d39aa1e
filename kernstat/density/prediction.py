"""A density at some points, with its intervals."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.density.base import DensityEstimate
from kernstat.inference.pointwise import t_quantile
from kernstat.regression.results.query import Query


class DensityPrediction:
    """A density at some points, as ``get_prediction`` returns it.

    As in statsmodels, the attributes are arrays and `summary_frame` is labelled.
    """

    def __init__(self, query: Query, fit: DensityEstimate, centre: DensityEstimate) -> None:
        self._query, self._fit, self._centre = query, fit, centre

    @property
    def predicted_mean(self) -> Array:
        """The density."""
        return self._query.expand(self._fit.value)

    @property
    def var_pred_mean(self) -> Array:
        """Its variance."""
        return self._query.expand(self._fit.variance)

    @property
    def se_mean(self) -> Array:
        """Its standard error."""
        return np.sqrt(self.var_pred_mean)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return pointwise intervals.

        They are score intervals, as for a count: never negative, and longer above than below.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        ndarray
            The lower and upper limits, as two columns.
        """
        return np.column_stack([self._query.expand(limit) for limit in self._limits(alpha)])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates and intervals as a table.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            `mean` (the density), `mean_se`, `mean_ci_lower` and `mean_ci_upper`; then `corrected`
            and `corrected_se`, the estimate on which the intervals are built.
        """
        lower, upper = self._limits(alpha)
        return self._query.frame(
            {
                "mean": self._fit.value,
                "mean_se": np.sqrt(self._fit.variance),
                "mean_ci_lower": lower,
                "mean_ci_upper": upper,
                "corrected": self._centre.value,
                "corrected_se": np.sqrt(self._centre.variance),
            }
        )

    def _limits(self, alpha: float) -> tuple[Array, Array]:
        return self._centre.limits(float(t_quantile(np.inf, alpha)))
