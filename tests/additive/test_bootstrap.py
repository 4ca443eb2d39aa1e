"""A bootstrap band drawn on the knots is the one drawn on the rows."""

import numpy as np
import pandas as pd
import pytest

import kernstat as ks
from kernstat.regression.additive_inference import AdditiveInference

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
FITS = {
    "sum": lambda data: ks.gam("y ~ lo(x) + lo(z)", data).fit(),
    "clustered": lambda data: ks.gam("y ~ lo(x) + lo(z)", data).fit(**CLUSTERED),
    "logit": lambda data: ks.gam("I(y > 1) ~ lo(x) + lo(z)", data, family="binomial").fit(),
    "quantile": lambda data: ks.quantreg("y ~ lo(x) + lo(z)", data).fit(0.8),
}


@pytest.mark.parametrize("kind", FITS)
def test_draws_on_the_knots_agree_with_draws_on_the_rows(kind, monkeypatch):
    rng, n = np.random.default_rng(0), 400
    data = pd.DataFrame({"x": rng.lognormal(size=n), "z": rng.random(n)})
    data["g"] = rng.integers(30, size=n)
    data["y"] = np.log1p(data.x) + np.sin(5 * data.z) + rng.normal(size=n) * (0.3 + data.z)

    def widths():
        band = FITS[kind](data).conf_band(term="lo(z)", method="bootstrap", draws=20_000, seed=0)
        return band["upper"] - band["lower"]

    on_knots = widths()
    monkeypatch.setattr(AdditiveInference, "factor_of", lambda *_: None)
    on_rows = widths()
    assert not on_knots.equals(on_rows)
    np.testing.assert_allclose(on_knots, on_rows, rtol=0.015)
