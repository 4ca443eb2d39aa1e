"""The results of a regression discontinuity."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.validation import check_alpha
from kernstat.discontinuity import checks, views
from kernstat.discontinuity.bandwidths import select
from kernstat.discontinuity.density import density_statistic
from kernstat.discontinuity.design import Design, read_widths
from kernstat.discontinuity.jump import Estimate, Jump, Settings
from kernstat.discontinuity.plot import plot_cutoff
from kernstat.discontinuity.sample import Pair, Sample
from kernstat.exceptions import KernstatWarning, warn
from kernstat.inference.effects import Effects
from kernstat.inference.errors import ErrorModel
from kernstat.regression.results.hypothesis import HypothesisTest
from kernstat.regression.results.parameters import ParameterResults
from kernstat.report.summaries.regression import summarise_discontinuity
from kernstat.report.summaries.tables import Summary
from kernstat.storage import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CutoffEffect(ParameterResults, Stored):
    """The effect at the cutoff, which is ``params["effect"]``."""

    _at_cutoff: Estimate

    @property
    def _effects(self) -> Effects:
        return self._at_cutoff.effect

    @property
    def _labels(self) -> list[str]:
        return ["effect"]

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-value of no effect; in a fuzzy design, Anderson and Rubin's."""
        return self._series(np.array([self._at_cutoff.pvalue]))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the confidence interval of the effect.

        In a fuzzy design it is Anderson and Rubin's, which holds however weak the first stage is.
        It is not symmetric, and is infinite where the first stage is not significant.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            The lower and upper limits, in columns 0 and 1.
        """
        check_alpha(alpha)
        limits = self._at_cutoff.limits(alpha)
        if np.isinf(limits).any():
            warn(views.UNBOUNDED, KernstatWarning)
        return self._table(limits[None], None)


class DiscontinuityResults(CutoffEffect):
    """The effect at the cutoff, which is ``params["effect"]``, and the checks of the design.

    Attributes
    ----------
    model : RegressionDiscontinuity
        The model.
    nobs : int
        The number of rows, whether or not they are near the cutoff.
    cov_type : str
        How the variance was estimated.
    """

    def __init__(
        self, model: Any, errors: ErrorModel, settings: Settings, sample: Sample | None = None
    ) -> None:
        self.model, self.nobs, self.cov_type = model, model.data.nobs, errors.cov_type
        self._plan: Design = model.specification
        self._error_model, self._sorted = errors, sample or self._plan.sample(errors)
        self._jump = Jump(self._sorted, select(self._sorted, settings))
        self._at_cutoff = self._jump.estimate(errors.bias_correction)
        for caution in views.cautions(self._jump):
            warn(caution, KernstatWarning)

    @property
    def bandwidth(self) -> Any:
        """The bandwidth; a pair, for below and above the cutoff, if the sides differ."""
        return self._shown(self._jump.settings.bandwidth)

    @property
    def bias_bandwidth(self) -> Any:
        """The bandwidth of the fit that estimates the bias; a pair if the sides differ."""
        return self._shown(self._jump.settings.bias_bandwidth)

    @property
    def nobs_used(self) -> tuple[int, int]:
        """The numbers of rows within the bandwidth, below the cutoff and at or above it."""
        assert self._jump.settings.bandwidth
        return self._sorted.counts(self._jump.settings.bandwidth)

    @property
    def first_stage(self) -> pd.Series | None:
        """The treatment's jump, with its standard error and 95% interval; None if sharp."""
        if len(self._sorted.y) == 1:
            return None
        estimate = self._jump.jump(1, self._error_model.bias_correction)
        return pd.Series(checks.columns(estimate, 0.05), name=self._plan.treatment)

    def _shown(self, widths: Pair | None) -> Any:
        assert widths
        below, above = map(self._plan.data.numeric[0].show_width, widths)
        return below if below == above else (below, above)

    def test_density(self, bandwidth: Any = None) -> HypothesisTest:
        """Test for sorting: whether the running variable's density jumps at the cutoff.

        Parameters
        ----------
        bandwidth : float, duration or a pair of them, optional
            By default it is selected for the density.

        Returns
        -------
        HypothesisTest
            A small p-value suggests that units chose their side.
        """
        variable = self._plan.data.numeric[0]
        z = density_statistic(self._sorted, read_widths(variable, bandwidth, "bandwidth"))
        null = f"the density of {variable.name} is continuous at the cutoff"
        return HypothesisTest(null, z * z, 1, float(special.chdtrc(1, z * z)))

    def test_balance(self, alpha: float = 0.05) -> pd.DataFrame:
        """Test each covariate for a jump at the cutoff, at the bandwidths of the effect.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            For each covariate: its jump as `effect`, `se`, `pvalue`, `ci_lower` and `ci_upper`;
            and `adjusted_pvalue`, which allows for their number by Holm's method.
        """
        check_alpha(alpha)
        return checks.balance(self._plan, self._sorted, self._jump.settings, alpha)

    def sensitivity(
        self, bandwidths: Any = None, cutoffs: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the effect at other bandwidths, and the jump at cutoffs where none should be.

        Parameters
        ----------
        bandwidths : list, optional
            By default 0.5, 0.75, 1, 1.5 and 2 times the fit's. That of the bias keeps its ratio.
        cutoffs : list, optional
            Placebo cutoffs; by default each side's quartiles. Each uses only the rows on its side
            of the true cutoff, and ignores any `treatment`. Its bandwidths are selected anew,
            unless the model's were given.
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            The columns are `check` ("bandwidth" or "placebo"), `cutoff`, `bandwidth`, `n_below`,
            `n_above`, `effect`, `se`, `pvalue`, `ci_lower` and `ci_upper`. Default values that
            leave too few rows are left out.
        """
        check_alpha(alpha)
        jumps = checks.by_bandwidth(self._plan, self._sorted, self._jump.settings, bandwidths)
        jumps += checks.placebos(self._plan, self._sorted, cutoffs)
        variable = self._plan.data.numeric[0]
        rows = [
            {
                "check": "placebo" if shift else "bandwidth",
                "cutoff": variable.decode(self._plan.cutoff + shift),
                "bandwidth": self._shown(widths),
                "n_below": counts[0],
                "n_above": counts[1],
                **checks.columns(estimate, alpha),
            }
            for shift, widths, counts, estimate in jumps
        ]
        return pd.DataFrame(rows)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the corrected and conventional estimates, any first stage, and the rows used.

        Parameters
        ----------
        alpha : float
            One less the confidence level.

        Returns
        -------
        Summary
            It prints as text, and has ``as_html``, ``as_latex`` and ``as_csv``.
        """
        check_alpha(alpha)
        view = views.summary_view(self._plan, self._sorted, self._jump, alpha)
        return summarise_discontinuity(view, alpha)

    def plot(self, bins: int | None = None, ax: Any = None) -> Figure:
        """Draw the means of bins of rows near the cutoff, and the fit on each side.

        The response is net of any covariates. The fits' gap is the conventional jump.

        Parameters
        ----------
        bins : int, optional
            The number of bins on each side. By default it grows with the rows, and a score with
            few values has one for each.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_cutoff(views.cutoff_view(self._plan, self._sorted, self._jump), bins, ax)

    def _to_state(self) -> dict[str, Any]:
        selection = self._jump.settings._asdict()
        return {"model": self.model, "errors": asdict(self._error_model), "selection": selection}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        return cls(state["model"], ErrorModel(**state["errors"]), Settings(**state["selection"]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {repr(self.model)[1:-1]}>"
