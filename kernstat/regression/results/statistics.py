"""The rows and the smoother of a fit, their influence, and its goodness of fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.common.validation import choice
from kernstat.inference import delta
from kernstat.inference.variance import difference_scale
from kernstat.regression.estimation import Estimation
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.order import Order
from kernstat.smoothers.pilots import smooth_part

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


class FitStatistics:
    """The members of `RegressionResults` that are, or sum, a value for each row."""

    _estimation: Estimation

    @property
    def _fit(self) -> Fit:
        return self._estimation.fit

    @property
    def nobs(self) -> int:
        """The number of rows used, each counted as often as any `freq_weights` say."""
        return self._estimation.data.n_total

    # The rows

    @cached_property
    def fittedvalues(self) -> Any:
        """The fit at each row."""
        return self._estimation.by_row(self._fit.fitted)

    @cached_property
    def resid(self) -> Any:
        """The response less the fit."""
        return self._estimation.by_row(self._fit.y - self._fit.fitted)

    @cached_property
    def resid_pearson(self) -> Any:
        """The residuals over their standard deviation; under a family, at a dispersion of 1."""
        estimation = self._estimation
        return estimation.by_row(estimation.loss.pearson_residuals(self._fit, self.scale))

    @cached_property
    def hat_diag(self) -> Any:
        """The diagonal of L."""
        return self._estimation.by_row(self._fit.hat)

    @cached_property
    def robust_weights(self) -> Any:
        """The final bisquare weight of each row; all 1 without `robust_iter`."""
        return self._estimation.by_row(self._fit.robust_weights)

    # The smoother

    @cached_property
    def smoother_matrix(self) -> Array:
        """L, with ``L @ y`` equal to the fitted values. It is refused past 10,000 rows."""
        return as_matrix(self._fit, self._estimation.order, len(self._estimation.data.points))

    @cached_property
    def smoother(self) -> LinearOperator:
        """L as a SciPy operator, with ``.T``, in linear memory."""
        return as_operator(
            self._fit.smoother, self._estimation.order, len(self._estimation.data.points)
        )

    @cached_property
    def hat_trace(self) -> float:
        """The trace of L."""
        totals = self._fit.totals
        return float(self._fit.hat.sum()) if totals is None else totals.criteria.trace

    @cached_property
    def enp(self) -> float:
        """The equivalent number of parameters, tr LL'."""
        if self._fit.totals is not None:
            return 2 * self.hat_trace - self.effective_dim
        return float(self._fit.df_fit.norms.sum())

    @property
    def df_resid(self) -> float:
        """δ1 = tr[(I - L)(I - L)']."""
        return self._fit.df_fit.delta1

    @cached_property
    def delta2(self) -> float:
        """δ2 = tr{[(I - L)(I - L)']²}, exact up to 2,000 rows."""
        return delta.delta2(self._fit.df_fit)

    @property
    def effective_dim(self) -> float:
        """The effective dimension, n - δ1."""
        return self.nobs - self.df_resid

    @property
    def df_model(self) -> float:
        """The effective dimension less 1."""
        return self.effective_dim - 1

    # Goodness of fit

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals: Pearson's, or those of any pseudo-values."""
        return self._fit.pearson

    @property
    def scale(self) -> float:
        """σ², or the dispersion: ssr / δ1, unless it is taken as known."""
        return self._estimation.errors.scale or self.ssr / (self.df_resid or np.nan)

    def estimate_scale(self, method: str = "unbiased") -> float:
        """Estimate the error variance σ².

        Parameters
        ----------
        method : {"unbiased", "trace", "difference"}
            ssr / δ1; ssr / tr(I - L); or from the differences between
            neighbouring rows, which needs no fit.

        Returns
        -------
        float
        """
        working = self._fit.working
        if choice("method", method, ("unbiased", "trace", "difference")) == "difference":
            if not working.base.points.x.shape[1]:
                raise ValueError("method='difference' needs a smooth term to find neighbours by.")
            return difference_scale(smooth_part(working))
        if not working.delta1:
            return working.scale
        df = self.df_resid if method == "unbiased" else self.nobs - self.hat_trace
        return self.ssr / df

    @property
    def rsquared(self) -> float:
        """The share of a constant's loss that the fit removes; NaN for a constant response.

        The loss is the sum of squares, the deviance or the check loss.
        """
        return self._estimation.explained

    @property
    def rsquared_adj(self) -> float:
        """1 - (1 - R²)(n - 1) / δ1."""
        return 1 - (1 - self.rsquared) * (self.nobs - 1) / (self.df_resid or np.nan)

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return self._fit.criteria.llf

    @property
    def aic(self) -> float:
        """-2 llf + 2k, with k = tr L, and 1 more for an estimated α, power or precision."""
        return self._estimation.criterion("aic")

    @property
    def aicc(self) -> float:
        """-2 llf + 2n(k + 1) / (n - k - 2), with k = tr L."""
        return self._estimation.criterion("aicc")

    @property
    def bic(self) -> float:
        """-2 llf + k log n, with the k of `aic`."""
        return self._estimation.criterion("bic")

    @property
    def gcv(self) -> float:
        """Generalised cross-validation, n ssr / (n - k)²."""
        return self._estimation.criterion("gcv")

    @cached_property
    def cv(self) -> float:
        """Leave-one-out cross-validation, the mean of (resid / (1 - L_ii))²."""
        return self._estimation.criterion("cv")


MAX_MATRIX_ROWS = 10_000


