"""Additive models: several smooth terms, linear terms and absorbed effects, under any family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from kernstat import data as data_layer
from kernstat.common.parallel import serial_blas, shared_threads
from kernstat.common.validation import choice, reject_unknown
from kernstat.data import Dataset, Numeric
from kernstat.data.clock import has_dates
from kernstat.data.formula.syntax import ADDITIVE
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import FAMILY_NAMES, Response
from kernstat.regression.additive_estimation import AdditiveSpecification, Smooth, Terms
from kernstat.regression.additive_windows import choose_windows
from kernstat.regression.identify import check_curves, check_overlap, check_separation
from kernstat.regression.local_glm import LocalGLM
from kernstat.regression.local_polynomial import LocalPolynomial
from kernstat.regression.options import SIZES, check_size, resolve
from kernstat.regression.results.additive import AdditiveResults
from kernstat.regression.results.families import pack_family, unpack_family
from kernstat.regression.state import pack_options, unpack_options
from kernstat.smoothers.fit import LinearFit
from kernstat.smoothers.knots.smoother import DivergenceError
from kernstat.smoothers.knots.terms import Term

_TERM_OPTIONS = ("degree", "kernel", *SIZES, "parametric", "factor_bandwidth", "period")
MAX_SURFACE = 3


class AdditiveModel(LocalGLM):
    """A generalised additive model whose smooths are local polynomials.

    ``ks.gam("y ~ lo(x) + lo(u, v) + z + C(g) | firm", data)`` builds it from a formula. Each
    ``lo()`` takes 1 to 3 numeric predictors, any factors, and the options of `LocalPolynomial` that
    set its window. It also takes ``by=``, a factor for a curve at each level or a number for a
    varying coefficient, and `period`. Factors after ``|`` are absorbed.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like or DataFrame
        The numeric or dated predictors, each of which gets a smooth.
    linear : array_like or DataFrame, optional
        The linear terms, with no constant.
    family : statsmodels family or str, default Gaussian
        As in `LocalGLM`. For "negativebinomial" the dispersion is estimated; a family that is
        given as an instance keeps its own.
    absorb : array_like or DataFrame, optional
        Factors whose effects are fitted but not shown, however many levels they have.
    period : float, duration or dict, optional
        The length after which a predictor repeats; by name, if there are several.
    **options
        The keywords of `LocalGLM`. Those of the window hold for each smooth without its own.
    """

    _title, _semiparametric = "Additive", ADDITIVE
    _keywords: ClassVar[tuple[str, ...]] = (*_TERM_OPTIONS, "family")
    _general_keywords = ()
    specification: AdditiveSpecification

    def __init__(
        self,
        endog: Any,
        exog: Any,
        linear: Any = None,
        *,
        family: Any = None,
        absorb: Any = None,
        **options: Any,
    ) -> None:
        if hasattr(self, "specification"):
            # Another class has handed over a model that is built already.
            return
        reading, options = self._split({**options, "family": family})
        data = data_layer.from_arrays(
            endog, exog, linear=linear, absorb=absorb, additive=True, **reading
        )
        self._setup(data, options)

    @classmethod
    def _split(cls, keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        from statsmodels.genmod.families import NegativeBinomial

        family = keywords.get("family")
        name = family.lower().replace("_", "").replace(" ", "") if isinstance(family, str) else ""
        if name:
            choice("family", name, (*FAMILY_NAMES, "negativebinomial"))
        estimates = family is NegativeBinomial or name == "negativebinomial"
        given = {"family": NegativeBinomial(alpha=1.0)} if estimates else {}
        reading, options = super()._split({**keywords, **given})
        return reading, {**options, "estimates_alpha": estimates}

    def _setup(self, data: Dataset, options: dict[str, Any]) -> None:
        if data.y is None:
            raise TypeError("endog, the response, must be given.")
        check_size(data)
        self.data, self._given = data, options
        shared = {name: value for name, value in options.items() if name in _TERM_OPTIONS}
        own = options.get("terms") or data.smooth_options or [{}] * len(data.smooths)
        if isinstance(periods := shared.get("period"), Mapping):
            shared.pop("period")
            named = {data.find(name): value for name, value in periods.items()}
            own = [
                {"period": named.get(args[0]), **each}
                for (args, _), each in zip(data.smooths, own, strict=True)
            ]
        self._terms = [_merged(shared, each) for each in own]
        smooths: list[Smooth] = []
        for (args, by), given in zip(data.smooths, self._terms, strict=True):
            smooths.append(_smooth(data, args, by, given, [each.term.name for each in smooths]))
        for j, name in enumerate(options.get("names") or ()):
            smooths[j] = smooths[j]._replace(term=smooths[j].term._replace(name=name))
        response = Response(self.family)
        response.check(data.y, self.endog_names)
        check_separation(response, data.y, data.points.columns, data.linear_names)
        check_curves([each.term for each in smooths], data.points)
        check_overlap([each.term for each in smooths], data.points)
        self.specification = AdditiveSpecification(
            type(self).__name__,
            self._title,
            data,
            smooths[0].options if smooths else None,  # type: ignore[arg-type]
            LinearFit,
            smooths=smooths,
            family=self.family,
            estimates_alpha=options["estimates_alpha"],
        )

    if TYPE_CHECKING:

        def fit(self, *args: Any, **keywords: Any) -> AdditiveResults:
            """Return the results, as `LocalGLM.fit` does."""

    def _fit(self, cov_type: str | None, cov_kwds: Any, bias_correction: bool, **extra: Any) -> Any:
        errors = self._error_model(cov_type, cov_kwds, bias_correction, **extra)
        terms = Terms(self.specification)
        return self._settled(terms, errors, partial(AdditiveResults.of, self))

    def _error_model(
        self, cov_type: str | None, cov_kwds: Any, bias_correction: bool, **extra: Any
    ) -> ErrorModel:
        data, smooths = self.data, self.specification.smooths
        cyclic = any(each.term.period is not None for each in smooths)
        if cov_type is None and not has_dates(data) and (cyclic or data.absorbed):
            # The hours of a day, or the years of a panel, are no series for being evenly spaced.
            cov_type = "local"
        errors = super()._error_model(cov_type, cov_kwds, bias_correction, **extra)
        return replace(errors, selected=any(each.options.selector for each in smooths))

    @shared_threads()
    @serial_blas()
    def _settled(self, terms: Terms, errors: ErrorModel, build: Callable, least: float = 0) -> Any:
        """Return the results, with no selected span under `least`."""
        while True:
            try:
                chosen = choose_windows(terms, errors.in_order(terms.order), least)
                results = build(terms, errors, *chosen)
                # Separation and the like are errors of the fit, and not of whatever is asked first.
                _ = results.hat_trace
                return results
            except DivergenceError:
                # Wider windows may neither separate the response nor follow each other.
                if least > 3 or not errors.selected:
                    raise
                least = max(2 * least, 0.5)

    def _to_state(self) -> dict[str, Any]:
        terms = [
            {**pack_options(given, each.options, each.data), "period": each.term.period}
            for given, each in zip(self._terms, self.specification.smooths, strict=True)
        ]
        state = {"family": pack_family(self.family), "alpha": self._given["estimates_alpha"]}
        # A name can show the period as it was typed, which its number of days does not give back.
        state["names"] = [each.term.name for each in self.specification.smooths]
        return {"data": self.data.to_state(), "terms": terms, **state}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model, data = object.__new__(cls), Dataset.from_state(state["data"])
        terms = []
        for each, (args, _) in zip(state["terms"], data.smooths, strict=True):
            options = {**unpack_options(each, data.part(args)), "period": each["period"]}
            terms.append({name: options[name] for name in _TERM_OPTIONS if name in options})
        family = unpack_family(state["family"])
        given = {"terms": terms, "family": family, "estimates_alpha": state["alpha"]}
        model._setup(data, given | {"names": state.get("names")})
        return model

    def __repr__(self) -> str:
        terms = [each.term.name for each in self.specification.smooths] + [*self.data.linear_terms]
        formula = self.formula or f"{self.endog_names} ~ {' + '.join(terms)}"
        return f"<{type(self).__name__}: {formula}, {self.data.nobs} rows>"


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Return a term's options; a size of its own, of any kind, replaces the shared one."""
    reject_unknown(own, (*_TERM_OPTIONS, "by"), "option of lo()")
    sized = any(own.get(name) is not None for name in SIZES)
    kept = {name: value for name, value in shared.items() if not (sized and name in SIZES)}
    return {"degree": None, "kernel": "tricube", **kept, **own}


def _smooth(data: Dataset, args: tuple, by: Any, given: dict[str, Any], taken: list[str]) -> Smooth:
    own, name = data.part(args), f"lo({', '.join(each.name for each in args)})"
    options, period = resolve(own, given), given.get("period")
    if len(own.numeric) > (MAX_SURFACE if period is None else 1):
        most = (
            "one numeric predictor under a period"
            if period
            else f"up to {MAX_SURFACE} numeric predictors"
        )
        raise ValueError(f"A term takes {most}, but {name} has {len(own.numeric)}. Split it.")
    if by in args:
        raise ValueError(f"{by.name} is both a predictor of {name} and its by. Remove one.")
    if name in taken:
        name += f":{by.name}" if by else f"[period={period}]" if period else f"[{len(taken) + 1}]"
    term = Term(
        name,
        tuple(map(data.numeric.index, own.numeric)),
        tuple(map(data.factors.index, own.factors)),
        data.numeric.index(by) if isinstance(by, Numeric) else None,
        data.factors.index(by) if by in data.factors else None,
        None if period is None else own.numeric[0].width(period, "period"),
    )
    return Smooth(term, own, options)


LocalPolynomial.general = AdditiveModel
