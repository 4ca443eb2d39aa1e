"""A fit to a Dask frame, against the same fit in memory."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from kernstat.regression.options import Span
from kernstat.smoothers.windows import Smooth
from tests.partitioned.frames import N, Passes, clusters, from_parts, rows, split

SMOOTH = Span.of(Smooth(0.2, damped=True))
TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}
SUM = "y ~ lo(x, span=0.3) + lo(hour, period=24, span=0.5) + z + C(g)"
GIVEN = {
    "span": (ks.locpoly, "y ~ x", {"span": 0.5}, {}),
    "default window": (ks.locpoly, "wage ~ skewed", {"span": SMOOTH}, {}),
    "loess": (ks.loess, "y ~ x", {"span": 0.3}, TEXTBOOK),
    "kernel": (ks.nadaraya_watson, "y ~ x", {"bandwidth": 0.05}, {"cov_type": "HC1"}),
    "ties": (ks.locpoly, "wage ~ years", {"span": SMOOTH}, {}),
    "dates": (ks.locpoly, "y ~ day", {"bandwidth": "100D"}, {"cov_type": "local"}),
    "weights": (ks.locpoly, "y ~ x", {"span": 0.3, "weights": "w"}, {}),
    "survey": (ks.locpoly, "y ~ x", {"span": 0.3, "sampling_weights": "w"}, {}),
    "frequencies": (ks.locpoly, "y ~ x", {"span": 0.3, "freq_weights": "times"}, {}),
    "clusters": (ks.locpoly, "y ~ x", {"span": 0.3}, clusters("school")),
    "merged clusters": (ks.locpoly, "y ~ x", {"span": 0.3}, clusters("pupil")),
    "two ways": (ks.locpoly, "y ~ x", {"span": 0.3}, clusters(["school", "hour"])),
    "surface": (ks.locpoly, "y ~ x + z", {"bandwidth": [0.25, 2.5]}, {"cov_type": "HC0"}),
    "factor": (ks.locpoly, "y ~ x + C(g)", {"span": 0.4, "factor_bandwidth": 0.1}, {}),
    "logit": (ks.local_glm, "event ~ x", {"span": 0.4, "family": "binomial"}, {}),
    "rates": (ks.local_glm, "count ~ x", {"span": 0.4, "family": "poisson", "exposure": "w"}, {}),
    "gamma": (ks.local_glm, "cost ~ x", {"span": 0.4, "family": "gamma"}, {}),
    "semipar": (ks.semipar, "y ~ lo(x, span=0.3) + standardize(z) + C(g)", {}, {}),
    "spline": (ks.gam, "wage ~ lo(years, span=0.5) + bs(skewed, df=5)", {}, {}),
    "sum": (ks.gam, SUM, {"weights": "w"}, {}),
    "clustered sum": (ks.gam, SUM, {}, clusters("school")),
    "by": (ks.gam, "y ~ lo(x, by=g, span=0.4) + lo(hour, by=z, span=0.8)", {}, {}),
    "logistic sum": (ks.gam, "event ~ lo(x, span=0.4) + C(g)", {"family": "binomial"}, {}),
    "gamma sum": (ks.gam, "cost ~ lo(x, span=0.4) + z", {"family": "gamma", "offset": "x"}, {}),
}


def both(build, formula, options, keywords, data=None):
    data = rows() if data is None else data
    return (build(formula, each, **options).fit(**keywords) for each in (split(data), data))


@cache
def given(case):
    return tuple(both(*GIVEN[case]))


def assert_same_estimates(found, wanted, at, errors=0.02):
    ours, theirs = (each.get_prediction(at).summary_frame() for each in (found, wanted))
    assert ((ours["mean"] - theirs["mean"]).abs() / theirs["mean_se"]).max() < 0.05
    assert_allclose(ours["mean_se"], theirs["mean_se"], rtol=errors)


@pytest.mark.parametrize("case", GIVEN)
def test_a_given_window_agrees(case):
    found, wanted = given(case)
    inside = rows().query("abs(z) < 2 and skewed < 5")[:100]
    # Merged clusters leave each error uncertain by 0.6%. So do the cells of the variance function,
    # at the ends of a level with few rows.
    assert_same_estimates(
        found, wanted, inside, 0.03 if case in ("merged clusters", "factor") else 0.02
    )
    assert (np.abs(found.params - wanted.params) < 0.05 * wanted.bse).all()
    assert_allclose(found.bse, wanted.bse, rtol=0.03)
    assert found.nobs == wanted.nobs
    for name in ("hat_trace", "enp", "rsquared", "scale", "df_resid"):
        assert_allclose(getattr(found, name), getattr(wanted, name), rtol=5e-3, err_msg=name)
    assert_allclose(found.aic, wanted.aic, atol=0.5)


@pytest.mark.parametrize("case", ["span", "clusters", "logit", "factor", "semipar"])
def test_bands_and_observation_intervals_agree(case):
    found, wanted = given(case)
    ours, theirs = found.conf_band(), wanted.conf_band()
    width = theirs["upper"] - theirs["lower"]
    assert_allclose(ours["x"], theirs["x"], atol=0.01)
    assert_allclose(ours["upper"] - ours["lower"], width, rtol=0.06)
    at = rows()[:20]
    ours, theirs = (each.get_prediction(at).summary_frame() for each in (found, wanted))
    assert_allclose(ours["obs_ci_upper"], theirs["obs_ci_upper"], atol=0.35)


def test_terms_slopes_and_differences_agree():
    found, wanted = given("clustered sum")
    assert "each of 200 clusters" in " ".join(found.summary().notes)
    at = pd.DataFrame({"x": np.linspace(0.1, 0.9, 9)})
    for options in ({}, {"deriv": 1}, {"versus": {"x": 0.55}}):
        ours, theirs = (each.conf_band(at, term="lo(x)", **options) for each in (found, wanted))
        assert ((ours - theirs).abs().max(axis=1) < 0.02 * (theirs.upper - theirs.lower)).all()
    for term in ("lo(x)", "lo(hour)", "z", "C(g)"):
        assert_allclose(found.test_term(term).statistic, wanted.test_term(term).statistic, rtol=0.1)
    null = "x + I(x**2) + I(x**3) + I(x**4) + I(x**5)"
    assert_allclose(*(each.test_form(null, "lo(x)").pvalue for each in (found, wanted)), atol=0.05)
    assert_allclose(*(each.extremum(term="lo(x)") for each in (found, wanted)), atol=0.01)


@pytest.mark.parametrize("keywords", [{}, clusters("school")])
def test_tests_of_one_smooth_tell_a_line_from_a_curve(keywords):
    line, curve = (ks.locpoly(f"y ~ {x}", split(rows())).fit(**keywords) for x in "zx")
    assert line.test_form("linear").pvalue > 0.01 > line.test_form("constant").pvalue
    assert curve.test_form("linear").pvalue < 1e-6


@pytest.mark.parametrize("groups", ["firm", ["firm", "hour"]])
@pytest.mark.parametrize("formula", ["flat ~ lo(size)", "flat ~ lo(size) + lo(x, by=z) + w"])
def test_tests_on_few_clusters_agree(formula, groups):
    rng, data = np.random.default_rng(4), rows()
    firm = rng.choice(20, N, p=(shares := rng.lognormal(size=20)) / shares.sum())
    data = data.assign(firm=firm, size=rng.uniform(size=20)[firm] + 0.05 * rng.uniform(size=N))
    data["flat"] = rng.normal(size=N) + 0.3 * rng.normal(size=20)[firm] + data["size"] ** 3
    fits = list(both(ks.gam, formula, {"span": 0.4}, clusters(groups), data))
    assert_allclose(*(each.test_term("lo(size)").pvalue for each in fits), rtol=0.25)
    assert_allclose(*(each.test_form("linear", "lo(size)").pvalue for each in fits), rtol=0.25)


@pytest.mark.parametrize(
    ("build", "formula", "options", "most"),
    [
        (ks.locpoly, "wage ~ skewed", {}, 3),
        (ks.locpoly, "wage ~ years", {}, 3),
        (ks.loess, "y ~ x", {"span": "aicc"}, 3),
        (ks.local_glm, "event ~ x", {"family": "binomial"}, 3),
        (ks.gam, "wage ~ lo(skewed) + lo(years) + C(g)", {}, 4),
        (ks.gam, "count ~ lo(x) + C(g)", {"family": "poisson", "exposure": "w"}, 5),
    ],
)
def test_selection_takes_few_passes_and_finds_a_like_fit(build, formula, options, most):
    with Passes() as passes:
        found = build(formula, split(rows()), **options).fit()
        assert "Dask frame" in " ".join(found.summary().notes)
        found.plot()
    wanted, at = build(formula, rows(), **options).fit(), rows()[:200]
    assert passes.count <= most
    assert 0.75 < found.hat_trace / wanted.hat_trace < 1.33
    gaps = (found.predict(at) - wanted.predict(at)) / wanted.get_prediction(at).se_mean
    assert gaps.abs().mean() < 0.3


@pytest.mark.parametrize(
    ("build", "formula"),
    [(ks.locpoly, "wage ~ center(skewed)"), (ks.gam, "y ~ lo(x) + lo(hour, period=24) + C(g)")],
)
def test_partitions_change_nothing(build, formula):
    data = rows()
    data.loc[:99, ["x", "skewed"]] = np.nan
    ranked = data.sort_values(["g", "x", "skewed"])
    odd = [ranked[:0], ranked[:1], ranked[1:9000], data[:100], ranked[9000:], ranked[:0]]
    odd = [part if j == 3 else part.dropna() for j, part in enumerate(odd)]
    first, second = (build(formula, each).fit() for each in (split(data, 1), from_parts(odd)))
    assert first.nobs == second.nobs == N - 100
    assert (
        first.summary().as_text().split("Notes")[1] == second.summary().as_text().split("Notes")[1]
    )
    assert_same_estimates(first, second, data[100:200], 1e-3)


@pytest.mark.parametrize("alpha", [0, 0.02, 1])
def test_a_negative_binomial_learns_its_alpha_from_all_the_rows(alpha):
    rng, data = np.random.default_rng(0), rows()
    frailty = rng.gamma(1 / alpha, alpha, N) if alpha else 1
    data["count"] = rng.poisson(np.exp(1 + np.sin(6 * data.x)) * frailty)
    options = {"family": "negativebinomial", "span": 0.3}
    found, wanted = both(ks.gam, "count ~ lo(x) + z", options, {}, data)
    assert_allclose(found.family.alpha, wanted.family.alpha, rtol=0.005, atol=0.001)
    assert_allclose(found.aic, wanted.aic, atol=1)


def test_a_rare_level_with_rare_events_is_fitted():
    data = rows()
    data.loc[:399, "g"], data.loc[:399, "event"] = "rare", (np.arange(400) % 100 == 0) * 1
    found, wanted = both(*GIVEN["logistic sum"], data)
    assert (np.abs(found.params - wanted.params) < 0.05 * wanted.bse).all()


def test_few_distinct_rows_are_enough():
    data = rows().assign(x=lambda d: d.x.round(1))
    for case in ("logit", "logistic sum"):
        assert_same_estimates(*both(*GIVEN[case], data), data[:50])


def test_what_tied_rows_share_widens_the_intervals():
    data = rows().assign(x=lambda d: d.school / 200)
    data["y"] = (
        np.sin(6 * data.x) + data.z + 0.2 * np.random.default_rng(0).normal(size=200)[data.school]
    )
    found, wanted = both(ks.locpoly, "y ~ x", {"span": SMOOTH}, {}, data)
    assert_same_estimates(found, wanted, data[:50], 0.1)
    assert ks.locpoly("y ~ x", split(data)).fit().hat_trace < 20


@pytest.mark.parametrize("build", [ks.locpoly, ks.gam])
@pytest.mark.parametrize("time", ["day", "step"])
def test_a_series_allows_for_its_dependence(build, time):
    from scipy.signal import lfilter

    data = rows().sort_values("x").assign(step=np.arange(N))
    data["series"] = np.sin(6 * data.x) + lfilter([1], [1, -0.9], data.z)
    formula = f"series ~ lo({time})" if build == ks.gam else f"series ~ {time}"
    found, wanted = both(build, formula, {}, {}, data)
    at = data[1000::1000]
    ratio = found.get_prediction(at).se_mean / wanted.get_prediction(at).se_mean
    assert found.cov_type == "HAC" and found.hat_trace < 15
    assert 0.75 < ratio.mean() < 1.33


def test_a_small_frame_is_fitted_as_in_memory():
    data = rows()[:500]
    found, wanted = both(ks.locpoly, "y ~ x", {}, clusters("school"), data)
    assert found.summary().as_text() == wanted.summary().as_text()
    assert_allclose(found.resid.compute(), wanted.resid, atol=1e-9)


def test_a_trend_in_a_narrow_window_still_allows_for_its_dependence():
    from scipy.signal import lfilter

    data = rows().sort_values("x")
    data["series"] = lfilter([1], [1, -0.98], data.z)
    found, wanted = both(ks.locpoly, "series ~ day", {"bandwidth": "2D"}, {}, data)
    at = data[500::500]
    ratio = found.get_prediction(at).se_mean / wanted.get_prediction(at).se_mean
    assert 0.7 < np.median(ratio) < 1.4


@pytest.mark.parametrize(("build", "formula"), [(ks.locpoly, "y ~ x"), (ks.gam, "y ~ lo(x) + z")])
def test_offsets_at_values_of_very_unequal_counts_are_not_followed(build, formula):
    rng, data = np.random.default_rng(2), rows()
    value = rng.choice(300, N, p=(shares := rng.lognormal(0, 1.5, 300)) / shares.sum())
    data["x"] = value / 300
    data["y"] = np.sin(6 * data.x) + 0.3 * rng.normal(size=300)[value] + rng.normal(size=N)
    found, wanted = both(build, formula, {}, {}, data)
    assert 0.67 < found.hat_trace / wanted.hat_trace < 1.5


@pytest.mark.parametrize("case", ["default window", "logit"])
def test_the_one_term_of_a_lone_smooth_is_centred_as_in_memory(case):
    found, wanted = given(case)
    (term,) = wanted.terms.index
    ours, theirs = (each.conf_band(rows()[:30], term=term) for each in (found, wanted))
    assert ((ours - theirs).abs().max(axis=1) < 0.03 * (theirs.upper - theirs.lower)).all()
    assert found.plot(term=term).axes[0].lines


@pytest.mark.parametrize("rule", ["rot", "plugin"])
def test_a_rule_sees_the_noise_within_few_values(rule):
    found, wanted = both(ks.locpoly, "y ~ np.round(x, 2)", {"bandwidth": rule}, {})
    assert_allclose(found.bandwidth, wanted.bandwidth, rtol=0.05)


def test_average_effects_beside_an_offset_rest_on_all_the_rows():
    found, wanted = both(ks.local_glm, "event ~ x", {"family": "binomial", "offset": "z"}, {})
    assert (np.abs(found.params - wanted.params) < 0.5 * wanted.bse).all()
    assert_allclose(found.bse, wanted.bse, rtol=0.15)