def as_matrix(fit: Fit, order: Order, n: int) -> Array:
    """Return L as a dense matrix."""
    if (nobs := len(fit.y)) > MAX_MATRIX_ROWS:
        raise ValueError(
            f"smoother_matrix would take {8e-9 * nobs**2:,.1f} GB for {nobs:,} rows; "
            f"the limit is {MAX_MATRIX_ROWS:,}. Use `smoother`, which multiplies by L at any "
            "size."
        )
    smoother, place = fit.smoother, order.sort(np.arange(n))
    matrix = np.zeros((n, n))
    for block in smoother.rows(smoother.points):
        matrix[place[block.points, None], place[block.near]] = block.l
    matrix *= order.copies
    return matrix


def as_operator(smoother: Smoother, order: Order, n: int) -> LinearOperator:
    """Return L as a SciPy operator."""
    from scipy.sparse.linalg import LinearOperator

    def columns(values: Any) -> Array:
        return order.sort(np.asarray(values, dtype=float).reshape(n, -1)).T

    def forward(values: Any) -> Array:
        batches = np.array_split(columns(values), -(-np.size(values) // n // 32))
        return order.restore(
            np.vstack([smoother.evaluate(None, list(b)).values for b in batches]).T
        )

    def backward(values: Any) -> Array:
        copies = np.reshape(order.copies, (-1, 1))
        shared = columns(np.reshape(values, (n, -1)) / copies)
        return order.restore(smoother.transpose(None, shared).T) * copies

    return LinearOperator((n, n), forward, backward, forward, np.dtype(float), backward)


class Influence:
    """The influence of each row, as ``get_influence`` returns it.

    The formulas are those of least squares, with the diagonal of L as the leverage and its trace
    as the number of parameters. The window stays as it is. As in statsmodels, the attributes are
    arrays and `summary_frame` is labelled.
    """

    def __init__(self, estimation: Estimation, resid: Array, scale: float, known: bool) -> None:
        self._estimation, self._resid, self._scale, self._known = estimation, resid, scale, known
        self._hat = hat = estimation.fit.hat
        # A row that fits itself has no residual to judge it by.
        self._rest = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
        self._count = float(hat.sum())

    def _shown(self, values: Array) -> Array:
        return self._estimation.order.restore(values)

    def _studentised(self, scale: Array | float) -> Array:
        return self._shown(self._resid / np.sqrt(np.where(scale > 0, scale, np.nan) * self._rest))

    @property
    def _scale_without(self) -> Array | float:
        if self._known:
            return self._scale
        df = self._estimation.fit.df_fit.delta1
        squares = self._estimation.fit.robust_weights * self._resid**2 / self._rest
        return (self._scale * df - squares) / (df - 1 if df > 1 else np.nan)

    @property
    def _odds(self) -> Array:
        return self._shown(np.maximum(self._hat, 0) / self._rest)

    @property
    def hat_matrix_diag(self) -> Array:
        """The leverage."""
        return self._shown(self._hat)

    @property
    def resid_press(self) -> Array:
        """The response less the fit without the row; exact for least squares at one bandwidth."""
        fit = self._estimation.fit
        return self._shown((fit.y - fit.fitted) / self._rest)

    @property
    def resid_studentized_internal(self) -> Array:
        """The residuals over their standard deviation."""
        return self._studentised(self._scale)

    resid_studentized = resid_studentized_internal

    @property
    def resid_studentized_external(self) -> Array:
        """The same, with the scale estimated without the row."""
        return self._studentised(self._scale_without)

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        """Cook's distance, and its p-value on the F distribution."""
        distance = self.resid_studentized_internal**2 * self._odds / self._count
        return distance, special.fdtrc(self._count, self._estimation.fit.df_fit.delta1, distance)

    @property
    def dffits_internal(self) -> tuple[Array, float]:
        """Each row's pull on its own fitted value in standard errors, and the usual threshold."""
        threshold = 2 * (self._count / len(self._hat)) ** 0.5
        return self.resid_studentized_internal * np.sqrt(self._odds), threshold

    @property
    def dffits(self) -> tuple[Array, float]:
        """The same, with the scale estimated without the row."""
        return self.resid_studentized_external * np.sqrt(self._odds), self.dffits_internal[1]

    @property
    def dfbetas(self) -> Array:
        """Each row's pull on each linear coefficient in standard errors, as columns."""
        working = self._estimation.fit.working
        rows = working.smoother.coefficient_rows * np.sqrt(working.base.unit_variance)
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        pulls = self._shown((rows / np.sqrt(self._rest)).T)
        return pulls * self.resid_studentized_external[:, None]

    def summary_frame(self) -> pd.DataFrame:
        """Return the measures as a table.

        Returns
        -------
        DataFrame
            `dfb_` and the name of each linear column, `cooks_d`, `standard_resid`, `hat_diag`,
            `dffits_internal`, `student_resid` and `dffits`.
        """
        data = self._estimation.data
        names = [f"dfb_{name}" for name in data.linear_names]
        columns: dict[str, Any] = dict(zip(names, self.dfbetas.T, strict=True)) if names else {}
        columns |= {
            "cooks_d": self.cooks_distance[0],
            "standard_resid": self.resid_studentized_internal,
            "hat_diag": self.hat_matrix_diag,
            "dffits_internal": self.dffits_internal[0],
            "student_resid": self.resid_studentized_external,
            "dffits": self.dffits[0],
        }
        return pd.DataFrame(columns, data.index)
