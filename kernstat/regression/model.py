"""The one regression model, of which the public classes are presets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from kernstat import data as data_layer
from kernstat.common.arrays import Array
from kernstat.common.validation import flag, reject_unknown, whole_number
from kernstat.data import Dataset
from kernstat.data.clock import has_dates
from kernstat.data.formula.syntax import Syntax, has_terms
from kernstat.data.rows import WEIGHTS
from kernstat.data.values.columns import is_partitioned
from kernstat.exceptions import unsupported
from kernstat.inference.errors import ErrorModel
from kernstat.regression.estimation import estimate
from kernstat.regression.losses.base import Loss
from kernstat.regression.losses.family import FamilyLoss, pack_family, unpack_family
from kernstat.regression.losses.robust import RobustLoss
from kernstat.regression.options import TERM_OPTIONS, check_size, error_model
from kernstat.regression.partitioned.additive import fit_terms
from kernstat.regression.partitioned.lone import fit_smooth, fits_on_cells
from kernstat.regression.partitioned.model import Job, PartitionedModel
from kernstat.regression.results.partitioned import Carried, PartitionedRegression
from kernstat.regression.specification import Specification, smooth_terms
from kernstat.regression.state import pack_term, unpack_terms
from kernstat.regression.terms import terms_of
from kernstat.smoothers.kernels import Kernel
from kernstat.storage import Stored

# The keywords that say how to read the data.
_READING = (*WEIGHTS, "missing", "subset", "offset", "exposure", "status", "entry", "strata")
SHARED_KEYWORDS = (*TERM_OPTIONS, *WEIGHTS, "missing", "subset")


class RegressionModel(Stored):
    """Smooth, linear and absorbed terms under a loss.

    A preset sets the defaults, the keywords, how a formula is read and the class of its results,
    and has a constructor and a `fit`. What is computed depends on the model alone.

    Attributes
    ----------
    data : Dataset
        The rows in use.
    """

    _title: ClassVar[str]
    _defaults: ClassVar[dict[str, Any]] = {"degree": None, "kernel": "tricube"}
    _keywords: ClassVar[tuple[str, ...]] = SHARED_KEYWORDS
    _results: ClassVar[Any]
    # How a formula is read; None leaves it to whether the formula has lo() terms.
    _syntax: ClassVar[Syntax | None] = "joint"
    # Whether `target_df` is that of the whole fit, with the linear terms.
    _target_is_whole: ClassVar[bool] = False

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
        reading, options = cls._split(options)
        syntax = cls._syntax or ("additive" if has_terms(str(formula)) else "joint")
        dataset = data_layer.from_formula(formula, data, env=env, syntax=syntax, **reading)
        model = object.__new__(cls)
        model._setup(dataset, options, dataset.smooth_options)
        return model

    def _from_arrays(self, endog: Any, exog: Any, keywords: dict[str, Any], **arrays: Any) -> None:
        reading, options = self._split(keywords)
        self._setup(data_layer.from_arrays(endog, exog, **arrays, **reading), options, [])

    @classmethod
    def _split(cls, keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Separate the keywords that concern reading the data from the others."""
        reject_unknown(keywords, cls._keywords)
        reading = {name: value for name, value in keywords.items() if name in _READING}
        options = {k: v for k, v in keywords.items() if k not in reading and v is not None}
        if "family" in options:
            options["family"] = FamilyLoss.of(options["family"])
            reading["binomial"] = options["family"].response.name == "Binomial"
        logged = "family" in options and options["family"].response.is_log
        if reading.get("exposure") is not None and not logged:
            raise ValueError("exposure needs the log link. With another link, give an offset.")
        return reading, options

    def _setup(self, data: Dataset, options: dict[str, Any], own: Sequence[dict[str, Any]]) -> None:
        """Build the specification from the model's options, and those of each smooth term."""
        if data.y is None:
            raise TypeError("endog, the response, must be given.")
        check_size(data)
        linear_df = len(data.linear_names) * self._target_is_whole
        smooths = smooth_terms(data, self._defaults | options, own, linear_df)
        loss, exact = self._loss(data, options), flag("exact", options.get("exact", False))
        self.data = data
        # Those of the whole model are stored as they stand, for `_loss` to read again.
        self._options = {k: v for k, v in options.items() if k not in (*TERM_OPTIONS, "family")}
        self.specification = Specification(
            type(self).__name__, self._title, data, smooths, loss, exact
        )
        self.specification.check()

    def _loss(self, data: Dataset, options: dict[str, Any]) -> Loss:
        """Return what the fit minimises."""
        steps = whole_number("robust_iter", options.get("robust_iter", 0), 0, 100)
        family = options.get("family")
        if data.offset is None and (family is None or family.response.is_least_squares):
            return RobustLoss(steps) if steps else Loss()
        if steps:
            raise ValueError("robust_iter is for least squares, without a family or an offset.")
        return family or FamilyLoss.of("gaussian")

    @property
    def degree(self) -> int | None:
        """The degree of the local polynomial, in the first smooth term."""
        return next((each.options.degree for each in self.specification.smooths), None)

    @property
    def kernel(self) -> Kernel | None:
        """The kernel of the first smooth term."""
        return next((each.options.kernel for each in self.specification.smooths), None)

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

    def _estimate(self, losses: Sequence[Loss], cov_type: str | None, **keywords: Any) -> list:
        """Return the results under each of some losses, given the arguments of `fit`."""
        model, errors = self.specification, self._error_model(cov_type, **keywords)
        assumed = self._assumed(errors, cov_type)
        terms = terms_of(model)
        return [self._results(self, estimate(terms, loss, errors, assumed)) for loss in losses]

    def _assumed(self, errors: ErrorModel, cov_type: str | None) -> ErrorModel:
        """Return what a selector assumes of the errors, given the `cov_type` that was asked for."""
        automatic = any(each.options.window.automatic for each in self.specification.smooths)
        if self.data.random and errors.cov_type == "cluster":
            # Partial residuals are free of what the random effects share.
            return replace(errors, cov_type="local", groups=None, copies=1.0)
        if cov_type is not None or automatic or has_dates(self.data):
            return errors
        # A criterion asked for by name keeps its meaning on evenly spaced numbers.
        return replace(errors, cov_type="local", groups=None)

    def _error_model(
        self, cov_type: str | None, cov_kwds: Any, bias_correction: bool, scale: Any = None
    ) -> ErrorModel:
        model = self.specification
        errors = error_model(self.data, cov_type, cov_kwds, bias_correction, model.periodic)
        errors = replace(errors, selected=any(each.options.selector for each in model.smooths))
        return model.loss.errors(errors, self.data, scale)

    @classmethod
    def _on_partitions(cls, build: Any, frame: Any, options: dict[str, Any]) -> Any:
        return PartitionedModel(build, frame, options, cls._fit_partitions, PartitionedRegression)

    @classmethod
    def _fit_partitions(cls, job: Job) -> tuple[Any, Carried]:
        if type(loss := job.model.specification.loss) not in (Loss, FamilyLoss):
            unsupported(type(loss).__name__)
        if job.model.specification.monotone:
            unsupported("monotone")
        if (name := type(loss.family).__name__) in ("Tweedie", "Beta"):
            other = "binomial" if name == "Beta" else "poisson"
            unsupported(
                f"The {name} family", f"Use family={other!r}, which estimates the same mean"
            )
        fit = fit_smooth if fits_on_cells(job.model.specification) else fit_terms
        estimation, carried = fit(job)
        return cls._results(job.model, estimation), carried

    def _to_state(self) -> dict[str, Any]:
        model, loss = self.specification, self.specification.loss
        return {
            "data": self.data.to_state(),
            "terms": [pack_term(each) for each in model.smooths],
            "family": pack_family(loss.given) if isinstance(loss, FamilyLoss) else None,
            "alpha": loss.parameters().get("shape"),
            **self._options,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model, data = object.__new__(cls), Dataset.from_state(state["data"])
        options = {k: v for k, v in state.items() if k not in ("data", "terms", "family", "alpha")}
        if state["family"] is not None:
            options["family"] = FamilyLoss(unpack_family(state["family"]), state["alpha"])
        model._setup(data, options, unpack_terms(state["terms"], data))
        model.specification.smooths[:] = [
            each._replace(term=each.term._replace(name=stored["name"] or each.term.name))
            for each, stored in zip(model.specification.smooths, state["terms"], strict=True)
        ]
        return model

    def __repr__(self) -> str:
        model, data = self.specification, self.data
        joint = model.is_plain and not data.linear_names
        terms = data.names if joint else [*(each.term.name for each in model.smooths)]
        right = " + ".join([*terms, *data.linear_terms])
        formula = self.formula or f"{self.endog_names} ~ {right}"
        degree = f"degree {self.degree}, " * model.has_one_window
        return f"<{type(self).__name__}: {formula}, {degree}{data.nobs} rows>"
