"""Kernel density estimation: of one variable, joint, and conditional."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from kernstat import data as data_layer
from kernstat.common.arrays import Array
from kernstat.common.validation import choice, flag, reject_unknown
from kernstat.data import Dataset
from kernstat.data.build import named_columns
from kernstat.data.formula.syntax import parse
from kernstat.data.rows import WEIGHTS
from kernstat.data.values.columns import is_partitioned
from kernstat.density.bandwidths import SELECTORS
from kernstat.density.partitioned import density_model
from kernstat.density.results import KernelDensityResults, fit_in_memory
from kernstat.density.specification import DensitySpecification, read_bounds, read_circle
from kernstat.regression.options import MAX_PREDICTORS, check_size, is_duration, read_bandwidth
from kernstat.smoothers.kernels import Kernel, get_kernel
from kernstat.smoothers.partition import group_rows
from kernstat.storage import Stored

_OPTIONS = ("kernel", "bandwidth", "bounds", "period")
_KEYWORDS = (*_OPTIONS, *WEIGHTS, "missing", "subset")


class KernelDensity(Stored):
    """A kernel density: of one variable, of several jointly, or conditional on others.

    ``ks.kde(formula, data)`` builds the model from a formula: ``"~ x"``, the joint
    ``"~ x + z"``, or the conditional ``"y ~ x"``. ``"~ x + C(g)"`` gives one for each level.

    With no options it allows for hard edges, rounding, repeated rows, point masses, heavy tails,
    correlation and dependent rows, and the summary says what was found.

    Parameters
    ----------
    endog : array_like or DataFrame
        The numeric or dated variables whose density is wanted, one to a column. A DataFrame may
        also hold one factor.
    exog : array_like or DataFrame, optional
        The variables that it is conditional on. There may be up to 6 in all.
    kernel : str, default "gaussian"
        "uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube" or "gaussian".
        Several variables get a product kernel.
    bandwidth : float, duration, sequence, dict or str, optional
        The standard deviation of the Gaussian or the half-width of a compact kernel: one for
        all the variables or one for each, those of `endog` first. Or a selector:

        - "auto", the default: a local log-quadratic whose bandwidth varies, or with several
          variables a tilted kernel. For a conditional density it is "cv", reflected at any edges.
          It is for the Gaussian kernel.
        - "plugin": Sheather and Jones' method, for one variable.
        - "cv": cross-validation, by least squares with one variable and by likelihood with several.
        - "rot": the best bandwidth for normal data with the same robust spread.

        All but "auto" give the plain kernel estimate.
    bounds : (low, high) or dict, optional
        The values past which the variable cannot lie, with None for an open end; with several
        variables, a dict of such pairs by name. An open end gets no edge.
    period : float or duration, optional
        The length of one turn of an angle or a time of day, whose ends are then joined.
    weights, sampling_weights : array_like or str, optional
        Either gives sampling weights, whose scale does not matter. A row of weight 0 acts as if
        deleted.
    freq_weights : array_like or str, optional
        How many observations each row stands for. The result is that of repeating the rows.
    missing : {"drop", "raise"}, default "drop"
        What to do with incomplete rows.
    subset : array_like, optional
        A mask or labels of the rows to use.

    Attributes
    ----------
    data : Dataset
        The rows in use.
    formula : str or None
        The formula, if the model was built from one.
    kernel : Kernel
        The kernel.
    """

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        kernel: str | Kernel | None = None,
        bandwidth: Any = None,
        bounds: Any = None,
        period: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        sampling_weights: Any = None,
        missing: str = "drop",
        subset: Any = None,
        **others: Any,
    ) -> None:
        reject_unknown(others, _KEYWORDS)
        first = named_columns(endog, "endog", "x" if exog is None else "y")
        given = {} if exog is None else named_columns(exog, "exog", "x")
        for name in first.keys() & given.keys():
            raise ValueError(f"{name!r} is in both endog and exog. Remove it or rename it in one.")
        kinds: Any = dict(zip(WEIGHTS, (weights, freq_weights, sampling_weights), strict=True))
        data = data_layer.from_arrays(None, first | given, **kinds, missing=missing, subset=subset)
        options = {"kernel": kernel, "bandwidth": bandwidth, "bounds": bounds, "period": period}
        self._setup(data, None, list(given), options)

    @classmethod
    def from_formula(cls, formula: str, data: Any, *, eval_env: Any = None, **options: Any) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            ``"~ x"``, ``"~ x + z"`` for a joint density, or ``"y ~ x"`` for that of y given x.
        data : DataFrame, dict, table or Dask DataFrame
            The columns.
        eval_env : int, dict or patsy.EvalEnvironment, optional
            Where to find names that are not columns; by default, the caller's variables.
        **options
            The keywords of the class. Weights may be the name of a column.

        Returns
        -------
        KernelDensity
        """
        reject_unknown(options, _KEYWORDS)
        env = data_layer.capture(eval_env)
        if is_partitioned(data):
            return density_model(partial(cls.from_formula, formula, eval_env=env), data, options)
        own = {name: options.pop(name, None) for name in _OPTIONS}
        joint, given = _as_joint(formula)
        dataset = data_layer.from_formula(joint, data, env=env, response_optional=True, **options)
        model = cls.__new__(cls)
        model._setup(dataset, formula, dataset.names[len(dataset.names) - given :], own)
        return model

    def _setup(
        self, data: Dataset, formula: str | None, given: Sequence[str], options: dict[str, Any]
    ) -> None:
        _check_variables(data, given)
        self.data, self.formula = data, formula
        self.kernel = get_kernel(options["kernel"] or "gaussian")
        dimension = sum(variable.name not in given for variable in data.numeric)
        bounds, circle = read_bounds(data, options["bounds"]), read_circle(data, options["period"])
        bandwidth = _read_bandwidth(data, options["bandwidth"], not self.kernel.compact)
        self.specification = DensitySpecification(dimension, self.kernel, bandwidth, bounds, circle)
        _check_support(self.specification)

    @property
    def endog_names(self) -> list[str]:
        """The variables whose density is estimated."""
        return [variable.name for variable in self.data.numeric[: self.specification.dimension]]

    @property
    def exog_names(self) -> list[str]:
        """The variables that it is conditional on."""
        return [name for name in self.data.names if name not in self.endog_names]

    def fit(self, *, bias_correction: bool = True, **others: Any) -> KernelDensityResults:
        """Select the bandwidth where it is not given, and return the results.

        Parameters
        ----------
        bias_correction : bool, default True
            Build intervals on the estimate in a narrower window, which has little bias.
            With False they are for the smoothed density, which is too low at peaks.

        Returns
        -------
        KernelDensityResults
        """
        reject_unknown(others, ("bias_correction",), "keyword of fit()")
        return fit_in_memory(self, flag("bias_correction", bias_correction))

    def _to_state(self) -> dict[str, Any]:
        specification = self.specification
        return {
            "data": self.data.to_state(),
            "formula": self.formula,
            "given": len(self.data.numeric) - specification.dimension,
            "kernel": self.kernel.name,
            "bandwidth": specification.bandwidth,
            "bounds": specification.bounds,
            "circle": specification.circle,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        model.data, model.formula = Dataset.from_state(state["data"]), state["formula"]
        model.kernel, count = get_kernel(state["kernel"]), len(model.data.numeric)
        bounds = np.broadcast_to(state["bounds"], (count, 2)).copy()
        model.specification = DensitySpecification(
            count - state["given"], model.kernel, state["bandwidth"], bounds, state["circle"]
        )
        return model

    def __repr__(self) -> str:
        sides = [", ".join(names) for names in (self.endog_names, self.exog_names) if names]
        return f"<{type(self).__name__}: f({' | '.join(sides)}), {self.data.nobs} rows>"


def _as_joint(formula: str) -> tuple[str, int]:
    """Return the formula of all the variables together, and how many of them are given."""
    if not isinstance(formula, str):
        raise TypeError(
            f"formula must be text such as '~ x', not a {type(formula).__name__}. For arrays, "
            "use ks.KernelDensity(x)."
        )
    try:
        parsed = parse(formula, "joint")
    except ValueError:
        # The data layer repeats the error, with advice drawn from the names of the columns.
        return formula, 0
    if parsed.response is None:
        return formula, 0
    return "~ " + " + ".join(parsed.codes()), len(parsed.smooth)


def _check_variables(data: Dataset, given: Sequence[str]) -> None:
    if all(variable.name in given for variable in data.numeric):
        raise TypeError(
            f"A density needs numbers or dates, but {data.names[0]} has levels. For the share of "
            "a level, use local_glm."
        )
    if len(data.factors) > 1:
        raise ValueError(
            f"A density takes one factor, not {len(data.factors)}. Join them into one column."
        )
    if len(data.numeric) > MAX_PREDICTORS:
        raise ValueError(
            f"A density takes at most {MAX_PREDICTORS} variables, not {len(data.numeric)}: beyond "
            "that no window is local. Use fewer."
        )
    check_size(data)
    for factor in data.factors:
        for level, rows in zip(factor.levels, group_rows(data.points), strict=True):
            if not np.ptp(data.points.x[rows], axis=0).all():
                raise ValueError(
                    f"A density needs at least 2 distinct values, but the {len(rows)} rows with "
                    f"{factor.name} = {level} have 1. Leave that level out, or merge it."
                )


def _check_support(specification: DensitySpecification) -> None:
    bounded, periodic = np.isfinite(specification.bounds).any(), specification.circle is not None
    if bounded and periodic:
        raise ValueError("bounds and period exclude each other, since a circle has no ends.")
    if (bounded or periodic) and specification.kernel.compact:
        raise ValueError("bounds and period need the Gaussian kernel.")
    if np.isfinite(specification.bounds[specification.dimension :]).any():
        raise ValueError("A variable that is conditioned on needs no bounds. Leave it out of them.")
    joint = 1 < len(specification.bounds) == specification.dimension
    if bounded and joint and specification.selector != "auto":
        raise ValueError("For a joint density, bounds need the default bandwidth.")


def _read_bandwidth(data: Dataset, value: Any, local: bool) -> Array | str:
    """Return one width for each variable, or the name of a selector."""
    several = len(data.numeric) > 1
    if value is None:
        return "auto" if local else "cv" if several else "plugin"
    if callable(value):
        raise TypeError("A density's bandwidth cannot be a function. Give numbers or a selector.")
    if not isinstance(value, str) or is_duration(value):
        return np.asarray(read_bandwidth(data, value, np.ones(len(data.numeric), dtype=bool)))
    if value == "plugin" and several:
        raise ValueError("bandwidth='plugin' is for one variable. With several, use 'cv' or 'rot'.")
    if value == "auto" and not local:
        raise ValueError("bandwidth='auto' needs the Gaussian kernel.")
    return choice("bandwidth selector", value, ("auto", *SELECTORS))
