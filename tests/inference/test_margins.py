"""Marginal effects, and predictions averaged over the other variables."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import kernstat as ks
from kernstat import sizes
from kernstat.common.lazy import cached_property
from kernstat.inference.family import Response
from kernstat.regression.losses.family import FamilyLoss
from kernstat.regression.losses.likelihood import LikelihoodFit
from kernstat.smoothers.base import VALUE
from kernstat.smoothers.fit import LinearFit
from tests.kinds import kinds, sample
from tests.trials import WIDE, least, share

PLAIN = {"cov_type": "nonrobust", "bias_correction": False}
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
FAMILIES = {"binomial": ("event", smf.logit), "poisson": ("count", smf.poisson)}


@pytest.fixture
def data(rng):
    n = 300
    data = pd.DataFrame({"x": rng.random(n), "z": rng.normal(size=n), "days": rng.uniform(1, 3, n)})
    data = data.assign(g=rng.choice(["a", "b"], n), h=rng.choice(list("pqr"), n))
    eta = data["x"] + 0.5 * data["z"] + 0.6 * (data["g"] == "b") - 0.5 * (data["h"] == "q")
    return data.assign(
        y=eta + rng.normal(size=n),
        event=rng.binomial(1, special.expit(eta)),
        count=rng.poisson(np.exp(eta)),
        firm=np.arange(n) // 6,
        n=rng.integers(1, 4, n),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Scored(LikelihoodFit):
    """A likelihood fit with linear terms, by Fisher scoring on the whole smoother."""

    interpolated = False

    @cached_property
    def working(self):
        eta = np.zeros(len(self.y))
        for _ in range(12):
            weights, resid = self.response.linearise(self.y, eta)
            fit = LinearFit(self.base.reweighted(weights), eta + resid)
            eta = fit.fitted
        return fit

    def predict(self, at, deriv=VALUE):
        return self.working.predict(at, deriv)


def partial_logit(formula, data):
    res = ks.semipar(formula, data, **WIDE).fit(**PLAIN)
    response = Response(sm.families.Binomial())
    estimation = replace(res._estimation, errors=replace(res._estimation.errors, scale=1.0))
    estimation.fit = Scored(res._fit.base, res._fit.y, response=response, exact=True)
    estimation.loss = FamilyLoss(response.family)
    return ks.LocalGLMResults(res.model, estimation)


def delta(glm, function):
    """Return a function of a GLM's coefficients, and its standard error."""
    beta = glm.params.to_numpy()
    gradient = sm.tools.numdiff.approx_fprime(beta, function, centered=True).ravel()
    return function(beta), np.sqrt(gradient @ glm.cov_params().to_numpy() @ gradient)


def design(glm, data, **values):
    changed = data.assign(**values)
    columns = {"Intercept": 1.0, "x:g[T.b]": changed["x"] * (changed["g"] == "b")}
    columns |= {f"{v}[T.{k}]": changed[v] == k for v, k in ("gb", "hq", "hr")}
    return changed.assign(**columns)[glm.params.index].to_numpy(float)


@kinds(but=["semipar", "local_glm", "gam"])
def test_least_squares_margins_are_the_params(model):
    res = model(sample()).fit()
    table = res.get_margeff().summary_frame()
    assert list(table.index) == list(res.params.index)
    expected = [res.params, res.bse, res.tvalues, res.pvalues, res.conf_int()]
    assert_allclose(table, np.column_stack(expected))


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_wide_window_gives_statsmodels_margins(data, family, at):
    name, peer = FAMILIES[family]
    res = ks.local_glm(f"{name} ~ x + z", data, family=family, **WIDE).fit(**PLAIN)
    expected = peer(f"{name} ~ x + z", data).fit(disp=0).get_margeff(at).summary_frame()
    pd.testing.assert_frame_equal(res.get_margeff(at).summary_frame(), expected, rtol=1e-4)


