"""Comparisons of fits, and the tests and likelihoods behind them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import kernstat as ks
from tests.additive.data import sample
from tests.trials import ar, most, share, text

DATA = sample()
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}


def pvalue(*fits):
    return ks.anova(*fits)["Pr(>F)"].iloc[-1]


@pytest.mark.slow
@pytest.mark.parametrize("added", ["arm", "lo(dose)"])
def test_anova_keeps_its_level_under_clusters(added):
    def trial(rng):
        data = pd.DataFrame({"unit": np.repeat(np.arange(50), 8), "t": rng.random(400)})
        data["arm"], data["dose"] = (rng.integers(k, size=50)[data.unit] for k in (2, 1000))
        data["y"] = np.sin(4 * data.t) + rng.normal(size=50)[data.unit] + rng.normal(size=400)
        formulas = "y ~ lo(t)", f"y ~ lo(t) + {added}"
        return pvalue(*(ks.gam(f, data, span=0.7).fit(**CLUSTERED) for f in formulas)) < 0.05

    assert share(40, trial) <= most(40)


def test_anova_of_added_columns_is_walds_test():
    formulas = "y ~ x", "y ~ x + g + null"
    small, large = (ks.gam(f, DATA).fit("HC1", bias_correction=False) for f in formulas)
    ols = smf.ols("y ~ x + g + null", DATA).fit(cov_type="HC1")
    wanted = ols.wald_test("g[T.b] = 0, g[T.c] = 0, null = 0", scalar=True).pvalue
    assert_allclose([pvalue(small, large), pvalue(large, small)], wanted, rtol=1e-5)


@pytest.mark.parametrize("added", ["null", "lo(null)", "lo(x, by=null)"])
def test_anova_under_sampling_weights_tests_the_added_term(added):
    formulas = "y ~ lo(x)", f"y ~ lo(x) + {added}"
    small, large = (ks.gam(f, DATA, sampling_weights="w").fit() for f in formulas)
    name = added.replace(", by=null)", "):null")
    assert pvalue(small, large) == pytest.approx(large.test_term(name).pvalue)


def test_anova_refuses_what_it_cannot_test_under_dependence():
    rng = np.random.default_rng(0)
    series = pd.DataFrame({"x": np.arange(400), "y": ar(rng, 400, 0.8)})
    x = np.repeat(rng.random(40), 10)
    tied = pd.DataFrame({"x": x, "y": np.repeat(rng.normal(size=40), 10) + rng.normal(size=400)})
    groups = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.unit}}

    def gam(formula, **options):
        return ks.gam(formula, DATA).fit(**options)

    cases = [
        ("serial", [ks.loess("y ~ x", series, span=span).fit() for span in (0.9, 0.4)]),
        ("tied", [smf.ols("y ~ x", tied).fit(), ks.locpoly("y ~ x", tied).fit()]),
        ("cluster", [smf.ols(f, DATA).fit(**groups) for f in ("y ~ x", "y ~ x + z")]),
        ("cluster", [gam("y ~ x", **CLUSTERED), gam("y ~ x + z")]),
        ("cluster", [gam(f, **CLUSTERED) for f in ("y ~ x + z", "y ~ lo(x)")]),
        ("cluster", [gam(f, **CLUSTERED) for f in ("y ~ x", "y ~ x + z + lo(u)")]),
    ]
    for cause, fits in cases:
        with pytest.raises(ValueError, match=f"{cause}.*test_term"):
            ks.anova(*fits)


def test_an_estimated_alpha_gives_the_likelihood_ratio_and_counts_in_the_criteria():
    formulas = "count ~ x", "count ~ x + z"
    ours = [ks.gam(f, DATA, family="negativebinomial").fit() for f in formulas]
    small, large = (smf.negativebinomial(f, DATA).fit(disp=0) for f in formulas)
    assert stats.chi2.isf(pvalue(*ours), 1) == pytest.approx(2 * (large.llf - small.llf), abs=0.02)
    assert_allclose([ours[1].aic, ours[1].bic], [large.aic, large.bic], atol=0.02)
    assert f"AIC: {ours[1].aic:.2f}" in text(ours[1])
    given = ks.gam(formulas[0], DATA, family=sm.families.NegativeBinomial(alpha=2)).fit()
    with pytest.raises(ValueError, match="one alpha"):
        ks.anova(given, ours[1])


@pytest.mark.parametrize(("model", "terms"), [(ks.local_glm, "x"), (ks.gam, "lo(x) + z")])
def test_the_likelihood_of_trials_is_the_binomials(model, terms):
    trials = 5 * DATA.w
    hits = np.random.default_rng(0).binomial(trials, special.expit(DATA.x))
    res = model(f"p ~ {terms}", DATA.assign(p=hits / trials), family="binomial", weights=trials)
    res = res.fit()
    assert res.llf == pytest.approx(stats.binom.logpmf(hits, trials, res.fittedvalues).sum())


@pytest.mark.parametrize("model", [ks.gam, ks.quantreg])
@pytest.mark.parametrize(
    ("terms", "by"), [("lo(x) + lo(x, by=d)", "d"), ("lo(x, by=C(d))", "C(d)")]
)
def test_a_term_with_by_is_tested_with_its_level(model, terms, by):
    rng = np.random.default_rng(1)
    data = DATA.assign(d=rng.integers(2, size=len(DATA)))
    data["y"] = data.d + rng.normal(size=len(data))
    res, held = (model(f"y ~ {f}", data).fit() for f in (terms, f"{terms} + {by}"))
    name, row = res.terms.index[-1], res.terms.iloc[-1]
    assert res.test_term(name).pvalue == row.pvalue < 1e-6
    assert stats.chi2.sf(row.chi2, row.chi2_df) == pytest.approx(row.pvalue, rel=1e-6, abs=0)
    assert f"{row.chi2:.3f} {row.chi2_df:.2f}" in text(res)
    assert res.test_form("constant", term=name).pvalue > 0.01
    assert held.test_term(name).pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["lo(x) + lo(x, by=z)", "lo(u) + lo(x, by=g)"])
def test_a_term_with_by_keeps_its_level(terms):
    def trial(rng):
        data = DATA.assign(y=rng.normal(size=len(DATA)))
        return ks.gam(f"y ~ {terms}", data, span=0.7).fit().terms.pvalue.iloc[-1] < 0.05

    assert share(60, trial) <= most(60)


@pytest.mark.parametrize(("ours", "theirs"), [("x + g", "x + g"), ("x | unit", "x + C(unit)")])
def test_prediction_without_a_smooth_is_that_of_ols(ours, theirs):
    res, ols = ks.gam(f"y ~ {ours}", DATA).fit("nonrobust"), smf.ols(f"y ~ {theirs}", DATA).fit()
    found, wanted = (each.get_prediction(DATA[:3]).summary_frame() for each in (res, ols))
    assert_allclose(found[wanted.columns], wanted, rtol=1e-3)
    assert not found.extrapolated.any()
    for call in (lambda: res.predict(deriv=1), lambda: res.estimate_scale("difference")):
        with pytest.raises(ValueError, match="smooth term"):
            call()
    with pytest.raises(ValueError, match="Unknown term"):
        res.test_term("u")


def test_a_summary_calls_dispersion_only_what_its_errors_use():
    known = text(ks.local_glm("w ~ x", DATA, family="poisson").fit("nonrobust"))
    assert "a dispersion of 1" in known
    assert "Dispersion:" not in known


def test_the_summary_of_a_discontinuity_counts_its_clusters():
    data = DATA.assign(unit=np.floor(40 * DATA.x))
    res = ks.rd("y ~ x", data, cutoff=0.5, bandwidth=0.25, bias_bandwidth=0.25).fit(**CLUSTERED)
    assert "No. Clusters: 40" in text(res)
    assert "Clusters Used: 20" in text(res)


def test_marginal_effects_name_the_distribution_of_their_pvalues():
    model = ks.gam("y ~ x + z", DATA)
    assert "P>|t|" in str(model.fit(**CLUSTERED).get_margeff().summary())
    table = model.fit("HC0", bias_correction=False).get_margeff().summary_frame()
    assert_allclose(table["Pr(>|z|)"], 2 * stats.norm.sf(abs(table.z)), atol=1e-12)


@pytest.mark.parametrize(
    ("kernel", "member"), [("gaussian", "pdf"), ("epanechnikov", "get_prediction")]
)
def test_a_conditional_density_at_a_million_rows_is_refused(kernel, member):
    data = pd.DataFrame(np.random.default_rng(0).random((10**6, 2)), columns=["x", "y"])
    res = ks.kde("y ~ x", data, kernel=kernel, bandwidth=0.03).fit()
    with pytest.raises(ValueError, match="conditional density at 1,000,000 points"):
        getattr(res, member)()


def test_too_many_curves_are_refused_before_the_fit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((400, 301))).add_prefix("x")
    with pytest.raises(ValueError, match="300 curves"):
        ks.gam("x300 ~ " + " + ".join(f"lo(x{j})" for j in range(300)), data)
    data = pd.DataFrame({"x": rng.random(30_000), "g": np.arange(30_000) % 300})
    with pytest.raises(ValueError, match="300 curves"):
        ks.gam("y ~ lo(x, by=C(g))", data.assign(y=rng.random(30_000)))
