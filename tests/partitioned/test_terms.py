"""Terms and frames that partitions would misread."""

import re
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from tests.additive.test_hard_fits import seasons, waves
from tests.partitioned.frames import N, rows, split


def demeaned(z):
    return z - z.mean()


ACROSS_ROWS = ["demeaned(z)", "z.rank()", "pd.qcut(z, 4)", "I(z / z.max())", "z.shift(1)"]
ACROSS_ROWS += ["z.clip(upper=z.quantile(0.999))", "center(z.cumsum())", "I(z > z.median())"]
ACROSS_ROWS += ["z.groupby(pupil).transform('mean')", "g.cat.codes", "w.fillna(w.mean())"]


@cache
def sorted_by(order):
    data = rows().sort_values(order, ignore_index=True)
    return split(data.assign(w=data.w.mask(data.hour == 3))).astype({"g": "category"})


@pytest.mark.parametrize("order", ["x", "z", "g"])
@pytest.mark.parametrize("term", ACROSS_ROWS)
def test_terms_that_depend_on_other_rows_are_refused(term, order):
    with pytest.raises(ks.UnsupportedError, match=re.escape(term) + ".*standardize"):
        ks.gam(f"y ~ lo(x) + {term}", sorted_by(order))


@pytest.mark.parametrize(
    "term",
    [
        "np.log(standardize(hour) + 3)",
        "bs(skewed, 6)",
        "I(center(z) ** 2) + I(center(hour) > 0)",
        "w.fillna(0) + g.str.upper() + pd.cut(z, [-9, 0, 9])",
    ],
)
def test_terms_of_one_row_are_as_in_memory(term):
    data = rows()
    data["w"] = data.w.mask(data.hour == 3)
    ours, exact = (ks.gam(f"y ~ lo(x) + {term}", d, span=0.3).fit() for d in (split(data), data))
    assert ours.nobs == N
    assert_allclose((ours.params - exact.params) / exact.bse, 0, atol=0.05)


def test_a_stateful_transform_of_several_columns_is_refused():
    with pytest.raises(ks.UnsupportedError, match="of several columns"):
        ks.gam("y ~ lo(x) + standardize(np.column_stack([z, w]))", split(rows()))


def test_a_function_of_a_stateful_transform_drops_the_rows_where_it_is_undefined():
    data = rows()
    with pytest.warns(ks.KernstatWarning, match="makes NaN"):
        res = ks.locpoly("y ~ np.sqrt(center(hour))", split(data), span=0.5).fit()
    assert res.nobs == (data.hour > data.hour.mean()).sum()


@pytest.mark.parametrize("size", [900, N])
@pytest.mark.parametrize(
    "fit",
    [
        lambda frame: ks.locpoly("y ~ z", frame).fit(),
        lambda frame: ks.gam("y ~ lo(z) + g", frame).fit(),
        lambda frame: ks.kde("~ z", frame).fit(),
        lambda frame: ks.rd("y ~ z", frame, cutoff=0).fit(),
    ],
)
def test_a_frame_that_changes_between_passes_is_refused(fit, size):
    seeds = iter(range(1000))
    data = rows()[:size]
    frame = split(data).map_partitions(
        lambda part: part.sample(frac=0.9, random_state=next(seeds)), meta=data[:0]
    )
    with pytest.raises(ks.UnsupportedError, match="other rows in each pass"):
        fit(frame)


def test_the_order_of_the_rows_may_change_between_passes():
    seeds, data = iter(range(1000)), rows()
    frame = split(data).map_partitions(
        lambda part: part.sample(frac=1, random_state=next(seeds)), meta=data[:0]
    )
    ours, fixed = (ks.locpoly("y ~ x", d, span=0.3).fit() for d in (frame, split(data)))
    assert np.isclose(ours.scale, fixed.scale)


def test_quantiles_are_refused_where_a_partition_is_all_ties():
    with pytest.raises(ks.UnsupportedError, match="other rows"):
        ks.gam("y ~ lo(x) + pd.qcut(times, 2)", split(rows().sort_values("times"), 9))


@pytest.mark.filterwarnings("error")
def test_a_row_of_totals_is_named():
    data = rows()[["cost", "x", "times"]]
    data.loc[N] = data.sum()
    data = data.assign(real=data.index < N)
    with pytest.warns(ks.KernstatWarning, match=f"row {N}.*'cost', 'x', 'times'"):
        ks.locpoly("cost ~ x", split(data, 7), weights="times")
    ks.locpoly("cost ~ x", split(data, 7), subset="real")
    ks.locpoly("cost ~ x", split(data[:N], 7))


def test_a_season_and_waves_of_counts_are_held_as_in_memory():
    data = seasons(0, 12_000, 1200)
    data["y"] -= 0.6 * np.cos(2 * np.pi * data.t / 1200 - 0.4)
    res = ks.gam("y ~ lo(t) + heat + z", split(data)).fit()
    assert res.tvalues.abs().max() < 2.5 and res.terms.df.iloc[0] > 30
    data = waves(0, 12_000)
    res = ks.gam("y ~ lo(x) + z", split(data), family="poisson").fit()
    assert np.abs(res.predict(data) - data["mean"]).sum() < 0.02 * data["mean"].sum()
