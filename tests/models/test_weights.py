"""Frequency, sampling and precision weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernstat as ks
from tests.trials import share, text


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (ks.locpoly, "y ~ x", {}),
        (ks.loess, "y ~ x + z", {"span": 0.5, "weights": "w"}),
        (ks.locpoly, "y ~ x", {"span": 0.4, "robust_iter": 2}),
        (ks.semipar, "y ~ lo(x) + z", {}),
        (ks.local_glm, "I(y > 1) ~ x", {"family": "binomial"}),
    ],
)
@pytest.mark.parametrize("fitting", [(), ("cluster", {"groups": "firm"})])
def test_frequency_weights_repeat_the_rows(panel, model, formula, options, fitting):
    ours = model(formula, panel, freq_weights="n", **options).fit(*fitting)
    theirs = model(formula, panel.loc[panel.index.repeat(panel["n"])], **options).fit(*fitting)
    assert ours.nobs == panel["n"].sum() and "frequency" in text(ours)
    assert_allclose([ours.aic, *ours.bse], [theirs.aic, *theirs.bse], rtol=1e-8)
    assert_allclose(ours.conf_band(), theirs.conf_band(), rtol=1e-8)
    pd.testing.assert_series_equal(ours.resid, theirs.resid.groupby(level=0).first())
    assert len(ours.get_prediction().summary_frame()) == (panel["n"] > 0).sum()
    assert_array_equal(pickle.loads(pickle.dumps(ours)).bse, ours.bse)


def test_a_density_takes_the_same_weights(panel):
    repeated = ks.kde("~ y", panel.loc[panel.index.repeat(panel["n"])]).fit().pdf()
    counted = ks.kde("~ y", panel, freq_weights="n").fit().pdf()
    assert_allclose(counted, repeated.groupby(level=0).first())
    y, w = panel["y"], panel["w"]
    assert_allclose(
        *(ks.KernelDensity(y, **{k: w}).fit().pdf() for k in ("weights", "sampling_weights"))
    )


def test_the_smoother_of_repeated_rows_acts_on_the_rows_given(panel):
    res = ks.locpoly("y ~ x", panel, freq_weights="n", span=0.4).fit()
    y, matrix = res.model.endog, res.smoother_matrix
    assert_allclose([matrix @ y, res.smoother @ y], [res.fittedvalues] * 2, atol=1e-9)
    assert_allclose(res.smoother.T @ y, matrix.T @ y, atol=1e-9)
    assert res.local_fit(0.5).params[0] == pytest.approx(res.predict([0.5]).item())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freq_weights": "w"}, "not whole in row 0"),
        ({"freq_weights": np.full(360, 1e9)}, "past the limit"),
        ({"sampling_weights": -np.ones(360)}, "'sampling_weights' is negative"),
        ({"weights": "w", "sampling_weights": "w"}, "not both"),
    ],
)
def test_bad_weights(panel, options, message):
    with pytest.raises(ValueError, match=message):
        ks.locpoly("y ~ x", panel, **options)


@pytest.mark.slow
def test_sampling_weights_cover_the_curve_of_the_population():
    def trial(rng):
        x, noise, grid = rng.random(20_000), rng.normal(size=20_000), np.linspace(0.1, 0.9, 9)
        chance = 0.02 * np.exp(0.7 * noise.clip(-2, 2))
        drawn = rng.random(20_000) < chance
        y = np.sin(4 * x) + noise
        res = ks.LocalPolynomial(y[drawn], x[drawn], sampling_weights=1 / chance[drawn]).fit()
        low, high = res.get_prediction(grid).conf_int().T
        return np.mean((low <= np.sin(4 * grid)) & (np.sin(4 * grid) <= high))

    assert 0.93 <= share(150, trial) <= 0.97


def test_sampling_weights_have_no_unit_and_are_named(panel):
    one, other = (ks.loess("y ~ x", panel, sampling_weights=k * panel["w"]).fit() for k in (1, 1e4))
    assert_allclose(*(res.get_prediction().conf_int(obs=True) for res in (one, other)), rtol=1e-7)
    assert "Weights: sampling" in text(one)
    assert "Weights: precision" in text(ks.loess("y ~ x", panel, weights="w").fit())
    with pytest.raises(ValueError, match="precisions"):
        one.model.fit("nonrobust")
    with pytest.raises(ValueError, match="sampling weights"):
        ks.anova(one, other)
