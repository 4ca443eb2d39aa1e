"""The likelihood of a statsmodels family as a loss, and the family as plain data."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, cast

import numpy as np
from scipy import special

from kernstat import tuning
from kernstat.common.arrays import Array, Points
from kernstat.common.lazy import cached_property
from kernstat.common.validation import choice
from kernstat.data import Dataset
from kernstat.inference import tweedie
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response, is_overdispersed
from kernstat.inference.variance import weighted_scale
from kernstat.regression.losses.base import (
    Loss,
    Observations,
    Particulars,
    is_binary,
    working_residuals,
)
from kernstat.regression.losses.conditional import ConditionalFit
from kernstat.regression.losses.likelihood import AdditiveFit, LikelihoodFit
from kernstat.regression.losses.scales import InverseLink, Scale
from kernstat.regression.losses.shapes import SHAPES
from kernstat.regression.specification import check_separation
from kernstat.report.wording import fixed, number
from kernstat.smoothers.base import Smoother
from kernstat.smoothers.fit import Fit
from kernstat.smoothers.windows import Window

_FAMILIES = ("Binomial", "Poisson", "Gamma", "Gaussian", "InverseGaussian", *SHAPES)


@dataclass(frozen=True, eq=False)
class FamilyLoss(Loss):
    """The deviance of a family.

    Attributes
    ----------
    given : statsmodels family
        The family.
    shape : float or None
        The estimate of its parameter in `SHAPES`, unless the family's own is kept.
    """

    has_linear_rows = False
    given: Any
    shape: float | None = None

    @classmethod
    def of(cls, family: Any) -> Self:
        """Return the loss of a family that is given as an instance, a class or a name."""
        from statsmodels.genmod import families

        if isinstance(family, str):
            names = {name.lower(): name for name in _FAMILIES if name != "InverseGaussian"}
            typed = family.lower().replace("_", "").replace(" ", "")
            family = _family_class(names[choice("family", typed, names)])
            # The canonical link of the gamma family does not keep the mean positive.
            family = family(families.links.Log()) if family is families.Gamma else family
        if isinstance(family, type) and (shape := SHAPES.get(family.__name__)):
            return cls(family(None, shape.guess), shape.guess)
        family = family() if isinstance(family, type) else family
        if type(family).__name__ not in _FAMILIES or not isinstance(family, families.Family):
            raise TypeError(
                f"family must be 'beta' or one of statsmodels' {', '.join(_FAMILIES[:-1])}, such "
                f"as sm.families.Poisson(), not {family!r}."
            )
        if not getattr(family, "var_power", 1) >= 1:
            raise ValueError(f"Tweedie's var_power must be 1 or more, not {family.var_power:g}.")
        family = copy.deepcopy(family)
        # A binomial family remembers the trials of the last GLM that it served.
        family.n = 1
        return cls(family)

    @cached_property
    def response(self) -> Response:
        """The family and its link, at any estimate of its shape."""
        if self.shape is None:
            return Response(self.given)
        return Response(type(self.given)(self.given.link, self.shape), is_estimated=True)

    @property
    def family(self) -> Any:
        """The statsmodels family."""
        return self.response.family

    @property
    def link(self) -> Response | None:
        """The family, unless its link is the identity."""
        return None if self.response.link_name == "Identity" else self.response

    @property
    def ratio_name(self) -> str | None:
        """The name of a ratio under the logit or the log link."""
        response = self.response
        if not response.is_log:
            return "Odds ratio" if response.link_name == "Logit" else None
        if response.known_scale:
            return "Risk ratio" if response.name == "Binomial" else "Rate ratio"
        return "Ratio of means"

    def check(self, data: Dataset, on_knots: bool) -> None:
        """Refuse a response outside the family's range, or one that linear terms separate."""
        assert data.y is not None
        self.response.check(data.y, str(data.response))
        if on_knots:
            check_separation(self.response, data.y, data.points.columns, data.linear_names)

    def on_rows(self, smoother: Smoother, y: Array, offset: Array | None, exact: bool) -> Fit:
        """Return the local likelihood fit."""
        zero = self.response.event_size(y) / len(y) if self.response.name == "Tweedie" else 0.0
        return LikelihoodFit(smoother, y, offset, response=self.response, exact=exact, zero=zero)

    def on_knots(self, terms: Any, windows: Sequence[Window], **options: Any) -> AdditiveFit:
        """Return the fit by local scoring; conditional, where absorbed units would bias it."""
        fit, levels = super().on_knots(terms, windows, **options), terms.points.absorbed
        fit, data = replace(fit, response=self.response), terms.specification.data
        if self.response.name == "Tweedie" and self.least_information(data):
            # Working weights have a unit, which changes with the power.
            unit = self.response.event_size(fit.y) ** (2 - self.family.var_power)
            unit *= 1.0 if data.sampled else fit.base.mean_weight
            base: Any = fit.base
            curves = tuple(replace(each, least=each.least * unit) for each in base.curves)
            return replace(fit, base=base.but(curves=curves))
        if not (data.grouped and self.response.known_scale):
            return fit
        weights = fit.base.weights
        trials = np.ones(len(fit.y)) if weights is None or data.sampled else weights
        # Proportions may have been rounded to two digits.
        binomial = self.response.name == "Binomial"
        counts = (trials, trials * fit.y) if binomial else (trials * fit.y,)
        whole = all((abs(k - np.rint(k)) <= 0.005 * trials).all() for k in counts)
        if data.random:
            return replace(fit, is_laplace=whole)
        units = levels[:, levels.max(axis=0).argmax()]
        # In standard errors, the bias grows as the units over the root of the trials.
        if self.response.bounded or units.max() ** 2 < trials.sum() / 4 or not (whole and binomial):
            return fit
        if any(each.slopes for each in data.grouped):
            raise ValueError(
                "Unit trends, each from so few trials, would inflate every term of a binomial fit. "
                "Make them random, as in (1 + t | unit)."
            )
        parts = {each.name: getattr(fit, each.name) for each in fields(fit)}
        return ConditionalFit(units=units, row_trials=trials, **parts)

    @property
    def counts_events(self) -> bool:
        """Whether the mean determines the variance."""
        return self.response.known_scale

    def least_information(self, data: Dataset) -> float:
        """Return the weight that a default window on knots is made up to, in events.

        For shares and amounts, an event is as large as the typical part of their total.
        """
        if not (self.response.has_zeros and self.response.is_unitless):
            return 0.0
        if not self.response.known_scale:
            return tuning.LEAST_INFORMATION * (not self._counts(data).all())
        counts = self._counts(data)
        size = counts @ counts / counts.sum() if counts.any() and not data.sampled else 1.0
        return tuning.LEAST_INFORMATION * min(size, 1.0)

    def _counts(self, data: Dataset) -> Array:
        """Return each row's events; for a proportion, those of its rarer outcome."""
        assert data.y is not None
        counts = np.minimum(data.y, 1 - data.y) if self.response.name == "Binomial" else data.y
        return counts if data.weights is None else counts * data.weights

    @property
    def estimated(self) -> int:
        """1 if the shape is estimated."""
        return int(self.shape is not None)

    def updated(self, fit: Fit) -> Loss:
        """Return the loss with its shape estimated from a fit; itself, once that has settled."""
        if self.shape is None:
            return self
        # Linear terms alone get the plain maximum of the likelihood, as in statsmodels.
        base, (mean, trace) = fit.base, cast(LikelihoodFit, fit).rough_fit()
        trace = trace if base.points.x.shape[1] or base.points.has_effects else 0.0
        new = SHAPES[self.response.name].estimate(fit.y, mean, 1 / base.unit_variance, trace)
        return self if abs(np.log(new / self.shape)) < 1e-3 else replace(self, shape=new)

    def parameters(self) -> dict[str, float]:
        """Return any estimate of the shape."""
        return {} if self.shape is None else {"shape": self.shape}

    def errors(self, errors: ErrorModel, data: Dataset, scale: Any = None) -> ErrorModel:
        """Return the model of the errors. The dispersion of single trials is 1."""
        response, y = self.response, data.y
        if scale is not None or not response.known_scale or errors.sampled:
            return super().errors(errors, data, scale)
        assert y is not None
        if response.is_binary(y) or errors.cov_type == "nonrobust":
            return replace(errors, scale=1.0)
        counts = self._counts(data)
        least = float(counts.min(where=counts > 0, initial=1.0))
        # The working weight of a proportion is as little as half the events that it expects.
        per_weight = response.is_unitless * (2.0 if response.name == "Binomial" else 1.0)
        return replace(errors, least_scale=least, per_weight=per_weight)

    def errors_about(self, fit: Fit, errors: ErrorModel) -> ErrorModel:
        """Return the errors of skewed amounts with a floor, as those of counts have.

        A stretch that has few large amounts by chance would have both a low mean and little noise.
        """
        if self.response.name != "Tweedie" or errors.scale or errors.sampled:
            return errors
        least = np.nan_to_num(weighted_scale(fit.working)) if fit.working.delta1 else 0.0
        per_weight = float(self.response.is_log)
        return replace(
            errors, least_scale=least * per_weight, per_weight=per_weight, is_count=False
        )

    def scale(self, fit: Fit, at: Points | None, offset: Array | float, use_score: bool) -> Scale:
        """Return the inverse link."""
        own = cast(LikelihoodFit, fit)
        return InverseLink(offset, has_observations=True, fit=own, at=at, use_score=use_score)

    def null_loss(self, fit: Fit) -> float:
        """Return the deviance of a constant, with the offset."""
        return cast(LikelihoodFit, fit).null_deviance()

    def explained(self, fit: Fit, null: float) -> float:
        """Return the share of the `null` deviance that is explained."""
        # A constant at the edge of its range is only approached, so the deviance is not quite 0.
        constant = not np.ptp(fit.y) and (fit.offset is None or null < 1e-9 * fit.criteria.nobs)
        return np.nan if constant else super().explained(fit, null)

    def particulars(self, fit: Fit, errors: ErrorModel, explained: float) -> Particulars:
        """Return the family's part of the summary."""
        response = self.response
        settings = [("Model Family", response.name), ("Link Function", response.link_name)]
        if shape := SHAPES.get(response.name):
            label = shape.label + " (estimated)" * self.estimated
            settings.append((label, f"{getattr(self.family, shape.attribute):.4g}"))
        return Particulars(
            statistics=[
                ("Deviance Explained", fixed(explained)),
                ("Deviance", number(fit.criteria.loss, 5)),
                ("Pearson chi2", number(fit.pearson, 5)),
                ("Pearson chi2 / df" if errors.scale else "Dispersion", number(fit.dispersion)),
            ],
            settings=settings,
            notes=list(self._dispersion_notes(fit, errors)),
            variance="dispersion",
            weights="numbers of trials" if response.name == "Binomial" else Particulars.weights,
        )

    def _dispersion_notes(self, fit: Fit, errors: ErrorModel) -> Iterator[str]:
        response, df, dispersion = self.response, fit.df_fit.delta1, fit.dispersion
        if not (response.known_scale and df) or response.is_binary(fit.y):
            return
        # Pearson's χ² is inflated by events in rows of next to no exposure.
        dispersion = min(dispersion, weighted_scale(fit.working))
        ratio = dispersion / (errors.scale or 1)
        if ratio > 1.1 and is_overdispersed(ratio, df):
            ignored = errors.scale and errors.is_modelled
            effect = (
                "ignore this, and are too small; use scale='X2'" if ignored else "allow for this"
            )
            yield (
                f"The response is overdispersed: its variance is {dispersion:.3g} times the "
                f"{response.name} family's. Standard errors {effect}."
            )

    def residuals(self, fit: Fit) -> tuple[str, Array]:
        """Return the Pearson residuals."""
        return "Pearson residual", _signed_root(fit, self.response.pearson)

    def pearson_residuals(self, fit: Fit, scale: float) -> Array:
        """Return them undivided by the dispersion, as statsmodels' GLM does."""
        return self.residuals(fit)[1]

    def deviance_residuals(self, fit: Fit) -> Array:
        """Return the signed root of each row's deviance."""
        return _signed_root(fit, self.response.deviance)

    def quantile_residuals(self, fit: Fit, errors: ErrorModel, scale: float) -> Array | None:
        """Return Dunn and Smyth's residuals: the normal quantile of each row in its distribution.

        Counts and proportions are numbers of events over their weight, and are spread at random
        over the jump of the distribution function. `scale` is the dispersion of the other families.
        """
        response, y = self.response, fit.y
        if response.is_least_squares:
            return None
        # A sampling weight says nothing of a row's distribution.
        weights = 1.0 if fit.base.weights is None or errors.sampled else fit.base.weights
        scale = max(scale, 1e-300) if np.isfinite(scale) else 1.0
        if response.name == "Gaussian":
            return (y - fit.fitted) * np.sqrt(weights / scale)
        mean, share = np.maximum(fit.fitted, 1e-100), np.random.default_rng(0).uniform(size=len(y))
        if response.name == "Tweedie":
            below, above = tweedie.tails(y, mean, scale / weights, self.family.var_power, share)
        elif response.known_scale:
            law, events = _distribution(response, mean, weights, scale), np.rint(y * weights)
            jump = law.pmf(events)
            below, above = law.cdf(events - 1) + share * jump, law.sf(events) + (1 - share) * jump
        else:
            law = _distribution(response, mean, weights, scale)
            below, above = law.cdf(y), law.sf(y)
        # The smaller tail keeps its digits.
        size = special.ndtri(np.maximum(np.minimum(below, above), 1e-300))
        return np.where(below < above, size, -size)

    def observations(self, fit: Fit) -> Observations:
        """Return the response if nothing is held fixed, and else the working residuals."""
        response, points, weights = self.link, fit.base.points, fit.base.weights
        if response is None:
            return super().observations(fit)
        alone = points.x.shape[1] == 1 and not points.linear.shape[1] and not points.has_effects
        if alone and fit.offset is None:
            return Observations(fit.y, weights=weights, binary=is_binary(fit.y))
        # On the response's scale, only an exposure can be taken out of a row.
        if alone and fit.offset is not None and response.is_log:
            exposure, caption = np.exp(fit.offset), "points are per unit of exposure"
            return Observations(fit.y / exposure, caption, weights=fit.base.weighted(exposure))
        link = response.family.link, response.mean
        # Zeros come back from the link as they were, but negative values do not.
        rows = self.term_observations(fit)._replace(link=link, singly=fit.y.min() >= 0)
        return rows._replace(in_bins=rows.in_bins._replace(link=link))

    def term_observations(self, fit: Fit) -> Observations:
        """Return each row's distance from its fit on the link scale, which a 0 need not have."""
        means, response = working_residuals(fit), self.link
        if response is None:
            return means
        with np.errstate(all="ignore"):
            values = response.family.link(fit.y) - cast(Any, fit).linear_predictor
        inside = fit.y.min() > 0 and not (response.is_share and fit.y.max() == 1)
        caption = "points are partial residuals"
        return means._replace(values=values, caption=caption, in_bins=means, singly=inside)


