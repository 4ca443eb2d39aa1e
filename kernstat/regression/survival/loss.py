"""Cox's partial likelihood: a Poisson fit on the baseline hazard, less what the baseline takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from kernstat import sizes, tuning
from kernstat.common.arrays import Array, Points, effective_count
from kernstat.common.lazy import Recent, cached_property, same_objects
from kernstat.data import Dataset
from kernstat.inference.covariance import Covariance
from kernstat.inference.errors import ErrorModel
from kernstat.inference.family import Response
from kernstat.inference.sandwich import cluster_df, cluster_groups
from kernstat.regression.losses.base import Loss, Observations, Particulars
from kernstat.regression.losses.likelihood import AdditiveFit
from kernstat.regression.losses.scales import Ratio, Scale
from kernstat.regression.specification import check_separation
from kernstat.regression.survival.risks import Events, Risks, Summed
from kernstat.report.wording import counted, fixed
from kernstat.smoothers.criteria import Criteria
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.knots.design import pieces
from kernstat.smoothers.order import Order
from kernstat.smoothers.windows import Window


@dataclass(frozen=True, eq=False)
class CoxLoss(Loss):
    """The partial likelihood of some `data`, with ties by Efron's rule or else Breslow's."""

    has_rows = has_linear_rows = False
    is_by_ratio = True
    mean_name = "Relative hazard"
    data: Dataset
    efron: bool

    @cached_property
    def link(self) -> Response:  # type: ignore[override]
        """The Poisson family, whose log link is that of a hazard."""
        from statsmodels.genmod.families import Poisson

        return Response(Poisson())

    @property
    def family(self) -> Any:
        """The statsmodels family of the events, given the baseline hazard."""
        return self.link.family

    @property
    def ratio_name(self) -> str:
        """What the ratio of two values of a term is called."""
        return "Hazard ratio"

    @cached_property
    def status(self) -> Array:
        """Whether each row of the data ends in an event."""
        return np.ones(len(self.data.points)) if self.data.status is None else self.data.status

    def events(self, runs: int | None) -> Events:
        """Return the events in the fit's order, with about so many runs in a stratum."""
        data, sort = self.data, Order.repeating(self.data.repeats).sort
        strata = np.zeros(data.nobs, np.intp) if data.strata is None else sort(data.strata.codes)
        weights = np.ones(data.nobs) if data.weights is None else sort(data.weights)
        time, status, entry = sort(cast(Array, data.y)), sort(self.status), sort(data.entry)
        return Events(time, status, entry, strata.astype(np.intp), weights, self.efron, runs)

    @cached_property
    def _events(self) -> Events:
        return self.events(sizes.SEARCH_CELLS if self.data.smooths else None)

    def check(self, data: Dataset, on_knots: bool) -> None:
        """Refuse times and events that make no sense, or too few events."""
        time, status, name = cast(Array, data.y), self.status, data.response
        if (status * (1 - status)).any():
            found = ", ".join(f"{each:g}" for each in np.unique(status)[:5])
            raise ValueError(
                f"status must be 1 or True for an event, and 0 or False for a censored time, but "
                f"has the values {found}. Give a comparison, such as data.status == 2."
            )
        if data.entry is None and time.min() < 0:
            raise ValueError(f"{name} is negative in some rows. Give the times from an origin.")
        if data.entry is not None and (late := int((data.entry >= time).sum())):
            raise ValueError(f"entry is at or after {name} in {counted(late, 'row')}. Remove them.")
        needed = 2 * (len(data.linear_names) + sum(len(args) for args, _ in data.smooths)) + 1
        if (
            count := int(status @ np.broadcast_to(data.repeats is None or data.repeats, len(time)))
        ) < needed:
            raise ValueError(
                f"These terms need at least {needed} events, but there are {count}. Use fewer "
                "terms, and check that status is 1 for an event."
            )
        for each in (each for each in data.absorbed if len(each.levels) ** 2 > count):
            raise ValueError(
                f"The {len(each.levels)} levels of {each.name} have too few events each, and would "
                f"inflate every term. Use strata={each.name!r}, or (1 | {each.name})."
            )
        if not status.all():
            check_separation(self.link, status, data.points.columns, data.linear_names)

    def identifying(self, smoother: Any) -> Any:
        """Return the smoother less the baseline hazard, which holds whatever a stratum shares."""
        risks = Risks(self._events, np.zeros(smoother.nobs))
        return smoother.but(weights=risks.expected + 1e-14, baseline=risks)

    def on_knots(self, terms: Any, windows: Sequence[Window], **options: Any) -> CoxFit:
        """Return the fit by local scoring."""
        status, random = terms.order.sort(self.status), bool(self.data.random)
        options |= {"response": self.link, "exact": True, "is_laplace": random}
        return CoxFit(terms.smoother(windows), status, terms.offset, events=self._events, **options)

    @property
    def counts_events(self) -> bool:
        """True."""
        return True

    def least_information(self, data: Dataset) -> float:
        """Return the weight that a default window is made up to, in events."""
        return tuning.LEAST_INFORMATION

    def errors(self, errors: ErrorModel, data: Dataset, scale: Any = None) -> ErrorModel:
        """Return the model of the errors, whose scale is 1 unless weights are not counts."""
        plain = data.weights is None or errors.cov_type == "nonrobust"
        return replace(
            errors,
            scale=1.0
            if plain
            else float(np.average(cast(Array, data.weights), weights=data.weights)),
        )

    def scale(self, fit: Fit, at: Points | None, offset: Array | float, use_score: bool) -> Scale:
        """Return the scale of the relative hazard."""
        return Ratio(offset)

    def null_loss(self, fit: Fit) -> float:
        """Return -2 log-likelihood with the offset alone."""
        return -2 * Risks(self._events, cast(CoxFit, fit).known_part).llf

    def particulars(self, fit: Fit, errors: ErrorModel, explained: float) -> Particulars:
        """Return the hazards' part of the summary."""
        strata, gain = len(np.unique(self._events.strata)), self.null_loss(fit) - fit.criteria.loss
        return Particulars(
            statistics=[("Events", len(self._events.rows)), ("Likelihood Ratio", fixed(gain, 2))],
            settings=[
                ("Ties", "Efron" if self.efron else "Breslow"),
                *[("Strata", strata)] * (strata > 1),
            ],
            notes=["The likelihood is partial, and hazards are relative to the mean row at risk."],
            subject="hazard",
            weights="weights of the likelihood",
            known="hazards that are proportional",
            shows_ratios=True,
        )

    def residuals(self, fit: Fit) -> tuple[str, Array]:
        """Return the deviance residuals, since Pearson's are wild for an early event."""
        squares = fit.base.weighted(self.link.deviance(fit.y, fit.fitted))
        return "Deviance residual", np.sign(fit.y - fit.fitted) * np.sqrt(squares)

    def quantile_residuals(self, fit: Fit, errors: ErrorModel, scale: float) -> Array:
        """Return the normal quantile of each time. A censored one goes on by a random draw."""
        from scipy.special import ndtri

        beyond = np.random.default_rng(0).exponential(size=len(fit.y)) * (1 - fit.y)
        return ndtri(np.exp(-(fit.fitted + beyond).clip(1e-9, 600)))

    def observations(self, fit: Fit) -> Observations:
        """Return nothing, since a time has no place on the axis of a hazard."""
        return Observations(None)

    def term_observations(self, fit: Fit) -> Observations:
        """Return nothing either."""
        return Observations(None)


