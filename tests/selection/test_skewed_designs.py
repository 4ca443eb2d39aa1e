"""Few rows whose predictor spans orders of magnitude."""

import numpy as np
import pytest

import kernstat as ks


def test_two_giants_do_not_make_noisy_rows_precise():
    traces = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = np.r_[rng.lognormal(1, 1.8, 60), 2500, 6500]
        traces.append(ks.LocalPolynomial(x**0.75 * rng.lognormal(0, 0.7, 62), x).fit().hat_trace)
    assert np.median(traces) < 8


@pytest.mark.parametrize(
    "x", [2.0 ** np.arange(12), np.r_[0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24, 72]]
)
def test_the_plot_reaches_the_last_dose(x, rng):
    (ax,) = ks.LocalPolynomial(np.log1p(x) + rng.normal(0, 0.02, len(x)), x).fit().plot().axes
    assert max(line.get_xdata().max() for line in ax.lines) == x[-1] < ax.get_xlim()[1]


def test_intervals_at_the_top_doses_allow_for_noise_that_grows_with_the_curve(rng):
    x, hits = 2.0 ** np.arange(12) / 10, []
    for _ in range(40):
        res = ks.LocalPolynomial(np.log1p(x) * rng.normal(1, 0.03, 12), x).fit()
        lower, upper = np.transpose(res.get_prediction(x[-3:]).conf_int())
        hits.append((lower < np.log1p(x[-3:])) & (np.log1p(x[-3:]) < upper))
    assert np.mean(hits) > 0.75


def test_a_band_does_not_spike_just_past_a_visit(rng):
    ratios = []
    for _ in range(20):
        t = np.tile([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24], 12) * rng.normal(1, 0.02, 132)
        y = 10 * (np.exp(-t / 11) - np.exp(-2 * t)) + rng.normal(size=132)
        band = ks.LocalPolynomial(y, t).fit().conf_band(np.arange(12, 15, 0.25))
        ratios.append((band.upper - band.lower).max() / (band.upper - band.lower)[0])
    assert np.mean(ratios) < 2
