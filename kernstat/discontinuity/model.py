"""Regression discontinuity: sharp, fuzzy and kink designs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from kernstat import data as data_layer
from kernstat.common.arrays import Array
from kernstat.common.validation import choice, reject_unknown, whole_number
from kernstat.data import Dataset
from kernstat.data.checks import check_varies
from kernstat.data.rows import WEIGHTS
from kernstat.data.values.columns import is_partitioned
from kernstat.discontinuity.bandwidths import Settings
from kernstat.discontinuity.design import Design, cov_type_for, read_cutoff, read_widths
from kernstat.discontinuity.partitioned import PartitionedDiscontinuity, fit_frame
from kernstat.discontinuity.results import DiscontinuityResults, fit_jump
from kernstat.discontinuity.sample import SIDES
from kernstat.regression.options import check_size, error_model, read_cov_type
from kernstat.regression.partitioned.model import PartitionedModel
from kernstat.report.wording import value_texts
from kernstat.smoothers.kernels import get_kernel
from kernstat.storage import Stored

_READING = (*WEIGHTS, "treatment", "missing", "subset")
_OPTIONS = ("cutoff", "treated", "deriv", "degree", "kernel", "bandwidth", "bias_bandwidth")
_SIGNS = {"above": 1, "below": -1}
MAX_DEGREE = 4


class RegressionDiscontinuity(Stored):
    """The effect of a treatment that begins where a running variable reaches a cutoff.

    ``ks.rd("y ~ score + z + C(g)", data, cutoff=0)`` builds it from a formula, whose first term is
    the running variable. The rest are covariates, and after a bar, as in ``"y ~ score | unit"``,
    factors whose effects are absorbed.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like
        The running variable: numbers, dates or durations.
    covariates : array_like or DataFrame, optional
        Variables fixed before the treatment, with no constant. They make the estimate more precise.
    cutoff : float, date or duration, default 0
        Where the treatment begins. For dates it must be given.
    treated : {"above", "below"}
        The side that is treated, to which rows at the cutoff belong. The effect is that side's
        value less the other's.
    absorb : array_like or DataFrame, optional
        Factors whose effects are fitted but not shown, however many levels they have.
    treatment : str or array_like, optional
        The treatment received, in a fuzzy design. The effect is then the response's jump over its.
    deriv : int, default 0
        The derivative that jumps: 1 for a kink. For dates, slopes are per day.
    degree : int, default ``deriv + 1``
        The degree of the polynomial on each side, up to 4.
    kernel : str, default "triangular"
        Any kernel but the Gaussian.
    bandwidth : float, duration or a pair of them, optional
        How far the fit reaches; a pair is for below and above the cutoff. By default it minimises
        the mean squared error.
    bias_bandwidth : float, duration or a pair of them, optional
        The same for the fit of one degree more, which estimates the bias. By default it is
        selected too, or is equal to a `bandwidth` that is given.
    weights, freq_weights, sampling_weights, missing, subset
        As in `LocalPolynomial`.

    Attributes
    ----------
    data : Dataset
        The rows in use.
    cutoff, treated, degree, kernel
        Those options, with their defaults.
    formula : str or None
        The formula, if the model was built from one.
    endog_names : str
        The name of the response.
    exog_names : list of str
        The names of ``params``.
    """

    def __init__(
        self, endog: Any, exog: Any, covariates: Any = None, *, absorb: Any = None, **options: Any
    ) -> None:
        reading, options = _split(options)
        terms = {"linear": covariates, "absorb": absorb}
        self._setup(data_layer.from_arrays(endog, exog, running=True, **terms, **reading), options)

    @classmethod
    def from_formula(cls, formula: str, data: Any, *, eval_env: Any = None, **options: Any) -> Any:
        """Build the model from a formula.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ score + z"``: the running variable, and then any covariates.
        data : DataFrame, dict, table or Dask DataFrame
            The columns.
        eval_env : int, dict or patsy.EvalEnvironment, optional
            Where to find names that are not columns; by default, the caller's variables.
        **options
            The keywords of the class. The treatment and weights may be the name of a column.

        Returns
        -------
        RegressionDiscontinuity
        """
        env, (reading, own) = data_layer.capture(eval_env), _split(options)
        if is_partitioned(data):
            build = partial(cls.from_formula, formula, eval_env=env)
            return PartitionedModel(build, data, options, fit_frame, PartitionedDiscontinuity)
        dataset = data_layer.from_formula(formula, data, env=env, syntax="running", **reading)
        model = object.__new__(cls)
        model._setup(dataset, own)
        return model

    def _setup(self, data: Dataset, options: dict[str, Any]) -> None:
        if data.y is None:
            raise TypeError("endog, the response, must be given.")
        if len(data.numeric) != 1 or data.factors:
            raise ValueError(
                "The running variable must be one column of numbers or dates, and come first, but "
                f"it is {', '.join(data.names)}. Convert it, or give the others as covariates."
            )
        check_size(data)
        variable, kernel = data.numeric[0], get_kernel(options.get("kernel", "triangular"))
        if not kernel.compact:
            raise ValueError("The Gaussian kernel gives weight to every row. Use 'triangular'.")
        deriv = whole_number("deriv", options.get("deriv", 0), 0, MAX_DEGREE - 1)
        degree = whole_number("degree", options.get("degree", deriv + 1), deriv, MAX_DEGREE)
        sign = _SIGNS[choice("value of treated", options.get("treated", "above"), tuple(_SIGNS))]
        widths = [read_widths(variable, options.get(name), name, sign) for name in _OPTIONS[-2:]]
        cutoff = read_cutoff(variable, options.get("cutoff"))
        settings = Settings(degree, deriv, *widths)
        self._adopt(Design(data, cutoff, kernel, settings, options["name"], sign))
        _check_sides(self.specification)

    def _adopt(self, design: Design) -> None:
        self.specification, self.data, self.formula = design, design.data, design.data.formula
        self.cutoff = design.score.decode(design.cutoff)
        self.treated = "above" if design.sign > 0 else "below"
        self.degree, self.kernel = design.settings.degree, design.kernel
        self.endog_names, self.exog_names = str(design.data.response), ["effect"]

    def fit(
        self,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        bias_correction: bool = True,
    ) -> DiscontinuityResults:
        """Select the bandwidths that are not given, and estimate the effect.

        Parameters
        ----------
        cov_type : str, optional
            "local", the default, is HC2 with the error of the covariates' coefficients, and with
            what tied rows share. The others are "HC0" to "HC3", "cluster" and "HAC", which is the
            default for a series. The last two also change the selection.
        cov_kwds : dict, optional
            As in `LocalPolynomial.fit`.
        bias_correction : bool, default True
            False gives the conventional estimate and interval, which ignore the bias, and in a
            fuzzy design take the first stage to be strong.

        Returns
        -------
        DiscontinuityResults
        """
        cov_type = cov_type_for(self.data, read_cov_type(cov_type, None)[0])
        errors = error_model(self.data, cov_type, cov_kwds, bias_correction)
        design, source = self.specification, self.specification.in_memory(errors)
        return DiscontinuityResults(self, design, source, fit_jump(source, design.settings))

    def _to_state(self) -> dict[str, Any]:
        design = self.specification
        return {
            "data": self.data.to_state(),
            "cutoff": design.cutoff,
            "kernel": design.kernel.name,
            "options": design.settings._asdict(),
            "treatment": design.treatment,
            "treated": self.treated,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model, data = object.__new__(cls), Dataset.from_state(state["data"])
        kernel, settings = get_kernel(state["kernel"]), Settings(**state["options"])
        sign = _SIGNS[state["treated"]]
        model._adopt(Design(data, state["cutoff"], kernel, settings, state["treatment"], sign))
        return model

    def __repr__(self) -> str:
        formula = self.formula or f"{self.endog_names} ~ {self.data.names[0]}"
        return f"<{type(self).__name__}: {formula}, {self.data.nobs} rows>"


def _split(keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the keywords that concern reading the data from the others."""
    reject_unknown(keywords, _OPTIONS + _READING)
    given = {name: value for name, value in keywords.items() if value is not None}
    reading = {name: given.pop(name) for name in _READING if name in given}
    name = getattr(reading.get("treatment"), "name", reading.get("treatment"))
    return reading, {**given, "name": name if isinstance(name, str) else "treatment"}


def _check_sides(design: Design) -> None:
    """Refuse a cutoff outside the data, and columns that leave no jump to estimate."""
    data, x = design.data, design.data.points.x[:, 0]
    above = design.distance(x) >= 0
    if above.all() or not above.any():
        at, low, high = value_texts(data.numeric[0], np.array([design.cutoff, x.min(), x.max()]))
        count, names = data.nobs * int(above[0] == (design.sign > 0)), SIDES[design.sign]
        raise ValueError(
            f"The cutoff {at} must lie inside the data, but {data.names[0]!r} runs from {low} to "
            f"{high}: {data.nobs - count:,} rows are {names[0]} it and {count:,} {names[1]}."
        )
    for name, column in zip(data.linear_names, data.points.columns.each(), strict=True):
        if _same_split(column, above) or np.array_equal(column, data.treatment):  # type: ignore[arg-type]
            raise ValueError(
                f"The covariate {name!r} is the treatment, or marks a side of the cutoff. Remove "
                "it: the model has the jump already."
            )
    if data.treatment is not None:
        check_varies(data.treatment, design.treatment)


def _same_split(column: Array, above: Array) -> bool:
    return bool((column == np.where(above, column[above.argmax()], column[above.argmin()])).all())
