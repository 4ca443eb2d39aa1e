"""The results of a regression discontinuity."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.lazy import properties
from kernstat.common.validation import check_alpha
from kernstat.data.dataset import from_outline, outline
from kernstat.data.values.plain import pack, unpack
from kernstat.discontinuity import checks
from kernstat.discontinuity.bandwidths import Settings
from kernstat.discontinuity.design import Design, read_columns
from kernstat.discontinuity.jump import KINDS, Estimate, Jump, fit_jumps
from kernstat.discontinuity.plot import Picture, density_picture, picture_of, plot_cutoff
from kernstat.discontinuity.sample import Source
from kernstat.discontinuity.summary import (
    UNBOUNDED,
    cautions,
    estimates_of,
    estimates_table,
    summarise,
)
from kernstat.exceptions import KernstatWarning, RemovedDataError, removed, warn
from kernstat.inference.effects import Effects
from kernstat.inference.errors import ErrorModel
from kernstat.regression.results.hypothesis import HypothesisTest
from kernstat.regression.results.parameters import ParameterResults
from kernstat.report.tables import Summary
from kernstat.storage import Rowless, Stored
from kernstat.storage.trust import rebuild_own

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEPT = ("nobs", "cov_type", "bandwidth", "bias_bandwidth", "nobs_used", "first_stage")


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
        return pd.Series([self._at_cutoff.pvalue], self._labels)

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
            warn(UNBOUNDED, KernstatWarning)
        return pd.DataFrame(limits[None], self._labels)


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

    def __init__(self, model: Any, design: Design, source: Source, jump: Jump) -> None:
        errors, self._plan, self._source, self._jump = jump.sample.errors, design, source, jump
        self.model, self.nobs, self.cov_type = model, design.data.n_total, errors.cov_type
        self._fitted = design, source, jump
        self._settings = jump.estimator.settings
        self._at_cutoff = jump.estimate(errors.bias_correction)

    @property
    def bandwidth(self) -> Any:
        """The bandwidth; a pair, for below and above the cutoff, if the sides differ."""
        return self._plan.shown(self._settings.bandwidth)

    @property
    def bias_bandwidth(self) -> Any:
        """The bandwidth of the fit that estimates the bias; a pair if the sides differ."""
        return self._plan.shown(self._settings.bias_bandwidth)

    @property
    def nobs_used(self) -> tuple[int, int]:
        """The numbers of rows within the bandwidth, below the cutoff and above it."""
        return tuple(self._jump.sums["counts"][0, :: self._plan.sign].tolist())

    @property
    def first_stage(self) -> pd.Series | None:
        """The treatment's jump, with its standard error and 95% interval; None if sharp."""
        if self._jump.sample.responses == 1:
            return None
        estimate = self._jump.of(1, self._jump.sample.errors.bias_correction)
        return pd.Series(checks.columns(estimate, 0.05), name=self._plan.treatment)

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
        variable = self._plan.score
        z = checks.sorting(self._source, self._plan.widths(bandwidth)).z
        null = f"the density of {variable.name} is continuous at the cutoff"
        return HypothesisTest(null, z * z, 1, float(special.chdtrc(1, z * z)))

    def test_balance(self, columns: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """Test each covariate for a jump at the cutoff, at the bandwidths of the effect.

        Parameters
        ----------
        columns : str, list of str, Series or DataFrame, optional
            Columns of the data, or their values; by default the model's covariates. Each is tested
            in the fit's rows where it is not missing, and a factor by the share of each level.
        alpha : float
            One less the confidence level.

        Returns
        -------
        DataFrame
            For each covariate: its jump as `effect`, `se`, `pvalue`, `ci_lower` and `ci_upper`;
            and `adjusted_pvalue`, which allows for their number by Holm's method.
        """
        check_alpha(alpha)
        given = None if columns is None else read_columns(self._plan.data, columns)
        return checks.balance(self._plan, self._source, self._settings, given, alpha)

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
        rows = checks.by_bandwidth(self._plan, self._source, self._settings, bandwidths, alpha)
        return pd.DataFrame(rows + checks.placebos(self._plan, self._source, cutoffs, alpha))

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
        return summarise(self._plan, self._jump, self._source.n_clusters, alpha)

    def plot(self, bins: int | None = None, ax: Any = None, alpha: float = 0.05) -> Figure:
        """Draw the means of bins of rows near the cutoff, and the fit on each side.

        The response is net of any covariates and effects. The fits' gap is the conventional jump,
        and the means have intervals under the fit's `cov_type`.

        Parameters
        ----------
        bins : int, optional
            The number of bins on each side. By default it grows with the rows, and a score with
            few values has one for each.
        ax : matplotlib.axes.Axes, optional
            Where to draw.
        alpha : float
            One less the confidence level.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_cutoff(self._picture(0, bins), self._plan.score, ax, alpha)

    def plot_first_stage(
        self, bins: int | None = None, ax: Any = None, alpha: float = 0.05
    ) -> Figure:
        """Draw the same as `plot` for the treatment of a fuzzy design, with the same arguments."""
        _require_fuzzy(self.first_stage)
        return plot_cutoff(self._picture(1, bins), self._plan.score, ax, alpha)

    def plot_density(self, bandwidth: Any = None, ax: Any = None, alpha: float = 0.05) -> Figure:
        """Draw the histogram of the running variable, with the fits and p-value of `test_density`.

        Parameters
        ----------
        bandwidth : float, duration or a pair of them, optional
            As in `test_density`.
        ax, alpha
            As in `plot`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        sorting = checks.sorting(self._source, self._plan.widths(bandwidth))
        pvalue = special.chdtrc(1, sorting.z**2)
        title = f"Test of no jump in the density: p = {pvalue:.2g}"
        picture = density_picture(self._plan, sorting)
        return plot_cutoff(picture, self._plan.score, ax, alpha, title)

    def _picture(self, index: int, bins: int | None, least_rows: int = 1) -> Picture:
        return picture_of(self._plan, self._source, self._jump, index, bins, least_rows)

    def _without_rows(self) -> CompactDiscontinuity:
        estimates = estimates_of(self._jump).items()
        state = {
            "data": outline(self._plan.data),
            "estimates": {
                name: [list(e) for e in each if e is not None] for name, each in estimates
            },
            "reported": f"effect, {KINDS[self._jump.sample.errors.bias_correction]}",
            "kept": pack({name: getattr(self, name) for name in _KEPT}, str),
            "summary": self.summary().to_state(),
            # The mean of a row or two would give them away.
            "pictures": [
                list(self._picture(j, None, 3)) for j in range(self._jump.sample.responses)
            ],
        }
        return rebuild_own(CompactDiscontinuity, state)

    def _to_state(self) -> dict[str, Any]:
        errors, selection = asdict(self._jump.sample.errors), self._settings._asdict()
        return {"model": self.model, "errors": errors, "selection": selection}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        design = state["model"].specification
        source = design.in_memory(ErrorModel(**state["errors"]))
        return cls(state["model"], design, source, fit_jump(source, Settings(**state["selection"])))

    def __repr__(self) -> str:
        return f"<DiscontinuityResults of {repr(self.model)[1:-1]}>"


@properties(("model", "test_density", "plot_density", "test_balance", "sensitivity"), removed)
@properties(_KEPT, lambda results, name: deepcopy(results._kept[name]))
class CompactDiscontinuity(Rowless, CutoffEffect):
    """A discontinuity that was saved from a Dask frame, or with ``remove_data=True``.

    It keeps `params` with its tests, the bandwidths, `nobs_used`, `first_stage`, the summary and
    both plots of the fit. The checks of the design raise `RemovedDataError`.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._state, self._kept = state, unpack(state["kept"], {})
        self._score = from_outline(state["data"]).numeric[0]
        self._estimates = {
            name: Estimate(*(Effects(*each) for each in parts))
            for name, parts in state["estimates"].items()
        }
        self._at_cutoff = self._estimates[state["reported"]]

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the summary, with intervals at level 1 - `alpha`."""
        summary = Summary.from_state(self._state["summary"])
        if alpha != 0.05:
            check_alpha(alpha)
            summary.tables[1], unbounded = estimates_table(self._estimates, alpha)
            summary.notes = [note for note in summary.notes if note != UNBOUNDED] + unbounded
        return summary

    def plot(self, bins: int | None = None, ax: Any = None, alpha: float = 0.05) -> Figure:
        """Draw the fits, and the means of the default bins but for those of a row or two."""
        return self._plot(0, bins, ax, alpha)

    def plot_first_stage(
        self, bins: int | None = None, ax: Any = None, alpha: float = 0.05
    ) -> Figure:
        """Draw the same for the treatment of a fuzzy design."""
        _require_fuzzy(self._kept["first_stage"])
        return self._plot(1, bins, ax, alpha)

    def _plot(self, index: int, bins: int | None, ax: Any, alpha: float) -> Figure:
        if bins is not None or index >= len(self._state["pictures"]):
            raise RemovedDataError.of("plot(bins=...)" if bins is not None else "plot_first_stage")
        return plot_cutoff(Picture(*self._state["pictures"][index]), self._score, ax, alpha)

    def __repr__(self) -> str:
        return f"<DiscontinuityResults of {self._kept['nobs']} rows, saved without them>"


def _require_fuzzy(first_stage: pd.Series | None) -> None:
    if first_stage is None:
        raise ValueError("A sharp design has no first stage. For a fuzzy one, give treatment=.")


def fit_jump(source: Source, settings: Settings) -> Jump:
    """Return the jump at the true cutoff, and warn of what makes its interval doubtful."""
    (jump,) = fit_jumps(source, [(source.sample, settings)])
    for caution in cautions(jump):
        warn(caution, KernstatWarning)
    return jump
