"""What the results of a proportional hazards model add."""

from __future__ import annotations

from typing import Any, NoReturn, cast

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.data.values.columns import Table, as_column, column_keys
from kernstat.data.variables import Factor, as_floats
from kernstat.inference.pointwise import t_quantile
from kernstat.inference.sandwich import cluster_groups
from kernstat.regression.results.results import LocalResults
from kernstat.regression.survival.risks import Risks
from kernstat.smoothers.base import VALUE, Deriv
from kernstat.smoothers.knots.design import quadratic


class HazardResults(LocalResults):
    """The results of `ProportionalHazards`: those of any regression, and survival curves.

    `params` and the terms are log hazard ratios. `predict` gives the hazard relative to that of
    the mean row at risk, and `llf` is the partial likelihood.
    """

    @cached_property
    def fittedvalues(self) -> Any:
        """The relative hazard of each row."""
        return self.predict()

    @property
    def martingale_residuals(self) -> Any:
        """Each row's status less its expected number of events, as is `resid`."""
        return self.resid

    @cached_property
    def _risks(self) -> Risks:
        """The risk sets, with a mean at every event."""
        estimation: Any = self._estimation
        return Risks(estimation.loss.events(None), estimation.fit.linear_predictor)

    def survival(
        self, exog: Any, times: Any, *, alpha: float = 0.05, strata: Any = None, offset: Any = None
    ) -> pd.DataFrame:
        """Return the chance of having no event up to some times, with pointwise intervals.

        Parameters
        ----------
        exog : DataFrame, dict or array_like
            The predictors, held from the start.
        times : float or array_like
            The times. Past a stratum's last follow-up the estimate is NaN.
        alpha : float
            One less the confidence level. Intervals are built on the log of the cumulative hazard.
        strata, offset : array_like or one value, optional
            By default the columns of `exog` that the model's own were named after.

        Returns
        -------
        DataFrame
            For each row of `exog`, under its label, and each `time`: `survival`, `se`, `lower`,
            `upper`, and whether the row is `extrapolated`.
        """
        estimation, risks = self._estimation, self._risks
        times = as_floats(as_column(np.atleast_1d(times), "times"), "times")
        if exog is None or not np.isfinite(times).all() or not len(times):
            raise ValueError("survival needs the rows in exog, and times that are finite.")
        query: Any = estimation.query(exog, offset=offset)
        if self._data.offset is not None and query.offset is None:
            raise ValueError("The model has an offset, on which survival depends. Give it too.")
        codes = self._strata_of(exog, strata, len(query.valid))[query.valid]
        eta = estimation.fit.predict(query.at)
        smoother, y = cast(Any, estimation.inference.centre()), estimation.fit.working.y
        meat, rows = (
            estimation.inference.covariance.meat(smoother.design),
            smoother.solved_basis(query.at, VALUE),
        )
        own = smoother.effects_variance(query.at, estimation.inference.covariance.v)
        bias = smoother.apply(query.at, y) - estimation.fit.working.predict(query.at)
        moved = smoother.apply(None, y) - estimation.fit.working.fitted
        logs, shifts, variances = np.full((3, len(codes), len(times)), np.nan)
        follow_up = estimation.order.sort(estimation.data.y)
        for code in np.intersect1d(codes, risks.events.strata):
            events, some = risks.events, codes == code
            for j in np.flatnonzero(times <= follow_up[events.strata == code].max()):
                steps = risks.hazard * (
                    (events.strata[events.rows] == code) & (events.times <= times[j])
                )
                total = steps.sum() + 1e-300
                # The baseline is the lower, the higher the fit at the rows that were at risk.
                shares = risks.risk * events.exposure(steps / risks.totals) / total
                mean = smoother.design.summed(_sparse(shares)) @ smoother.solver
                chance = estimation.errors.scale * (steps / total) @ (1 / risks.totals / total)
                logs[some, j], shifts[some, j] = (
                    np.log(total) - risks.tops[code],
                    bias[some] - shares @ moved,
                )
                variances[some, j] = quadratic(rows[some] - mean, meat) + chance
        logs += (eta + (0 if query.offset is None else query.offset))[:, None]
        se = np.sqrt(variances + np.reshape(own, (-1, 1)))
        reach = t_quantile(estimation.inference.covariance.df, alpha) * se
        with np.errstate(over="ignore"):
            ends = (np.exp(-np.exp(logs + each)) for each in (0, shifts + reach, shifts - reach))
            columns = dict(zip(("survival", "lower", "upper"), ends, strict=True))
            columns["se"] = np.exp(logs - np.exp(logs)) * se
        whole = {
            k: np.transpose([*map(query.expand, columns[k].T)]).ravel()
            for k in ("survival", "se", "lower", "upper")
        }
        whole["extrapolated"] = query.expand(estimation.extrapolated(query)).repeat(len(times))
        index = pd.RangeIndex(len(query.valid)) if query.index is None else query.index
        return pd.DataFrame({"time": np.tile(times, len(index)), **whole}, index.repeat(len(times)))

    def _strata_of(self, exog: Any, strata: Any, count: int) -> Array:
        known, name = self._data.strata, self._data.inputs.option_columns.get("strata")
        if known is None:
            if strata is not None:
                raise ValueError("The model has no strata.")
            return np.zeros(count, np.intp)
        if strata is None and name not in (column_keys(exog) or ()):
            raise ValueError(f"Each stratum has its own survival: give {name or 'strata='} too.")
        values = exog[name] if strata is None else strata
        values = values if pd.api.types.is_list_like(values) else [values]
        codes = Factor("strata", tuple(known.categories.tolist())).encode(
            Table({"s": values}).read("s")
        )
        if len(codes) not in (1, count):
            raise ValueError(f"strata must be one value, or one for each of the {count} rows.")
        return np.broadcast_to(codes, count)

    def test_proportional(self) -> pd.DataFrame:
        """Test whether each term's effect changes with time, as R's ``cox.zph`` does.

        It is the score test of the term times the Kaplan-Meier share of events so far. A smooth
        counts as its fitted curve. Under a sandwich `cov_type` the test is robust too.

        Returns
        -------
        DataFrame
            `chi2`, `df` and `pvalue` of each term, and then of them all.
        """
        estimation, risks = self._estimation, self._risks
        fit, events, errors = estimation.fit, risks.events, estimation.inference.errors
        names = [each.term.name for each in estimation.specification.smooths]
        curves = [fit.predict(None, Deriv(term=name)) for name in names]
        terms = {name: [j] for j, name in enumerate(names)}
        terms |= {k: [len(names) + j for j in own] for k, own in self._data.linear_terms.items()}
        f = np.column_stack([*curves, np.asarray(fit.base.points.linear)])
        f = (f - f.mean(axis=0)) / (f.std(axis=0) + 1e-300)
        means, clock = risks.means(lambda sums: sums @ f), _share_dead(estimation)[events.rows]
        clock -= clock.mean()

        def information(power: int) -> Array:
            at_risk = risks.risk * events.exposure(clock**power * risks.hazard)
            return (f.T * at_risk) @ f - (means.T * (clock**power * events.mass)) @ means

        gaps = f[events.rows] * events.weights[events.rows, None] - means * events.mass[:, None]
        slopes = np.linalg.lstsq(information(0), information(1), 1e-12)[0]
        score, cov = (
            clock @ gaps - gaps.sum(axis=0) @ slopes,
            information(2) - information(1) @ slopes,
        )
        if errors.cov_type != "nonrobust":
            groups = cluster_groups(
                np.arange(len(f)) if errors.groups is None else errors.groups, 1.0
            )
            plain, timed = (
                risks.scores(lambda sums: sums @ f, each)(groups) for each in (1.0, clock)
            )
            cov = (timed - plain @ slopes).T @ (timed - plain @ slopes)
        rows = {}
        for name, own in (terms | {"All terms": [*range(f.shape[1])]}).items():
            solved, _, df, _ = np.linalg.lstsq(cov[np.ix_(own, own)], score[own], 1e-12)
            rows[name] = (chi2 := score[own] @ solved), int(df), special.chdtrc(df, chi2)
        return pd.DataFrame(list(rows.values()), list(rows), ["chi2", "df", "pvalue"])

    def _without_rows(self) -> NoReturn:
        raise ValueError("A proportional hazards fit can only be kept whole, with its risk sets.")


def _sparse(row: Array) -> Any:
    from scipy.sparse import csr_array

    return csr_array(row[None])


def _share_dead(estimation: Any) -> Array:
    """Return one less Kaplan and Meier's estimate just before each row's time, over all strata."""
    time, entry = (
        estimation.order.sort(each) for each in (estimation.data.y, estimation.data.entry)
    )
    times, deaths = np.unique(time[estimation.fit.y > 0], return_counts=True)
    entered = len(time) if entry is None else np.searchsorted(np.sort(entry), times)
    at_risk = entered - np.searchsorted(np.sort(time), times)
    return 1 - np.r_[1, np.cumprod(1 - deaths / at_risk)][np.searchsorted(times, time)]