@pytest.mark.parametrize("at", ["overall", "mean"])
def test_linear_terms_give_statsmodels_margins(data, at):
    table = partial_logit("event ~ lo(x) + z + g", data).get_margeff(at).summary_frame()
    peer = smf.logit("event ~ x + z + g", data).fit(disp=0).get_margeff(at, dummy=True)
    assert_allclose(table, peer.summary_frame().loc[table.index], rtol=1e-4)
    margins = ks.semipar("y ~ lo(x) + z + g", data, **WIDE).fit(**PLAIN).get_margeff(at)
    ols = smf.ols("y ~ x + z + g", data).fit()
    assert_allclose(margins.conf_int(), ols.conf_int().loc[table.index], rtol=1e-6)


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize("linear", [False, True])
def test_a_contrast_is_the_change_from_the_reference(data, linear, at):
    if linear:
        res, formula, name, new, old = partial_logit("event ~ lo(x) + h", data), "x + h", *"hrp"
    else:
        model = ks.local_glm("event ~ x + g", data, family="binomial", factor_bandwidth=0, **WIDE)
        res, formula, name, new, old = model.fit(**PLAIN), "x * g", *"gba"
    glm = smf.logit(f"event ~ {formula}", data).fit(disp=0)

    def mean(beta, level):
        eta = design(glm, data, **{name: level}) @ beta
        return special.expit(eta.mean() if at == "mean" else eta).mean()

    row = res.get_margeff(at).summary_frame().loc[f"{name}[T.{new}]"]
    assert_allclose(row.iloc[:2], delta(glm, lambda b: mean(b, new) - mean(b, old)), rtol=1e-4)


