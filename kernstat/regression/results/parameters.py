"""Estimates with a covariance matrix, under statsmodels' names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from kernstat.common.arrays import Array
from kernstat.data.formula.syntax import read_constraints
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

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> Any:
        """Test linear restrictions on `params`, each by itself.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As in statsmodels: text such as ``"x = z, w = 1"``, a matrix R for R params = 0, or a
            pair (R, q).
        use_t : bool, optional
            Student's distribution, or the normal. By default, that of `pvalues`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from statsmodels.stats.contrast import ContrastResults

        sides, values = self._combined(r_matrix)
        t = sides._replace(params=sides.params - values).tvalues
        df = np.minimum(sides.df, 1e15)
        common = {"effect": sides.params, "sd": sides.bse, "df_denom": df if np.ptp(df) else df[0]}
        if (sides.df < np.inf).any() if use_t is None else use_t:
            return ContrastResults(t=t, **common)
        return ContrastResults(statistic=t, distribution="norm", **common)

    def f_test(self, r_matrix: Any) -> Any:
        """Test linear restrictions on `params` together, on the F distribution.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As in `t_test`.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        return self.wald_test(r_matrix, use_f=True)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        """Test linear restrictions on `params` together.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As in `t_test`.
        use_f : bool, optional
            The F distribution, or χ². By default F, where `pvalues` use Student's. Unless the
            inference is the textbook's, F is Hotelling's, which allows for few clusters or rows.
        scalar : bool
            Must be True: the statistic is always a number.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        from scipy.linalg import pinvh
        from statsmodels.stats.contrast import ContrastResults

        if scalar is not True:
            raise ValueError("The statistic is always a number here. Leave out scalar.")
        sides, values = self._combined(r_matrix)
        # In units of their standard errors, the rank does not depend on those of the data.
        unit = np.where(sides.bse > 0, sides.bse, 1)
        inverse, count = pinvh(sides.cov / unit / unit[:, None], rtol=1e-12, return_rank=True)
        t = (sides.params - values) / unit
        statistic, df = float(t @ inverse @ t) if count else np.nan, sides.joint_df
        if not ((sides.df < np.inf).any() if use_f is None else use_f):
            return ContrastResults(
                chi2=statistic,
                df_denom=count,
                statistic=statistic,
                distribution="chi2",
                distargs=(count,),
            )
        left = df if self._plain_f else max(df - count + 1, 1.0)
        return ContrastResults(F=statistic / max(count, 1) * left / df, df_denom=left, df_num=count)

    @property
    def _plain_f(self) -> bool:
        """Whether Wald's statistic over its rank is taken as F, with no allowance."""
        return False

    def _combined(self, given: Any) -> tuple[Effects, Array]:
        """Return the left sides of a hypothesis as estimates, and its right sides."""
        effects = self._effects
        names = self._labels or [f"x{j + 1}" for j in range(len(effects.params))]
        matrix, values = read_constraints(given, names)
        used = matrix.any(axis=0)
        if np.isnan(effects.params[used]).any():
            lost = names[np.flatnonzero(used & np.isnan(effects.params))[0]]
            raise ValueError(f"{lost} has no estimate, so it cannot be tested.")
        matrix = matrix[:, used]
        cov = matrix @ effects.cov[np.ix_(used, used)] @ matrix.T
        df = np.where(matrix != 0, effects.df[used], np.inf).min(axis=1)
        return Effects(matrix @ effects.params[used], cov, df, 0), values

    def _table(self, values: Array, columns: list[str] | None) -> Any:
        return values if self._labels is None else pd.DataFrame(values, self._labels, columns)

    def _series(self, values: Array) -> Any:
        return values.copy() if self._labels is None else pd.Series(values, self._labels, copy=True)
