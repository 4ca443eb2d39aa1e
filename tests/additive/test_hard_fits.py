"""Additive fits on which plain backfitting or plain scoring goes wrong."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import kernstat as ks
from tests.additive.data import sample

MACRO = sm.datasets.macrodata.load_pandas().data.eval("t = year + quarter / 4")


@pytest.mark.parametrize("options", [{}, {"span": 0.4}, {"span": 0.9, "degree": 1}])
@pytest.mark.parametrize(
    ("y", "xs"), [("unemp", ["realgdp", "t", "cpi", "m1"]), ("realinv", ["realgdp", "realcons"])]
)
def test_predictors_that_trend_together_fit_no_worse_than_lines(y, xs, options):
    res = ks.gam(f"{y} ~ {' + '.join(f'lo({x})' for x in xs)}", MACRO, **options).fit()
    assert res.ssr < smf.ols(f"{y} ~ {' + '.join(xs)}", MACRO).fit().ssr
    assert np.linalg.norm(res.smoother_matrix, 2) < 1.3
    assert_allclose(res.smoother_matrix @ MACRO[xs[0]], MACRO[xs[0]], rtol=1e-6)
    assert "concurvity" in str(res.summary())


def test_distinct_predictors_get_no_note_of_concurvity():
    assert "concurvity" not in str(ks.gam("y ~ lo(x) + lo(u) + z", sample()).fit().summary())


def waves(seed, n=200):
    rng = np.random.default_rng(seed)
    x, z = np.arange(n) * 200 / n, rng.normal(size=n)
    peaks = rng.uniform([1000, 30, 4], [9000, 170, 10], (2, 3))
    mean = np.exp(0.1 * z) * sum(top * np.exp(-0.5 * ((x - at) / sd) ** 2) for top, at, sd in peaks)
    return pd.DataFrame({"x": x, "z": z, "mean": mean, "y": rng.poisson(mean)})


@pytest.mark.parametrize("seed", range(3))
def test_waves_of_counts_between_zeros_keep_their_peaks(seed):
    data = waves(seed)
    res = ks.gam("y ~ lo(x) + z", data, family="poisson").fit()
    fitted, zeros = res.fittedvalues, data["mean"] < 1e-3
    assert res.get_prediction().summary_frame().mean_ci_upper[zeros].median() < 30
    assert np.abs(fitted - data["mean"]).sum() < 0.05 * data["mean"].sum()
    assert fitted[zeros].mean() < 0.5


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_logit_follows_a_skewed_count(sign):
    rng = np.random.default_rng(0)
    x, u = np.floor(rng.lognormal(1, 2.5, 1000)), rng.random(1000)
    chance = expit(sign * (x / 15 + np.sin(5 * u)))
    data = {"x": x, "u": u, "y": rng.binomial(1, chance)}
    fitted = ks.gam("y ~ lo(x) + lo(u)", data, family="binomial").fit().fittedvalues
    assert np.abs(fitted - chance).mean() < 0.04


def seasons(seed, n=730, period=73):
    """A response that follows the season, and two predictors that share it but have no effect."""
    rng, t = np.random.default_rng(seed), np.arange(n)
    heat, z, y = np.cos(2 * np.pi * t / period - np.c_[[0.2, 0.8, 0.4]]) * [[2.5], [0.7], [0.7]]
    data = pd.DataFrame({"heat": heat, "z": z, "y": y + t / n}) + rng.normal(size=(n, 3))
    angle = 2 * np.pi * t / period
    return data.assign(t=t, day=t % period, cos=np.cos(angle), sin=np.sin(angle))


@pytest.mark.parametrize(("n", "period"), [(730, 73), (120, 12)])
@pytest.mark.parametrize("model", [ks.gam, ks.semipar])
def test_the_season_is_not_left_to_a_predictor_that_shares_it(model, n, period):
    fits = [model("y ~ lo(t) + heat + z", seasons(seed, n, period)).fit() for seed in range(4)]
    assert np.abs(np.mean([res.tvalues for res in fits], axis=0)).max() < 1.5


def test_nor_to_a_curve_of_one():
    res = ks.gam("y ~ lo(t) + lo(heat) + z", seasons(0)).fit()
    assert res.terms.pvalue["lo(heat)"] > 0.01 and res.terms.df["lo(t)"] > 30


@pytest.mark.parametrize(
    "season",
    ["lo(day)", "lo(t, period=73)", "cos + sin"],
)
def test_a_trend_stays_smooth_where_another_term_holds_the_season(season):
    res = ks.gam(f"y ~ lo(t) + {season} + heat + z", seasons(0)).fit()
    assert res.terms.df["lo(t)"] < 8


def test_a_map_of_counts_keeps_its_hot_spot():
    rng = np.random.default_rng(0)
    a, b, z = rng.random((3, 800))
    mean = 500 * np.exp(0.2 * z - ((a - 0.3) ** 2 + (b - 0.6) ** 2) / 0.02)
    res = ks.gam(
        "y ~ lo(a, b) + z", dict(a=a, b=b, z=z, y=rng.poisson(mean)), family="poisson"
    ).fit()
    assert np.abs(res.fittedvalues - mean).sum() < 0.12 * mean.sum()


def test_a_trend_does_not_take_the_cycle_of_hours_at_uneven_times():
    rng = np.random.default_rng(0)
    t = np.arange(1440) + rng.random(1440)
    data = pd.DataFrame({"time": pd.Timestamp("2020") + pd.to_timedelta(t, "h"), "hour": t % 24})
    data["y"] = np.sin(t / 300) + np.sin(np.pi * t / 12) + 0.4 * rng.standard_normal(1440)
    terms = ks.gam("y ~ lo(time) + lo(hour, period=24)", data).fit().terms
    assert terms.df["lo(time)"] < 15 and terms.pvalue["lo(hour)"] < 1e-6
