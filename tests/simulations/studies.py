"""The simulation studies. Each draws one sample and returns what it measures on it."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import kernstat as ks
from kernstat.inference.covariance import Covariance
from tests.simulations.scenarios import ERRORS, SCENARIOS, Scenario

MODELS = {"locpoly": ks.LocalPolynomial, "loess": ks.Loess, "nadaraya_watson": ks.NadarayaWatson}
MORE_SCENARIOS = {
    # A growth curve on a design with two modes, and noise that peaks where it is steep.
    "growth": Scenario(
        design=stats.beta(0.7, 0.7),
        mean=lambda x: 3 * special.expit(14 * (x - 0.5)),
        slope=lambda x: 42 * special.expit(14 * (x - 0.5)) * special.expit(14 * (0.5 - x)),
        sd=lambda x: 0.3 + 0.3 * np.sin(np.pi * x),
    ),
    "damped": Scenario(
        design=stats.expon(),
        mean=lambda x: np.exp(-x / 2) * np.cos(3 * x),
        slope=lambda x: -np.exp(-x / 2) * (np.cos(3 * x) / 2 + 3 * np.sin(3 * x)),
        sd=lambda x: np.full(np.shape(x), 0.2),
    ),
}
ALL = SCENARIOS | MORE_SCENARIOS
UNIT_GRID = np.linspace(0.02, 0.98, 61)


def inside(lower, upper, truth):
    return np.asarray((lower <= truth) & (truth <= upper))


def covers(band, truth):
    return inside(band["lower"], band["upper"], truth).all()


def both(res, grid, truth):
    return {
        "band": covers(res.conf_band(grid), truth),
        "pointwise": inside(*res.get_prediction(grid).conf_int().T, truth),
    }


def curve(rng, model, scenario, n, errors):
    """The default band and intervals, and the band's width beside that with σ(x) known."""
    s, grid = ALL[scenario], ALL[scenario].grid()
    x, y = s.draw(rng, n, errors)
    res = MODELS[model](y, x).fit()
    band = res.conf_band(grid)
    pointwise = inside(*res.get_prediction(grid).conf_int().T, s.mean(grid))
    inference = res._estimation.inference
    vars(inference)["covariance"] = Covariance(s.sd(np.sort(x)) ** 2, np.inf)
    # The yardstick makes no allowance for the selection.
    object.__setattr__(inference.errors, "selected", False)
    known = res.conf_band(grid)
    width = np.median((band["upper"] - band["lower"]) / (known["upper"] - known["lower"]))
    return {"band": covers(band, s.mean(grid)), "pointwise": pointwise, "width": width}


def extras(rng, scenario, n):
    s, grid = ALL[scenario], ALL[scenario].grid()
    x, y = s.draw(rng, n)
    res = ks.LocalPolynomial(y, x).fit()
    new = s.mean(grid) + s.sd(grid) * rng.standard_normal(len(grid))
    return {
        "derivative": covers(res.conf_band(grid, deriv=1), s.slope(grid)),
        "bootstrap": covers(
            res.conf_band(grid, method="bootstrap", seed=rng, draws=299), s.mean(grid)
        ),
        "effect": inside(*res.conf_int()[0], s.slope(x).mean()),
        "prediction": inside(*res.get_prediction(grid).conf_int(obs=True).T, new),
    }


def binary(rng, shape, n):
    """A 0/1 response with 15% ones, fitted by least squares."""
    chance = {
        "wave": lambda x: special.expit(1.2 * np.sin(2 * np.pi * x) - 2),
        "rising": lambda x: 0.03 + 0.36 * x**2,
    }[shape]
    x = rng.random(n)
    return both(
        ks.LocalPolynomial(rng.random(n) < chance(x), x).fit(), UNIT_GRID, chance(UNIT_GRID)
    )


def clustered(rng, design):
    """50 clusters of 12 rows, with half the variance between them."""
    s, groups = SCENARIOS["sine"], np.repeat(np.arange(50), 12)
    x = rng.random(600)
    if design == "x by cluster":
        x = np.clip(rng.random(50)[groups] + 0.03 * rng.standard_normal(600), 0, 1)
    y = s.mean(x) + 0.3 * (rng.standard_normal(50)[groups] + rng.standard_normal(600)) / 2**0.5
    res = ks.LocalPolynomial(y, x).fit("cluster", {"groups": groups})
    return both(res, UNIT_GRID, s.mean(UNIT_GRID))


def two_way(rng):
    """50 firms in 20 years, with shocks to both x and y from each."""
    ways = np.column_stack(np.divmod(np.arange(1000), 20))
    x, noise = (
        rng.normal(size=1000) + rng.normal(size=50)[ways[:, 0]] + rng.normal(size=20)[ways[:, 1]]
        for _ in range(2)
    )
    res = ks.LocalPolynomial(np.sin(x / 2) + noise / 2, x).fit("cluster", {"groups": ways})
    grid = 7 * (UNIT_GRID - 0.5)
    return both(res, grid, np.sin(grid / 2))


