"""A fitted density at some points, with its intervals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.data import Dataset
from kernstat.data.query import Query
from kernstat.density.base import DensityEstimate, Estimator
from kernstat.density.dependence import Chain
from kernstat.density.specification import DensitySpecification
from kernstat.inference.pointwise import t_quantile


@dataclass(frozen=True, eq=False)
class Level:
    """The density of one level of the factor, or of all the rows.

    Attributes
    ----------
    data, specification, density, bias_correction
        The fit.
    name : str
        Such as "sex = F", or empty without a factor.
    x : ndarray
        Its rows, or evenly spaced quantiles of them, for tables and plots.
    nobs, effective_rows : float
        The number of its rows, and of rows of equal weight that they are worth.
    first : ndarray
        Its first rows, in their order.
    """

    data: Dataset
    specification: DensitySpecification
    density: Estimator
    bias_correction: bool
    name: str
    x: Array
    nobs: float
    effective_rows: float
    first: Array

    @cached_property
    def centre(self) -> Estimator:
        """The density on which intervals are built."""
        return self.density.undersmoothed() if self.bias_correction else self.density

    @cached_property
    def inflation(self) -> list[tuple[Array, Array]]:
        """If the rows are dependent, the `Chain.factors` of the density and of its `centre`."""
        copies = max(traits.copies for traits in self.density.traits)
        chain = Chain.find(self.first, self.specification.dimension, copies)
        both = (self.density, self.centre) if chain else ()
        return [chain.factors(each, self.effective_rows) for each in both if chain]

    @property
    def is_local(self) -> bool:
        """Whether the bandwidth varies, as the default's does unless it is conditional."""
        own = self.specification
        return own.selector == "auto" and own.dimension == len(self.data.numeric)

    def estimates(self, at: Array) -> Array:
        """Return the `DensityEstimate`, and then that of the intervals' centre."""
        fit = np.array(self.density.estimate(at))
        centre = np.array(self.centre.estimate(at) if self.bias_correction else fit)
        for estimate, factors in zip((fit, centre), self.inflation, strict=False):
            estimate[1:3] *= np.interp(self.specification.wrapped(at)[:, 0], *factors)
        # Where the narrower window holds none of the given values, the fit's own must do.
        return np.array([fit, np.where(np.isnan(centre[0]), fit, centre)])

    def pointwise(self, at: Array, alpha: float) -> pd.DataFrame:
        """Return the `summary_frame` at some points."""
        return DensityPrediction(Query(None), self.estimates(at)).summary_frame(alpha)

    def label(self, names: list[str] | None = None) -> str:
        """Return a name such as "f(y | x)", of some variables or of all."""
        every = [each.name for each in self.data.numeric] + [f.name for f in self.data.factors]
        count = self.specification.dimension
        sides = (names or every[:count], every[count:])
        return f"f({' | '.join(', '.join(side) for side in sides if side)})"


class DensityPrediction:
    """A density at some points, as ``get_prediction`` returns it.

    As in statsmodels, the attributes are arrays and `summary_frame` is labelled.
    """

    def __init__(self, query: Query, estimates: Array) -> None:
        self._query, (self._fit, self._centre) = query, map(DensityEstimate._make, estimates)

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