@pytest.mark.parametrize(
    "errors", [{"cov_type": "HC0"}, CLUSTERED, {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}]
)
def test_the_errors_follow_cov_type(data, errors):
    data = data.sort_values("event", ignore_index=True).assign(firm=np.arange(300) // 6)
    model = ks.local_glm("event ~ x + z", data, family="binomial", **WIDE)
    found = model.fit(bias_correction=False, **errors).get_margeff().margeff_se
    errors = errors | {"cov_kwds": {"groups": data["firm"]}} if errors is CLUSTERED else errors
    peer = smf.logit("event ~ x + z", data).fit(disp=0, **errors)
    assert_allclose(found, peer.get_margeff().margeff_se, rtol=0.04)


@pytest.mark.slow
def test_an_average_slope_is_covered():
    def trial(rng):
        x = rng.random(400)
        p = special.expit(1.5 * np.sin(5 * x))
        res = ks.LocalGLM(rng.binomial(1, p), x, family="binomial", span=0.4).fit()
        margins, truth = res.get_margeff(), np.mean(p * (1 - p) * 7.5 * np.cos(5 * x))
        ((low, high),) = margins.conf_int()
        return low < truth < high, ((margins.margeff[0] - truth) / margins.margeff_se[0]) ** 2

    covered, squares = share(60, trial)
    assert covered >= least(60) and 0.55 < squares < 1.6


@pytest.mark.parametrize("others", ["mean", "average"])
def test_averaged_predictions_are_those_of_a_glm(data, others):
    res = ks.local_glm("count ~ x + z", data, family="poisson", exposure="days", **WIDE).fit(
        **PLAIN
    )
    glm = smf.poisson("count ~ x + z", data, exposure=data["days"]).fit(disp=0)

    def mean(beta, offset):
        eta = design(glm, data, x=0.3) @ beta + offset
        return np.exp(eta.mean() if others == "mean" else eta).mean()

    for exog, options, offset in [
        ({"x": 0.3}, {}, np.log(data["days"].to_numpy())),
        ({"x": 0.3}, {"exposure": 1}, 0.0),
        ({"x": 0.3, "days": 2}, {}, np.log(2)),
    ]:
        found = res.get_prediction(exog, others=others, **options)
        expected = delta(glm, lambda beta, offset=offset: mean(beta, offset))
        assert_allclose(np.r_[found.predicted_mean, found.se_mean], expected, rtol=1e-5)
        assert_allclose(res.predict(exog, others=others, **options), found.predicted_mean)


def test_an_average_over_linear_terms_is_that_of_a_glm(data):
    found = partial_logit("event ~ lo(x) + z + h", data).get_prediction(
        {"h": "q"}, others="average"
    )
    glm = smf.logit("event ~ x + z + h", data).fit(disp=0)
    expected = delta(glm, lambda beta: special.expit(design(glm, data, h="q") @ beta).mean())
    assert_allclose(np.r_[found.predicted_mean, found.se_mean], expected, rtol=1e-5)


@kinds(but=["gam"])
def test_with_nothing_left_to_average_the_prediction_is_the_usual_one(model):
    res = model(sample(), span=0.6).fit()
    new = pd.DataFrame({"x": [0.3, np.nan, 1.1], "z": 0.5, "g": "a"}, index=[7, 7, 2])
    new = new[list(res._data.columns())]
    found, usual = (res.get_prediction(new, others=o).summary_frame() for o in ("average", None))
    assert found.filter(like="obs").isna().all(axis=None)
    same = [name for name in usual if "obs" not in name]
    pd.testing.assert_frame_equal(found[same], usual[same], rtol=1e-6)


def test_weights_decide_whom_the_average_is_over(data):
    def numbers(data, **options):
        res = ks.local_glm(
            "count ~ x + g", data, family="poisson", span=0.8, factor_bandwidth=0.1, **options
        )
        res = res.fit(**CLUSTERED)
        found, margins = res.get_prediction({"g": "b"}, others="average"), res.get_margeff()
        return np.r_[found.predicted_mean, margins.margeff, found.se_mean, margins.margeff_se]

    repeated = data.loc[data.index.repeat(data["n"])]
    assert_allclose(numbers(data, freq_weights="n"), numbers(repeated), rtol=1e-6)
    for kind, rows in (("sampling_weights", repeated), ("weights", data)):
        res = ks.local_glm("count ~ x + z", data, family="poisson", **{kind: "n"}, **WIDE)
        res = res.fit(bias_correction=False)
        assert res.get_margeff().margeff[0] == pytest.approx(res.predict(rows, deriv="x").mean())
        average = res.predict(rows.assign(x=0.5)).mean()
        assert res.predict({"x": 0.5}, others="average")[0] == pytest.approx(average)


def test_intervals_of_a_rare_event_stay_in_range(data):
    res = ks.local_glm("I(z > 2.1) ~ x + g", data, family="binomial", span=0.8).fit()
    found = res.get_prediction({"x": [0.05, 0.5]}, others="average")
    assert (found.predicted_mean < 2 * found.se_mean).any()
    assert ((found.conf_int() > 0) & (found.conf_int() < 1)).all()


def test_cells_of_rows_give_the_average_of_the_rows(monkeypatch):
    monkeypatch.setattr(sizes, "EXACT_ROWS", 500)
    monkeypatch.setattr(sizes, "FINE_CELLS", 100)
    data = sample(n=1500).assign(w=lambda d: np.sin(40 * d["z"]))
    res = ks.semipar("I(y + w) ~ lo(x, z) + w", data, span=0.3).fit()
    assert res._fit.interpolated
    found = res.predict({"z": 0.4}, others="mean")[0]
    assert found == pytest.approx(res.predict(data.assign(z=0.4)).mean(), abs=1e-3)


def test_the_summary_names_dates_and_lost_contrasts(data):
    dated = data.assign(t=pd.Timestamp("2020") + pd.to_timedelta(data["x"] * 99, "D"))
    res = ks.local_glm("event ~ t + g", dated.assign(g=data["x"] > 0.4), family="binomial").fit()
    with pytest.warns(ks.SparseDataWarning, match=r"g\[T.True\] is NaN"):
        margins = res.get_margeff()
    assert list(np.isnan(margins.margeff)) == [False, True]
    assert "t (per day)" in margins.summary().as_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.get_margeff(at="median"), "'overall', 'mean'"),
        (lambda res: res.get_margeff(method="eyex"), "'dydx'"),
        (lambda res: res.get_margeff(dummy=False), r"C\(x\)"),
        (lambda res: res.get_margeff(att="mean"), "Did you mean 'at'"),
        (lambda res: res.predict({"x": 1}, others="means"), "Did you mean 'mean'"),
        (lambda res: res.predict({"x": 1, "zz": 0}, others="mean"), "Did you mean 'z'"),
        (lambda res: res.predict(others="mean"), "DataFrame or a dict"),
        (lambda res: res.predict({}, others="mean"), "at least one of x, z"),
        (lambda res: res.predict({"x": 1}, deriv="x", others="mean"), "get_margeff"),
        (lambda res: res.get_prediction({"x": 1}, others="mean").conf_int(obs=True), "others"),
    ],
)
def test_other_options_are_refused(data, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(ks.locpoly("y ~ x + z", data, span=0.8).fit())