def survey(rng, weights, clusters):
    """About 800 rows from 40,000, in 80 clusters or singly."""
    x, block = rng.random(40_000), np.arange(40_000) // 40
    noise = rng.normal(size=40_000)
    noise = 0.8 * noise + 0.6 * rng.normal(size=1000)[block] if clusters else noise
    size = np.exp(0.7 * noise.clip(-2, 2) if weights == "informative" else rng.normal(size=40_000))
    chance = np.minimum(size / size.mean() * (0.25 if clusters else 0.02), 1)
    drawn = (rng.random(40_000) < chance) & (not clusters or (rng.random(1000) < 0.08)[block])
    y = np.sin(4 * x) + noise
    model = ks.LocalPolynomial(y[drawn], x[drawn], sampling_weights=1 / chance[drawn])
    res = model.fit("cluster", {"groups": block[drawn]}) if clusters else model.fit()
    return both(res, UNIT_GRID, np.sin(4 * UNIT_GRID))


def autoregression(rng, n, *phi):
    """A stationary series with a variance of 1."""
    kick, shocks = np.eye(1, n + 300)[0], rng.standard_normal(n + 300)
    response, series = signal.lfilter([1], [1, *-np.array(phi)], [kick, shocks])
    return series[300:] / np.linalg.norm(response)


def series(rng, kind, n):
    """sin 5t over n times, with no options; the width is beside that of cov_type="local"."""
    time, units = np.arange(n), 10 if "units" in kind else 1
    mean = np.sin(5 * time / n)
    phi = {"independent": (0,), "AR(2)": (0.5, 0.3), "cycle": (1.3, -0.7)}.get(kind, (0.5,))
    noise = autoregression(rng, n, *phi)
    if kind == "units that persist":
        noise = noise + np.array([autoregression(rng, n, 0.9) for _ in range(units)])
    elif units > 1:
        lasting = 2 * rng.normal(size=(units, 1)) if "fixed" in kind else 0
        noise = rng.normal(size=n) + lasting + rng.normal(size=(units, n))
    x = pd.date_range("2020", periods=n) if units > 1 else 1700 + time
    model = ks.LocalPolynomial((mean + 0.3 * noise).ravel(), np.tile(x, units))
    if kind == "weekly counts":
        mean, week = 100 * np.exp(mean), np.array([1.25, 1.2, 1.2, 1.1, 1.05, 0.7, 0.5])
        model = ks.LocalGLM(rng.poisson(mean * week[time % 7]), x, family="poisson")
    rows, res = (UNIT_GRID * n).astype(int), model.fit()
    measures = both(res, x[rows], mean[rows])
    if kind == "independent":
        widths = [
            np.ptp(r.conf_band()[["lower", "upper"]].values, 1).mean()
            for r in (res, model.fit("local"))
        ]
        measures["mean width"] = widths[0] / widths[1]
    return measures


def indexed(rng, n):
    """x and the errors are both AR(1) at 0.8, and time is the index."""
    x = pd.Series(autoregression(rng, n, 0.8), pd.date_range("1990", periods=n))
    res = ks.LocalPolynomial(np.sin(x) + autoregression(rng, n, 0.8), x).fit("HAC")
    grid = 3.6 * (UNIT_GRID - 0.5)
    return both(res, grid, np.sin(grid))


def applied_tests(rng, design):
    """Rejections of a true line and of an idle factor; then of a real factor, beside a GLM's."""
    import statsmodels.api as sm

    n, rare = 600, design == "rare events"
    unit = np.arange(n) % 40
    data = pd.DataFrame({"x": rng.normal(size=n), "g": unit % 2 == 1})
    data["h"] = rng.choice(list("abcd"), n, p=[0.6, 0.3, 0.07, 0.03])
    shocks = rng.normal(size=40)[unit] + rng.normal(size=n)
    fitting = (
        {"cov_type": "nonrobust"} if rare else {"cov_type": "cluster", "cov_kwds": {"groups": unit}}
    )
    family, draws = sm.families.Binomial() if rare else sm.families.Gaussian(), rng.random(n)

    def fits(effect, factor):
        line = 0.7 * data["x"] + effect * data["g"]
        y = 1.0 * (draws < special.expit(line - 3.5)) if rare else line + shocks
        options = {"span": 0.9, "factor_bandwidth": 0.5, "family": family}
        return y, ks.LocalGLM(y, data[["x", factor]], **options).fit(**fitting)

    idle = "h" if rare else "g"
    null, (y, res) = fits(0, idle)[1], fits(0.8, "g")
    glm = sm.GLM(y, sm.add_constant(1.0 * data[["x", "g"]]), family).fit(**fitting)
    pvalues = [null.test_form("linear"), null.test_term(idle), res.test_term("g")]
    rejected = np.array([*(test.pvalue for test in pvalues), glm.pvalues["g"]]) < 0.05
    return dict(zip(("linear", "factor", "power", "parametric power"), rejected, strict=True))


