"""A new loss, cov_type or window needs no edit to the results, the reports or the files."""

from dataclasses import dataclass, field

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from kernstat.common.lazy import cached_property
from kernstat.inference.covariance import Covariance
from kernstat.inference.estimators import ESTIMATORS, Estimator
from kernstat.regression import estimation, options, terms
from kernstat.regression.losses.base import Loss
from kernstat.smoothers.fit import Fit, LinearFit
from kernstat.smoothers.windows import Window
from tests.kinds import assert_usable, at, kinds, sample
from tests.partitioned.frames import rows, split

# The 0.9 expectile of a standard normal.
EXPECTILE = 0.8616

plt.switch_backend("Agg")


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpectileFit(Fit):
    level: float

    @cached_property
    def working(self):
        fit = LinearFit(self.base, self.y)
        for _ in range(8):
            weights = np.where(self.y > fit.fitted, self.level, 1 - self.level)
            fit = LinearFit(self.base.reweighted(weights), self.y)
        return fit

    @property
    def smoother(self):
        return self.working.smoother

    @property
    def fitted(self):
        return self.working.fitted


@dataclass(frozen=True, eq=False)
class ExpectileLoss(Loss):
    has_knots = is_likelihood = False
    level: float

    def on_rows(self, smoother, y, offset, exact):
        return ExpectileFit(smoother, y, level=self.level)


class Expectile(ks.LocalPolynomial):
    _keywords = (*ks.LocalPolynomial._keywords, "tau")

    def _loss(self, data, options):
        return ExpectileLoss(options.get("tau", 0.9))


def widening(x):
    return 1 + 2 * x


@dataclass(frozen=True, eq=False)
class Widening(Window):
    bandwidth: np.ndarray = field()

    def radius(self, ruler, x):
        return self.bandwidth[0] * widening(x[:, 0]) * ruler.kernel.radius / ruler.length


@pytest.fixture
def new_window(monkeypatch):
    def window_of(span, bandwidth, lambdas):
        return Widening(bandwidth, lambdas) if np.ndim(bandwidth) else old(span, bandwidth, lambdas)

    old = options.window_of
    monkeypatch.setattr(options, "window_of", window_of)


def assert_shown(res):
    """Check that the band and the plots are those of this fit, and return the summary."""
    text, band = assert_usable(res), res.conf_band()
    assert_allclose(band["mean"], res.predict(band))
    (curve,) = (line for line in res.plot().axes[0].lines if line.get_label() == "Fit")
    assert_allclose(curve.get_ydata(), res.predict(at(curve.get_xdata())))
    points = res.plot_diagnostics().axes[0].collections[0].get_offsets()
    assert_allclose(np.sort(points[:, 1]), np.sort(res.resid))
    return text


# The weights of this loss follow the fit, so that its AICc is lowest near interpolation.
@pytest.mark.parametrize("keywords", [{}, {"span": 0.2}, {"span": "bic"}], ids=str)
def test_a_new_loss_has_a_summary_a_band_and_plots(keywords):
    res = Expectile.from_formula("y ~ x", sample(n=1000), **keywords).fit()
    assert "Expectile" in assert_shown(res)
    band = res.conf_band()
    above = band["corrected"] - 10 - np.sin(2 * np.pi * band.x)
    assert above.mean() == pytest.approx(0.3 * EXPECTILE, abs=0.05)


def test_the_option_of_a_new_loss_is_saved(tmp_path):
    Expectile.from_formula("y ~ x", sample(n=1000), tau=0.1).fit().save(tmp_path / "fit")
    band = ks.load(tmp_path / "fit").conf_band()
    above = band["corrected"] - 10 - np.sin(2 * np.pi * band.x)
    assert above.mean() == pytest.approx(-0.3 * EXPECTILE, abs=0.05)


@pytest.fixture
def new_cov_type(monkeypatch):
    def inflated(residuals):
        return Covariance(residuals.smooth * residuals.errors.options["factor"], np.inf)

    monkeypatch.setitem(ESTIMATORS, "inflated", Estimator(inflated, "noisier", ("factor",)))


@pytest.mark.usefixtures("new_cov_type")
def test_a_new_cov_type_is_read_described_and_saved(tmp_path):
    model = ks.locpoly("y ~ x", sample(), span=0.5)
    model.fit("inflated", {"factor": 4}).save(tmp_path / "fit")
    res = ks.load(tmp_path / "fit")
    assert "Rows are taken as noisier." in assert_shown(res)
    assert_allclose(res.get_prediction().se_mean, 2 * model.fit("local").get_prediction().se_mean)


@pytest.mark.usefixtures("new_cov_type")
def test_a_dask_frame_refuses_what_it_has_no_sums_for():
    with pytest.raises(ks.UnsupportedError, match="inflated"):
        ks.locpoly("y ~ x", split(rows())).fit("inflated")
    with pytest.raises(ks.UnsupportedError, match="ExpectileLoss"):
        Expectile.from_formula("y ~ x", split(rows())).fit()


@pytest.mark.usefixtures("new_window")
def test_a_new_window_has_a_summary_a_band_and_plots():
    data = sample(n=300)
    res = ks.locpoly("y ~ x", data, bandwidth=0.05).fit()
    assert "0.05000" in assert_shown(res)
    same = ks.locpoly("y ~ x", data, bandwidth=lambda x: 0.05 * widening(x)).fit()
    assert_allclose(res.conf_band(at([0.2, 0.8])).upper, same.conf_band(at([0.2, 0.8])).upper)


def gaussian_on_large_data(build, bandwidth=0.02):
    model = build("y ~ x", sample(n=110_000), kernel="gaussian", bandwidth=bandwidth)
    return model.fit(cov_type="local").predict(at([0.25, 0.75])).to_numpy()


def test_only_least_squares_predicts_without_sorting(monkeypatch):
    expectile = gaussian_on_large_data(Expectile.from_formula)
    monkeypatch.setattr(terms, "local_smoother", lambda *_: pytest.fail("It sorted."))
    assert_allclose(expectile - gaussian_on_large_data(ks.locpoly), 0.3 * EXPECTILE, atol=0.02)


@pytest.mark.usefixtures("new_window")
def test_a_new_window_is_not_taken_for_a_fixed_one_on_large_data():
    same = gaussian_on_large_data(ks.locpoly, lambda x: 0.02 * widening(x))
    assert_allclose(gaussian_on_large_data(ks.locpoly), same)


@kinds()
def test_a_plot_does_not_compute_the_effects(model, monkeypatch):
    monkeypatch.setattr(estimation, "average_effects", lambda _: pytest.fail("It did."))
    res = model(sample()).fit()
    assert res.plot().axes and res.plot_diagnostics().axes and res.plot_selection().axes


def test_a_null_formula_sees_the_names_of_its_caller():
    def wave(x):
        return np.sin(2 * np.pi * x)

    res = ks.locpoly("y ~ x", sample()).fit()
    assert res.test_form("wave(x)").pvalue > 0.01 > res.test_form("linear").pvalue
