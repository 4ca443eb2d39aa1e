"""Estimates with a covariance matrix, under statsmodels' names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

from kernstat.arrays import Array
from kernstat.inference.effects import Effects


class ParameterResults(ABC):
    """Results with `params`, whether or not they have a curve."""

    @property
    @abstractmethod
    def _effects(self) -> Effects:
        """The estimates."""

    @property
    @abstractmethod
    def _labels(self) -> list[str] | None:
        """Their names, or None where arrays came in and so go out."""

    @property
    def params(self) -> Any:
        """The estimates."""
        return self._series(self._effects.params)

    @property
    def bse(self) -> Any:
        """The standard errors of `params`."""
        return self._series(self._effects.bse)

    @property
    def tvalues(self) -> Any:
        """`params` over `bse`."""
        return self._series(self._effects.tvalues)

    @property
    def pvalues(self) -> Any:
        """The two-sided p-values of `tvalues`."""
        return self._series(self._effects.pvalues)

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return confidence intervals for `params`.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame or ndarray
            The lower and upper limits, in columns 0 and 1.
        """
        return self._table(self._effects.limits(alpha), None)

    def cov_params(self) -> Any:
        """Return the covariance matrix of `params`."""
        return self._table(self._effects.cov.copy(), self._labels)

    def _table(self, values: Array, columns: list[str] | None) -> Any:
        return values if self._labels is None else pd.DataFrame(values, self._labels, columns)

    def _series(self, values: Array) -> Any:
        return values.copy() if self._labels is None else pd.Series(values, self._labels, copy=True)
