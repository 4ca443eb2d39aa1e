"""The asymptotic theory against exact finite-sample bias and variance."""

import numpy as np
import pytest
from scipy import stats

import kernstat as ks

POINTS = np.array([0.3, 0.7])
DESIGN = stats.truncnorm(-2.5, 2.5, 0.5, 0.2)


def curve(x):
    return np.sin(5 * x)


def ratios(n, degree, h, design="random"):
    """The true bias and variance over those that `asymptotics` estimates."""
    x = DESIGN.ppf((np.arange(n) + 0.5) / n)
    y = curve(x) + 0.01 * np.random.default_rng(n).standard_normal(n)
    options = {"degree": degree, "kernel": "epanechnikov", "bandwidth": h}
    theory = ks.LocalPolynomial(y, x, **options).fit().asymptotics(POINTS, design)
    clean = ks.LocalPolynomial(curve(x), x, **options).fit()
    rows = np.array([clean.local_fit(x0).smoother_rows[0] for x0 in POINTS])
    bias, variance = rows @ curve(x) - curve(POINTS), 0.01**2 * (rows**2).sum(axis=1)
    return np.r_[bias / theory["bias"], variance / theory["variance"]]


@pytest.mark.parametrize(
    ("degree", "small", "large"), [(0, 0.25, 0.06), (1, 0.25, 0.06), (2, 0.3, 0.1)]
)
def test_bias_and_variance_approach_the_asymptotics(degree, small, large):
    rough, close = (
        np.abs(ratios(n, degree, h) - 1).max() for n, h in ((400, small), (100_000, large))
    )
    assert close < min(rough, 0.1)


def test_only_a_random_design_tilts_the_nadaraya_watson_bias():
    x = DESIGN.rvs(40_000, random_state=0)
    y = 2 * x + 0.01 * np.random.default_rng(1).standard_normal(len(x))
    res = ks.NadarayaWatson(y, x, bandwidth=0.03).fit()
    tilt = -(POINTS - 0.5) / 0.2**2
    np.testing.assert_allclose(res.asymptotics(POINTS)["bias"], 0.03**2 * 2 * tilt, rtol=0.25)
    np.testing.assert_allclose(res.asymptotics(POINTS, "fixed")["bias"], 0, atol=2e-4)


def test_the_optimal_bandwidth_minimises_the_amse():
    rng = np.random.default_rng(2)
    x = rng.random(500)
    y = curve(x) + 0.2 * rng.standard_normal(500)

    def table(h):
        return ks.LocalPolynomial(y, x, bandwidth=h).fit().asymptotics([0.3]).iloc[0]

    best = table(table(0.15)["h_opt"])
    assert best["variance"] == pytest.approx(4 * best["bias"] ** 2, rel=0.05)


@pytest.mark.slow
def test_the_error_of_the_selected_fit_falls_like_n_to_the_minus_four_fifths():
    rng, sizes, errors = np.random.default_rng(3), [1000, 8000, 64_000], []
    for n in sizes:
        xs = rng.random((12, n))
        fits = (ks.LocalPolynomial(curve(x) + 0.3 * rng.standard_normal(n), x).fit() for x in xs)
        errors.append(
            np.mean([(r.fittedvalues - curve(x)) ** 2 for r, x in zip(fits, xs, strict=True)])
        )
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.8, abs=0.12)
