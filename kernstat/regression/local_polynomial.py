"""The general model, and its presets."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from kernstat import data as data_layer
from kernstat.common.arrays import Array
from kernstat.common.validation import reject_unknown
from kernstat.data import Dataset
from kernstat.data.clock import has_dates
from kernstat.data.formula.syntax import ADDITIVE, is_additive
from kernstat.data.rows import WEIGHTS
from kernstat.data.values.columns import is_partitioned
from kernstat.inference.errors import ErrorModel
from kernstat.regression.errors import error_model
from kernstat.regression.estimation import Estimation
from kernstat.regression.losses.robust import RobustFit
from kernstat.regression.options import resolve
from kernstat.regression.partitioned.additive import fit_terms
from kernstat.regression.partitioned.lone import fit_smooth, fits_on_cells
from kernstat.regression.partitioned.model import Job, PartitionedModel
from kernstat.regression.results.partitioned import Carried, PartitionedRegression
from kernstat.regression.results.results import LocalResults
from kernstat.regression.smoothness import choose
from kernstat.regression.specification import Loss, Options, Specification
from kernstat.regression.state import pack_options, unpack_options
from kernstat.selection.select import Selection
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.kernels import Kernel
from kernstat.storage import Stored


class LocalPolynomial(Stored):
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
        The length after which the one numeric predictor repeats, as hours and angles do. The model
        is then the `AdditiveModel` of that one term.
    exact : bool, default False
        Forbid the interpolation of fitted values, which several predictors, factors and local
        likelihood use past 10,000 rows, and the knots on which linear terms are then smoothed.
    missing : {"drop", "raise"}, default "drop"
        What to do with incomplete rows.
    subset : array_like, optional
        A mask or labels of the rows to use.

    Attributes
    ----------
    data : Dataset
        The rows in use.
    """

    _title: ClassVar[str] = "Local Polynomial"
    _degree: ClassVar[int | None] = None
    _kernel: ClassVar[str] = "tricube"
    _results: ClassVar[type[LocalResults]] = LocalResults
    _data_keywords: ClassVar[tuple[str, ...]] = (*WEIGHTS, "missing", "subset")
    _keywords: ClassVar[tuple[str, ...]] = (
        *("degree", "kernel", "span", "bandwidth", "target_df", "parametric"),
        *("factor_bandwidth", "exact", "robust_iter"),
    )
    _semiparametric: ClassVar[bool | str] = False
    _positional: ClassVar[tuple[str, ...]] = ("endog", "exog")
    # With any of these the model is a sum of terms, whose class registers itself as `general`.
    _general_keywords: ClassVar[tuple[str, ...]] = ("period",)
    general: ClassVar[Any]

    def __new__(cls, *args: Any, **keywords: Any) -> Any:
        """Return a model of this class, unless a keyword needs the general one."""
        if not cls._needs_general(keywords):
            return super().__new__(cls)
        keywords = dict(zip(cls._positional, args, strict=False)) | keywords
        arrays = {name: keywords.pop(name, None) for name in ("endog", "exog", "linear")}
        return cls._generalised(partial(data_layer.from_arrays, **arrays), keywords)

    @classmethod
    def _needs_general(cls, keywords: dict[str, Any]) -> bool:
        return any(keywords.get(name) is not None for name in cls._general_keywords)

    @classmethod
    def _generalised(cls, read: Callable[..., Dataset], keywords: dict[str, Any]) -> Any:
        reject_unknown(keywords, cls._keywords + cls._data_keywords + cls._general_keywords)
        reading, options = cls.general._split(
            {"degree": cls._degree, "kernel": cls._kernel, **keywords}
        )
        model = object.__new__(cls.general)
        model._setup(read(**reading), options)
        if len(model.data.smooths) != 1:
            raise ValueError("The formula needs one smooth term, as in 'y ~ lo(x) + z', or ks.gam.")
        return model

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
            "exact": exact,
            "missing": missing,
            "subset": subset,
        }
        named = {name: value for name, value in keywords.items() if value is not None}
        reading, options = self._split({**named, **others})
        self._setup(data_layer.from_arrays(endog, exog, **reading), options)

    @classmethod
    def from_formula(cls, formula: str, data: Any, *, eval_env: Any = None, **options: Any) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ x"``, or ``"y ~ x + z + C(g)"`` for one joint surface.
        data : DataFrame, dict, table or Dask DataFrame
            The columns. A Dask frame gives a `PartitionedModel`.
        eval_env : int, dict or patsy.EvalEnvironment, optional
            Where to find names that are not columns; by default, the caller's variables.
        **options
            The keywords of the class. Weights of any kind may be the name of a column.

        Returns
        -------
        The model.
        """
        env = data_layer.capture(eval_env)
        if is_partitioned(data):
            return cls._on_partitions(
                partial(cls.from_formula, formula, eval_env=env), data, options
            )
        several = cls._semiparametric is True and is_additive(str(formula))
        if several or cls._needs_general(options):
            kind = ADDITIVE if cls._semiparametric else False
            read = partial(data_layer.from_formula, formula, data, env=env, semiparametric=kind)
            return cls._generalised(read, options)
        reading, options = cls._split(options)
        dataset = data_layer.from_formula(
            formula, data, env=env, semiparametric=cls._kind_of(str(formula)), **reading
        )
        model = cls.__new__(cls)
        model._setup(dataset, options)
        return model

    @classmethod
    def _on_partitions(cls, build: Callable, frame: Any, options: dict[str, Any]) -> Any:
        return PartitionedModel(build, frame, options, cls._fit_partitions, PartitionedRegression)

    @staticmethod
    def _fit_partitions(job: Job) -> tuple[LocalResults, Carried]:
        model, keywords, (cov_type, dependence) = job.model, dict(job.keywords), job.dependence()
        keywords["cov_type"] = "local" if dependence else cov_type
        errors = replace(model._error_model(cov_kwds=None, **keywords), cov_type=cov_type)
        if isinstance(model, model.general) or not fits_on_cells(model):
            return fit_terms(job, model._as_general(), errors, dependence)
        return fit_smooth(job, model._results, errors, dependence)

    def _as_general(self) -> Any:
        """Return the same model as a sum of one term."""
        if isinstance(self, self.general):
            return self
        model = object.__new__(self.general)
        given = {name: value for name, value in self._given.items() if value is not None}
        model._setup(self.data, self.general._split(given)[1])
        names = {"name": self.specification.name, "title": self._title}
        model.specification = replace(model.specification, **names)
        return model

    @classmethod
    def _kind_of(cls, formula: str) -> bool | str:
        return cls._semiparametric

    @classmethod
    def _split(cls, keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Separate the keywords that concern reading the data from the others."""
        reject_unknown(keywords, cls._keywords + cls._data_keywords + cls._general_keywords)
        reading = {name: keywords[name] for name in cls._data_keywords if name in keywords}
        rest = {k: value for k, value in keywords.items() if k not in reading and value is not None}
        return reading, rest

    def _setup(self, data: Dataset, options: dict[str, Any]) -> None:
        if data.y is None:
            raise TypeError("endog, the response, must be given.")
        self.data = data
        self._given = {"degree": self._degree, "kernel": self._kernel, **options}
        checked = resolve(data, self._given)
        self.specification = Specification(
            type(self).__name__, self._title, data, checked, self._loss(checked)
        )

    @property
    def degree(self) -> int:
        """The degree of the local polynomial."""
        return self.specification.options.degree

    @property
    def kernel(self) -> Kernel:
        """The kernel."""
        return self.specification.options.kernel

    @property
    def formula(self) -> str | None:
        """The formula, if the model was built from one."""
        return self.data.formula

    @property
    def endog(self) -> Array:
        """The response in the rows used."""
        assert self.data.y is not None
        return self.data.y.copy()

    @property
    def exog(self) -> Array:
        """The numeric predictors of the smooth in the rows used; dates count in days."""
        return self.data.points.x.copy()

    @property
    def weights(self) -> Array | None:
        """The weights of the rows used, if any were given."""
        return None if self.data.weights is None else self.data.weights.copy()

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return str(self.data.response)

    @property
    def exog_names(self) -> list[str]:
        """The names of ``params``."""
        return self.specification.param_names

    def fit(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        bias_correction: bool = True,
        **others: Any,
    ) -> LocalResults:
        """Select the smoothness where it is not given, and return the results.

        Parameters
        ----------
        cov_type : str, optional
            How the errors' variance is estimated: "local" (a smooth function; the default),
            "nonrobust" (a constant), "HC0" to "HC3", "cluster", or "HAC" (serial dependence; the
            default when a predictor is a date, or is evenly spaced with each value once). The
            last two also change the selection.
        cov_kwds : dict, optional
            For "cluster", ``{"groups": ...}``: a column, or a list of two. For "HAC", optionally
            ``"time"``, the column that orders the rows, and ``"maxlags"``. Time is by default a
            dated column of the model, else a date index, else an evenly spaced predictor, else
            the order of the rows.
        bias_correction : bool, default True
            Centre intervals on a fit of higher degree in the same window. False with
            "nonrobust" gives the textbook inference of R's loess.

        Returns
        -------
        LocalResults
        """
        reject_unknown(others, ("cov_type", "cov_kwds", "bias_correction"), "keyword of fit()")
        return self._fit(cov_type, cov_kwds, bias_correction)

    def _fit(self, cov_type: str | None, cov_kwds: Any, bias_correction: bool, **extra: Any) -> Any:
        model, options = self.specification, self.specification.options
        errors = self._error_model(cov_type, cov_kwds, bias_correction, **extra)
        selection, started = Selection(options.window), None
        if not options.is_settled:
            fit, order = started = model.start()
            assumed = errors = replace(errors, selected=options.selector is not None)
            if cov_type is None and not (options.window.automatic or has_dates(self.data)):
                # A criterion asked for by name keeps its meaning on evenly spaced numbers.
                assumed = replace(errors, cov_type="local", groups=None)
            selection = choose(fit, options, assumed.in_order(order))
        return self._results(self, Estimation(model, errors, selection, started))

    def _error_model(
        self, cov_type: str | None, cov_kwds: Any, bias_correction: bool, **extra: Any
    ) -> ErrorModel:
        return self._errors(error_model(self.data, cov_type, cov_kwds, bias_correction), **extra)

    def _errors(self, errors: ErrorModel) -> ErrorModel:
        return errors

    def _loss(self, options: Options) -> Loss:
        """Return what the fit minimises."""
        return partial(RobustFit, steps=options.robust_iter) if options.robust_iter else LinearFit

    def _to_state(self) -> dict[str, Any]:
        return {
            "data": self.data.to_state(),
            **pack_options(self._given, self.specification.options, self.data),
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model, data = cls.__new__(cls), Dataset.from_state(state["data"])
        LocalPolynomial._setup(model, data, unpack_options(state, data))
        return model

    def __repr__(self) -> str:
        formula = self.formula or f"{self.endog_names} ~ {' + '.join(self.data.names)}"
        return f"<{type(self).__name__}: {formula}, degree {self.degree}, {self.data.nobs} rows>"


class NadarayaWatson(LocalPolynomial):
    """Kernel regression: a locally weighted mean.

    `LocalPolynomial` with degree 0 and the Gaussian kernel as defaults.
    ``ks.nadaraya_watson(formula, data)`` builds it from a formula.
    """

    _title, _degree, _kernel = "Nadaraya-Watson", 0, "gaussian"


class Loess(LocalPolynomial):
    """Cleveland's loess: local quadratics under the tricube kernel.

    `LocalPolynomial` with degree 2 as the default.
    ``ks.loess(formula, data)`` builds it from a formula.
    """

    _title, _degree = "Loess", 2