def serial(rng, scenario, rho, n):
    """AR(1) errors on a dated predictor, with no options."""
    s = ALL[scenario]
    x, dates = np.linspace(*s.design.support(), n), pd.date_range("2000-01-01", periods=n)
    noise = autoregression(rng, n, rho)
    res = ks.LocalPolynomial(s.mean(x) + s.sd(x) * noise, dates).fit()
    rows = (UNIT_GRID * n).astype(int)
    return both(res, dates[rows], s.mean(x[rows]))


def size(rng, n, errors, variance):
    """Whether each test rejects a true null at 5%."""
    x = rng.random(n)
    z, g = 0.5 * x + 0.5 * rng.random(n), rng.random(n) < 0.3 + 0.4 * x
    noise = ERRORS[errors](rng, n) * (0.1 + 0.7 * x if variance == "unequal" else 0.4)
    data = pd.DataFrame({"x": x, "z": z, "g": g, "y": np.sin(2 * np.pi * x) + noise})
    # The tests do not depend on the window, so a given one stands for any that is selected.
    fit = lambda y, names, **more: ks.LocalPolynomial(y, data[names], span=0.5, **more).fit()  # noqa: E731
    outcomes = {
        "constant": fit(noise, ["x"]).test_form("constant"),
        "linear": fit(1 + x + noise, ["x"]).test_form("linear"),
        "numeric term": fit(data["y"], ["x", "z"]).test_term("z"),
        "factor": fit(data["y"], ["x", "g"], factor_bandwidth=0.2).test_term("g"),
    }
    return {name: outcome.pvalue < 0.05 for name, outcome in outcomes.items()}


def power(rng, shape, n=200):
    """Whether linearity is rejected: by `test_form`, and by the F test at each of some spans."""
    import statsmodels.api as sm

    x = rng.random(n)
    bend = {
        "none": 0 * x,
        "quadratic": 2.6 * (x - 0.5) ** 2,
        "wave": 0.35 * np.sin(6 * np.pi * x),
        "bump": 0.9 * np.exp(-200 * (x - 0.5) ** 2),
    }[shape]
    y = x + bend + rng.standard_normal(n)
    line = sm.OLS(y, sm.add_constant(x)).fit()
    fits = {span: ks.LocalPolynomial(y, x, span=span).fit() for span in (0.1, 0.2, 0.4, 0.8)}
    classical = {f"F {span}": ks.anova(line, res)["Pr(>F)"][1] < 0.05 for span, res in fits.items()}
    return {"test_form": fits[0.4].test_form("linear").pvalue < 0.05, **classical}


def adaptive(rng, scenario, n):
    s, grid = ALL[scenario], ALL[scenario].grid()
    x, y = s.draw(rng, n)
    fits = [ks.LocalPolynomial(y, x, bandwidth=width).fit() for width in ("adaptive", None)]
    errors = [np.mean((res.fittedvalues - s.mean(x)) ** 2) for res in fits]
    return {"mse": errors[0], "default mse": errors[1], **both(fits[0], grid, s.mean(grid))}


def doppler(rng, n=2048):
    x = np.arange(1, n + 1) / n
    mean = np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.05))
    mean *= 7 / mean.std()
    y = mean + rng.standard_normal(n)

    def mse(width):
        return np.mean((ks.LocalPolynomial(y, x, bandwidth=width).fit().fittedvalues - mean) ** 2)

    return {"mse": mse("adaptive"), "best single": min(mse(h / n) for h in (4, 5, 6, 7, 8, 10))}


def surface(rng, n):
    def mean(x, z):
        return np.sin(3 * x) * np.cos(3 * z) + z

    data = pd.DataFrame(rng.random((n, 2)), columns=["x", "z"])
    res = ks.LocalPolynomial(mean(data["x"], data["z"]) + 0.3 * rng.standard_normal(n), data).fit()
    band = res.conf_band()
    return {"band": covers(band, mean(band["x"], band["z"]))}


def groups(rng, gap, n):
    """Two groups whose curves differ by `gap` times (1 + x), the second a third of the rows."""
    x, second = rng.random(n), rng.random(n) < 1 / 3
    y = np.sin(2 * np.pi * x) + gap * (1 + x) * second + 0.3 * rng.standard_normal(n)
    res = ks.LocalPolynomial(y, pd.DataFrame({"x": x, "g": second})).fit()
    band = res.conf_band({"x": UNIT_GRID, "g": True}, versus={"x": UNIT_GRID, "g": False})
    contrast = inside(*res.conf_int().iloc[1], gap * (1 + x.mean()))
    return {"band": covers(band, gap * (1 + UNIT_GRID)), "effect": contrast}


