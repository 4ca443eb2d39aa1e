"""The plots draw the numbers of the results, and stay legible."""

import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import dates
from matplotlib.collections import PathCollection, PolyCollection, QuadMesh
from numpy.testing import assert_allclose
from scipy import stats

import kernstat as ks
from kernstat.report import figures

plt.switch_backend("Agg")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 200
    d = pd.DataFrame(rng.random((n, 3)), columns=["x", "z", "w"])
    mean = np.sin(6 * d.x)
    return d.assign(
        y=mean + rng.normal(0, 0.3, n),
        g=rng.choice(["a", "b"], n),
        counts=rng.poisson(np.exp(mean + 1) * (1 + d.w)),
        date=pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(1000 * d.x, unit="D"),
    )


@pytest.fixture(scope="module")
def res(data):
    return ks.locpoly("y ~ x", data).fit()


def line(ax, start):
    return next(one for one in ax.lines if one.get_label().startswith(start))


def drawn(ax, kind):
    return [one for one in ax.collections if isinstance(one, kind)]


def points(ax):
    return np.asarray(drawn(ax, PathCollection)[0].get_offsets())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("options", [{}, {"alpha": 0.2}, {"deriv": 1}])
def test_curve_and_band_are_those_of_conf_band(res, options):
    (ax,), band = res.plot(**options).axes, res.conf_band(**options)
    assert_allclose(line(ax, "Fit").get_xydata(), band[["x", "mean"]])
    outline = drawn(ax, PolyCollection)[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(outline), np.unique(band[["lower", "upper"]]))


def test_data_can_be_hidden(res, data):
    assert_allclose(points(res.plot().axes[0]), data.sort_values("x")[["x", "y"]])
    assert not drawn(res.plot(show_data=False).axes[0], PathCollection)


def test_corrected_curve_appears_when_the_fit_leaves_its_band(res, data):
    assert legend(res.plot().axes[0]) == ["Fit", "95% simultaneous band"]
    wide = ks.locpoly("y ~ x", data, span=0.9).fit()
    assert "Bias-corrected fit" in legend(wide.plot().axes[0])


def test_two_fits_share_the_users_axes(res, data):
    fig, ax = plt.subplots()
    assert res.plot(ax, label="first") is fig
    ks.locpoly("I(y + 10) ~ x", data, span=0.3).fit().plot(ax, label="second")
    assert line(ax, "first").get_color() != line(ax, "second").get_color()
    assert ax.get_ylim()[0] < -1 and ax.get_ylim()[1] > 11


def test_outliers_do_not_squash_the_picture(data):
    wild = data[:100].copy()
    wild.loc[0, "x"], wild.loc[1, "y"] = 1000, 500
    (ax,) = ks.locpoly("y ~ x", wild, span=0.3, robust_iter=3).fit().plot().axes
    assert ax.get_xlim()[1] < 1.1 and ax.get_ylim()[1] < 3
    assert "2 rows off the scale" in legend(ax)


def test_rare_events_are_not_outliers(data):
    rare = data.assign(y=data.index % 25 == 0)
    assert ks.locpoly("y ~ x", rare, span=1).fit().plot(bins=0).axes[0].get_ylim()[1] > 1


def test_many_rows_become_a_density(res, monkeypatch):
    monkeypatch.setattr(figures, "MAX_MARKERS", 100)
    (ax,) = res.plot().axes
    assert drawn(ax, QuadMesh)[0].get_array().sum() == res.nobs
    assert not drawn(ax, PathCollection)


def test_dates(data):
    res = ks.locpoly("y ~ date", data, span=0.3).fit()
    (ax,) = res.plot(deriv=1).axes
    assert [day.year for day in dates.num2date(ax.get_xlim())] == [2019, 2022]
    assert "per day" in ax.get_ylabel()
    assert res.plot_diagnostics().axes[3].get_title() == "Autocorrelation"


def test_a_curve_for_each_group(data):
    res = ks.locpoly("y ~ x + g", data, span=0.4, factor_bandwidth=0.1).fit()
    (ax,) = res.plot().axes
    for level in "ab":
        x, y = line(ax, f"g = {level}").get_data()
        assert_allclose(y, res.predict(pd.DataFrame({"x": x, "g": level})))
    assert len(drawn(ax, PolyCollection)) == 2


def test_contour(data):
    ax, bar = ks.locpoly("I(x + 10 * z) ~ x + z", data, span=0.5).fit().plot().axes
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "z")
    contours = ax.collections[1]
    middle = len(contours.levels) // 2
    assert_allclose(contours.get_paths()[middle].vertices @ [1, 10], contours.levels[middle])
    assert bar.get_ylabel() == "I(x + 10 * z)"


