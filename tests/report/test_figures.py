"""The options of `plot`, the diagnostics of likelihoods, and the layers for other libraries."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.collections import LineCollection, PolyCollection
from numpy.testing import assert_allclose
from scipy import stats

import kernstat as ks
from tests.kinds import kinds, sample
from tests.report.test_plots import drawn, legend, line, points


@pytest.fixture(scope="module")
def data():
    d = sample(n=200)
    return d.assign(b=1.0 * (d.y > 10 + d.z - 0.5), firm=np.arange(200) % 5)


def outline(ax):
    return np.unique(drawn(ax, PolyCollection)[0].get_paths()[0].vertices[:, 1])


@kinds()
def test_held_curves_and_pointwise_bands_are_predictions(model, data):
    res = model(data).fit()
    held = {name: value for name, value in {"z": 0.9, "g": "b"}.items() if name in model.template}
    ax = res.plot(at=held, band="pointwise", label="own", color="red", ls=":").axes[0]
    curve = line(ax, "own")
    truth = res.get_prediction({"x": curve.get_xdata(), **held})
    assert_allclose(curve.get_ydata(), truth.predicted_mean)
    assert_allclose(outline(ax), np.unique(truth.conf_int()))
    assert (curve.get_color(), curve.get_linestyle()) == ("red", ":")
    assert not drawn(res.plot(at=held, band=None, bins=5).axes[0], PolyCollection)


@pytest.mark.parametrize(
    ("build", "formula"), [(ks.locpoly, "y ~ x + C(g)"), (ks.gam, "y ~ lo(x, by=g) + z | firm")]
)
def test_differences_between_levels(data, build, formula):
    res = build(formula, data).fit()
    (ax,) = res.plot(versus={"g": "a"}, band="pointwise").axes
    x, y = ax.lines[0].get_data()
    new, term = {"x": x, "g": "b", "z": 0, "firm": 0}, {"term": "x"} if build is ks.gam else {}
    assert_allclose(y, res.get_prediction(new, versus={"g": "a"}).predicted_mean, atol=1e-9)
    truth = res.get_prediction(new, versus={"g": "a"}, **term)
    assert_allclose(outline(ax), np.unique(truth.conf_int()), atol=1e-7)
    assert outline(res.plot(versus={"g": "a"}).axes[0]).max() > outline(ax).max()
    assert res.plot(at={"g": "a"}).axes[0].get_title().startswith("At g = a")


def test_a_curve_against_one_value(data):
    res = ks.locpoly("y ~ x", data).fit()
    x, y = res.plot(versus={"x": 0.5}).axes[0].lines[0].get_data()
    assert_allclose(y, res.predict({"x": x}) - res.predict({"x": [0.5]}).item(), atol=1e-9)


def test_bins_are_means_with_their_intervals(data):
    (ax,) = ks.locpoly("y ~ x", data).fit().plot(bins=10).axes
    groups = data.groupby(pd.qcut(data.x, 10), observed=True)
    assert_allclose(line(ax, "Binned").get_xydata(), groups[["x", "y"]].mean())
    limits = np.array(drawn(ax, LineCollection)[0].get_segments())[:, :, 1]
    assert_allclose(limits.T, stats.t.interval(0.95, 19, groups.y.mean(), groups.y.sem()))


@pytest.mark.parametrize(("build", "formula"), [(ks.local_glm, "b ~ x"), (ks.gam, "b ~ lo(x) + z")])
def test_events_are_binned_and_calibrated(data, build, formula):
    res = build(formula, data, family="binomial").fit()
    assert "Binned means" in legend(res.plot().axes[0])
    ax = res.plot_diagnostics().axes[1]
    assert ax.get_title() == "Calibration"
    assert line(ax, "Binned").get_ydata().mean() == pytest.approx(data.b.mean())


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("poisson", lambda rng, mean: rng.poisson(mean)),
        ("gamma", lambda rng, mean: rng.gamma(2, mean / 2)),
        (sm.families.NegativeBinomial(alpha=0.5), lambda r, m: r.poisson(r.gamma(2, m / 2))),
        (sm.families.InverseGaussian(sm.families.links.Log()), lambda r, m: r.wald(m, 3)),
    ],
)
def test_quantile_residuals_are_normal_under_the_family(rng, family, draw):
    x = rng.random(800)
    res = ks.LocalGLM(draw(rng, np.exp(x - 0.5)), x, family=family, span=0.9).fit()
    assert stats.kstest(points(res.plot_diagnostics().axes[0])[:, 1], "norm").statistic < 0.04


def test_a_plot_is_a_good_guest(data):
    _, axes = plt.subplots(1, 2, sharex=True, layout="constrained")
    axes[1].set(ylim=(0, 20), xlabel="mine")
    for ax, top in zip(axes, (10, 2), strict=True):
        ks.locpoly("y ~ x", data.assign(x=data.x * top)).fit().plot(ax, label="long " * 40)
    assert axes[0].get_xlim()[1] > 9.9
    assert (axes[1].get_ylim(), axes[1].get_xlabel()) == ((0, 20), "mine")
    axes[0].plot([30], [30])
    axes[0].figure.canvas.draw()
    assert axes[0].get_xlim()[1] > 30 and axes[0].get_position().width > 0.35


def test_a_periodic_term_shows_one_whole_turn(rng):
    time = 1920 + np.arange(120) / 12
    rows = {"time": time, "y": np.cos(2 * np.pi * time) + rng.normal(0, 0.3, 120)}
    x, y = (
        ks.gam("y ~ lo(time) + lo(time, period=1)", rows).fit().plot().axes[1].lines[0].get_data()
    )
    assert_allclose([x[0], x[-1], y[0] - y[-1]], [0, 1, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"band": "point"}, "'pointwise'"),
        ({"at": {"zz": 0}}, "Did you mean 'z'"),
        ({"at": {"z": [0, 1]}}, "one value"),
        ({"versus": {"z": 0}}, "linear terms"),
        ({"bins": 5, "deriv": 1}, "leave out deriv"),
        ({"ci": None}, "Here that is 'band'"),
    ],
)
def test_bad_options_leave_no_figure(data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ks.semipar("y ~ lo(x) + z", data).fit().plot(**options)
    assert not plt.get_fignums()


@pytest.fixture
def facets(data):
    rows = data.assign(g=["tiny"] * 2 + list(data.g[2:]), side=np.arange(200) // 100)
    return rows.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.x * 900, unit="D"))


def assert_follows(curves, facets):
    assert len(curves) == 2
    own = facets.query("side == 1 and g == 'b'")
    ends = ks.locpoly("y ~ t", own).fit().predict({"t": [own.t.min(), own.t.max()]})
    assert_allclose(np.asarray(curves[1].get_ydata())[[0, -1]], ends, rtol=1e-5)


def test_seaborn(facets):
    so = pytest.importorskip("seaborn.objects")
    plot, fig = so.Plot(facets, x="t", y="y", color="g").facet("side"), plt.figure()
    with pytest.warns(ks.SparseDataWarning, match="2 row"):
        plot.add(so.Line(), ks.seaborn.Smooth()).add(so.Band(), ks.seaborn.Smooth()).on(fig).plot()
    assert_follows(fig.axes[1].lines, facets)
    assert len(fig.axes[1].patches) == 2


def test_plotnine(facets):
    p9 = pytest.importorskip("plotnine")
    plot = p9.ggplot(facets, p9.aes("t", "y", color="g")) + p9.facet_wrap("side")
    with pytest.warns(ks.SparseDataWarning, match="2 row"):
        fig = (plot + p9.geom_smooth(method=ks.plotnine.smooth)).draw()
    assert_follows(fig.axes[1].lines, facets)


def seaborn_curve(rows, x, y, **options):
    so = pytest.importorskip("seaborn.objects")
    fig, smooth = plt.figure(), ks.seaborn.Smooth(**options)
    so.Plot(rows, x=x, y=y).add(so.Line(), smooth).add(so.Band(), smooth).on(fig).plot()
    assert len(fig.axes[0].patches) == 1
    return fig.axes[0].lines[0].get_xydata().T


def plotnine_curve(rows, x, y, fullrange=False, **options):
    p9 = pytest.importorskip("plotnine")
    layer = p9.geom_smooth(method=ks.plotnine.smooth, method_args=options, fullrange=fullrange)
    return (p9.ggplot(rows, p9.aes(x, y)) + layer).draw().axes[0].lines[0].get_xydata().T


@pytest.mark.parametrize(
    ("curve", "start"),
    [
        (seaborn_curve, pd.Timestamp("2020")),
        (seaborn_curve, pd.Timestamp("2020", tz="Europe/Paris")),
        (plotnine_curve, pd.Timestamp("2020")),
        (plotnine_curve, pd.Timedelta(0)),
    ],
)
@pytest.mark.parametrize("options", [{}, {"bandwidth": "90D"}])
def test_layers_treat_times_as_locpoly_does(curve, start, options):
    rng = np.random.default_rng(0)
    days = np.sort(rng.choice(900, 300, replace=False))
    noise = np.convolve(rng.normal(size=919), np.ones(20) / 8, "valid")[days]
    rows = pd.DataFrame({"t": start + pd.to_timedelta(days, "D"), "y": np.sin(days / 200) + noise})
    x, y = curve(rows, "t", "y", **options)
    at = rows.t[0] + pd.to_timedelta(x - x[0], "D")
    assert_allclose(y, ks.locpoly("y ~ t", rows, **options).fit().predict({"t": at}), atol=1e-6)


@pytest.mark.parametrize("dtype", [bool, "boolean"])
@pytest.mark.parametrize("options", [{}, {"family": "binomial"}])
def test_seaborn_takes_a_boolean_y_for_the_response(data, dtype, options):
    found = seaborn_curve(data.astype({"b": dtype}), "x", "b", **options)
    assert_allclose(found, seaborn_curve(data, "x", "b", **options))


def test_plotnine_draws_the_full_range_of_an_integer_x(data):
    rows = data.assign(x=(100 * data.x).astype(int))
    found = plotnine_curve(rows, "x", "y", fullrange=True)
    assert_allclose(found, plotnine_curve(rows.astype({"x": float}), "x", "y", fullrange=True))
