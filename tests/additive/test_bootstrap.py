"""A bootstrap band of a term is as wide as the tube formula's, which is nearly exact."""

import numpy as np
import pandas as pd
import pytest

import kernstat as ks

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
FITS = {
    "sum": lambda data: ks.gam("y ~ lo(x) + lo(z)", data).fit(),
    "clustered": lambda data: ks.gam("y ~ lo(x) + lo(z)", data).fit(**CLUSTERED),
    "logit": lambda data: ks.gam("I(y > 1) ~ lo(x) + lo(z)", data, family="binomial").fit(),
    "quantile": lambda data: ks.quantreg("y ~ lo(x) + lo(z)", data).fit(0.8),
}


@pytest.mark.parametrize("kind", FITS)
def test_draws_on_the_knots_agree_with_the_tube(kind):
    rng, n = np.random.default_rng(0), 400
    data = pd.DataFrame({"x": rng.lognormal(size=n), "z": rng.random(n)})
    data["g"] = rng.integers(30, size=n)
    data["y"] = np.log1p(data.x) + np.sin(5 * data.z) + rng.normal(size=n) * (0.3 + data.z)

    res = FITS[kind](data)
    tube, drawn = (
        res.conf_band(term="lo(z)", method=method, draws=20_000, seed=0).attrs["critical_value"]
        for method in ("tube", "bootstrap")
    )
    assert 0.94 * tube < drawn < 1.02 * tube