def test_slices(data):
    res = ks.locpoly("y ~ x + z + w", data, span=0.5).fit()
    assert [ax.get_xlabel() for ax in res.plot().axes] == ["x", "z", "w"]
    z, slope = line(res.plot(predictor="z", deriv=1).axes[0], "Fit").get_data()
    at = pd.DataFrame({"z": z, **data[["x", "w"]].quantile(0.5, interpolation="nearest")})
    assert_allclose(slope, res.predict(at, deriv="z"))
    with pytest.raises(ValueError, match="predictor='x'"):
        res.plot(plt.subplots()[1])


def test_partial_residuals(data):
    data = data.assign(y=data.y + 5 * data.z).sort_values("x")
    res = ks.semipar("y ~ lo(x, span=0.3) + z", data).fit()
    expected = data.y - res.params["z"] * (data.z - data.z.mean())
    assert_allclose(points(res.plot().axes[0])[:, 1], expected)


def test_glm_is_on_the_response_scale(data):
    data, family = data.sort_values("x"), sm.families.Poisson()
    res = ks.local_glm("counts ~ x", data, family=family, span=0.4, exposure=1 + data.w).fit()
    (ax,) = res.plot().axes
    x, y = line(ax, "Fit").get_data()
    assert_allclose(y, res.predict({"x": x}, exposure=1))
    assert_allclose(points(ax)[:, 1], data.counts / (1 + data.w))
    drawn_resid = points(res.plot_diagnostics().axes[0])[:, 1]
    law = stats.poisson(res.fittedvalues)
    place = stats.norm.cdf(drawn_resid)
    assert ((law.cdf(data.counts - 1) <= place) & (place <= law.cdf(data.counts))).all()


def test_names_stay_text(data):
    model = ks.LocalPolynomial(data.y.rename(r"$\nonsense$"), data.x.rename("$x^$"), span=0.3)
    fig = model.fit().plot()
    fig.canvas.draw()
    assert fig.axes[0].get_xlabel() == r"\$x^\$"


def test_diagnostics(res, data):
    fig = plt.figure()
    assert res.plot_diagnostics(fig) is fig
    residuals, scale, quantiles, leverage = fig.axes
    assert_allclose(points(residuals)[:, 1], res.resid[data.x.argsort()])
    assert_allclose(line(scale, "Local").get_ydata(), 0.3, rtol=0.35)
    assert np.polyfit(*quantiles.lines[0].get_data(), 1)[0] == pytest.approx(1, abs=0.1)
    assert points(leverage)[:, 0].sum() == pytest.approx(res.hat_trace)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("y", [np.full(30, 3.0), 3 * np.arange(30.0), np.array([1.0, 3, 2, 5])])
def test_degenerate_data(y):
    res = ks.LocalPolynomial(y, np.arange(len(y))).fit()
    low, high = res.plot().axes[0].get_ylim()
    assert low < y.min() and y.max() < high
    assert len(res.plot_diagnostics().axes) == 4 and len(res.plot_selection().axes) == 2


def test_selection_marks_the_choice(res, data):
    ax, along = res.plot_selection().axes
    assert along.get_xlabel() == "x" and (along.lines[0].get_ydata() > 0).all()
    span, height = line(ax, "Chosen").get_xydata()[0]
    assert span == res.span and [span, height] in line(ax, "Candidates").get_xydata().tolist()
    (ax,) = ks.locpoly("y ~ x", data, span="aicc").fit().plot_selection().axes
    assert line(ax, "Chosen").get_ydata()[0] == line(ax, "Candidates").get_ydata().min()


def test_joint_selection(data):
    res = ks.locpoly("y ~ date + z", data, bandwidth="aicc").fit()
    choice = line(res.plot_selection().axes[0], "Chosen")
    assert choice.get_xdata()[0] == pytest.approx(res.hat_trace)
    assert "bandwidth[date] (days)" in choice.get_label()


def test_adaptive_selection_shows_the_bandwidth(data):
    res = ks.locpoly("y ~ x", data, bandwidth="adaptive").fit()
    x, widths = res.plot_selection().axes[1].lines[0].get_data()
    assert_allclose(widths, res.bandwidth(x))
    assert len(res.plot_selection(plt.subplots()[1]).axes) == 1


@pytest.mark.parametrize("options", [{"span": 0.3}, {"bandwidth": "plugin"}])
def test_no_search_to_plot(data, options):
    with pytest.raises(ValueError, match="no search"):
        ks.locpoly("y ~ x", data, **options).fit().plot_selection()
    assert not plt.get_fignums()


def test_missing_matplotlib(res, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        res.plot()


def test_quick_start(tmp_path, monkeypatch, capsys):
    script = Path(__file__).parents[2] / "docs" / "examples" / "quickstart.py"
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert "Local Polynomial Regression Results" in capsys.readouterr().out
    assert plt.imread("engel.png").std() > 0


def test_a_joint_search_by_held_out_clusters_is_drawn(data):
    res = ks.locpoly("y ~ x + g", data).fit("cluster", {"groups": np.arange(len(data)) // 5})
    candidates = res.plot_selection().axes[0].lines[0].get_xydata()
    assert len(candidates) > 5
    assert np.isfinite(candidates).all()
