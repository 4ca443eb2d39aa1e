"""Searches for a window among ties, heaps and weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import kernstat as ks
from kernstat.common.arrays import Points
from kernstat.smoothers.partition import Partition

pytestmark = pytest.mark.filterwarnings("ignore::kernstat.SelectionWarning")


def test_sampling_weights_do_not_pass_for_fine_structure(monkeypatch):
    from kernstat.selection.auto import Chooser

    rng, rounds, select_on = np.random.default_rng(0), [], Chooser._select_on
    monkeypatch.setattr(Chooser, "_select_on", lambda *a: rounds.append(1) or select_on(*a))
    x, weights = rng.random(20_000), rng.lognormal(size=20_000)
    ks.LocalPolynomial(np.sin(5 * x) + rng.normal(size=20_000), x, sampling_weights=weights).fit()
    assert len(rounds) == 1


@pytest.mark.parametrize("n", [1001, 50_001])
def test_the_search_finds_the_minimum_on_few_values(rng, n):
    x = rng.integers(0, 7, n)
    y = np.sin(x) + 0.3 * rng.standard_normal(n)
    assert (
        ks.LocalPolynomial(y, x, span="aicc").fit().aicc
        <= ks.LocalPolynomial(y, x, span=0.02).fit().aicc + 1e-3
    )


@pytest.mark.parametrize(("levels", "n"), [(5, 1000), (12, 20_000)])
def test_a_binomial_fit_on_few_values_follows_them(rng, levels, n):
    x = rng.integers(0, levels, n)
    res = ks.LocalGLM(rng.random(n) < expit(np.sin(1.5 * x)), x, family="binomial").fit()
    band = res.conf_band(np.arange(levels))
    assert (
        pd.Series(expit(np.sin(1.5 * np.arange(levels))))
        .between(band["lower"], band["upper"])
        .all()
    )


def test_a_discrete_predictor_beside_a_factor(rng):
    data = pd.DataFrame({"k": rng.integers(0, 8, 6000), "g": rng.choice(list("ab"), 6000)})
    res = ks.LocalPolynomial(np.sin(data["k"]) + 0.3 * rng.standard_normal(6000), data).fit()
    assert np.abs(res.fittedvalues - np.sin(data["k"])).max() < 0.06


@pytest.mark.parametrize("options", [{}, {"bandwidth": "plugin"}, {"bandwidth": "rot"}])
def test_a_constant_that_rounds_gets_the_widest_window(rng, options):
    res = ks.LocalPolynomial(np.full(5001, 0.1), rng.random(5001), **options).fit()
    assert res.hat_trace == pytest.approx(2, abs=0.01)


def test_weighted_clusters_are_pooled_in_order(rng):
    x, w = rng.random(6000), rng.lognormal(0, 1.5, 6000)
    y = np.sin(8 * x) + 0.3 * rng.standard_normal(6000) / np.sqrt(w)
    pool = Partition.boxes(Points.numeric(x), 2048, np.arange(6000) % 10, w)
    assert (np.diff(pool.mean(x, w)) >= 0).all()
    res = ks.LocalPolynomial(y, x, weights=w).fit("cluster", {"groups": np.arange(6000) % 200})
    assert np.std(res.fittedvalues - np.sin(8 * x)) < 0.025


@pytest.mark.parametrize("n", [2000, 12_000])
@pytest.mark.parametrize("family", [None, "poisson"])
def test_the_default_fit_follows_the_means_of_five_values(rng, family, n):
    x = rng.integers(5, size=n)
    y = rng.poisson(np.exp(np.sin(1.25 * x)))
    model = ks.LocalGLM(y, x, family=family) if family else ks.LocalPolynomial(y, x)
    means = np.bincount(x, y) / np.bincount(x)
    np.testing.assert_allclose(model.fit().fittedvalues, means[x], atol=2 / n**0.5)


def test_a_heap_does_not_widen_the_span_chosen_on_pools(rng):
    x = rng.random(4000)
    x = np.r_[x, np.zeros(16_000)]
    y = rng.poisson(np.exp(1 + np.sin(12 * x)))
    alone, heaped = (
        ks.LocalGLM(y[:n], x[:n], family="poisson", span="aicc").fit() for n in (4000, 20_000)
    )
    assert heaped.span * 20_000 == pytest.approx(alone.span * 4000, rel=0.2)
