"""A surface in a sum, against the exact local fits to its partial residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks


def skewed(names, n, noise=0.5):
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.lognormal(-1, 0.7, (n, len(names))), columns=[*names])
    mean = np.sin(3 * data.a) + np.log1p(data).prod(axis=1)
    data = data.assign(w=rng.random(n), weight=rng.lognormal(size=n), g=rng.choice([*"pq"], n))
    return data.assign(truth=mean + data.w**2, y=lambda d: d.truth + noise * rng.normal(size=n))


def errors(names, data, res, rows=500, **options):
    """Return how far the fit is from the exact one, in standard errors."""
    other = res.predict(data, term="lo(w)")
    partial = data.assign(y=data.y - other)
    exact = ks.locpoly(f"y ~ {' + '.join(names)}", partial, exact=True, **options).fit()
    exact = exact.get_prediction(data[:rows]).summary_frame()
    gaps = res.predict(data[:rows]) - other[:rows] - exact["mean"]
    # A sum centres its terms.
    return np.abs(gaps - np.average(gaps, weights=exact.mean_se**-2)) / exact.mean_se


@pytest.mark.parametrize(("names", "n"), [("ab", 50), ("ab", 10_000), ("abc", 1000)])
def test_default_surfaces_of_skewed_predictors(names, n):
    data, term = skewed(names, n), f"lo({', '.join(names)})"
    res = ks.gam(f"y ~ {term} + lo(w)", data).fit()
    found = errors(names, data, res, span=res.span[term])
    assert np.mean(found**2) ** 0.5 < 0.12 and found.quantile(0.99) < 0.4


@pytest.mark.parametrize(
    ("window", "weights"),
    [
        ({"span": 0.2, "degree": 1}, "weight"),
        ({"bandwidth": [0.8, 2]}, None),
        ({"span": 0.5, "parametric": "b"}, None),
    ],
)
def test_given_windows(window, weights):
    data = skewed("ab", 8000).query("a < 3 and b < 3")
    given = ", ".join(f"{name}={value!r}" for name, value in window.items())
    res = ks.gam(f"y ~ lo(a, b, {given}) + lo(w)", data, weights=weights).fit()
    assert np.mean(errors("ab", data, res, weights=weights, **window) ** 2) ** 0.5 < 0.15


def test_knots_that_serve_the_noise_are_refined_for_a_strong_signal():
    data = skewed("ab", 8000, 0.05).query("a < 3 and b < 3")
    res = ks.gam("y ~ lo(a, b, span=0.9) + lo(w)", data).fit()
    assert errors("ab", data, res, span=0.9).median() < 0.12


def test_a_plane_is_reproduced_with_its_slopes():
    data = skewed("abc", 600).eval("y = 2 * a - b + 3 * c + w")
    res = ks.gam("y ~ lo(a, b, c, span=0.4) + lo(w, span=0.5)", data).fit()
    new = skewed("abc", 200)
    assert_allclose(res.predict(new), new.eval("2 * a - b + 3 * c + w"), atol=1e-5)
    assert_allclose(res.predict(new, deriv=("c", 1)), 3, atol=1e-4)


@pytest.mark.parametrize("term", ["lo(a, b, g)", "lo(a, b, by=g)", "lo(a, b, c)"])
def test_surfaces_survive_storage(term, tmp_path):
    data = skewed("abc", 700)
    res = ks.gam(f"y ~ {term} + lo(w)", data).fit()
    wanted = res.get_prediction(data).summary_frame()
    for without in (False, True):
        res.save(tmp_path / "fit", remove_data=without)
        found = ks.load(tmp_path / "fit").get_prediction(data).summary_frame()
        assert (np.abs(found["mean"] - wanted["mean"]) / wanted.mean_se).max() < 0.05
        assert_allclose(found.mean_se, wanted.mean_se, rtol=0.05)


@pytest.fixture
def few_knots(monkeypatch):
    for name in ("MAX_KNOTS", "QUICK_SURFACE_KNOTS", "MAX_SURFACE_KNOTS"):
        monkeypatch.setattr(f"kernstat.sizes.{name}", 150)


def test_a_surface_takes_the_spare_knots_before_it_is_refused(few_knots):
    data = skewed("ab", 5000, 0.1)
    res = ks.gam("y ~ lo(a, b) + lo(w)", data).fit()
    assert np.mean(errors("ab", data, res, span=res.span["lo(a, b)"]) ** 2) ** 0.5 < 0.3


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ lo(a, b)", "gaussian"),
        ("y ~ lo(a, b, span=0.02)", "gaussian"),
        ("count ~ lo(a, b)", "poisson"),
    ],
)
def test_a_surface_that_its_knots_cannot_follow_is_refused(formula, family, few_knots, monkeypatch):
    monkeypatch.setattr("kernstat.sizes.MAX_ALL_KNOTS", 250)
    data = skewed("ab", 5000).eval("y = y / 10 + sin(9 * a) * cos(9 * b)")
    data["count"] = np.random.default_rng(0).poisson(10 * np.exp(data.y.clip(upper=2) / 2))
    with pytest.raises(ValueError, match="more detailed than its knots"):
        ks.gam(f"{formula} + lo(w)", data, family=family).fit()


def test_a_refused_surface_has_a_way_without_knots(few_knots):
    data = skewed("ab", 1000, 0.1)
    res = ks.semipar("y ~ lo(a, b) + bs(w, df=5)", data).fit()
    assert np.std(res.fittedvalues - data.truth) < 0.06


def test_far_from_its_rows_a_surface_goes_on_as_a_plane(rng):
    data = pd.DataFrame(rng.random((500, 3)), columns=["a", "b", "w"])
    data["y"] = np.sin(4 * data.a) * np.cos(3 * data.b) + rng.normal(0, 0.1, 500)
    far = {"a": [2, 3, 4], "b": [2, 3, 4], "w": 0.5}
    heights = ks.gam("y ~ lo(a, b) + lo(w)", data).fit().predict(far)
    assert np.diff(heights, 2) == pytest.approx(0, abs=1e-8)