def _signed_root(fit: Fit, squares: Callable[[Array, Array], Array]) -> Array:
    return np.sign(fit.y - fit.fitted) * np.sqrt(fit.base.weighted(squares(fit.y, fit.fitted)))


def _distribution(response: Response, mean: Array, weights: Array | float, scale: float) -> Any:
    from scipy import stats

    if response.name == "Binomial":
        return stats.binom(np.maximum(np.rint(weights), 1), np.minimum(mean, 1))
    if response.name == "Poisson":
        return stats.poisson(mean * weights)
    if response.name == "NegativeBinomial":
        alpha = max(response.family.alpha, 1e-8)
        return stats.nbinom(weights / alpha, 1 / (1 + alpha * mean))
    shape = weights / scale
    if response.name == "Beta":
        size = response.family.precision * weights / np.mean(weights)
        return stats.beta(mean * size, np.maximum(1 - mean, 1e-15) * size)
    if response.name == "Gamma":
        return stats.gamma(shape, scale=mean / shape)
    return stats.invgauss(mean / shape, scale=shape)


_LINK_ARGUMENTS = {
    "power": "power",
    "negativebinomial": "alpha",
    "nbinom": "alpha",
    "cdflink": "dbn",
}


def pack_family(family: Any) -> dict[str, Any]:
    """Return a family as plain data. A link that statsmodels does not have is kept whole."""
    link = type(family.link)
    standard = link.__module__.startswith("statsmodels.")
    argument = _LINK_ARGUMENTS.get(link.__name__.lower()) if standard else None
    shape = SHAPES.get(type(family).__name__)
    return {
        "name": type(family).__name__,
        "arguments": [float(getattr(family, shape.attribute))] if shape else [],
        "link": (link.__name__, [getattr(family.link, argument)] if argument else []),
        "functions": {} if standard else {"link": family.link},
    }


def unpack_family(state: dict[str, Any]) -> Any:
    """Return the family that `pack_family` stored."""
    from statsmodels.genmod.families import links

    name, arguments = state["link"]
    link = state["functions"].get("link") or _subclass(links, name, links.Link)(*arguments)
    return _family_class(state["name"])(link, *state["arguments"], check_link=False)


def _family_class(name: str) -> Any:
    from statsmodels.genmod.families import family

    from kernstat.inference import beta

    return _subclass(beta if name == "Beta" else family, name, family.Family)


def _subclass(module: Any, name: str, base: type) -> Any:
    """Return a class by name. A file must not reach whatever else the module holds."""
    found = vars(module).get(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"statsmodels has no {base.__name__.lower()} {name!r}.")
    return found
