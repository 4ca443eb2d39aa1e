"""Binomial fits beside absorbed units of few rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.discrete.conditional_models import ConditionalLogit

import kernstat as ks

LINKS = sm.families.links


def panel(rng, units, rows, link):
    unit, effects = np.repeat(np.arange(units), rows), rng.normal(size=units)
    data = pd.DataFrame({"unit": unit, "x": rng.random(len(unit))})
    data["z"] = effects[unit] / 2 + rng.normal(0, 0.7, len(unit))
    data["eta"] = effects[unit] + np.sin(4 * data.x) + data.z
    return data.assign(y=rng.binomial(1, link.inverse(data.eta)))


@pytest.mark.parametrize(("units", "rows"), [(200, 2), (100, 5), (25, 40)])
def test_a_logit_is_the_conditional_one(rng, units, rows):
    data = panel(rng, units, rows, LINKS.Logit())
    data = data[data.groupby("unit").y.transform("std") > 0]
    peer = ConditionalLogit(data.y, data[["x", "z"]], groups=data.unit).fit(method="newton")
    res = ks.gam("y ~ x + z | unit", data, family="binomial").fit()
    assert_allclose(res.params, peer.params, rtol=1e-3)
    assert_allclose(res.bse, peer.bse, rtol=0.02)


def test_trials_are_as_many_rows(rng):
    data = panel(rng, 200, 6, LINKS.Logit()).eval("z = index % 2")
    cells = data.groupby(["unit", "z"]).y.mean().reset_index().assign(trials=3)
    res = ks.gam("y ~ z | unit", cells, family="binomial", weights="trials").fit()
    assert_allclose(res.params, ks.gam("y ~ z | unit", data, family="binomial").fit().params, 1e-4)


@pytest.mark.parametrize("link", [LINKS.Logit(), LINKS.Probit(), LINKS.CLogLog()])
def test_a_coefficient_and_its_margin_hold_at_four_rows_a_unit(rng, link, tmp_path):
    data = panel(rng, 2500, 4, link)
    ks.gam("y ~ lo(x) + z | unit", data, family=sm.families.Binomial(link)).fit().save(
        tmp_path / "fit"
    )
    res = ks.load(tmp_path / "fit")
    assert abs(res.params["z"] - 1) < 3 * res.bse["z"] < 0.16
    assert res.get_margeff().margeff[1] == pytest.approx(link.inverse_deriv(data.eta).mean(), 0.12)
