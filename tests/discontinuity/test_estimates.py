"""The estimates against rdrobust, the definition, and the truth."""

import json
import warnings

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import kernstat as ks
from tests.reference.rdrobust_output import CASES, STORED, make_data
from tests.simulations import discontinuity as simulated

pytestmark = pytest.mark.filterwarnings("error")
RDROBUST, DATA = json.loads(STORED.read_text()), make_data()


def numbers(res):
    return np.r_[res.params, res.bse, res.conf_int().to_numpy()[0]]


@pytest.mark.parametrize("name", CASES)
def test_given_bandwidths_give_rdrobusts_numbers(name):
    right, options, cov_type = CASES[name]
    model = ks.rd(f"y ~ {right}", DATA, **options)
    for kind in ("conventional", "corrected"):
        res = model.fit(cov_type, bias_correction=kind == "corrected")
        assert_allclose(np.r_[res.params, res.bse], RDROBUST[name][kind], rtol=1e-9)
    assert list(res.nobs_used) == RDROBUST[name]["rows"]


def test_selected_bandwidths_are_near_rdrobusts():
    res = ks.rd("y ~ x", DATA).fit()
    assert_allclose([res.bandwidth, res.bias_bandwidth], RDROBUST["selected"], rtol=0.1)


@pytest.mark.parametrize(
    ("cov_type", "keywords"),
    [("HC1", None), ("cluster", {"groups": "firm"}), ("HAC", {"maxlags": 3, "time": "x"})],
)
def test_the_conventional_estimate_is_weighted_least_squares(cov_type, keywords):
    near = DATA[DATA.x.abs() < 0.5].sort_values("x")
    theirs = {"cluster": {"groups": near.firm}, "HAC": {"maxlags": 3}}.get(cov_type)
    wls = smf.wls("y ~ x * I(x >= 0)", near, weights=near.w * (0.5 - near.x.abs()))
    wls, name = wls.fit(cov_type=cov_type, cov_kwds=theirs), "I(x >= 0)[T.True]"
    res = ks.rd("y ~ x", DATA, bandwidth=0.5, weights="w").fit(cov_type, keywords, False)
    assert_allclose(np.r_[res.params, res.bse], [wls.params[name], wls.bse[name]])


def test_at_one_bandwidth_the_correction_is_a_fit_of_one_degree_more():
    corrected = ks.rd("y ~ x", DATA, bandwidth=0.5).fit("HC0")
    finer = ks.rd("y ~ x", DATA, bandwidth=0.5, degree=2).fit("HC0", bias_correction=False)
    assert_allclose(numbers(corrected)[:2], numbers(finer)[:2])


def test_a_fuzzy_interval_ends_where_the_net_response_has_a_significant_jump():
    options = {"bandwidth": 0.5, "bias_bandwidth": 0.8}
    res = ks.rd("y ~ x + z", DATA, treatment="t", **options).fit()
    for limit in res.conf_int(0.1).iloc[0]:
        net = ks.rd("y ~ x + z", DATA.assign(y=DATA.y - limit * DATA.t), **options).fit()
        assert net.pvalues["effect"] == pytest.approx(0.1)
    stage = ks.rd("t ~ x + z", DATA, **options).fit()
    assert_allclose(res.first_stage[["effect", "se"]], numbers(stage)[:2])


def test_full_compliance_is_the_sharp_design():
    fuzzy = ks.rd("y ~ x", DATA, treatment=DATA.x >= 0).fit()
    assert_allclose(numbers(fuzzy), numbers(ks.rd("y ~ x", DATA).fit()))


def test_no_first_stage_gives_an_infinite_interval_and_says_so():
    res = ks.rd("y ~ x", DATA, treatment=DATA.firm % 2).fit()
    with pytest.warns(ks.KernstatWarning, match="too weak"):
        assert res.conf_int().iloc[0].tolist() == [-np.inf, np.inf]
    assert "too weak" in str(res.summary())


def test_copies_of_rows_add_no_precision():
    plain = ks.rd("y ~ x", DATA, bandwidth=0.5).fit()
    copied = ks.rd("y ~ x", DATA.loc[DATA.index.repeat(4)], bandwidth=0.5).fit()
    assert_allclose(copied.bse, plain.bse, rtol=0.15)


def test_pooling_rows_hardly_moves_the_bandwidth(monkeypatch):
    data, _ = simulated.continuous(np.random.default_rng(0), "Lee", 100_000)
    pooled = ks.rd("y ~ x", data).fit().bandwidth
    monkeypatch.setattr("kernstat.sizes.CUTOFF_CELLS", 10**9)
    assert pooled == pytest.approx(ks.rd("y ~ x", data).fit().bandwidth, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "name"),
    [
        ("continuous", "Lee"),
        ("whole", "sine, 20 values, n = 1000"),
        ("whole", "line, 30 values with shocks"),
        ("fuzzy", "first stage 0.5"),
        ("dependent", "series, rho = 0.6"),
    ],
)
def test_default_intervals_cover(study, name):
    warnings.filterwarnings("ignore", "The first stage")
    (cell,) = simulated.coverage(simulated.STUDIES[study][name], [simulated.ours], 100, 5)
    assert float(cell.split()[0]) >= 0.88


@pytest.mark.parametrize("score", ["lognormal", "whole numbers", "copies"])
@pytest.mark.slow
def test_the_density_test_finds_sorting_and_little_else(score):
    assert float(simulated.rejections(simulated.SCORES[score], 3000, 0, 60, 5)) <= 0.14
    assert float(simulated.rejections(simulated.SCORES[score], 3000, 0.6, 10, 5)) >= 0.8


def test_a_heap_at_the_cutoff_is_sorting():
    heaped = DATA.assign(x=DATA.x.mask(DATA.firm < 4, 0.0))
    assert ks.rd("y ~ x", heaped).fit().test_density().pvalue < 0.01


def test_balance_is_the_jump_of_each_covariate():
    data = DATA.assign(moved=DATA.w + (DATA.x >= 0))
    table = ks.rd("y ~ x + z + moved", data, bandwidth=0.5).fit().test_balance()
    own = ks.rd("z ~ x", data, bandwidth=0.5).fit()
    assert_allclose(table.loc["z", ["effect", "se", "ci_lower", "ci_upper"]], numbers(own))
    assert table.loc["moved", "adjusted_pvalue"] == 2 * table.loc["moved", "pvalue"] < 0.001


def test_sensitivity_holds_the_fits_that_it_names():
    res, names = ks.rd("y ~ x", DATA).fit(), ["effect", "se", "ci_lower", "ci_upper"]
    table = res.sensitivity()
    assert table["check"].tolist() == ["bandwidth"] * 5 + ["placebo"] * 6
    assert_allclose(table.loc[2, names].astype(float), numbers(res))
    placebo = ks.rd("y ~ x", DATA[DATA.x >= 0], cutoff=0.4).fit()
    assert_allclose(res.sensitivity([], [0.4]).loc[0, names].astype(float), numbers(placebo))
