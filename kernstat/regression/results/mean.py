"""The results of a model of the mean."""

from __future__ import annotations

from typing import Any

from kernstat.common.lazy import cached_property
from kernstat.regression.results.results import RegressionResults


class LocalResults(RegressionResults):
    """The results of a model of the mean: those of any regression, and the members of a GLM.

    Least squares counts as the Gaussian family.
    """

    @property
    def family(self) -> Any:
        """The statsmodels family."""
        return self._estimation.loss.family

    @property
    def deviance(self) -> float:
        """The deviance."""
        return self._fit.criteria.loss

    @property
    def null_deviance(self) -> float:
        """The deviance of a constant, with the offset."""
        return self._estimation.null_loss

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self._fit.pearson

    @property
    def dispersion(self) -> float:
        """`pearson_chi2` over δ1; well above 1 for overdispersed counts."""
        return self._fit.dispersion

    @cached_property
    def resid_deviance(self) -> Any:
        """The deviance residuals."""
        return self._estimation.by_row(self._estimation.loss.deviance_residuals(self._fit))


class LocalGLMResults(LocalResults):
    """The results of a `LocalGLM`, which are those of `LocalResults`."""


class AdditiveResults(LocalResults):
    """The results of an `AdditiveModel`, which are those of `LocalResults`."""
