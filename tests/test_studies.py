"""What a user meets in ordinary studies, where several features cross."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import kernstat as ks


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(np.arange(40), 6), "week": rng.uniform(0, 10, 240)})
    data["arm"], data["side"] = np.where(data["id"] % 2, "a", "b"), np.tile(["l", "r"], 120)
    own = rng.normal(0, 0.5, 40)[data["id"]] + rng.normal(0, 0.3, 80)[data.index % 2 + 2 * data.id]
    data["y"] = np.sin(data["week"] / 2) + own + rng.normal(0, 0.1, 240)
    return data


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.uniform(-1, 1, 300), "z": rng.uniform(0, 2, 300)})
    return data.assign(t=rng.exponential(np.exp(-data["x"] - data["z"] / 2)))


def test_a_density_falls_away_past_its_rows_and_draws_no_negative_pulse():
    for seed in range(5):
        res = ks.kde("~ x", {"x": np.random.default_rng(seed).normal(72, 12, 60)}).fit()
        assert res.cdf([0])[0] < 5e-4
        assert (np.diff(res.pdf(np.arange(120, 220, 10))) < 0).all()


def test_an_effect_for_every_level_of_a_factor_is_the_same_model(trial):
    full, coded = (
        ks.gam(f"y ~ week + side + ({each} | id)", trial).fit() for each in ("0 + side", "side")
    )
    change = np.array([[1, 0], [1, 1]])
    assert list(full.cov_re) == ["side[l]", "side[r]"]
    assert_allclose(full.cov_re, change @ coded.cov_re.to_numpy() @ change.T, rtol=5e-3)
    with pytest.raises(ValueError, match="holds the intercept"):
        ks.gam("y ~ week + (1 | id) + (0 + side | id)", trial)


@pytest.mark.parametrize("term", [None, "lo(week)"])
def test_points_under_a_link_are_drawn_without_their_subjects_effects(trial, term):
    data = trial.assign(y=np.exp(trial["y"]))
    res = ks.gam("y ~ lo(week) + (0 + side | id)", data, family="gamma").fit()
    x, y = res.plot(term=term).axes[0].collections[-1].get_offsets().T
    assert np.std((y if term else np.log(y)) - np.sin(x / 2)) < 0.13


def test_a_hazard_curve_is_drawn_and_named_as_a_logarithm(cohort):
    ax = ks.phreg("t ~ lo(x)", cohort).fit().plot().axes[0]
    assert ax.get_ylabel() == "Log relative hazard"
    assert_allclose(*ax.lines[0].get_data(), atol=0.35)


def test_each_term_has_its_own_reference_in_a_plot_of_ratios(cohort):
    res, versus = ks.phreg("t ~ lo(x) + lo(z)", cohort).fit(), {"x": 0.5, "z": 0.2}
    for ax, value in zip(
        res.plot(versus=versus, compare="ratio").axes, versus.values(), strict=True
    ):
        assert np.interp(value, *ax.lines[0].get_data()) == pytest.approx(1, abs=1e-3)


def test_a_surface_that_runs_away_beside_the_rows_keeps_their_colours():
    rng = np.random.default_rng(2)
    x = rng.random(400)
    data = pd.DataFrame({"x": x, "z": x + rng.normal(0, 0.01, 400)})
    data["y"] = 100 * (data["z"] - x) + rng.normal(0, 0.1, 400)
    levels = ks.locpoly("y ~ x + z", data).fit().plot().axes[0].collections[0].levels
    assert np.ptp(levels) < 3 * np.ptp(data["y"])


def test_anova_asks_of_repeated_measures_whether_curves_bend_differ_or_are_parallel(trial):
    def pvalue(small, large, data):
        fits = (ks.gam(f"y ~ {each} + (side | id)", data).fit() for each in (small, large))
        return ks.anova(*fits)["Pr(>F)"].iloc[1]

    treated = trial["arm"] == "a"
    raised = trial.assign(y=trial["y"] + 2 * treated)
    steeper = trial.assign(y=raised["y"] + 0.1 * treated * trial["week"])
    assert pvalue("week", "lo(week)", trial) < 1e-4
    assert pvalue("lo(week)", "lo(week, by=arm)", trial) > 0.05
    assert pvalue("lo(week)", "lo(week, by=arm)", raised) < 1e-4
    assert pvalue("lo(week) + arm", "lo(week, by=arm)", raised) > 0.05
    assert pvalue("lo(week) + arm", "lo(week, by=arm)", steeper) < 1e-3
    with pytest.raises(ValueError, match="in one way"):
        pvalue("lo(week)", "lo(week, by=arm) + side", trial)


def test_averaged_predictions_of_a_logit_with_short_units_give_its_effect():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"unit": np.repeat(np.arange(2000), 4), "t": rng.integers(0, 2, 8000)})
    without, treated = special.expit(rng.normal(size=2000)[data["unit"]] + [[-0.5], [0.5]])
    data["y"] = rng.random(8000) < np.where(data["t"], treated, without)
    res = ks.gam("y ~ C(t) | unit", data, family="binomial").fit()
    found = res.get_prediction({"t": 1}, versus={"t": 0}, others="average", compare="difference")
    assert_allclose(found.predicted_mean, res.get_margeff().margeff, rtol=1e-6)
    assert_allclose(found.predicted_mean, np.mean(treated - without), atol=0.02)


def test_several_rising_quantiles_are_inverted_together(cohort):
    data = cohort.assign(y=4 * cohort["x"] + cohort["z"])
    res = ks.quantreg("y ~ x", data, monotone="increasing").fit(q=[0.25, 0.75])
    assert_allclose(res.inverse(1)["location"], [0.125, -0.125], atol=0.04)


def test_a_factor_of_two_levels_is_one_test_of_balance(trial):
    table = ks.rd("y ~ week", trial, cutoff=5).fit().test_balance(["side"])
    assert list(table.index) == ["side[r]"]
    assert_allclose(table["adjusted_pvalue"], table["pvalue"])


def test_last_survivors_at_one_end_of_a_predictor_leave_its_hazard_curves_smooth():
    rng = np.random.default_rng(np.random.default_rng(174).integers(1e9))
    x = rng.uniform(0.3, 3, 400)
    # These draws leave the last three at risk among the lowest x.
    rng.normal(size=100)
    death, lost = rng.exponential(1 / x), rng.exponential(2, 400)
    data = {"t": np.minimum(death, lost), "died": death < lost, "x": x}
    res = ks.phreg("t ~ lo(x, by=C(g))", data | {"g": rng.integers(0, 2, 400)}, status="died").fit()
    assert np.std(np.log(res.predict() / x)) < 0.2
