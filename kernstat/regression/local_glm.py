"""Local likelihood for binary, count and positive responses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from kernstat.common.validation import reject_unknown
from kernstat.data import Dataset
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response, as_family
from kernstat.regression.local_polynomial import LocalPolynomial
from kernstat.regression.losses.likelihood import LikelihoodFit
from kernstat.regression.results.glm import LocalGLMResults
from kernstat.regression.specification import Loss, Options


class LocalGLM(LocalPolynomial):
    """A generalised linear model fitted in each window, by local likelihood.

    ``ks.local_glm(formula, data, family=...)`` builds it from a formula.

    Parameters
    ----------
    endog : array_like
        The response. For the binomial family, 0 or 1, or a proportion with the number of trials
        as `weights`.
    exog : array_like or DataFrame
        The predictors.
    family : statsmodels family or str, default Gaussian
        Such as ``sm.families.Poisson()``, with any link, or "binomial", "poisson" or "gaussian"
        with the default link, or "gamma" with the log link.
    offset, exposure : array_like or str, optional
        Added to the linear predictor, `exposure` as its logarithm.
    **options
        The keywords of `LocalPolynomial`, except `robust_iter`.
    """

    _title, _results = "Local Likelihood", LocalGLMResults
    _data_keywords = (*LocalPolynomial._data_keywords, "offset", "exposure")
    _keywords = (*(name for name in LocalPolynomial._keywords if name != "robust_iter"), "family")

    _positional = ("endog", "exog", "family")

    def __init__(self, endog: Any, exog: Any, family: Any = None, **options: Any) -> None:
        super().__init__(endog, exog, family=family, **options)

    @classmethod
    def _split(cls, keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        reading, options = super()._split(keywords)
        options["family"] = as_family(options.get("family", "gaussian"))
        if reading.get("exposure") is not None and not Response(options["family"]).is_log:
            raise ValueError("exposure needs the log link. With another link, give an offset.")
        return reading, options

    def _setup(self, data: Dataset, options: dict[str, Any]) -> None:
        super()._setup(data, options)
        Response(self.family).check(self.endog, self.endog_names)

    @property
    def family(self) -> Any:
        """The statsmodels family."""
        return self._given["family"]

    def fit(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        bias_correction: bool = True,
        scale: float | str | None = None,
        **others: Any,
    ) -> LocalGLMResults:
        """Select the smoothness where it is not given, and return the results.

        Parameters
        ----------
        cov_type, cov_kwds, bias_correction
            As in `LocalPolynomial.fit`. "local" lets the dispersion vary smoothly, and for
            counts keeps it at 1 or more. "nonrobust" holds it constant, as statsmodels does.
        scale : float or "X2", optional
            A known dispersion, or "X2" to estimate it from the Pearson residuals. By default,
            under "nonrobust" or for a 0/1 response, the binomial's and Poisson's is 1.

        Returns
        -------
        LocalGLMResults
        """
        reject_unknown(
            others, ("cov_type", "cov_kwds", "bias_correction", "scale"), "keyword of fit()"
        )
        return self._fit(cov_type, cov_kwds, bias_correction, scale=scale)

    def _errors(self, errors: ErrorModel, scale: Any = None) -> ErrorModel:
        if isinstance(scale, str) and scale.upper() == "X2":
            return errors
        if scale is not None:
            if not (isinstance(scale, Real) and 0 < float(scale) < np.inf):
                raise ValueError(f"scale must be a positive number or 'X2', not {scale!r}.")
            return replace(errors, scale=float(scale))
        response, y = Response(self.family), self.endog
        if not response.known_scale or errors.sampled:
            return errors
        known = response.is_binary(y) or errors.cov_type == "nonrobust"
        return replace(errors, scale=1.0 if known else None, least_scale=1.0)

    def _loss(self, options: Options) -> Loss:
        return partial(LikelihoodFit, response=Response(self.family), exact=options.exact)