@dataclass(frozen=True, eq=False, kw_only=True)
class CoxFit(AdditiveFit):
    """Local scoring of the status on the expected events, with the baseline hazard profiled out."""

    events: Events

    @cached_property
    def _recent(self) -> Recent:
        return Recent()

    def risks(self, eta: Array) -> Risks:
        """Return the risk sets at a linear predictor."""
        return self._recent.get((eta,), lambda: Risks(self.events, eta), same_objects)

    def scoring(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Return the working weights and residuals, which bring the mean at risk to 0."""
        expected = self.risks(eta).expected
        mean = np.maximum(expected / self.events.weights, 1e-300)
        mean_score = self.events.weights @ (y - mean) / expected.sum()
        level = np.average(eta - self.known_part, weights=expected) + mean_score
        return mean, (y - mean) / mean - level

    def working_at(
        self, eta: Array, weights: Array, resid: Array
    ) -> tuple[LinearFit, Array | None]:
        """Return the working fit, with what the baseline would take of the terms given back."""
        risks, y = self.risks(eta), eta - self.known_part + resid
        smoother: Any = self.base.but(weights=weights * self.events.weights, baseline=risks)
        design, skew = smoother.design, None
        shift = -risks.taken(y - design.effects(y - y[0]) - resid) / design.weights
        if self.is_laplace:
            y += (skew := -design.leverage / design.weights / 2)
        return LinearFit(smoother, y + shift, shift=shift), skew

    @property
    def informative(self) -> int:
        """Half the events: expected counts follow the observed, so scores of few vary too much."""
        return len(self.events.rows) // 2

    @property
    def abscissa(self) -> Array:
        """The log hazard, since the expected events follow from the residuals."""
        return self.linear_predictor

    def fitted_at(self, eta: Array) -> Array:
        """Return the expected number of events of each row."""
        return np.maximum(self.risks(eta).expected / self.events.weights, 1e-300)

    def criteria_of(self, eta: Array, fitted: Array) -> Criteria:
        """Return the totals behind the criteria, with -2 log-likelihood as the loss."""
        llf, trace = self.risks(eta).llf, max(self.trace - 1, 0)
        return Criteria(len(self.events.rows), trace, -2 * llf, llf, lambda: -2 * (llf - trace))

    def covariance(self, errors: ErrorModel, usual: Any) -> Covariance:
        """Return the covariance of the score: the information, or else Lin and Wei's sandwich."""
        weights, risks = (
            cast(Any, self.working.smoother).design.weights,
            cast(Any, self.working.smoother).baseline,
        )
        if errors.cov_type == "nonrobust":
            return Information(1 / weights, np.inf, risks=risks, poisson=usual())
        codes = np.arange(len(weights)) if errors.groups is None else errors.groups
        events = np.bincount(codes, weights)
        df = cluster_df(effective_count(events), codes.max()) if errors.bias_correction else np.inf
        return Scores(1 / weights, float(df), risks=risks, groups=cluster_groups(codes, 1.0))


@dataclass(frozen=True, eq=False, kw_only=True)
class OnRisks(Covariance):
    """A covariance that needs the means over the `risks` of the function l/w of the rows."""

    risks: Risks

    def _summed(self, rows: Array) -> Summed:
        columns = np.ascontiguousarray((rows * self.v).T)
        return lambda sums: sums @ columns

    def contrast(self, rows: Any) -> Array:
        """Return the variance of each row of a sparse matrix times y."""
        return np.diag(self.of(rows.toarray())[0])

    def wild(self, resid: Array) -> Covariance:
        """Return itself, which normal multipliers of the martingales would give."""
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class Information(OnRisks):
    """That of a `poisson` fit on a known baseline hazard, less what the baseline takes."""

    poisson: Covariance

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        lost = self.risks.lost(design.summed)
        return replace(self.poisson, scale=None).meat(design) - lost.T @ lost

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        (cov, df), lost = self.poisson.of(rows), self.risks.lost(self._summed(rows))
        return cov - lost.T @ lost, df


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores(OnRisks):
    """The sum of the squares of the scores of some `groups` of rows."""

    groups: Any

    def _squares(self, summed: Summed, width: int) -> Array:
        scores = self.risks.scores(summed)
        parts = (scores(self.groups[part]) for part in pieces(self.groups.shape[0], width))
        return sum((each.T @ each for each in parts), np.zeros((width, width)))

    def of_design(self, design: Any) -> Array:
        """Return the covariance matrix of X'Wy for a sparse design."""
        return self._squares(design.summed, design.x.shape[1])

    def of(self, rows: Array) -> tuple[Array, Array]:
        """Return the covariance matrix of ``rows @ y``, and the degrees of freedom of each row."""
        return self._squares(self._summed(rows), len(rows)), np.full(len(rows), self.df)
