"""The public regression models: defaults and keywords for the one model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from kernstat import tuning
from kernstat.common.rounding import rounding_step
from kernstat.common.validation import reject_unknown
from kernstat.data import Dataset
from kernstat.exceptions import unsupported
from kernstat.regression.losses.base import Loss
from kernstat.regression.losses.quantile import QuantileLoss
from kernstat.regression.model import SHARED_KEYWORDS, RegressionModel
from kernstat.regression.options import TERM_OPTIONS
from kernstat.regression.results.quantile import QuantileCurves, QuantileResults
from kernstat.regression.results.results import AdditiveResults, LocalGLMResults, LocalResults
from kernstat.smoothers.kernels import Kernel

_FAMILY = ("family", "offset", "exposure")


class LocalPolynomial(RegressionModel):
    """Local polynomial regression.

    At each point, a polynomial is fitted by weighted least squares, with weights that fall with
    the distance from the point. ``ks.locpoly(formula, data)`` builds the model from a formula.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like or DataFrame
        The predictors, with no constant: up to 6 numeric or dated ones, and any factors, which
        are a DataFrame's category, bool and text columns.
    degree : int, optional
        0 to 5 with one numeric predictor, 0 to 2 with several. By default a damped quadratic in
        the window of ``span="auto"``, and 1 in any other.
    kernel : str, default "tricube"
        "uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube" or "gaussian".
    span : float or str, optional
        The fraction of the rows in each window, or the criterion that selects it: "aicc", "aic",
        "bic", "gcv" or "cv". With no `span`, `bandwidth` or `target_df`, it is "auto", which
        selects a window whose width changes smoothly. The ``span`` of such a fit, given back
        with all its digits, stands for that window.
    bandwidth : float, duration, sequence, dict, callable or str, optional
        The half-width of a compact kernel or the standard deviation of the Gaussian: one for
        each numeric predictor, or a function of the one predictor. Or a criterion as for `span`,
        or "rot", "plugin" or "adaptive".
    target_df : float, optional
        Use the span whose ``hat_trace`` is closest to this.
    weights : array_like or str, optional
        Precision weights, as in WLS. A row of weight 0 acts as if deleted.
    freq_weights : array_like or str, optional
        How many observations each row stands for. The result is that of repeating the rows.
    sampling_weights : array_like or str, optional
        A survey's weights, the inverse of each row's chance of being drawn. The fit and its
        intervals are then for the population's curve.
    robust_iter : int, default 0
        The number of bisquare reweighting steps; 3 gives LOWESS.
    parametric : str or sequence of str, optional
        Predictors that are left out of the distance, and so get varying coefficients.
    factor_bandwidth : float or dict, optional
        λ from 0 (levels are fitted apart) to 1 (levels are pooled): one for all the factors or
        one for each by name. Those not given are selected.
    period : float or duration, optional
        The length after which the one numeric predictor repeats, as hours and angles do.
    monotone : {"increasing", "decreasing"}, optional
        Make the curve of the one numeric predictor go only that way, in each group of any factors.
    exact : bool, default False
        Forbid the interpolation of fitted values, which several predictors, factors and local
        likelihood use past 10,000 rows, and the knots that a curve beside linear terms uses.
    missing : {"drop", "raise"}, default "drop"
        What to do with incomplete rows.
    subset : array_like, optional
        A mask or labels of the rows to use.

    Attributes
    ----------
    data : Dataset
        The rows in use.
    """

    _title, _results = "Local Polynomial", LocalResults
    _keywords: ClassVar[tuple[str, ...]] = (*SHARED_KEYWORDS, "exact", "robust_iter")

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        degree: int | None = None,
        kernel: str | Kernel | None = None,
        span: float | str | None = None,
        bandwidth: Any | Callable | None = None,
        target_df: float | None = None,
        weights: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        robust_iter: int | None = None,
        parametric: str | Sequence[str] | None = None,
        factor_bandwidth: float | Mapping[str, float] | None = None,
        period: Any = None,
        monotone: str | None = None,
        exact: bool | None = None,
        missing: str = "drop",
        subset: Any = None,
        **others: Any,
    ) -> None:
        keywords = {
            "degree": degree,
            "kernel": kernel,
            "span": span,
            "bandwidth": bandwidth,
            "target_df": target_df,
            "weights": weights,
            "freq_weights": freq_weights,
            "sampling_weights": sampling_weights,
            "robust_iter": robust_iter,
            "parametric": parametric,
            "factor_bandwidth": factor_bandwidth,
            "period": period,
            "monotone": monotone,
            "exact": exact,
            "missing": missing,
            "subset": subset,
        }
        self._from_arrays(endog, exog, keywords | others)

    @property
    def family(self) -> Any:
        """The statsmodels family; Gaussian for least squares."""
        return self.specification.loss.family

    def fit(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        bias_correction: bool = True,
        scale: float | str | None = None,
        **others: Any,
    ) -> LocalResults:
        """Select the smoothness where it is not given, and return the results.

        Parameters
        ----------
        cov_type : str, optional
            How the errors' variance is estimated: "local" (a smooth function; the default),
            "nonrobust" (a constant), "HC0" to "HC3", "cluster", or "HAC" (serial dependence; the
            default when a predictor is a date, or is evenly spaced with each value once). The
            last two also change the selection. Beside a random factor of 20 levels or more, the
            default is "cluster" by the largest.
        cov_kwds : dict, optional
            For "cluster", ``{"groups": ...}``: a column, or a list of two. For "HAC", optionally
            ``"time"``, the column that orders the rows, and ``"maxlags"``. Time is by default a
            dated column of the model, else a date index, else an evenly spaced predictor, else
            the order of the rows.
        bias_correction : bool, default True
            Centre intervals on a fit of higher degree in the same window. False with
            "nonrobust" gives the textbook inference of R's loess.
        scale : float or "X2", optional
            A known variance or dispersion, or "X2" to estimate it from the Pearson residuals. By
            default the binomial's and Poisson's is 1 under "nonrobust" or for a 0/1 response, as
            in statsmodels, and otherwise at least 1.

        Returns
        -------
        LocalResults
        """
        keywords = {"cov_kwds": cov_kwds, "bias_correction": bias_correction, "scale": scale}
        reject_unknown(others, ("cov_type", *keywords), "keyword of fit()")
        return self._estimate([self.specification.loss], cov_type, **keywords)[0]


class NadarayaWatson(LocalPolynomial):
    """Kernel regression: a locally weighted mean.

    `LocalPolynomial` with degree 0 and the Gaussian kernel as defaults.
    ``ks.nadaraya_watson(formula, data)`` builds it from a formula.
    """

    _title, _defaults = "Nadaraya-Watson", {"degree": 0, "kernel": "gaussian"}


class Loess(LocalPolynomial):
    """Cleveland's loess: local quadratics under the tricube kernel.

    `LocalPolynomial` with degree 2 as the default.
    ``ks.loess(formula, data)`` builds it from a formula.
    """

    _title, _defaults = "Loess", {"degree": 2, "kernel": "tricube"}


class LocalGLM(LocalPolynomial):
    """A generalised linear model fitted in each window, by local likelihood.

    ``ks.local_glm(formula, data, family=...)`` builds it from a formula.

    Parameters
    ----------
    endog : array_like
        The response. For the binomial family, 0 or 1; two columns, of successes and failures; or
        a proportion with the number of trials as `weights`.
    exog : array_like or DataFrame
        The predictors.
    family : statsmodels family or str, default Gaussian
        Such as ``sm.families.Poisson()``, with any link, or "binomial", "poisson" or "gaussian"
        with the default link, or "gamma" with the log link. For "negativebinomial", "tweedie" and
        "beta" the α, power or precision is estimated; an instance keeps its own.
    offset, exposure : array_like or str, optional
        Added to the linear predictor, `exposure` as its logarithm.
    **options
        The keywords of `LocalPolynomial`, except `robust_iter`.
    """

    _title, _results = "Local Likelihood", LocalGLMResults
    _keywords = (*SHARED_KEYWORDS, "exact", *_FAMILY)

    def __init__(self, endog: Any, exog: Any, family: Any = None, **options: Any) -> None:
        self._from_arrays(endog, exog, options | {"family": family})


class Semiparametric(LocalPolynomial):
    """The partially linear model y = m(x) + z'β, by Speckman's estimator.

    ``ks.semipar("y ~ lo(x) + z + C(g)", data)`` builds it from a formula, in which ``lo()``
    takes one or more predictors and the smoothing options. ``params`` of the results is β.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like or DataFrame
        The predictors of the smooth term.
    linear : array_like or DataFrame
        The linear terms, with no constant.
    **options
        The keywords of `LocalPolynomial` and `LocalGLM`. The fit is that of the `AdditiveModel`
        with this one smooth term, but `target_df` counts the linear terms too.
    """

    _title, _syntax, _target_is_whole = "Semiparametric", "additive", True
    _keywords = (*LocalPolynomial._keywords, *_FAMILY)

    def __init__(self, endog: Any, exog: Any, linear: Any, **options: Any) -> None:
        self._from_arrays(endog, exog, options, linear=linear)

    def _setup(self, data: Dataset, options: dict[str, Any], own: Sequence[dict[str, Any]]) -> None:
        if len(data.smooths) > 1:
            raise ValueError(
                f"The formula can have only one lo() term, but has {len(data.smooths)}. For a sum "
                "of curves use ks.gam, and for a joint surface write lo(x, z)."
            )
        if not data.smooths:
            raise ValueError("The formula needs one smooth term, as in 'y ~ lo(x) + z'.")
        inside = own[0] if own else {}
        reject_unknown(inside, (*TERM_OPTIONS, "exact", "robust_iter"), "option of lo()")
        for name in inside.keys() & options.keys():
            raise ValueError(f"{name} is given both inside lo() and beside the formula. Keep one.")
        super()._setup(data, options | inside, [])


class AdditiveModel(LocalPolynomial):
    """A generalised additive model whose smooths are local polynomials.

    ``ks.gam("y ~ lo(x) + lo(u, v) + z + C(g) | firm", data)`` builds it from a formula. Each
    ``lo()`` takes 1 to 3 numeric predictors, any factors, and the options of `LocalPolynomial` that
    set its window. It also takes ``by=``, a factor for a curve at each level or a number for a
    varying coefficient, `period` and `monotone`. Factors after ``|`` are absorbed, and those in
    brackets, as in ``(1 + week | patient)``, have random effects.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like or DataFrame
        The numeric or dated predictors, each of which gets a smooth.
    linear : array_like or DataFrame, optional
        The linear terms, with no constant.
    family : statsmodels family or str, default Gaussian
        As in `LocalGLM`.
    absorb : array_like or DataFrame, optional
        Factors whose effects are fitted but not shown, however many levels they have.
    groups : array_like or DataFrame, optional
        Factors whose levels have a random intercept.
    exog_re : array_like or DataFrame, optional
        Columns in which they also have random slopes, with no constant.
    period : float, duration or dict, optional
        The length after which a predictor repeats; by name, if there are several.
    monotone : {"increasing", "decreasing"} or dict, optional
        The way that every curve must go, or some of them by name.
    **options
        The keywords of `LocalGLM`. Those of the window hold for each smooth without its own.
        `exact` and `robust_iter` are for one smooth, as in `Semiparametric`.
    """

    _title, _syntax, _results = "Additive", "additive", AdditiveResults
    _keywords = Semiparametric._keywords

    def __init__(
        self,
        endog: Any,
        exog: Any,
        linear: Any = None,
        *,
        family: Any = None,
        absorb: Any = None,
        groups: Any = None,
        exog_re: Any = None,
        **options: Any,
    ) -> None:
        arrays = {"linear": linear, "absorb": absorb, "additive": True}
        arrays |= {"groups": groups, "exog_re": exog_re}
        self._from_arrays(endog, exog, options | {"family": family}, **arrays)


class LocalQuantile(RegressionModel):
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

    _title, _syntax, _results = "Quantile", None, QuantileResults

    def __init__(self, endog: Any, exog: Any, linear: Any = None, **options: Any) -> None:
        self._from_arrays(endog, exog, options, linear=linear)

    @classmethod
    def _on_partitions(cls, build: Any, frame: Any, options: dict[str, Any]) -> Any:
        unsupported("Quantile regression")

    def _loss(self, data: Dataset, options: dict[str, Any]) -> Loss:
        assert data.y is not None
        return QuantileLoss(rounding_step(data.y))

    def fit(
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
        loss: Any = self.specification.loss
        losses = [replace(loss, q=each) for each in self._levels(q)]
        fits = self._estimate(losses, cov_type, cov_kwds=cov_kwds, bias_correction=bias_correction)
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
