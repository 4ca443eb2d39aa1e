"""A surface beside terms that hold its margins."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr

import kernstat as ks

PURE = "y ~ lo(a) + lo(b) + lo(a, b)"


def sample(n, seed=0, rho=0.0, size=1.0, noise=0.3):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, 3))
    z[:, 1] = rho * z[:, 0] + (1 - rho**2) ** 0.5 * z[:, 1]
    data = pd.DataFrame(ndtr(z), columns=[*"abc"]).assign(g=rng.choice([*"pq"], n))
    data["both"] = size * np.sin(2 * np.pi * data.a) * (2 * data.b - 1)
    data = data.eval("truth = sin(4 * a) + b**2 + both")
    return data.assign(y=data.truth + noise * rng.normal(size=n), unit=np.arange(n) % 20)


def test_main_effects_and_the_interaction_are_recovered():
    data = sample(2000)
    res = ks.gam(PURE, data).fit()
    truths = {"lo(a)": np.sin(4 * data.a), "lo(b)": data.b**2, "lo(a, b)": data.both}
    terms = {name: res.predict(data, term=name) for name in truths}
    assert all(np.std(terms[name] - truth) < 0.06 for name, truth in truths.items())
    assert np.ptp(res.fittedvalues - sum(terms.values())) < 1e-8
    # At any value of one predictor, it averages to a constant over the other.
    for name in "ab":
        means = [res.predict(data.assign(**{name: x}), term="lo(a, b)").mean() for x in (0.1, 0.7)]
        assert np.ptp(means) < 0.005
    assert res.terms.pvalue["lo(a, b)"] == res.test_term("lo(a, b)").pvalue
    assert res.terms.pvalue.max() < 1e-6 and "concurvity" not in str(res.summary())


def test_a_product_is_reproduced_with_its_slopes():
    data = sample(300).eval("y = 1 + a - 2 * b + 3 * a * b")
    res = ks.gam(PURE, data, span=0.5, degree=2).fit()
    assert_allclose(res.fittedvalues, data.y, atol=0.01)
    assert_allclose(res.predict(data, deriv=("a", 1)), 1 + 3 * data.b, atol=0.1)
    assert np.abs(res.predict(data, deriv=("b", 2))).mean() < 0.2


def test_without_an_interaction_its_interval_still_has_width():
    data = sample(300, size=0)
    res = ks.gam(PURE, data).fit()
    corner = res.get_prediction({"a": [0.9], "b": [0.9]}, term="lo(a, b)").summary_frame()
    assert corner.mean_se.item() > 0.02 and res.test_term("lo(a, b)").pvalue > 0.01


@pytest.mark.parametrize(
    "terms",
    [
        "lo(a, b) + lo(a, c)",
        "lo(a, c) + lo(a, b)",
        "lo(a, b) + lo(a)",
        "lo(a, b) + lo(a, c) + lo(b, c)",
        "lo(a) + lo(b) + lo(c) + lo(a, b, c)",
        "lo(a, b) + lo(a, b, c)",
        "lo(a, by=g) + lo(b) + lo(a, b)",
        "lo(a) + lo(b) + lo(a, b, g)",
        "lo(a) + lo(b) + lo(a, b) + c | unit",
        "lo(a) + lo(b) + lo(a, b) + (1 | unit)",
    ],
)
def test_overlapping_terms_fit_as_well_as_one_surface(terms):
    data = sample(500, rho=0.6)
    res = ks.gam(f"y ~ {terms}", data).fit()
    assert np.std(res.fittedvalues - data.truth) < 0.1
    assert res.terms.pvalue.notna().all() and (res.terms.df > 0.3).all()


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "quantile"])
def test_every_loss(family):
    data, rng = sample(1000, size=1.5), np.random.default_rng(1)
    draws = {
        "binomial": rng.random(1000) < expit(data.truth),
        "poisson": rng.poisson(np.exp(data.truth)),
        "gamma": rng.gamma(4, np.exp(data.truth) / 4),
    }
    data["y"] = 1.0 * draws.get(family, data.y)
    model = ks.gam(PURE, data, family=family) if family in draws else ks.quantreg(PURE, data)
    res = model.fit()
    assert np.corrcoef(res.predict(data, term="lo(a, b)"), data.both)[0, 1] > 0.8
    assert res.test_term("lo(a, b)").pvalue < 1e-3


def test_it_is_saved_and_drawn(tmp_path):
    data = sample(300)
    res = ks.gam(PURE, data).fit()
    wanted, copies = res.get_prediction(data, term="lo(a, b)").summary_frame(), []
    for without in (False, True):
        res.save(tmp_path / "fit", remove_data=without)
        copies.append(ks.load(tmp_path / "fit"))
    for each in (*copies, pickle.loads(pickle.dumps(res))):
        found = each.get_prediction(data, term="lo(a, b)").summary_frame()
        assert_allclose(found[["mean", "mean_se"]], wanted[["mean", "mean_se"]], atol=3e-3)
        assert len(each.plot().axes) >= 3


@pytest.mark.parametrize(
    "terms",
    [
        "lo(a, b) + lo(b, a)",
        "lo(np.exp(a)) + lo(a, b)",
        "lo(a) + lo(a, b, by=g)",
        "lo(a) + lo(b) + lo(a, b) + a:b",
    ],
)
def test_terms_that_no_centring_parts_are_refused(terms):
    with pytest.raises(ValueError, match=r"cannot be told apart|already contains"):
        ks.gam(f"y ~ {terms}", sample(200)).fit()


@pytest.mark.slow
def test_what_skewed_main_effects_miss_is_no_interaction():
    def pvalue(seed):
        data = sample(300, seed, 0.5, 0).eval("a = a / (1.05 - a)").eval("b = b / (1.05 - b)")
        return ks.gam(PURE, data).fit().test_term("lo(a, b)").pvalue

    assert np.mean([pvalue(seed) < 0.05 for seed in range(100)]) < 0.11
