"""A very wide bandwidth gives statsmodels' OLS, WLS and GLM."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.iolib.summary2 import summary_col

import kernstat as ks
from tests.kinds import at, sample

pytestmark = pytest.mark.filterwarnings("error")
WIDE = 1e7
TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}
NEW = at([0.1, 0.4, 0.95])
families, links = sm.families, sm.families.links


@pytest.fixture(scope="module")
def data():
    frame, rng = sample(n=120), np.random.default_rng(1)
    exposure, mean = rng.uniform(1, 3, 120), np.exp(0.5 + frame.x)
    return frame.assign(
        w=rng.uniform(0.5, 2, 120),
        id=rng.integers(15, size=120),
        exposure=exposure,
        shift=rng.normal(0, 0.2, 120),
        counts=rng.poisson(exposure * mean),
        event=rng.binomial(1, 0.25 + 0.4 * frame.x),
        trials=8,
        share=rng.binomial(8, 0.25 + 0.4 * frame.x) / 8,
        positive=rng.gamma(6, mean / 6),
        negative=lambda d: -d["positive"],
    )


def assert_same(ours, theirs, names, rtol=1e-7):
    for name in names.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol, 1e-10, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("build", "terms", "options", "polynomial"),
    [
        (ks.nadaraya_watson, "x", {}, "1"),
        (ks.locpoly, "x", {}, "x"),
        (ks.loess, "x", {}, "x + I(x**2)"),
        (ks.locpoly, "x", {"degree": 3, "kernel": "uniform"}, "x + I(x**2) + I(x**3)"),
        (ks.locpoly, "x + z", {}, "x + z"),
        (ks.loess, "x + z", {}, "x * z + I(x**2) + I(z**2)"),
        (ks.locpoly, "x + C(g)", {"factor_bandwidth": 0}, "x * C(g)"),
        (ks.locpoly, "x + C(g)", {"factor_bandwidth": 1}, "x"),
    ],
)
def test_least_squares(data, build, terms, options, polynomial, weighted):
    weights = data.w if weighted else None
    ours = build(f"y ~ {terms}", data, bandwidth=WIDE, weights=weights, **options).fit(**TEXTBOOK)
    theirs = smf.wls(f"y ~ {polynomial}", data, weights=data.w if weighted else 1.0).fit()
    assert_same(ours, theirs, "fittedvalues resid nobs ssr scale df_resid df_model llf aic bic")
    assert_same(ours, theirs, "rsquared rsquared_adj")
    tables = [r.get_prediction(NEW, weights=2.0).summary_frame(alpha=0.1) for r in (ours, theirs)]
    assert list(tables[0])[:6] == list(tables[1])
    assert_allclose(tables[0].iloc[:, :6], tables[1], rtol=1e-7)
    rows = [r.get_prediction() for r in (ours, theirs)]
    assert_allclose(*(each.conf_int(obs=True) for each in rows), rtol=1e-7)
    assert_same(*rows, "se_mean se_obs var_pred_mean")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3", "cluster", "HAC"])
def test_sandwiches(data, cov_type, weighted):
    keywords = {"cluster": {"groups": data.id}, "HAC": {"maxlags": 3}}.get(cov_type)
    model = ks.locpoly("y ~ x", data, bandwidth=WIDE, weights="w" if weighted else None)
    ours = model.fit(cov_type, keywords, bias_correction=False)
    theirs = smf.wls("y ~ x", data, weights=data.w if weighted else 1.0)
    theirs = theirs.fit(cov_type=cov_type, cov_kwds=keywords)
    assert_same(ours.get_prediction(NEW), theirs.get_prediction(NEW), "se_mean var_pred_mean")
    assert_allclose(ours.get_prediction(NEW, deriv=1).se_mean, theirs.bse["x"], rtol=1e-7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC3", "cluster"])
def test_linear_coefficients(data, cov_type):
    keywords = {"groups": data.id} if cov_type == "cluster" else None
    model = ks.semipar("y ~ lo(x) + z + C(g)", data, bandwidth=WIDE, weights="w")
    ours = model.fit(cov_type, keywords, bias_correction=False)
    theirs = smf.wls("y ~ x + z + C(g)", data, weights=data.w)
    theirs = theirs.fit(cov_type=cov_type, cov_kwds=keywords)
    names = ["C(g)[T.b]", "z"]
    assert ours.params.index.tolist() == names
    assert_same(ours, theirs, "fittedvalues scale df_resid aic")
    assert_allclose(ours.params, theirs.params[names], rtol=1e-7)
    assert_allclose(ours.cov_params(), theirs.cov_params().loc[names, names], rtol=1e-7)
    if cov_type == "nonrobust":
        assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1).loc[names], rtol=1e-7)
        assert_allclose(ours.pvalues, theirs.pvalues[names], rtol=1e-7)
        assert ours.test_term("z").pvalue == pytest.approx(theirs.pvalues["z"])


GLMS = {
    "logit": ("event", families.Binomial(), {}),
    "probit": ("event", families.Binomial(links.Probit()), {}),
    "cloglog": ("event", families.Binomial(links.CLogLog()), {"offset": "shift"}),
    "loglog": ("event", families.Binomial(links.LogLog()), {}),
    "logc": ("share", families.Binomial(links.LogC()), {"weights": "trials"}),
    "cdf": ("event", families.Binomial(links.CDFLink(stats.t(5))), {}),
    "trials": ("share", families.Binomial(), {"weights": "trials"}),
    "poisson": ("counts", families.Poisson(), {"exposure": "exposure"}),
    "poisson sqrt": ("counts", families.Poisson(links.Sqrt()), {}),
    "poisson identity": ("counts", families.Poisson(links.Identity()), {}),
    "negative binomial": ("counts", families.NegativeBinomial(links.NegativeBinomial(), 1.0), {}),
    "gaussian inverse": ("negative", families.Gaussian(links.InversePower()), {}),
    "gamma": ("positive", families.Gamma(), {}),
    "gamma log": ("positive", families.Gamma(links.Log()), {"weights": "w"}),
    "gaussian": ("y", families.Gaussian(), {"offset": "shift"}),
    "gaussian log": ("y", families.Gaussian(links.Log()), {"weights": "w"}),
}


@pytest.fixture(
    scope="module", params=[(name, "x") for name in GLMS] + [("poisson", "x + z")], ids=": ".join
)
def glms(request, data):
    (response, family, options), terms = GLMS[request.param[0]], request.param[1]
    formula = f"{response} ~ {terms}"
    ours = ks.local_glm(formula, data, family=family, bandwidth=WIDE, **options).fit(**TEXTBOOK)
    columns = {key.replace("weights", "var_weights"): data[name] for key, name in options.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(family), "safe_links", family.links)
        theirs = smf.glm(formula, data, family=family, **columns).fit(tol=1e-13)
    return ours, theirs, {key: data[options[key]][:5] for key in options.keys() - {"weights"}}


def test_glm_fit(glms):
    names = "fittedvalues deviance null_deviance pearson_chi2 scale df_resid"
    assert_same(*glms[:2], f"{names} resid_pearson resid_deviance", rtol=1e-5)


def test_glm_likelihood(glms):
    ours, theirs, _ = glms
    model = theirs.model
    if isinstance(model.family, families.Binomial) and (model.var_weights != 1).any():
        # statsmodels counts trials only in a response of successes and failures.
        counts = np.c_[model.endog, 1 - model.endog] * model.var_weights[:, None]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(families.Binomial, "safe_links", model.family.links)
            family = families.Binomial(model.family.link)
            theirs = sm.GLM(counts, model.exog, family).fit(tol=1e-13)
    assert_same(ours, theirs, "llf aic", rtol=1e-6)


def test_glm_intervals(glms, data):
    ours, theirs, offsets = glms
    with np.errstate(divide="ignore"):  # statsmodels applies the inverse link to 0.
        expected = theirs.get_prediction(data[:5], **offsets).summary_frame()
    table = ours.get_prediction(data[:5]).summary_frame()
    assert_allclose(table[["mean", "mean_se"]], expected[["mean", "mean_se"]], rtol=1e-5)
    limits = ["mean_ci_lower", "mean_ci_upper"]
    assert_allclose(table[limits], np.sort(expected[limits]), rtol=1e-5)
    linear = [r.predict(data[:5], which="linear", **offsets) for r in (ours, theirs)]
    assert_allclose(*linear, rtol=1e-5)


def test_anova_is_anova_lm(data):
    ols = [smf.ols(f"y ~ {terms}", data).fit() for terms in ("1", "x", "x + I(x**2)")]
    wide = [ks.locpoly("y ~ x", data, bandwidth=WIDE, degree=p).fit() for p in (1, 2)]
    pd.testing.assert_frame_equal(ks.anova(ols[0], *wide), sm.stats.anova_lm(*ols), rtol=1e-6)


def test_summary_col(data):
    ours = ks.locpoly("y ~ x + C(g)", data, span=0.5).fit()
    text = summary_col([smf.ols("y ~ x + C(g)", data).fit(), ours]).as_text()
    assert text.count("C(g)[T.b]") == 1
    assert f"{ours.params['x']:.4f}" in text


@pytest.mark.skipif(not hasattr(links, "log"), reason="statsmodels has dropped these names")
def test_a_link_in_lower_case_is_the_same_link(data):
    with pytest.warns(FutureWarning):
        alias = links.log()
    fits = [
        ks.local_glm("event ~ x", data, family=families.Poisson(link), exposure="exposure").fit()
        for link in (alias, links.Log())
    ]
    assert_same(*fits, "fittedvalues params bse")
