"""Smooth quantile regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernstat import data as data_layer
from kernstat import tuning
from kernstat.common.validation import reject_unknown
from kernstat.data import Dataset
from kernstat.data.formula.syntax import ADDITIVE, has_terms
from kernstat.density.sample import rounding_step
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel
from kernstat.regression.additive import AdditiveModel
from kernstat.regression.local_polynomial import LocalPolynomial
from kernstat.regression.quantile_estimation import QuantileSpecification, QuantileTerms
from kernstat.regression.results.quantile import QuantileCurves, QuantileResults


class LocalQuantile(AdditiveModel):
    """Conditional quantiles, from local polynomials under the check loss.

    ``ks.quantreg("y ~ x", data)`` builds it from a formula: one joint smooth of up to 3 numeric
    predictors, as in `LocalPolynomial`, or a sum such as ``"y ~ lo(x) + z"``, as in
    `AdditiveModel`.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like or DataFrame
        The predictors of one joint smooth.
    linear : array_like or DataFrame, optional
        Linear terms, with no constant.
    **options
        The keywords of `LocalPolynomial`, but for `robust_iter` and `exact`. Weights multiply each
        row's loss.
    """

    _title = "Quantile"
    _keywords = tuple(name for name in AdditiveModel._keywords if name != "family")
    _data_keywords = LocalPolynomial._data_keywords
    specification: QuantileSpecification

    def __init__(self, endog: Any, exog: Any, linear: Any = None, **options: Any) -> None:
        reading, options = self._split(options)
        self._setup(data_layer.from_arrays(endog, exog, linear=linear, **reading), options)

    @classmethod
    def _on_partitions(cls, build: Any, frame: Any, options: dict[str, Any]) -> Any:
        unsupported("Quantile regression")

    @classmethod
    def _kind_of(cls, formula: str) -> bool | str:
        return ADDITIVE if has_terms(formula) else False

    def _setup(self, data: Dataset, options: dict[str, Any]) -> None:
        if data.absorbed:
            raise ValueError(
                "Effects cannot be absorbed from a quantile. Write the factor as C(g), which needs "
                "many rows at each level."
            )
        super()._setup(data, options)
        parts = vars(self.specification)
        self.specification = QuantileSpecification(**parts, step=rounding_step(self.endog))

    def fit(  # type: ignore[override]
        self,
        q: Any = 0.5,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        bias_correction: bool = True,
        **others: Any,
    ) -> Any:
        """Select the smoothness of each quantile where it is not given, and return the results.

        Parameters
        ----------
        q : float or sequence of float, default 0.5
            The quantile, or several, between 0 and 1.
        cov_type, cov_kwds, bias_correction
            As in `LocalPolynomial.fit`. Each allows for a spread that changes with the predictors.

        Returns
        -------
        QuantileResults, or QuantileCurves for a sequence
        """
        reject_unknown(others, ("q", "cov_type", "cov_kwds", "bias_correction"), "keyword of fit()")
        levels = self._levels(q)
        errors = self._error_model(cov_type, cov_kwds, bias_correction)
        terms = QuantileTerms(self.specification)
        fits = []
        for each in levels:
            least = tuning.ROWS_BEYOND / (self.data.nobs * min(each, 1 - each))
            build = partial(QuantileResults.of, self)
            fits.append(self._settled(terms.at(each), errors, build, least))
        return QuantileCurves(fits) if np.ndim(q) else fits[0]

    def _levels(self, q: Any) -> list[float]:
        """Return the quantiles in rising order, if the rows can show each."""
        levels, n = np.atleast_1d(q), self.data.nobs
        if levels.dtype.kind not in "fiu" or levels.ndim > 1 or not levels.size:
            raise TypeError(f"q must be a number between 0 and 1, or a list of them, not {q!r}.")
        needed = tuning.ROWS_BEYOND + len(self.data.linear_names) / 2
        for each in levels.tolist():
            if not 0 < each < 1:
                hint = f" For a percentile, write {each / 100:g}." if 1 < each < 100 else ""
                raise ValueError(f"q must be between 0 and 1, not {each:g}.{hint}")
            if (beyond := n * min(each, 1 - each)) < needed - 1e-9:
                raise ValueError(
                    f"q={each:g} has too few rows beyond it: about {beyond:.2g} of {n}, where it "
                    f"needs {needed:g}. Take a q nearer 0.5, or add rows."
                )
        return sorted(set(levels.tolist()))

    def _errors(self, errors: ErrorModel, scale: Any = None) -> ErrorModel:
        # The working weights are precisions, unless the user's own multiply them.
        if self.data.weights is None:
            return replace(errors, scale=1.0)
        return replace(errors, sampled=True)
