"""The members of results that show random effects."""

from __future__ import annotations

from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from kernstat.common.arrays import Array
from kernstat.common.lazy import cached_property
from kernstat.regression.estimation import Estimation
from kernstat.regression.variances import deviance
from kernstat.report.tables import Table
from kernstat.report.wording import fixed, number


def _loadings(estimation: Estimation) -> dict[int, Array]:
    """Return, by their number among the effects, what takes the random ones to the user's units."""
    terms: Any = estimation.terms
    grouped = estimation.data.grouped
    found = {
        j: terms.effects[j].loadings[-len(each.names) :]
        for j, each in enumerate(grouped)
        if each.is_random
    }
    return found


def covariances(estimation: Estimation) -> dict[str, pd.DataFrame]:
    """Return the covariance matrix of each factor's effects."""
    found = {}
    for j, loadings in _loadings(estimation).items():
        factor, _, _, names, *_ = estimation.data.grouped[j]
        cov = estimation.fit.effects_scale * loadings @ loadings.T
        found[factor.name] = pd.DataFrame(cov, names, names)
    return found


def variance_table(estimation: Estimation) -> Table:
    """Return the summary's table of the random effects."""
    rows = []
    for (name, cov), own in zip(
        covariances(estimation).items(), estimation.data.random, strict=True
    ):
        sd = np.sqrt(np.diag(cov))
        for j, effect in enumerate(own.names):
            others = (k for k in range(j) if own.parts[k] == own.parts[j] and sd[j] * sd[k])
            links = ", ".join(fixed(cov.iloc[j, k] / (sd[j] * sd[k]), 2) for k in others)
            levels = "" if j else f"{len(own.factor.levels):,}"
            rows.append([f"{name}: {effect}", levels, number(sd[j] ** 2), number(sd[j]), links])
    if estimation.fit.is_linear:
        scale = estimation.fit.effects_scale
        rows.append(["Residual", "", number(scale), number(scale**0.5), ""])
    fit: Any = estimation.fit
    how = "REML" if fit.skew is None else "Laplace's approximation"
    title = f"Random effects, by {how}{', on the link scale' * bool(estimation.loss.link)}"
    return Table(title, ["", "levels", "variance", "std dev", "corr"], rows)


def test_variances(small: Estimation, large: Estimation) -> tuple[float, float, float] | None:
    """Return the likelihood ratio test of the variances that one fit adds, if it only adds some.

    The larger fit keeps its windows, and is given the variances of the smaller.
    """
    few, many = _parameters(small), _parameters(large)
    if not few < many:
        return None
    fit, terms = cast(Any, large.fit.free), cast(Any, large.terms)
    given = {small.data.grouped[j].factor.name: (j, each) for j, each in _loadings(small).items()}
    effects = [*terms.effects]
    for j in _loadings(large):
        factor, _, _, names, *_ = large.data.grouped[j]
        loadings = np.zeros((len(names), len(names)))
        if factor.name in given:
            k, own = given[factor.name]
            loadings[[*map(names.index, small.data.grouped[k].names)], : len(own)] = own
        root = np.linalg.solve(effects[j].coding[-len(names) :], loadings)
        effects[j] = effects[j]._replace(root=root)
    likelihood, added = terms.likelihood(fit), many - few
    less, more = (deviance(fit, likelihood, each) for each in (tuple(effects), terms.effects))
    statistic, df = max(less - more, 0.0), len(added)
    # A variance of 0 is at the edge of its range, which halves the chance of a gain from it.
    fewer = df - any(len(names) == 1 for _, names in added)
    tails = [special.chdtrc(k, statistic) if k else float(statistic < 1e-8) for k in (fewer, df)]
    return statistic, df, float(np.mean(tails))


def _parameters(estimation: Estimation) -> set[tuple[str, frozenset[str]]]:
    """Return the variances and covariances that are estimated, by their factor and names."""
    return {
        (each.factor.name, frozenset((one, other)))
        for each in estimation.data.random
        for (one, j), (other, k) in product(zip(each.names, each.parts, strict=True), repeat=2)
        if j == k
    }


class RandomResults:
    """The estimates of any random effects. With several factors, each is a dict by factor."""

    _estimation: Estimation

    @cached_property
    def cov_re(self) -> Any:
        """The covariance matrix of the random effects, as a DataFrame."""
        return _alone(covariances(self._estimation))

    @cached_property
    def random_effects(self) -> Any:
        """The predicted effects, as a mapping from each level to a Series."""
        fit, found = cast(Any, self._estimation.fit), {}
        for j, loadings in _loadings(self._estimation).items():
            factor, _, _, names, *_ = self._estimation.data.grouped[j]
            levels = pd.Index(factor.levels, tupleize_cols=False)
            table = pd.DataFrame(loadings @ fit.effects()[j].T, names, levels)
            found[factor.name] = dict(table.items())
        return _alone(found)


def _alone(by_factor: dict[str, Any]) -> Any:
    if not by_factor:
        raise AttributeError("The model has no random effects. Write one as in (1 | subject).")
    return by_factor if len(by_factor) > 1 else next(iter(by_factor.values()))
