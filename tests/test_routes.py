"""One curve by every route, on each design that needs a safeguard.

A new model joins with one line in `ROUTES`. Each is compared with `locpoly` in memory.
"""

from functools import cache

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import signal

import kernstat as ks

# More rows than a Dask frame's sample holds.
N = 14_000
LOG = sm.families.Gaussian(sm.families.links.Log())
pytestmark = pytest.mark.filterwarnings("ignore::kernstat.KernstatWarning")


def autoregression(rng, n, rho):
    return signal.lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=n + 200))[200:]


def plain(rng):
    return rng.random(N), rng.normal(size=N)


def changing_spread(rng):
    x = rng.random(N)
    return x, rng.normal(size=N) * (0.2 + 2 * x**2)


def offsets_at_ties(rng):
    shop = rng.integers(250, size=N)
    return rng.random(250)[shop], 0.3 * rng.normal(size=250)[shop] + rng.normal(size=N)


def copies(rng):
    return np.repeat(rng.random(N // 2), 2), np.repeat(rng.normal(size=N // 2), 2)


def series(rng):
    return 1900 + np.arange(N), autoregression(rng, N, 0.7)


def panel(rng):
    week = np.tile(np.arange(350), N // 350)
    return week, 0.4 * autoregression(rng, 350, 0.5)[week] + rng.normal(size=N)


def dates(rng):
    minutes = np.sort(rng.choice(3 * N, N, replace=False))
    return pd.Timestamp("2001") + pd.to_timedelta(minutes, "min"), autoregression(rng, 3 * N, 0.9)[
        minutes
    ]


DESIGNS = [plain, changing_spread, offsets_at_ties, copies, series, panel, dates]


def on_dask(data):
    return dd.from_pandas(data, npartitions=3)


# The model, and how far from `locpoly`'s its standard errors may be.
ROUTES = {
    "gam": (lambda d: ks.gam("y ~ lo(x)", d), 1.001),
    "semipar": (lambda d: ks.semipar("y ~ lo(x) + z", d), 1.2),
    "a cycle": (lambda d: ks.gam("y ~ lo(x) + lo(angle, period=1)", d), 1.6),
    "absorbed": (lambda d: ks.gam("y ~ lo(x) | g", d), 1.6),
    "random": (lambda d: ks.gam("y ~ lo(x) + (1 | g)", d), 1.6),
    "local_glm": (lambda d: ks.local_glm("y ~ x", d, family=LOG), 1.25),
    "a link": (lambda d: ks.gam("y ~ lo(x) + z", d, family=LOG), 1.25),
    "quantreg": (lambda d: ks.quantreg("y ~ x", d), 1.6),
    "Dask locpoly": (lambda d: ks.locpoly("y ~ x", on_dask(d)), 1.2),
    "Dask local_glm": (lambda d: ks.local_glm("y ~ x", on_dask(d), family=LOG), 1.25),
    "Dask gam": (lambda d: ks.gam("y ~ lo(x) + z", on_dask(d)), 1.2),
    "Dask cycle": (lambda d: ks.gam("y ~ lo(x) + lo(angle, period=1)", on_dask(d)), 1.6),
}


@cache
def reference(design):
    """Return the rows, some points, and `locpoly`'s results and table there."""
    rng = np.random.default_rng(11)
    x, noise = design(rng)
    data, row = pd.DataFrame({"x": x}), pd.factorize(noise)[0]
    share = (data.x - data.x.min()) / (data.x.max() - data.x.min())
    # A copy of a row is one in every column.
    others = {"z": rng.normal(size=N), "angle": rng.random(N), "g": rng.integers(3, size=N)}
    data = data.assign(y=100 + np.cos(5 * share) + noise, **{k: v[row] for k, v in others.items()})
    places = data.x.quantile(np.linspace(0.1, 0.9, 9), interpolation="nearest")
    at = pd.DataFrame({"x": places, "z": 0.0, "angle": 0.5, "g": 0})
    res = ks.locpoly("y ~ x", data).fit()
    return data, at, res, res.get_prediction(at).summary_frame()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("design", DESIGNS)
def test_the_routes_agree(design, route):
    (data, at, wanted, theirs), (build, most) = reference(design), ROUTES[route]
    with dask.config.set(scheduler="synchronous"):
        res = build(data).fit()
        ours = res.get_prediction(at).summary_frame()
    assert res.cov_type == wanted.cov_type
    assert 0.85 < np.median(ours.mean_se / theirs.mean_se) < most
    # Another term adds its own error to the level, and a median is not the mean of the same rows.
    gaps = ours["mean"] - theirs["mean"]
    gaps = (gaps - gaps.mean()) / theirs.mean_se
    assert np.sqrt(np.mean(gaps**2)) < (1.5 if route == "quantreg" else 0.5)
    if route != "quantreg":
        widths = (table.obs_ci_upper - table.obs_ci_lower for table in (ours, theirs))
        np.testing.assert_allclose(*widths, rtol=0.2)


@pytest.mark.parametrize("design", [offsets_at_ties, copies, series, panel])
def test_a_coefficient_has_the_same_error_on_dask(design):
    data = reference(design)[0]
    ours, theirs = (ks.gam("y ~ lo(x) + z", each).fit() for each in (on_dask(data), data))
    np.testing.assert_allclose(ours.bse, theirs.bse, rtol=0.08)


@pytest.mark.parametrize("build", [ks.semipar, ks.gam])
@pytest.mark.parametrize(("n", "source"), [(1500, pd.DataFrame), (N, pd.DataFrame), (N, on_dask)])
@pytest.mark.parametrize("cause", ["x", "z", "g"])
def test_a_new_row_is_covered_whatever_moves_the_spread(build, n, source, cause, rng):
    data = pd.DataFrame(rng.random((n + 8000, 3)), columns=["x", "z", "g"]).round({"g": 0})
    data["y"] = np.sin(5 * data.x) + data.z + np.exp(2 * data[cause]) * rng.normal(size=len(data))
    formula = "y ~ lo(x) + z + C(g)" if build == ks.semipar else "y ~ lo(x) + lo(z) + C(g)"
    new = data[n:]
    limits = build(formula, source(data[:n])).fit().get_prediction(new).conf_int(obs=True)
    held = (limits[:, 0] < new.y) & (new.y < limits[:, 1])
    assert held.groupby(new[cause] > 0.7).mean().between(0.92, 0.975).all()


@pytest.mark.parametrize("formula", ["y ~ lo(x)", "y ~ lo(x) + z | g"])
@pytest.mark.parametrize("fitting", [(), ("cluster", {"groups": "g"})])
@pytest.mark.slow
def test_a_few_noisy_far_rows_are_no_effect(formula, fitting):
    """A fit follows them, so its own residuals would reject a third of these."""
    rejected = 0
    for seed in range(40):
        rng, g = np.random.default_rng(seed), np.arange(200) % 10
        x = rng.lognormal(size=10)[g] * rng.uniform(0.5, 1.5, 200)
        y = x * rng.normal(size=200) + (x * rng.normal(size=10)[g] if fitting else 0)
        data = {"x": x, "y": y, "z": rng.normal(size=200), "g": g}
        rejected += ks.gam(formula, data, span=0.6).fit(*fitting).test_term("lo(x)").pvalue < 0.05
    assert rejected <= 6
