"""Densities of a Dask frame, against those of the same rows in memory."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.partitioned.frames import N, Passes, from_parts, rows, split


@pytest.fixture(autouse=True)
def fewer_cells_than_rows(monkeypatch):
    monkeypatch.setattr("kernstat.sizes.ALL_VALUES", 16_384)


def table():
    data = rows()
    return data.assign(
        heaped=data.z.where(data.x > 0.2, 0.25),
        spent=data.skewed.where(data.x > 0.3, 0.0),
        rounded=(10 * data.z).round(),
        fine=data.z.round(4),
        angle=data.z * 5 + 100,
        shifted=data.skewed + 30 * (data.g == "b"),
    )


def points(data):
    return data.sample(40, random_state=0)


def agree(found, wanted, at, estimates=0.05, errors=0.02):
    ours, theirs = (each.get_prediction(at).summary_frame() for each in (found, wanted))
    for name in ("mean", "corrected"):
        assert (np.abs(ours[name] - theirs[name]) / theirs[f"{name}_se"]).max() < estimates
        assert_allclose(ours[f"{name}_se"], theirs[f"{name}_se"], rtol=errors)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ z", {"bandwidth": 0.1}),
        ("~ z", {"bandwidth": 0.3, "kernel": "uniform"}),
        ("~ skewed", {"bandwidth": 0.2, "kernel": "epanechnikov", "weights": "w"}),
        ("~ shifted + C(g)", {"bandwidth": 0.1, "freq_weights": "times"}),
        ("~ x", {"bandwidth": 0.03, "bounds": (0, 1), "sampling_weights": "w"}),
        ("~ angle", {"bandwidth": 0.5, "period": 24}),
        ("~ day", {"bandwidth": "20D"}),
        ("~ years + C(g)", {"bandwidth": 1, "weights": "w", "freq_weights": "times"}),
        ("~ z", {"bandwidth": "plugin", "weights": "w"}),
        ("~ rounded", {"bandwidth": "cv"}),
        ("~ z", {"bandwidth": "cv"}),
        ("~ heaped", {"bandwidth": "rot"}),
        ("~ rounded", {}),
        ("~ hour", {"period": 24, "weights": "w"}),
    ],
)
def test_it_is_the_density_in_memory(formula, options):
    data = table()
    with Passes() as passes:
        found = ks.kde(formula, split(data), **options).fit()
        found.summary()
    wanted = ks.kde(formula, data, **options).fit()
    assert passes.count <= 4 and found.nobs == wanted.nobs
    agree(found, wanted, points(data))
    assert found.summary().notes == wanted.summary().notes
    assert_allclose(found.conf_band().upper, wanted.conf_band().upper, rtol=0.01)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("~ z", {}),
        ("~ x", {"weights": "w"}),
        ("~ heaped", {}),
        ("~ spent", {}),
        ("~ fine", {}),
        ("~ day", {}),
        ("~ z", {"freq_weights": "times"}),
        ("~ shifted + C(g)", {}),
        ("~ angle", {"period": 24}),
    ],
)
def test_the_default_finds_what_it_does_in_memory(formula, options):
    data = table()
    with Passes() as passes:
        found = ks.kde(formula, split(data), **options).fit()
    wanted = ks.kde(formula, data, **options).fit()
    assert passes.count <= 4
    agree(found, wanted, points(data), 0.5, 0.1)
    notes = [[note[:25] for note in each.summary().notes] for each in (found, wanted)]
    assert notes[0] == notes[1]


@pytest.mark.parametrize("formula", ["~ heaped", "~ skewed + C(g)"])
def test_the_partitions_do_not_matter(formula):
    data = table()
    ranked = data.sort_values(["g", "heaped"])
    parts = [ranked[:0], ranked[:7], ranked[7:20_000], ranked[20_000:]]
    found, wanted = (ks.kde(formula, each).fit() for each in (from_parts(parts), split(data)))
    agree(found, wanted, points(data), 0.01, 0.001)


def test_heaps_among_cells_are_rounding(rng):
    units = rng.choice([1e-9, 1e-9, 0.1, 0.25], N)
    data, at = pd.DataFrame({"x": np.rint(rng.normal(size=N) / units) * units}), np.r_[-1:1:0.01]
    found = ks.kde("~ x", split(data)).fit()
    assert_allclose(found.pdf(at), np.exp(-at * at / 2) / (2 * np.pi) ** 0.5, rtol=0.03)


def test_a_chain_has_its_errors_in_memory(rng):
    data = pd.DataFrame({"x": np.convolve(rng.normal(size=N), np.ones(30), "same")})
    found, wanted = (ks.kde("~ x", each, bandwidth=1).fit() for each in (split(data), data))
    agree(found, wanted, points(data))
    assert "Markov chain" in str(found.summary())


def test_values_by_row_are_lazy():
    data = table().set_axis(np.arange(N) * 2)
    data.loc[[4, 50_000], "z"] = np.nan
    frame = split(data)
    found, wanted = (ks.kde("~ z + C(g)", each, bandwidth=0.2).fit() for each in (frame, data))
    with Passes() as passes:
        lazy = [found.pdf(), found.cdf(), found.pdf(frame), found.cdf(frame)]
    assert not passes.count and all(isinstance(each, dd.Series) for each in lazy)
    known = [wanted.pdf(data), wanted.cdf(data)] * 2
    for ours, theirs in zip(lazy, known, strict=True):
        pd.testing.assert_series_equal(ours.compute(), theirs, atol=1e-4, check_names=False)


@pytest.mark.parametrize(
    ("formula", "options", "count"),
    [
        ("~ spent", {}, 300),
        ("~ spent", {}, N),
        ("~ skewed + C(g)", {}, N),
        ("~ day", {"bandwidth": "30D"}, 300),
        ("~ angle", {"period": 24}, N),
    ],
)
def test_a_saved_density_holds_no_rows(formula, options, count, tmp_path):
    data, path = table()[:count], tmp_path / "fit.kernstat"
    found = ks.kde(formula, split(data), **options).fit()
    found.save(path)
    pickled = pickle.dumps(found)
    assert sum(value.tobytes() in pickled for value in data.skewed.to_numpy()[:300]) < 7
    for opened in (ks.load(path), pickle.loads(pickled)):
        agree(opened, found, points(data))
        assert opened.summary().as_text() == found.summary().as_text()
        assert isinstance(opened, ks.CompactDensity)
        band = found.conf_band()
        assert (
            (opened.conf_band().upper - band.upper) / (band.upper - band.lower)
        ).abs().max() < 0.05
        assert_allclose(opened.cdf(data), found.cdf(data), atol=1e-6)
        with pytest.raises(ks.RemovedDataError):
            opened.pdf()
    for each in (opened, found):
        assert len(each.rvs(3)) and len(each.modes()) and len(each.contour_levels())
        plt.close(each.plot())


def test_a_density_in_memory_is_saved_without_rows_and_gives_any_level(tmp_path):
    res = ks.kde("~ z", rows()[:2000]).fit()
    res.save(tmp_path / "fit", remove_data=True)
    opened = ks.load(tmp_path / "fit")
    agree(opened, res, points(rows()))
    heads, *body = opened.summary(0.2).tables[-1].data
    table = np.array(body, float)
    assert heads[-2:] == ["[0.1", "0.9]"]
    assert_allclose(table[:, 3:], res.get_prediction(table[:, 0]).conf_int(0.2), rtol=0.005)
    with pytest.raises(ValueError, match=r"remove_data.* one variable"):
        ks.kde("~ z + x", rows()[:200]).fit().save(tmp_path / "fit", remove_data=True)


def test_a_file_of_format_2_without_rows_opens():
    opened = ks.load(Path(__file__).parents[1] / "saved" / "compact_density2.kernstat")
    table = np.array(opened.summary().tables[-1].data[1:], float)
    assert_allclose(opened.get_prediction(table[:, 0]).conf_int(), table[:, 3:], rtol=1e-3)
    assert (opened.conf_band(alpha=0.2).upper < opened.conf_band().upper).all()


@pytest.mark.parametrize("formula", ["~ x + z", "y ~ x"])
def test_several_variables_are_refused_before_any_pass(formula):
    with Passes() as passes, pytest.raises(ValueError, match=r"joint or conditional.*Dask"):
        ks.kde(formula, split(rows()))
    assert not passes.count


def test_a_kernel_that_is_narrower_than_the_cells_is_refused():
    with pytest.raises(ks.UnsupportedError, match="bandwidth so narrow"):
        ks.kde("~ z", split(rows()), bandwidth=1e-5).fit()


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_heavy_tails_are_those_in_memory(kernel, rng):
    data = pd.DataFrame({"x": rng.standard_cauchy(N)})
    fits = (ks.kde("~ x", d, bandwidth=0.5, kernel=kernel).fit() for d in (split(data), data))
    agree(*fits, data.nlargest(1000, "x"))
