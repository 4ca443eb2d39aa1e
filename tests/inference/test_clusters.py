"""Errors that are clustered one way or two."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import kernstat as ks
from tests.simulations.studies import covers
from tests.trials import WIDE, text


def test_unit_effects_match_the_within_estimator(panel):
    groups = {"cov_type": "cluster", "cov_kwds": {"groups": panel["firm"]}}
    panel["y"] += panel["x"] - np.sin(4 * panel["x"])
    within = panel - panel.groupby("firm").transform("mean")
    theirs = smf.ols("y ~ x + z", within.drop(columns="firm")).fit(**groups)
    ours = ks.semipar("y ~ lo(x) + z + C(firm)", panel, **WIDE).fit(**groups)
    assert ours.params["z"] == pytest.approx(theirs.params["z"])
    assert ours.bse["z"] == pytest.approx(theirs.bse["z"], rel=0.08)


def test_two_way_clusters_match_statsmodels(panel):
    codes = panel[["firm", "year"]]
    theirs = smf.ols("y ~ x + z", panel).fit(cov_type="cluster", cov_kwds={"groups": codes.values})
    model = ks.semipar("y ~ lo(x) + z", panel, **WIDE)
    for groups in (["firm", "year"], ("year", "firm"), codes, codes.to_numpy()):
        ours = model.fit("cluster", {"groups": groups}, bias_correction=False)
        assert ours.bse["z"] == pytest.approx(theirs.bse["z"], rel=1e-6)
    with pytest.raises(ValueError, match="one way or two"):
        model.fit("cluster", {"groups": ["firm", "year", "n"]})


def test_two_way_clusters_serve_everything(panel, each_engine):
    res = ks.locpoly("y ~ x", panel).fit("cluster", {"groups": ["firm", "year"]})
    assert "each of 30 clusters, and within each of 12 clusters" in text(res)
    for method in ("tube", "bootstrap"):
        band = res.conf_band(method=method, seed=0)
        assert covers(band, np.sin(4 * band["x"].to_numpy()) + 0.5)
    assert pickle.loads(pickle.dumps(res)).bse["x"] == res.bse["x"]


def test_fixed_effects_clustered_on_themselves(rng):
    data = pd.DataFrame({"x": rng.random(300), "m": np.arange(300) // 15})
    data["y"] = np.sin(6 * data["x"]) + 0.3 * rng.standard_normal(300)
    res = ks.semipar("y ~ lo(x) + C(m)", data).fit("cluster", {"groups": "m"})
    assert np.std(res.fittedvalues - np.sin(6 * data["x"])) < 0.12


@pytest.mark.slow
def test_a_test_keeps_its_size_when_one_cluster_holds_half_the_rows():
    def rejects(rng):
        firm = np.repeat(np.arange(20), [200] + [10] * 19)
        y, x = rng.normal(size=20)[firm] + rng.normal(size=390), rng.random(20)[firm]
        res = ks.Loess(y, x, span=0.7).fit("cluster", {"groups": firm})
        return res.test_form("constant").pvalue < 0.05

    assert np.mean([rejects(np.random.default_rng(seed)) for seed in range(300)]) < 0.08
