"""One small fit of every kind that can be saved."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats

import kernstat as ks


def make_data(nobs, seed):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.uniform(size=nobs), rng.uniform(size=nobs), rng.normal(size=nobs)
    hours = pd.to_timedelta(np.rint(x * 2400), unit="h")
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "y": np.sin(5 * x) + z + 0.3 * noise,
            "count": rng.poisson(np.exp(1 + np.sin(3 * x) + z)),
            "w": rng.uniform(0.5, 2, nobs),
            "g": rng.choice(["a", "b", "c"], nobs),
            "size": pd.Categorical(rng.choice(["S", "L"], nobs), ["S", "L"], ordered=True),
            "firm": np.arange(nobs) % 12,
            # These run across the change to summer time.
            "t": pd.Timestamp("2024-02-01", tz="Europe/Paris") + hours,
        },
        index=[f"row {j}" for j in range(nobs)],
    )


def widths(x):
    return 0.2 + 0.2 * x


def squash(x):
    return x / (1 + x)


def binomial(link):
    return sm.families.Binomial(link, check_link=False)


CASES = {
    "locpoly": lambda d: ks.locpoly("y ~ x", d.assign(y=d.y.mask(d.z < 0.1)), weights="w").fit(),
    "arrays": lambda d: ks.NadarayaWatson(d.y.to_numpy(), d.x.to_numpy()).fit("HC3"),
    "robust": lambda d: ks.loess("y ~ x", d, robust_iter=3).fit(),
    "factors": lambda d: ks.locpoly("y ~ x + z + g + size", d, span=0.8).fit(),
    "parametric": lambda d: ks.locpoly("y ~ x + z", d, bandwidth=0.4, parametric="z").fit(),
    "semipar": lambda d: ks.semipar("y ~ lo(x, degree=2) + z + C(g)", d).fit(),
    "glm": lambda d: ks.local_glm(
        "count ~ x", d, family=sm.families.Poisson(), offset="z", exposure="w", span=0.7
    ).fit(),
    "adaptive": lambda d: ks.locpoly("y ~ x", d, bandwidth="adaptive").fit(),
    "function": lambda d: ks.locpoly("y ~ squash(x)", d, bandwidth=widths).fit(),
    "cluster": lambda d: ks.locpoly("y ~ x", d).fit("cluster", {"groups": "firm"}),
    "newey_west": lambda d: ks.locpoly("y ~ x", d, target_df=5).fit("HAC", {"maxlags": 3}),
    "transforms": lambda d: ks.semipar("np.exp(y) ~ lo(standardize(x)) + center(z)", d).fit(),
    "dates": lambda d: ks.locpoly("y ~ t", d, bandwidth="20D").fit(),
    "density": lambda d: ks.kde("~ t", d, weights="w").fit(),
    "conditional": lambda d: ks.kde("y ~ center(x)", d, kernel="biweight").fit(),
    "frequencies": lambda d: ks.locpoly("y ~ x", d, freq_weights=d["count"] % 3 + 1).fit(),
    "survey": lambda d: ks.locpoly("y ~ x", d, sampling_weights="w").fit(),
    "two_way": lambda d: ks.locpoly("y ~ x", d).fit("cluster", {"groups": ["firm", "count"]}),
    "gamma": lambda d: ks.local_glm("np.exp(y) ~ x", d, family="gamma").fit(),
    "cdf_link": lambda d: ks.local_glm(
        "I(y > 0.5) ~ x", d, family=binomial(sm.families.links.CDFLink(stats.t(4))), span=0.9
    ).fit(),
    "quantile": lambda d: ks.quantreg("y ~ lo(x) + z", d).fit([0.25, 0.5])[0.25],
    "additive": lambda d: ks.gam(
        "count ~ lo(x, by=size) + lo(t, period='30D', span=0.9) + z | g",
        d,
        family="negativebinomial",
    ).fit("cluster", {"groups": "firm"}),
    "discontinuity": lambda d: ks.rd(
        "y ~ t + z", d, cutoff="2024-03-20", treatment=(d.x >= 0.48) + 0.1 * d.w, weights="w"
    ).fit("cluster", {"groups": "firm"}),
}
NEW = make_data(6, seed=1)


def curve(res):
    if isinstance(res, ks.DiscontinuityResults):
        return np.r_[res.params, res.bse]
    return np.asarray(res.pdf(NEW) if hasattr(res, "pdf") else res.predict(NEW))


def window(res):
    """Return the span or the bandwidths, then any λ, as numbers."""
    size = getattr(res, "span", None) or res.bandwidth
    size = pd.json_normalize(size).to_numpy()[0] if isinstance(size, dict) else size
    size = size(NEW.x.to_numpy()) if callable(size) else size
    size = size / pd.Timedelta("1D") if isinstance(size, pd.Timedelta) else size
    return np.r_[size, list(getattr(res, "factor_bandwidth", {}).values())]


def tables(res):
    """Return all that must survive storage exactly."""
    if isinstance(res, ks.DiscontinuityResults):
        return [res.conf_int(), res.test_balance(), res.sensitivity()]
    found = [res.get_prediction(NEW), res.get_prediction()]
    found = [prediction.summary_frame() for prediction in found]
    if hasattr(res, "conf_int"):
        found += [res.conf_band(NEW), pd.DataFrame(res.conf_int())]
    return [*found, pd.DataFrame(window(res))]
