"""The default window along uneven curves, and on few, precise rows."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import kernstat as ks
from kernstat.selection.ladder import local_rungs


def growth(x):
    return 3 * (1 - np.exp(-40 * x)) + x


@pytest.fixture(scope="module")
def uneven():
    rng = np.random.default_rng(3)
    x, z = rng.random((2, 2000))
    return pd.DataFrame({"x": x, "z": z, "y": growth(x) + rng.normal(0, 0.3, 2000)})


@pytest.mark.parametrize(
    "fit",
    [
        lambda data, **options: ks.locpoly("y ~ x", data, **options).fit(),
        lambda data, **options: ks.gam("y ~ lo(x) + z", data, **options).fit(),
        lambda data, **options: ks.quantreg("y ~ lo(x)", data, **options).fit(),
    ],
)
def test_an_uneven_curve_is_fitted_better_than_in_any_one_span(uneven, fit):
    def error(**options):
        return np.mean((fit(uneven, **options).fittedvalues - growth(uneven.x)) ** 2)

    assert error() < 0.75 * min(error(span=span, degree=2) for span in (0.05, 0.1, 0.15, 0.2, 0.3))


def test_a_span_carries_its_window_through_copies_and_files(uneven, tmp_path):
    res = ks.locpoly("y ~ x", uneven).fit()
    ks.locpoly("y ~ x", uneven, span=res.span).fit().save(tmp_path / "given")
    res.save(tmp_path / "rowless", remove_data=True)
    spans = [copy.deepcopy(res.span), pickle.loads(pickle.dumps(res.span))]
    for span in [*spans, ks.load(tmp_path / "given").span, ks.load(tmp_path / "rowless").span]:
        again = ks.locpoly("y ~ x", uneven, span=span).fit()
        np.testing.assert_allclose(again.fittedvalues, res.fittedvalues, atol=1e-9)
    assert "rows)" in str(ks.locpoly("y ~ x", uneven, span=float(res.span)).fit().summary())


def test_the_path_is_the_same_in_either_direction():
    rng = np.random.default_rng(0)
    df = 0.02 * 1.26 ** np.arange(15)[:, None] * rng.uniform(0.5, 1.5, 150)
    misfit = rng.chisquare(1, df.shape) + 5 * np.outer(np.arange(15) < 9, np.arange(150) < 20)
    path = local_rungs(misfit, df, 6.0)
    np.testing.assert_allclose(local_rungs(misfit[:, ::-1], df[:, ::-1], 6.0)[::-1], path)
    assert path[:20].mean() > path[60:].mean() + 3


@pytest.mark.parametrize("even", [True, False])
@pytest.mark.parametrize("curve", [np.square, np.cos, lambda x: np.exp(-x)])
def test_few_precise_rows_are_fitted_better_than_the_raw_data(curve, even):
    errors = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = np.linspace(0, 5, 30) if even else rng.uniform(0, 5, 30)
        res = ks.LocalPolynomial(curve(x) + rng.normal(0, 0.005, 30), x).fit()
        errors.append(np.mean((res.fittedvalues - curve(x)) ** 2))
    assert np.mean(errors) < 0.005**2


def test_the_default_grid_reaches_the_ends_but_not_a_stray_row():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=2000), 30]
    grid = ks.LocalPolynomial(rng.normal(size=2001), x).fit().conf_band().iloc[:, 0]
    assert (grid.min(), grid.max()) == pytest.approx((x.min(), np.sort(x)[-2]))
