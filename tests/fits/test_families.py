"""The Tweedie and beta families, and a binomial response of two columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.othermod.betareg import BetaModel

import kernstat as ks
from kernstat.inference import tweedie

TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}
GRID = {"x": np.linspace(0.1, 0.9, 5), "z": np.full(5, 0.5)}


def draw(family, eta, rng, power=1.4, scale=3.0):
    if family == "beta":
        return rng.beta(12 * special.expit(eta), 12 * special.expit(-eta))
    events = rng.poisson(np.exp(eta * (2 - power)) / (scale * (2 - power)))
    return rng.gamma(
        events * (2 - power) / (power - 1), scale * (power - 1) * np.exp(eta * (power - 1))
    )


def sample(n=400, seed=0, spread=0.0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.uniform(size=(n, 3)), columns=["x", "z", "u"])
    d["g"], trials = np.arange(n) % 40, rng.integers(0, 6, n)
    d["eta"] = eta = np.sin(5 * d.x) + d.z + spread * rng.normal(size=40)[d.g]
    hits = rng.binomial(trials, special.expit(eta))
    drawn = {family: draw(family, eta, rng) for family in ("tweedie", "beta")}
    return d.assign(s=hits, f=trials - hits, **drawn)


DATA = sample()
families = pytest.mark.parametrize("family", ["tweedie", "beta"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
@pytest.mark.parametrize("power", [1, 1.3, 1.8, 2, 2.5])
def test_a_given_power_is_statsmodels_glm(power):
    family, d = sm.families.Tweedie(var_power=power), DATA[(DATA.tweedie > 0) | (power < 2)]
    ours = ks.gam("tweedie ~ x + z", d, family=family).fit(**TEXTBOOK)
    theirs = smf.glm("tweedie ~ x + z", d, family=family).fit(tol=1e-13)
    assert_allclose([ours.params, ours.bse], [theirs.params[1:], theirs.bse[1:]], rtol=1e-5)
    assert_allclose(ours.resid_deviance, theirs.resid_deviance, atol=1e-5)
    if power == 1.8:
        assert_allclose(ours.aic, theirs.aic)


def mixture(method, y, mean, scale, power):
    """Return the density or distribution function of the amounts above 0, by the definition."""
    j, events = np.arange(1, 3000)[:, None], mean ** (2 - power) / (scale * (2 - power))
    law = stats.gamma(j * (2 - power) / (power - 1), 0, scale * (power - 1) * mean ** (power - 1))
    return (stats.poisson.pmf(j, events) * getattr(law, method)(y)).sum(axis=0), np.exp(-events)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
@pytest.mark.parametrize("scale", [0.02, 0.3, 5])
def test_tweedies_distribution_is_a_poisson_sum_of_gammas(power, scale):
    y, ones = np.array([0.7, 0.95, 1.0, 1.3]), np.ones(4)
    found = tweedie.saturated_loglike(y, ones, power, scale)
    assert_allclose(found, np.log(mixture("pdf", y, y, scale, power)[0]), atol=1e-7)
    below = sum(mixture("cdf", y, 1.0, scale, power))
    assert_allclose(tweedie.tails(y, ones, scale, power, ones), [below, 1 - below], atol=2e-3)


def test_the_power_maximises_the_likelihood():
    res = ks.gam("tweedie ~ x + z", DATA, family="tweedie").fit()
    y, mean = DATA.tweedie.to_numpy(), res.fittedvalues.to_numpy()

    def cost(point):
        family = sm.families.Tweedie(var_power=point[0])
        return -family.loglike(y, mean, scale=point[1])

    best = optimize.minimize(cost, [1.4, 3], method="Nelder-Mead")
    assert_allclose(res.family.var_power, best.x[0], rtol=2e-3)
    assert_allclose(res.aic, 2 * best.fun + 2 * 4, atol=0.02)


def test_beta_is_statsmodels_beta_model():
    ours = ks.gam("beta ~ x + z", DATA, family="beta").fit()
    theirs = BetaModel.from_formula("beta ~ x + z", DATA).fit(disp=False)
    assert_allclose(ours.params, theirs.params[1:3], rtol=2e-4)
    assert_allclose(ours.family.precision, np.exp(theirs.params["precision"]), rtol=2e-3)
    assert_allclose([ours.llf, ours.aic], [theirs.llf, theirs.aic], atol=1e-3)
    assert_allclose(ours.resid_pearson, theirs.resid_pearson, atol=5e-3)


@families
@pytest.mark.usefixtures("each_engine")
def test_a_window_maximises_its_own_likelihood(family):
    res = ks.local_glm(f"{family} ~ x", DATA, family=family, bandwidth=0.3, degree=1).fit()
    t, own = DATA.x.to_numpy() - 0.4, res.family
    kernel, y = np.maximum(1 - abs(t / 0.3) ** 3, 0) ** 3, DATA[family].to_numpy()

    def cost(line):
        return -kernel @ own.loglike_obs(y, own.link.inverse(line[0] + line[1] * t))

    best = optimize.minimize(cost, [0.0, 0.0], method="Nelder-Mead", tol=1e-9)
    assert_allclose(res.predict({"x": [0.4]}, which="linear"), best.x[0], rtol=1e-5)


@families
@pytest.mark.parametrize("terms", ["lo(x) + z", "lo(x) + z | g", "lo(x) + z + (1 | g)"])
def test_sums_of_terms_recover_the_truth(family, terms):
    d = sample(1200, 1, spread=0.5 * ("g" in terms))
    res = ks.gam(f"{family} ~ {terms}", d, family=family).fit()
    assert abs(res.params["z"] - 1) < 3 * res.bse["z"]
    if family == "beta":
        assert 10.5 < res.family.precision < 13.5
    else:
        assert 1.35 < res.family.var_power < 1.45
    assert "(estimated)" in str(res.summary()) and np.isfinite(res.get_margeff().margeff).all()
    fit = res._estimation
    normal = fit.loss.quantile_residuals(fit.fit, fit.errors, res.scale)
    assert stats.kstest(normal, "norm").pvalue > 0.01
    low, high = res.get_prediction().conf_int(0.2, obs=True).T
    new = draw(family, d.eta, np.random.default_rng(2))
    assert 0.07 < (new > high).mean() < 0.13 and (new < low).mean() < 0.13


@families
def test_only_the_ratios_of_weights_count(family):
    fits = [
        ks.gam(f"{family} ~ lo(x) + z", DATA, family=family, weights=k * (1 + DATA.u)).fit()
        for k in (1, 1e3)
    ]
    assert_allclose(*([*each.params, *each.bse, each.aic] for each in fits), rtol=1e-3)


@families
def test_anova_finds_a_term_and_no_other(family):
    formulas = [f"{family} ~ lo(x){more}" for more in ("", " + z", " + z + u")]
    fits = [ks.gam(each, DATA, family=family, span=0.5).fit(**TEXTBOOK) for each in formulas]
    p = ks.anova(*fits)["Pr(>F)"]
    assert p[1] < 0.05
    assert_allclose(p[2], fits[2].pvalues["u"], atol=0.05)


@pytest.mark.parametrize(("build", "terms"), [(ks.local_glm, "x"), (ks.gam, "lo(x) + z | g")])
def test_amounts_have_no_unit_even_beside_a_stretch_of_zeros(build, terms):
    d = DATA.assign(y=DATA.tweedie * (DATA.x < 0.7) * (DATA.g > 1))
    tables = []
    for unit in (1e-9, 1e9):
        res = build(f"y ~ {terms}", d.assign(y=d.y * unit), family="tweedie").fit()
        found = res.get_prediction(GRID | {"g": [5] * 5})
        tables.append(np.c_[found.predicted_mean, found.conf_int()] / unit)
    assert_allclose(*tables, rtol=0.02)
    assert tables[0][-1, 0] < 0.1 < tables[0][0, 0]


@pytest.mark.parametrize(
    ("left", "family"), [("tweedie", "tweedie"), ("beta", "beta"), ("s + f", "binomial")]
)
@pytest.mark.parametrize(("build", "terms"), [(ks.local_glm, "x"), (ks.semipar, "lo(x) + z")])
def test_fits_are_saved_and_drawn(left, family, build, terms, tmp_path):
    res = build(f"{left} ~ {terms}", DATA, family=family).fit()
    res.save(tmp_path / "whole")
    res.save(tmp_path / "small", remove_data=True)
    whole, table = ks.load(tmp_path / "whole"), res.get_prediction(GRID).summary_frame()
    for other in (whole, ks.load(tmp_path / "small"), pickle.loads(pickle.dumps(res))):
        assert_allclose(other.aic, res.aic)
        found = other.get_prediction(GRID).summary_frame()
        assert_allclose(found.iloc[:, :6], table.iloc[:, :6], rtol=0.03, atol=1e-3)
    assert len(whole.plot_diagnostics().axes) == 4


@pytest.mark.parametrize(
    ("y", "family", "text"),
    [
        ("I(beta.round(1))", "beta", "never either.*binomial"),
        ("I(tweedie - 1)", "tweedie", "0 or more"),
        ("I(0 * tweedie)", "tweedie", "positive in some row"),
        ("tweedie", sm.families.Tweedie(var_power=2), "must be positive"),
        ("tweedie", sm.families.Tweedie(var_power=0.5), "1 or more"),
        ("s + f", "poisson", "family='binomial'"),
        ("s + I(f - 1)", "binomial", r"'I\(f - 1\)' is negative"),
        ("s + f + u", "binomial", "one response"),
        ("s + x", "binomial", "both sides"),
    ],
)
def test_a_response_outside_the_family_is_refused(y, family, text):
    with pytest.raises(ValueError, match=text):
        ks.local_glm(f"{y} ~ x", DATA, family=family)


def test_two_columns_are_statsmodels_glm():
    ours = ks.gam("s + f ~ x + z", DATA, family="binomial").fit(**TEXTBOOK)
    theirs = smf.glm("s + f ~ x + z", DATA.query("s + f > 0"), family=sm.families.Binomial()).fit()
    assert_allclose([ours.params, ours.bse], [theirs.params[1:], theirs.bse[1:]], rtol=1e-5)
    assert_allclose(
        [ours.nobs, ours.aic, ours.deviance], [theirs.nobs, theirs.aic, theirs.deviance]
    )


def test_two_columns_are_a_share_with_its_trials_as_weights():
    d = DATA.assign(n=DATA.s + DATA.f, s=DATA.s.mask(DATA.index == 7).astype("UInt8"))
    kept, options = d[(d.n > 0) & (d.u < 0.9)].dropna(), {"family": "binomial"}
    truth = ks.local_glm("I(s / n) ~ x", kept, weights=kept.n * kept.z, **options).fit()
    options |= {"weights": d.z, "subset": d.u < 0.9}
    for model in (
        ks.local_glm("s + f ~ x", d, **options),
        ks.local_glm("s + I(n - s) ~ x", d, **options),
        ks.LocalGLM(d[["s", "f"]], d.x, **options),
        ks.LocalGLM(d[["s", "f"]].to_numpy(float, na_value=np.nan), d.x, **options),
    ):
        res = model.fit()
        pd.testing.assert_series_equal(res.fittedvalues, truth.fittedvalues)
        assert_allclose(res.bse, truth.bse)


def test_dask_takes_two_columns_and_refuses_the_new_families():
    frame = pytest.importorskip("dask.dataframe").from_pandas(d := sample(40_000), npartitions=3)
    ours, truth = (ks.gam("s + f ~ x + z", each, family="binomial").fit() for each in (frame, d))
    assert_allclose([*ours.params, ours.nobs], [*truth.params, truth.nobs], rtol=1e-3)
    for family in ("tweedie", "beta"):
        with pytest.raises(NotImplementedError, match="same mean"):
            ks.local_glm(f"{family} ~ x", frame, family=family).fit()
