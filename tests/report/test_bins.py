"""Binned means have intervals under the fit's covariance, in every plot."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import kernstat as ks
from tests.trials import drawn_bins

UNITS = "cluster", {"groups": "unit"}
PLOTS = {
    "locpoly": lambda d, errors: ks.locpoly("y ~ x", d).fit(*errors).plot(bins=10),
    "gam": lambda d, errors: ks.gam("y ~ lo(x) + z", d).fit(*errors).plot(bins=10, band=None),
    "rd": lambda d, errors: ks.rd("y ~ x", d, bandwidth=0.5).fit(*errors).plot(bins=5),
}


@pytest.fixture(autouse=True)
def _close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def clustered(seed, units=400, rows=10):
    """Return rows of a flat mean, in which a unit's share their error and nearly their x."""
    rng, unit = np.random.default_rng(seed), np.repeat(np.arange(units), rows)
    x = rng.uniform(-1, 1, units)[unit] + 1e-3 * rng.normal(size=len(unit))
    y = rng.normal(size=units)[unit] + rng.normal(size=len(unit))
    return pd.DataFrame({"x": x, "y": y, "z": rng.normal(size=len(unit)), "unit": unit})


def reach(figure, panel=0):
    _, lower, upper = drawn_bins(figure, panel)
    return np.mean(upper - lower) / 2


@pytest.mark.parametrize("name", PLOTS)
def test_clusters(name):
    # A bin has 40 units of 10 rows.
    wanted = 2.03 * ((1 + 1 / 10) / 40) ** 0.5
    assert reach(PLOTS[name](clustered(0), UNITS)) == pytest.approx(wanted, rel=0.12)
    assert reach(PLOTS[name](clustered(0), ["HC1"])) == pytest.approx(0.139, rel=0.12)


@pytest.mark.parametrize("name", ["locpoly", "rd"])
def test_clusters_on_dask(name):
    frame = dd.from_pandas(clustered(1, 1000, 20).sample(frac=1, random_state=0), 3)
    assert reach(PLOTS[name](frame, UNITS)) == pytest.approx(1.98 * 0.0105**0.5, rel=0.2)


@pytest.mark.parametrize("name", ["locpoly", "rd"])
def test_copies(name):
    data = clustered(2, 2000, 1)
    copied = data.loc[data.index.repeat(4)]
    assert reach(PLOTS[name](copied, ())) == pytest.approx(reach(PLOTS[name](data, ())), rel=0.15)


@pytest.mark.parametrize("name", PLOTS)
def test_a_series(name):
    rng = np.random.default_rng(3)
    y = signal.lfilter([1], [1, -0.6], rng.normal(size=4000))
    data = pd.DataFrame({"x": np.linspace(-1, 1, 4000), "y": y, "z": rng.normal(size=4000)})
    figure = PLOTS[name](data, ("HAC", {"time": "x"}))
    assert reach(figure) == pytest.approx(2 / (1 - 0.6) / 400**0.5, rel=0.2)


def test_shares_and_their_calibration():
    data = clustered(4, 400, 1).eval("y = 1 * (y + x > 0)")
    copied = data.loc[data.index.repeat(6)].assign(x=lambda d: d.x + 1e-7 * np.arange(len(d)))
    fits = (ks.local_glm("y ~ x", d, family="binomial", span=0.8) for d in (data, copied))
    single, many = (model.fit(*errors) for model, errors in zip(fits, [(), UNITS], strict=True))
    assert reach(many.plot(bins=8)) == pytest.approx(reach(single.plot(bins=8)), rel=0.1)
    wanted = reach(single.plot_diagnostics(), 1)
    assert reach(many.plot_diagnostics(), 1) == pytest.approx(wanted, rel=0.1)
