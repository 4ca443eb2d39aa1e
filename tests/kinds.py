"""One model of each kind, so that a test can run on them all."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import kernstat as ks
from kernstat.regression.losses.base import Loss


@dataclass(frozen=True)
class Kind:
    build: object
    template: str
    options: dict = field(default_factory=dict)

    def __call__(self, data, x="x", y="y", **options):
        return self.build(self.template.format(x=x, y=y), data, **self.options, **options)


class KnotsOnly(Loss):
    has_rows = has_linear_rows = False


class OnKnots(ks.AdditiveModel):
    """Least squares on knots at any size, as several smooths and large data are fitted."""

    def _loss(self, data, options):
        return KnotsOnly()


GAMMA = sm.families.Gamma(sm.families.links.Log())
KINDS = {
    "locpoly": Kind(ks.locpoly, "{y} ~ {x}"),
    "loess": Kind(ks.loess, "{y} ~ {x}"),
    "nadaraya_watson": Kind(ks.nadaraya_watson, "{y} ~ {x}"),
    "robust": Kind(ks.locpoly, "{y} ~ {x}", {"robust_iter": 2}),
    "surface": Kind(ks.locpoly, "{y} ~ {x} + z"),
    "factor": Kind(ks.locpoly, "{y} ~ {x} + C(g)"),
    "semipar": Kind(ks.semipar, "{y} ~ lo({x}) + z + C(g)"),
    "local_glm": Kind(ks.local_glm, "{y} ~ {x}", {"family": GAMMA}),
    "gam": Kind(OnKnots.from_formula, "{y} ~ lo({x}) + z + C(g)"),
}


def kinds(*only, but=()):
    """Run a test with `model` as each of the kinds named, or all of them."""
    names = [name for name in only or KINDS if name not in but]
    return pytest.mark.parametrize("model", [KINDS[name] for name in names], ids=names)


def sample(x=None, n=100, noise=0.3, seed=0):
    """Return y = 10 + sin 2πx + noise, with a number z and a factor g that have no effect."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n) if x is None else np.asarray(x)
    y = 10 + np.sin(2 * np.pi * x) + noise * rng.normal(size=len(x))
    g = np.resize(["a", "b"], len(x))
    return pd.DataFrame({"x": x, "y": y, "z": rng.uniform(size=len(x)), "g": g})


def at(x):
    """Return new rows at some values of x."""
    return pd.DataFrame({"x": x, "z": 0.5, "g": "a"})


def numbers(res, new=None):
    """Return the fit, intervals and band, which equivalent inputs must leave unchanged."""
    table = res.get_prediction(new).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    band = res.conf_band(new)[["lower", "upper"]]
    return np.r_[res.predict(new), table.to_numpy().ravel(), band.to_numpy().ravel()]


def assert_usable(res, exact=False):
    """Check that everything is finite and, unless the fit is exact, of sensible width."""
    assert np.isfinite(res.fittedvalues).all()
    np.testing.assert_allclose(res.predict(), res.fittedvalues, rtol=1e-8)
    table, band = res.get_prediction().summary_frame(), res.conf_band()
    for width in (table.mean_ci_upper - table.mean_ci_lower, band.upper - band.lower):
        assert np.isfinite(width).all()
        assert (width >= 0).all() if exact else (width > 0).all()
        assert exact or res.nobs <= 10 or np.median(width) < (np.ptp(res.model.endog) or 1)
    text = res.summary().as_text()
    assert res.model.endog_names in text
    return text
