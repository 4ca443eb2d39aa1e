"""Default standard errors where the family's variance is not the response's, and beside heaps."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import kernstat as ks

pytestmark = pytest.mark.filterwarnings("ignore::kernstat.KernstatWarning")
AT = pd.DataFrame({"x": [0.25, 0.5, 0.75], "z": 0})
SOURCES = [(1500, pd.DataFrame), (12_000, lambda data: dd.from_pandas(data, npartitions=2))]
RESPONSES = {
    "shares": ("Binomial", lambda rng, eta: rng.beta(20 * expit(eta), 20 * expit(-eta))),
    "small amounts": ("Poisson", lambda rng, eta: rng.gamma(2, 1e-4 * np.exp(eta))),
    "steady counts": ("Poisson", lambda rng, eta: rng.binomial(8, 0.8 * np.exp(eta))),
}


def sample(rng, n, kind):
    data = pd.DataFrame({"x": rng.random(n), "z": rng.integers(2, size=n)})
    return data.assign(y=RESPONSES[kind][1](rng, 0.3 * (np.sin(5 * data.x) + data.z) - 0.6))


@pytest.mark.parametrize(("n", "source"), SOURCES)
@pytest.mark.parametrize("kind", RESPONSES)
def test_a_dispersion_under_one_is_the_robust_glms(rng, kind, n, source):
    data, family = sample(rng, n, kind), getattr(sm.families, RESPONSES[kind][0])()
    peer = smf.glm("y ~ bs(x, df=6) + z", data, family=family).fit(cov_type="HC1")
    res = ks.gam("y ~ lo(x) + z", source(data), family=family).fit()
    assert res.bse["z"] == pytest.approx(peer.bse["z"], rel=0.05)
    assert_allclose(res.predict(AT), peer.predict(AT), rtol=0.07)
    lone = ks.local_glm("y ~ x", source(data), family=family, span=0.5)
    assert_allclose(*(lone.fit(c).get_prediction(AT).se_mean for c in (None, "HC1")), rtol=0.15)


@pytest.mark.parametrize("kind", ["shares", "small amounts"])
def test_a_new_share_or_amount_is_covered(rng, kind):
    data, new = sample(rng, 1000, kind), sample(rng, 3000, kind)
    res = ks.local_glm("y ~ x", data, family=RESPONSES[kind][0]).fit()
    assert 0.92 < new.y.between(*res.get_prediction(new).conf_int(obs=True).T).mean() < 0.975


@pytest.mark.parametrize(("n", "source"), SOURCES)
@pytest.mark.parametrize("formula", ["y ~ lo(x)", "y ~ lo(x) + z"])
def test_events_in_person_time_are_poisson(rng, formula, n, source):
    data = pd.DataFrame({"x": rng.random(n // 3), "z": rng.integers(2, size=n // 3)})
    data["end"] = rng.exponential(5 * np.exp(-data.x - 0.4 * data.z))
    data = data.merge(pd.DataFrame({"year": range(6)}), how="cross").query("end > year")
    data = data.assign(time=np.minimum(data.end - data.year, 1), y=1 * (data.end < data.year + 1))
    model = ks.gam(formula, source(data), family="poisson", exposure="time")
    res, known = model.fit(), model.fit(scale=1)
    errors = (each.get_prediction(AT, exposure=1).se_mean for each in (res, known))
    assert_allclose(*errors, rtol=0.2)
    assert res.dispersion > 2 and "overdispersed" not in str(res.summary())


@pytest.mark.parametrize("source", [pd.DataFrame, SOURCES[1][1]])
def test_a_heap_of_many_families_is_not_one_family(rng, source):
    families = pd.DataFrame({"x": rng.random(1500), "u": 0.5 * rng.normal(size=1500)})
    families.loc[:600, "x"] = 0
    data = families.loc[families.index.repeat(8)].reset_index(names="family")
    data["z"] = rng.normal(size=len(data))
    data["y"] = np.sin(3 * data.x) + data.u + rng.normal(size=len(data))
    at = {"x": [0, 0.5], "z": [0, 0]}
    for formula in ("y ~ lo(x)", "y ~ lo(x) + z"):
        res = ks.gam(formula, source(data)).fit()
        known = ks.gam(formula, data).fit("cluster", {"groups": "family"})
        assert_allclose(res.get_prediction(at).se_mean, known.get_prediction(at).se_mean, rtol=0.3)
    assert res.bse["z"] == pytest.approx(known.bse["z"], rel=0.08)


def test_the_band_of_a_bioassay_is_about_the_binomial_one():
    # Bliss's flour beetles.
    dose = [1.6907, 1.7242, 1.7552, 1.7842, 1.8113, 1.8369, 1.861, 1.8839]
    dead, alive = [6, 13, 18, 28, 52, 53, 61, 60], [53, 47, 44, 28, 11, 6, 1, 0]
    data = {"dose": dose, "dead": dead, "alive": alive}
    model = ks.local_glm("dead + alive ~ dose", data, family="binomial")
    default, known = (model.fit(scale=scale).conf_band(data) for scale in (None, 1))
    ratio = (default["upper"] - default["lower"]) / (known["upper"] - known["lower"])
    assert ratio.between(1, 1.7).all()
