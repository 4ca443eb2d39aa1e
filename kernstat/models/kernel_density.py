"""Kernel density estimation: of one variable, joint, and conditional."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from kernstat import data as data_layer
from kernstat.arrays import Array
from kernstat.data import Dataset
from kernstat.data.build import named_columns
from kernstat.data.formula.syntax import parse
from kernstat.data.rows import WEIGHTS
from kernstat.kernels import Kernel, get_kernel
from kernstat.models.options import MAX_PREDICTORS, check_size, is_duration, read_bandwidth
from kernstat.results.density import DensitySpecification, KernelDensityResults
from kernstat.selection.density import SELECTORS, select_bandwidth
from kernstat.smoothers import backend
from kernstat.storage import Stored
from kernstat.validation import choice, flag, reject_unknown

_KEYWORDS = ("kernel", "bandwidth", *WEIGHTS, "missing", "subset")


class KernelDensity(Stored):
    """A kernel density: of one variable, of several jointly, or conditional on others.

    ``ks.kde(formula, data)`` builds the model from a formula: ``"~ x"``, the joint
    ``"~ x + z"``, or the conditional ``"y ~ x"``.

    Parameters
    ----------
    endog : array_like or DataFrame
        The numeric or dated variables whose density is wanted, one to a column.
    exog : array_like or DataFrame, optional
        The variables that it is conditional on. There may be up to 6 in all.
    kernel : str, default "gaussian"
        "uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube" or "gaussian".
        Several variables get a product kernel.
    bandwidth : float, duration, sequence, dict or str, optional
        The standard deviation of the Gaussian or the half-width of a compact kernel: one for
        all the variables or one for each, those of `endog` first. Or a selector:

        - "plugin", the default with one variable: Sheather and Jones' method.
        - "cv", the default with several: cross-validation, by least squares with one variable
          and by likelihood with several.
        - "rot": the best bandwidth for normal data with the same robust spread.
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
        self._setup(data, None, len(given), kernel, bandwidth)

    @classmethod
    def from_formula(cls, formula: str, data: Any, *, eval_env: Any = None, **options: Any) -> Self:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            ``"~ x"``, ``"~ x + z"`` for a joint density, or ``"y ~ x"`` for that of y given x.
        data : DataFrame, dict or table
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
        kernel, bandwidth = options.pop("kernel", None), options.pop("bandwidth", None)
        joint, given = _as_joint(formula)
        env = data_layer.capture(eval_env)
        dataset = data_layer.from_formula(joint, data, env=env, response_optional=True, **options)
        model = cls.__new__(cls)
        model._setup(dataset, formula, given, kernel, bandwidth)
        return model

    def _setup(
        self, data: Dataset, formula: str | None, given: int, kernel: Any, bandwidth: Any
    ) -> None:
        _check_variables(data)
        self.data, self.formula = data, formula
        self.kernel = get_kernel("gaussian" if kernel is None else kernel)
        self.specification = DensitySpecification(
            data, len(data.numeric) - given, self.kernel, _read_bandwidth(data, bandwidth)
        )

    @property
    def endog_names(self) -> list[str]:
        """The variables whose density is estimated."""
        return list(self.data.names[: self.specification.dimension])

    @property
    def exog_names(self) -> list[str]:
        """The variables that it is conditional on."""
        return list(self.data.names[self.specification.dimension :])

    def fit(self, *, bias_correction: bool = True, **others: Any) -> KernelDensityResults:
        """Select the bandwidth where it is not given, and return the results.

        Parameters
        ----------
        bias_correction : bool, default True
            Build intervals on the estimate at 0.6 times the bandwidth, which has little bias.
            With False they are for the smoothed density, which is too low at peaks.

        Returns
        -------
        KernelDensityResults
        """
        reject_unknown(others, ("bias_correction",), "keyword of fit()")
        bias_correction = flag("bias_correction", bias_correction)
        widths, compiled = self.specification.bandwidth, backend.prefer_compiled(self.data.points)
        density = self.specification.density
        if isinstance(widths, str):
            pilot = density(np.ones(len(self.data.numeric)), compiled)
            widths = select_bandwidth(pilot, widths)
        return KernelDensityResults(self, density(widths, compiled), bias_correction)

    def _to_state(self) -> dict[str, Any]:
        return {
            "data": self.data.to_state(),
            "formula": self.formula,
            "given": len(self.exog_names),
            "kernel": self.kernel.name,
            "bandwidth": self.specification.bandwidth,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model, data = cls.__new__(cls), Dataset.from_state(state["data"])
        model._setup(data, state["formula"], state["given"], state["kernel"], state["bandwidth"])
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
        parsed = parse(formula, False)
    except ValueError:
        # The data layer repeats the error, with advice drawn from the names of the columns.
        return formula, 0
    if parsed.response is None:
        return formula, 0
    return "~ " + " + ".join(parsed.codes()), len(parsed.smooth)


def _check_variables(data: Dataset) -> None:
    for factor in data.factors:
        raise TypeError(
            f"A density needs numbers or dates, but {factor.name} has levels. Estimate one "
            "density for each level, with subset= or groupby."
        )
    if len(data.numeric) > MAX_PREDICTORS:
        raise ValueError(
            f"A density takes at most {MAX_PREDICTORS} variables, not {len(data.numeric)}: beyond "
            "that no window is local. Use fewer."
        )
    check_size(data)


def _read_bandwidth(data: Dataset, value: Any) -> Array | str:
    """Return one width for each variable, or the name of a selector."""
    several = len(data.numeric) > 1
    if value is None:
        return "cv" if several else "plugin"
    if callable(value):
        raise TypeError("A density's bandwidth cannot be a function. Give numbers or a selector.")
    if not isinstance(value, str) or is_duration(value):
        return np.asarray(read_bandwidth(data, value, np.ones(len(data.numeric), dtype=bool)))
    if value == "plugin" and several:
        raise ValueError("bandwidth='plugin' is for one variable. With several, use 'cv' or 'rot'.")
    return choice("bandwidth selector", value, SELECTORS)
