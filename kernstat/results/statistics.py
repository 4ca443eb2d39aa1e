"""The statistics of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kernstat.arrays import Array
from kernstat.exceptions import SparseDataWarning, warn
from kernstat.fits import delta
from kernstat.fits.linear import Fit
from kernstat.fits.pilots import smooth_part
from kernstat.inference.difference import difference_scale
from kernstat.inference.effects import Effects, average_effects
from kernstat.inference.errors import ErrorModel
from kernstat.inference.pointwise import Inference
from kernstat.lazy import cached_property
from kernstat.results.bandwidth import BandwidthFunction
from kernstat.selection.select import Selection
from kernstat.smoothers.order import Order
from kernstat.smoothers.windows import Widths
from kernstat.validation import choice

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

    from kernstat.models.local_polynomial import LocalPolynomial

MAX_MATRIX_ROWS = 10_000


class FitStatistics:
    """The attributes of `LocalResults`. Each is computed on first use."""

    def __init__(
        self,
        model: LocalPolynomial,
        errors: ErrorModel,
        selection: Selection,
        compiled: bool,
        started: tuple[Fit, Order] | None = None,
    ) -> None:
        self.model, self._data = model, model.data
        self._errors, self._selection, self._compiled = errors, selection, compiled
        if started is not None:
            self._started = started

    @cached_property
    def _started(self) -> tuple[Fit, Order]:
        return self.model._start(self._compiled)

    @property
    def _order(self) -> Order:
        return self._started[1]

    @cached_property
    def _fit(self) -> Fit:
        return self._started[0].with_window(self._selection.window)

    @cached_property
    def _inference(self) -> Inference:
        return Inference(self._fit, self._errors.in_order(self._order))

    def _by_row(self, values: Array) -> Any:
        restored, index = self._order.restore(values), self._data.index
        return restored if index is None else pd.Series(restored, index, copy=False)

    @property
    def _named(self) -> bool:
        return self._data.index is not None or self._data.formula is not None

    def _by_effect(self, values: Array) -> Any:
        return pd.Series(values, self.model.exog_names, copy=True) if self._named else values.copy()

    # How it was fitted

    @property
    def nobs(self) -> int:
        """The number of rows used, each counted as often as any `freq_weights` say."""
        return self._data.nobs

    @property
    def cov_type(self) -> str:
        """How the errors' variance is estimated."""
        return self._errors.cov_type

    @property
    def bias_correction(self) -> bool:
        """Whether intervals are centred on the corrected fit."""
        return self._errors.bias_correction

    @property
    def span(self) -> float | None:
        """The span used, or None if a bandwidth was."""
        return self._selection.window.span

    @property
    def bandwidth(self) -> Any:
        """The bandwidth used, or None if a span was.

        It is a number or a duration, a Series with several predictors, or a function.
        """
        width, numeric = self._selection.window.bandwidth, self._data.numeric
        if isinstance(width, Widths):
            return BandwidthFunction(width, numeric[0])
        if not isinstance(width, np.ndarray):
            return width and self.model._given["bandwidth"]
        shown = {v.name: v.show_width(h) for v, h in zip(numeric, width, strict=True) if h < np.inf}
        return pd.Series(shown) if len(numeric) > 1 else shown[numeric[0].name]

    @property
    def factor_bandwidth(self) -> dict[str, float]:
        """The λ of each factor, by name."""
        names = (factor.name for factor in self._data.factors)
        return dict(zip(names, self._selection.window.lambdas, strict=True))

    @cached_property
    def selection(self) -> pd.DataFrame | None:
        """The candidates tried, with their criterion and tr L; None if there was no search."""
        tried, data = self._selection.tried, self._data
        if not tried:
            return None
        windows, scores = zip(*tried, strict=True)
        columns: dict[str, Any] = {}
        if windows[-1].span is not None:
            columns["span"] = [window.span for window in windows]
        for j, variable in enumerate(
            data.numeric if isinstance(windows[-1].bandwidth, np.ndarray) else ()
        ):
            name = "bandwidth" if len(data.numeric) == 1 else f"bandwidth[{variable.name}]"
            if self.model._options.measured[j]:
                columns[name] = [variable.show_width(window.bandwidth[j]) for window in windows]
        for j, factor in enumerate(data.factors):
            columns[f"factor_bandwidth[{factor.name}]"] = [window.lambdas[j] for window in windows]
        columns[self._selection.method["criterion"]] = [score.value for score in scores]
        table = pd.DataFrame({**columns, "hat_trace": [score.trace for score in scores]})
        table.attrs.update(self._selection.method)
        return table

    # The rows

    @cached_property
    def fittedvalues(self) -> Any:
        """The fit at each row."""
        return self._by_row(self._fit.fitted)

    @cached_property
    def resid(self) -> Any:
        """The response less the fit."""
        return self._by_row(self._fit.y - self._fit.fitted)

    @cached_property
    def hat_diag(self) -> Any:
        """The diagonal of L."""
        return self._by_row(self._fit.hat)

    @cached_property
    def robust_weights(self) -> Any:
        """The final bisquare weight of each row; all 1 without `robust_iter`."""
        return self._by_row(self._fit.robust_weights)

    # The smoother

    @cached_property
    def smoother_matrix(self) -> Array:
        """L, with ``L @ y`` equal to the fitted values. It is refused past 10,000 rows."""
        if self.nobs > MAX_MATRIX_ROWS:
            raise ValueError(
                f"smoother_matrix would take {8e-9 * self.nobs**2:,.1f} GB for {self.nobs:,} rows; "
                f"the limit is {MAX_MATRIX_ROWS:,}. Use `smoother`, which multiplies by L at any "
                "size."
            )
        smoother, place = self._fit.smoother, self._order.sort(np.arange(len(self._data.points)))
        matrix = np.zeros((len(self._data.points),) * 2)
        for block in smoother.rows(smoother.points):
            matrix[place[block.points, None], place[block.near]] = block.l
        matrix *= self._order.copies
        return matrix

    @cached_property
    def smoother(self) -> LinearOperator:
        """L as a SciPy operator, with ``.T``, in linear memory."""
        from scipy.sparse.linalg import LinearOperator

        smoother, order, n = self._fit.smoother, self._order, len(self._data.points)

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

    @cached_property
    def hat_trace(self) -> float:
        """The trace of L."""
        return float(self._fit.hat.sum())

    @cached_property
    def enp(self) -> float:
        """The equivalent number of parameters, tr LL'."""
        return float(self._fit.traces.norms.sum())

    @property
    def df_resid(self) -> float:
        """δ1 = tr[(I - L)(I - L)']."""
        return self._fit.traces.delta1

    @cached_property
    def delta2(self) -> float:
        """δ2 = tr{[(I - L)(I - L)']²}, exact up to 2,000 rows."""
        return delta.delta2(self._fit.traces)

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
        """The weighted sum of squared residuals; for a robust fit, of its pseudo-values."""
        return self._fit.working.ssr

    @property
    def scale(self) -> float:
        """σ² = ssr / δ1."""
        return self.ssr / self.df_resid if self.df_resid else np.nan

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
            plain = smooth_part(working)
            return difference_scale(plain.base, plain.y)
        if not working.delta1:
            return working.scale
        df = self.df_resid if method == "unbiased" else self.nobs - self.hat_trace
        return self.ssr / df

    @cached_property
    def rsquared(self) -> float:
        """1 - ssr / the sum of squares about the mean; NaN for a constant response."""
        total = self._fit.working.total_squares
        return 1 - self.ssr / total if total else np.nan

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
        """-2 llf + 2k, with k = tr L."""
        return self._fit.criteria.value("aic")

    @property
    def aicc(self) -> float:
        """-2 llf + 2n(k + 1) / (n - k - 2)."""
        return self._fit.criteria.value("aicc")

    @property
    def bic(self) -> float:
        """-2 llf + k log n."""
        return self._fit.criteria.value("bic")

    @property
    def gcv(self) -> float:
        """Generalised cross-validation, n ssr / (n - k)²."""
        return self._fit.criteria.value("gcv")

    @cached_property
    def cv(self) -> float:
        """Leave-one-out cross-validation, the mean of (resid / (1 - L_ii))²."""
        return self._fit.criteria.value("cv")

    # Average effects

    @cached_property
    def _effects(self) -> Effects:
        return average_effects(self._inference)

    @property
    def params(self) -> Any:
        """The mean slopes and mean contrasts, or a semiparametric model's linear coefficients."""
        params, first = self._effects.params, len(self._data.numeric)
        lost = np.array(self.model.exog_names)[first:][np.isnan(params[first:])]
        if len(lost) and not self._data.linear_names:
            warn(
                f"{', '.join(lost)} is NaN: the two levels share too little of the predictors' "
                "range for a contrast. Compare them at chosen points with conf_band(versus=...).",
                SparseDataWarning,
            )
        return self._by_effect(params)

    @property
    def bse(self) -> Any:
        """The standard errors of `params`."""
        return self._by_effect(self._effects.bse)

    @property
    def tvalues(self) -> Any:
        """`params` over `bse`."""
        return self._by_effect(self._effects.tvalues)

    @property
    def pvalues(self) -> Any:
        """The two-sided p-values of `tvalues`."""
        return self._by_effect(self._effects.pvalues)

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
        return self._table(self._effects.cov.copy(), self.model.exog_names)

    def _table(self, values: Array, columns: list[str] | None) -> Any:
        return pd.DataFrame(values, self.model.exog_names, columns) if self._named else values
