"""The default window of a surface, which has its own width in each direction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks


def ridges(n):
    """Return waves along b, on a plane."""
    rng = np.random.default_rng(n)
    data = pd.DataFrame(rng.random((n, 4)), columns=[*"abcw"]).eval("truth = sin(12 * b) + a")
    return data.assign(y=data.truth + rng.normal(0, 0.4, n))


MODELS = [
    (ks.locpoly, "y ~ a + b", "y ~ lo(b) + a"),
    (ks.locpoly, "y ~ a + b + c", "y ~ lo(b) + a + c"),
    (ks.gam, "y ~ lo(a, b) + lo(w)", "y ~ lo(b) + a + lo(w)"),
]


@pytest.mark.parametrize("n", [400, 3000])
@pytest.mark.parametrize(("build", "formula", "oracle"), MODELS)
def test_a_linear_predictor_costs_little(build, formula, oracle, n):
    data = ridges(n)
    fits = build(formula, data).fit(), ks.gam(oracle, data).fit()
    own, least = (np.mean((each.fittedvalues - data.truth) ** 2) for each in fits)
    # A round window has 5 to 25 times the error.
    assert own < (5 if "c" in formula else 3) * least


def test_units_and_the_order_of_the_predictors_do_not_matter():
    data = ridges(250)
    res = ks.locpoly("y ~ a + b", data).fit()
    other = ks.locpoly("y ~ b + a", data.eval("a = 1e6 - 1000 * a")).fit()
    assert_allclose(other.fittedvalues, res.fittedvalues, atol=1e-5)


@pytest.mark.parametrize(("build", "formula", "_"), MODELS[::2])
def test_the_span_and_a_saved_fit_keep_the_widths(build, formula, _, tmp_path):
    data = ridges(400)
    res = build(formula, data).fit()
    res.save(tmp_path / "fit")
    res.save(tmp_path / "small", remove_data=True)
    assert_allclose(ks.load(tmp_path / "fit").fittedvalues, res.fittedvalues, atol=1e-8)
    for span in (res.span, ks.load(tmp_path / "small").span):
        if build is ks.gam:
            surface, curve = span.values()  # noqa: RUF059
            again = ks.gam("y ~ lo(a, b, span=surface) + lo(w, span=curve)", data).fit()
        else:
            again = build(formula, data, span=span).fit()
        assert_allclose(again.fittedvalues, res.fittedvalues, atol=1e-8)
        again.save(tmp_path / "again")
        assert_allclose(ks.load(tmp_path / "again").fittedvalues, res.fittedvalues, atol=1e-8)


def test_the_surface_has_no_steps_between_and_beyond_its_rows():
    res, line = ks.locpoly("y ~ a + b", ridges(150)).fit(), np.linspace(-0.1, 1.1, 6000)
    assert np.abs(np.diff(res.predict({"a": line, "b": 1 - line}))).max() < 0.01