def semiparametric(rng, dependence, n):
    x = rng.random(n)
    z = dependence * np.sin(5 * x) + 0.5 * rng.standard_normal(n)
    y = np.sin(2 * np.pi * x) + 0.5 * z + (0.2 + 0.3 * x) * rng.standard_normal(n)
    res = ks.Semiparametric(y, x, z).fit()
    return {"effect": inside(*res.conf_int()[0], 0.5)}


def robust(rng, scenario, n=600):
    """10% of the rows are 10 to 50 standard deviations out, on either side."""
    s, grid = ALL[scenario], ALL[scenario].grid()
    x, clean = s.draw(rng, n)
    wild = (rng.random(n) < 0.1) * rng.choice([-1, 1], n) * rng.uniform(10, 50, n)
    res = ks.LocalPolynomial(clean + wild * s.sd(x), x, robust_iter=3).fit()
    errors = [
        np.mean((r.fittedvalues - s.mean(x)) ** 2)
        for r in (res, ks.LocalPolynomial(clean, x).fit())
    ]
    return {"mse": errors[0], "default mse": errors[1], **both(res, grid, s.mean(grid))}


def likelihood(rng, response, n=600):
    x = rng.random(n)
    if response == "binomial":
        mean = lambda x: special.expit(2 * np.sin(2 * np.pi * x) - 0.3)  # noqa: E731
        y = rng.random(n) < mean(x)
    else:
        mean = lambda x: np.exp(1 + np.sin(2 * np.pi * x))  # noqa: E731
        y = rng.poisson(mean(x) * (rng.gamma(2, 0.5, n) if response == "overdispersed" else 1))
    family = "binomial" if response == "binomial" else "poisson"
    return both(ks.LocalGLM(y, x, family=family).fit(), UNIT_GRID, mean(UNIT_GRID))


SIZES = (150, 600, 5000)
_CURVES = [(name, "normal") for name in ALL] + [("sine", "gamma4"), ("hetero", "t5")]
CELLS = [
    *(
        partial(curve, model=m, scenario=s, n=n, errors=e)
        for m in MODELS
        for n in SIZES
        for s, e in _CURVES
    ),
    *(
        partial(curve, model="locpoly", scenario=s, n=n, errors="lognormal")
        for s in ("sine", "hetero")
        for n in SIZES[:2]
    ),
    *(partial(extras, scenario=s, n=n) for n in SIZES[:2] for s in SCENARIOS),
    *(partial(extras, scenario=s, n=5000) for s in ("bump", "hetero")),
    *(partial(binary, shape=shape, n=n) for shape in ("wave", "rising") for n in (200, 600)),
    *(partial(clustered, design=design) for design in ("x by row", "x by cluster")),
    partial(two_way),
    *(
        partial(survey, weights=w, clusters=c)
        for w in ("informative", "random")
        for c in (False, True)
    ),
    *(partial(series, kind=kind, n=n) for kind in ("independent", "AR(1)") for n in (50, 100, 300)),
    *(partial(series, kind=kind, n=200) for kind in ("AR(2)", "cycle", "weekly counts")),
    *(
        partial(series, kind=f"units {kind}", n=120)
        for kind in ("with shared shocks", "that persist", "with fixed offsets")
    ),
    partial(indexed, n=400),
    *(partial(applied_tests, design=design) for design in ("clusters", "rare events")),
    *(partial(serial, scenario=s, rho=0.5, n=1000) for s in ("sine", "bump", "hetero")),
    *(
        partial(serial, scenario="sine", rho=rho, n=n)
        for rho, n in ((0.0, 1000), (0.8, 1000), (0.5, 200))
    ),
    *(
        partial(size, n=n, errors=errors, variance=variance)
        for n in SIZES[:2]
        for errors, variance in (
            ("normal", "equal"),
            ("normal", "unequal"),
            ("gamma4", "unequal"),
            ("t5", "equal"),
        )
    ),
    partial(size, n=5000, errors="normal", variance="unequal"),
    *(partial(power, shape=shape) for shape in ("none", "quadratic", "wave", "bump")),
    *(partial(adaptive, scenario=s, n=600) for s in SCENARIOS),
    partial(doppler),
    partial(surface, n=400),
    *(partial(groups, gap=gap, n=300) for gap in (0.05, 0.4)),
    *(partial(semiparametric, dependence=dependence, n=300) for dependence in (0, 1)),
    *(partial(robust, scenario=s) for s in ("sine", "bump", "hetero")),
    *(partial(likelihood, response=r) for r in ("binomial", "poisson", "overdispersed")),
]
