"""The rows of docs/migrating.md that test_against_r.py and the densities' tests do not cover."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import kernstat as ks

FOLDER = Path(__file__).parents[1] / "reference"
R = json.loads((FOLDER / "migrating.json").read_text())
d, new = pd.DataFrame(R["rows"]), pd.DataFrame(R["new"])


def gap(values, name):
    """The largest difference from R, in standard deviations of the response."""
    return np.abs(np.asarray(values) - R[name]).max() / d.y.std()


@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("ksmooth_normal", {"degree": 0, "kernel": "gaussian", "bandwidth": 0.3706506 * 0.2}, 2e-4),
        ("ksmooth_box", {"degree": 0, "kernel": "uniform", "bandwidth": 0.2 / 2}, 1e-8),
        ("locpoly", {"kernel": "gaussian", "bandwidth": 0.08}, 2e-4),
    ],
)
def test_curves(name, options, most):
    assert gap(ks.locpoly("y ~ x", d, **options).fit().predict(new), name) < most


@pytest.mark.parametrize(
    ("name", "options", "least", "most"),
    [
        ("locfit_gauss", {"kernel": "gaussian", "bandwidth": 0.9 / 2.5}, 0, 1e-7),
        ("locfit_scaled", {"span": 0.5}, 0, 0.02),
        ("locfit_nn", {"span": 0.5}, 0.3, np.inf),
        ("locfit_h", {"bandwidth": 0.9}, 0.05, np.inf),
    ],
)
def test_locfit_with_two_predictors(name, options, least, most):
    assert (
        least
        <= gap(ks.locpoly("y ~ x + z", d, degree=2, **options).fit().fittedvalues, name)
        < most
    )


def test_symmetric_loess_has_the_same_fit_and_other_errors():
    res = ks.loess("y ~ x", d, span=0.75, robust_iter=3).fit("nonrobust", bias_correction=False)
    found = res.get_prediction(new)
    assert gap(found.predicted_mean, "symmetric") < 1e-8
    assert_allclose(found.se_mean / R["symmetric_se"], 0.96, atol=0.01)


@pytest.mark.parametrize("build", [ks.semipar, ks.gam])
def test_the_lo_of_gam_has_a_span_of_a_half(build):
    assert gap(build("y ~ lo(x, span=0.5, degree=1) + z", d).fit().fittedvalues, "gam_lo") < 0.1
    assert gap(build("y ~ lo(x) + z", d).fit().fittedvalues, "gam_lo") > 0.3


def test_mgcv():
    assert gap(ks.gam("y ~ lo(x) + lo(z)", d).fit().fittedvalues, "mgcv") < 0.15
    assert gap(ks.gam("y ~ lo(x, by=g) + z", d).fit().fittedvalues, "mgcv_by") < 0.15
    counts = ks.gam("count ~ lo(x)", d, family="negativebinomial").fit()
    assert_allclose(counts.fittedvalues, R["mgcv_nb"], rtol=0.15)
    assert_allclose(1 / counts.family.alpha, R["mgcv_theta"], rtol=0.02)


def test_sheather_jones():
    assert_allclose(ks.KernelDensity(d.y, bandwidth="plugin").fit().bandwidth, R["sj"], rtol=0.01)


def test_nprobust():
    theirs = json.loads((FOLDER / "nprobust.json").read_text())
    res = ks.LocalPolynomial(d.y, d.x, kernel="epanechnikov", bandwidth=0.2).fit()
    for name in ("mean", "corrected"):
        assert_allclose(res.get_prediction(new).summary_frame()[name], theirs[name], atol=1e-8)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_statsmodels():
    ours = ks.LocalPolynomial(d.y, d.x, span=0.4, robust_iter=3).fit().fittedvalues
    theirs = sm.nonparametric.lowess(d.y, d.x, frac=0.4, it=3, return_sorted=False)
    assert_allclose(ours, theirs, atol=1e-5)
    ours = ks.LocalPolynomial(d.y, d.x, kernel="gaussian", bandwidth=0.1).fit().predict(new)
    assert_allclose(ours, sm.nonparametric.KernelReg(d.y, d.x, "c", "ll", [0.1]).fit(new.x)[0])
    theirs = sm.nonparametric.KernelReg(d.y, d.x, "c", "lc", "cv_ls").bw[0]
    assert_allclose(ks.NadarayaWatson(d.y, d.x, bandwidth="cv").fit().bandwidth, theirs, rtol=0.02)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_default_bandwidth_of_kde_multivariate():
    h = list(1.06 * d[["x", "z"]].std(ddof=0) * len(d) ** (-1 / 6))
    theirs = sm.nonparametric.KDEMultivariate(d[["x", "z"]], "cc").pdf(new)
    assert_allclose(ks.kde("~ x + z", d, bandwidth=h).fit().pdf(new), theirs)
    theirs = sm.nonparametric.KDEMultivariateConditional(d.x, d.z, "c", "c", "normal_reference")
    assert_allclose(ks.kde("x ~ z", d, bandwidth=h).fit().pdf(new), theirs.pdf(new.x, new.z))
