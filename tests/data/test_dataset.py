import copy
import datetime
import enum
import gc
import io
import pickle
import subprocess
import sys
import weakref
from decimal import Decimal

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kernstat.data import capture, from_arrays, from_formula
from kernstat.exceptions import KernstatWarning

N = 40
ERRORS = (ValueError, TypeError)


def build(formula, data, eval_env=None, **options):
    options.setdefault("syntax", "additive" if "lo(" in formula else "joint")
    return from_formula(formula, data, env=capture(eval_env), **options)


def double(x):
    return 2 * x


def assert_same_points(one, other):
    for part in ("x", "codes", "linear"):
        assert_allclose(getattr(one, part), getattr(other, part), rtol=1e-12, atol=1e-12)


def assert_plain(value):
    if type(value) is dict:
        assert_plain([*value, *value.values()])
    elif type(value) in (list, tuple):
        for item in value:
            assert_plain(item)
    elif type(value) is np.ndarray:
        assert value.dtype != object
    else:
        assert value is None or type(value) in (bool, int, float, str)


def restored(data):
    state = data.to_state()
    assert_plain({**state, "functions": None})
    return pickle.loads(pickle.dumps(data))


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=N),
            "x": rng.uniform(1, 2, N),
            "z": rng.normal(size=N),
            "g": np.resize(["b", "a", "c"], N),
            "k": np.arange(N) // 10,
            "t": pd.date_range("2020-01-01", periods=N, freq="5D"),
        },
        index=np.arange(N) + 100,
    )


# Arrays


def test_arrays_are_copied_contiguous_and_writable(frame):
    both = frame[["y", "x"]].to_numpy().copy(order="C")
    view = both.view()
    view.flags.writeable = False
    data = from_arrays(view[:, :1], view[:, 1])
    both[:] = 0
    assert_array_equal(data.y, frame.y)
    assert_array_equal(data.points.x[:, 0], frame.x)
    assert data.points.x[:, 0].flags.c_contiguous and data.points.x.flags.writeable
    assert (data.response, data.names, data.index, data.nobs) == ("y", ("x",), None, N)


def test_arrays_import_no_formula_machinery():
    code = (
        "import sys, kernstat.data as d; d.from_arrays([1, 2, 4], [1, 2, 3]).encode(2);"
        "assert not {'patsy', 'statsmodels', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "dtype",
    ["uint16", "int64", "float32", "Int64", "Float64", "int64[pyarrow]", "float64[pyarrow]"],
)
def test_numeric_dtypes_act_as_float64(dtype):
    x = pd.Series([300, 100, 200, 500]).astype(dtype)
    data = build("y ~ x + I(x**9)", {"y": [1, 2, 3, 4], "x": x})
    assert_allclose(data.points.x, np.array([[300.0], [100], [200], [500]]) ** [1, 9])


@pytest.mark.parametrize(
    "x",
    [
        [1, None, 3, 4],
        [np.int8(1), None, np.uint8(3), 4],
        [Decimal(1), None, Decimal(3), 4.0],
        np.array([1.0, pd.NA, 3, 4], dtype=object),
        pd.array([1, None, 3, 4], dtype="Int64"),
        pd.array([1, None, 3, 4], dtype="UInt8"),
        pd.array([1, None, 3, 4], dtype="int32[pyarrow]"),
        np.ma.masked_equal([1, 99, 3, 4], 99),
        np.ma.masked_invalid([1, np.inf, 3, 4]),
    ],
)
def test_every_kind_of_missing_is_dropped(x):
    data = from_arrays([5, 6, 7, 8], x)
    assert_array_equal(data.points.x[:, 0], [1, 3, 4])
    assert_array_equal(data.y, [5, 7, 8])
    assert data.n_missing == 1
    with pytest.raises(ValueError, match="'x' is missing in row 1"):
        from_arrays([5, 6, 7, 8], x, missing="raise")


def test_frames_give_factors_and_linear_columns(frame):
    exog = frame[["g", "x"]].assign(up=frame.z > 0)
    data = from_arrays(frame.y, exog, linear=frame[["z"]].assign(k=frame.k.astype("category")))
    assert data.names == ("g", "x", "up")
    assert [factor.levels for factor in data.factors] == [("a", "b", "c"), (False, True)]
    assert data.linear_names == ("z", "k[T.1]", "k[T.2]", "k[T.3]")
    assert data.linear_terms == {"z": [0], "k": [1, 2, 3]}
    assert_array_equal(data.points.columns.column(2), frame.k == 2)


def test_levels_of_arrays_are_named_by_their_text(frame):
    data = from_arrays(frame.y, frame.x, linear=pd.cut(frame.k, [-1, 1, 3]))
    assert data.linear_names == ("k[T.(1, 3]]",)


def test_series_may_share_a_name(frame):
    data = restored(from_arrays(frame.y.rename("v"), frame.x.rename("v")))
    assert_array_equal(data.y, frame.y)
    assert_array_equal(data.points.x[:, 0], frame.x)


@pytest.mark.parametrize(
    ("endog", "exog", "options", "message"),
    [
        ([1, 2, 3], [1, 1, 1], {}, "'x' is constant.*3 row"),
        ([], [], {}, "2 rows are needed, but there are 0"),
        ([1, 2], [np.nan, np.nan], {}, "'x' is missing in all 2"),
        ([1, 2, 3], [1, 2], {}, "'x' has 2 rows but 'y' has 3"),
        ([1, 2, 3], [1, np.inf, 3], {}, "'x' is infinite in row 1"),
        ([1, 2, 3], [1j, 2, 3], {}, "complex"),
        (["a", "b", "a"], [1, 2, 3], {}, "'y' must be numeric"),
        (pd.Categorical([1, 2, 1]), [1, 2, 3], {}, "astype"),
        (np.eye(3)[:, :2], [1, 2, 3], {}, "one response"),
        ([1, 2, 3], [[1, 3], [2, 5], [4, 9]], {}, "'x2' is identical to or collinear with 'x1'"),
        ([1, 2, 3], [[1, 2, 3], [2, 5, 1]], {}, "transpose"),
        (pd.Series([1, 2, 3]), pd.Series([1, 2, 3], index=[2, 1, 0]), {}, "indexes"),
        ([1, 2, 3], [1, 2, 3], {"weights": [1, -1, 1]}, "negative in row 1"),
        ([1, 2, 3], [1, 2, 3], {"weights": [0, 0, 0]}, "3 have weight 0"),
        ([1, 2, 3], [1, 2, 3], {"exposure": [1, 0, 1]}, "not positive in row 1"),
        ([1, 2, 3], [1, 2, 3], {"missing": "rase"}, "Did you mean 'raise'"),
        ([1, 2, 3], [1, 2, 3], {"subset": [0, 7]}, "subset has 7"),
        ([1, 2, 3], [1, 2, 3], {"linear": ["a", "a", "a"]}, "only the level 'a'"),
        ([1, 2, 3], [1, 2, 3], {"linear": [2, 4, 6]}, "already contains"),
        ([1, 2, 3], [1, 2, 3], {"linear": [1, 1, 1]}, "'z' is constant"),
    ],
)
def test_bad_arrays_are_explained(endog, exog, options, message):
    with pytest.raises(ERRORS, match=message):
        from_arrays(endog, exog, **options)


# Rows


def test_rows_are_dropped_before_transforms_learn(frame):
    frame["w"] = np.where(frame.k == 1, 0.0, 2.0)
    frame.loc[100, "y"], frame.loc[110, "y"] = np.nan, np.inf
    data = build("y ~ center(x)", frame, weights="w", subset=frame.k < 3)
    kept = frame[frame.k.isin([0, 2])].dropna()
    assert (data.nobs, data.n_missing, data.n_zero_weight) == (19, 1, 10)
    assert data.index.equals(kept.index)
    assert_allclose(data.points.x[:, 0], kept.x - kept.x.mean())
    assert_array_equal(data.weights, kept.w)


def test_rows_that_the_formula_makes_missing_are_dropped(frame):
    with pytest.warns(KernstatWarning, match="makes NaN"):
        data = build("y ~ center(np.log(z)) + center(x)", frame, weights="x")
    kept = frame[frame.z > 0]
    expected = np.column_stack([np.log(kept.z), kept.x])
    for each in (data, restored(data)):
        assert_allclose(each.points.x, expected - expected.mean(axis=0))
        assert_array_equal(each.weights, kept.x)
        assert_array_equal(each.null_design("x")[:, 0], kept.x)
        assert each.n_missing == N - len(kept)


@pytest.mark.parametrize("subset", [[103, 101, 102], slice(101, 103), np.isin(range(N), [1, 2, 3])])
def test_subset_keeps_the_callers_order(frame, subset):
    assert build("y ~ x", frame, subset=subset).index.tolist() == [101, 102, 103]


def test_subset_of_a_multiindex(frame):
    data = build("y ~ x", frame.set_index(["g", "k"]), subset=[("a", 0)])
    assert_array_equal(data.y, frame.y[[101, 104, 107]])


def test_offset_adds_log_exposure(frame):
    data = build("y ~ z", frame, offset=frame.k, exposure="x")
    assert_allclose(data.offset, frame.k + np.log(frame.x))
    assert_allclose(data.encode({"z": [0, 1], "x": np.e}, offset=2).offset, [3, 3])
    assert data.encode({"z": 0}).offset is None


def test_later_edits_change_nothing(frame):
    original, shift = frame.copy(), [1.0]
    data = build("y ~ I(x + shift[0])", frame)
    frame.loc[:, ["y", "x", "k"]] = 0
    frame.index.name = "renamed"
    shift[0] = 5.0
    assert_array_equal(data.y, original.y)
    assert_array_equal(data.groups("k"), original.k)
    assert data.encode(1.0).at.x[0, 0] == 2
    assert data.index.name is None


def test_other_tables_equal_the_dataframe(frame):
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    frame = frame.reset_index(drop=True).assign(t=lambda f: f.t.dt.tz_localize("Asia/Tokyo"))
    expected = build("y ~ x + g + t", frame)
    for table in (dict(frame), frame.to_dict("list"), pl.from_pandas(frame), pa.table(frame)):
        data = build("y ~ x + g + t", table)
        assert_same_points(data.points, expected.points)
        assert_same_points(expected.encode(table).at, expected.points)
        assert_array_equal(data.groups("k"), frame.k)
        assert_array_equal(restored(data).groups("k"), frame.k)
        assert data.decode(data.points).t.tolist() == frame.t.tolist()


# Times

DAYS = pd.date_range("2020-01-01", periods=6, freq="3D")


@pytest.mark.parametrize(
    "t",
    [
        DAYS,
        DAYS.as_unit("s"),
        DAYS.as_unit("ns"),
        DAYS.to_numpy().astype("M8[D]"),
        DAYS.tz_localize("Europe/Paris"),
        DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3))),
        DAYS.date,
        list(DAYS),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.Series(DAYS).astype("timestamp[us][pyarrow]"),
    ],
)
def test_times_become_days(t):
    data = from_arrays(np.arange(6), t)
    for each in (data, restored(data)):
        (variable,) = each.numeric
        assert variable.is_time
        assert_array_equal(each.points.x[:, 0], 3 * np.arange(6))
        assert_same_points(each.encode(t).at, each.points)
        assert_array_equal(variable.encode(variable.decode([0.25, np.nan])), [0.25, np.nan])


def test_nanoseconds_survive():
    ticks = 1_700_000_000_123_456_789 + np.array([0, 1, 3, 7])
    for x in (ticks, pd.to_datetime(ticks)):
        data = from_arrays([1, 2, 3, 4], x)
        floats = data.points.x[:, 0]
        assert_allclose(np.diff(floats) / np.diff(floats)[0], [1, 2, 4], rtol=1e-6)
        assert_array_equal(data.numeric[0].decode(floats), x)


def test_the_index_can_be_the_predictor(frame):
    dated = frame.set_index("t").tz_localize("America/New_York")
    for name in ("t", "index"):
        data = build(f"y ~ {name}", dated)
        assert data.decode(data.points)[name].tolist() == dated.index.tolist()
        assert_same_points(data.encode(dated).at, data.points)
        assert data.encode(["2020-01-02", "2020-01-02T12:00"]).at.x[:, 0].tolist() == [1, 1.5]
    with pytest.raises(ValueError, match="ISO"):
        data.encode("01/02/2020")
    with pytest.raises(TypeError, match="give dates"):
        data.encode(3.0)


def test_bandwidths(frame):
    time, number = build("y ~ t + x", frame).numeric
    for width in ("36h", pd.Timedelta("36h"), np.timedelta64(36, "h"), pd.offsets.Hour(36), 1.5):
        assert time.width(width) == 1.5
    assert time.show_width(1.5) == pd.Timedelta("36h")
    assert number.show_width(number.width(2)) == 2.0
    for variable, width in [(time, "1M"), (time, "30"), (time, "-1D"), (number, "1D"), (number, 0)]:
        with pytest.raises(ERRORS, match="bandwidth"):
            variable.width(width)


# Formulas


def test_levels_follow_patsy(frame):
    frame["o"] = pd.Categorical(frame.g, ["c", "unused", "b", "a"], ordered=True)
    for term, levels in {
        "g": "abc",
        "o": "cba",
        "C(g, Treatment('c'))": "cab",
        "C(C(g, Treatment(1)))": "bac",
        "C(g, levels=['b', 'q', 'c', 'a'])": "bca",
    }.items():
        data = build(f"y ~ x + {term}", frame)
        (factor,) = data.factors
        assert (factor.name, factor.levels, factor.ordered) == (term, tuple(levels), term == "o")
        assert list(factor.decode(data.points.codes[:, 0])) == list(frame.g)


@pytest.mark.parametrize("name", ["wind speed", "2m_temp", "wind.speed", "class", "a-b", "$x$"])
def test_awkward_names_need_q(frame, name):
    frame = frame.rename(columns={"x": name, "z": "wind"})
    data = build(f'y ~ Q("{name}")', frame)
    assert data.find(name) is data.find(f"Q( '{name}' )") is data.numeric[0]
    with pytest.raises(ValueError) as error:
        build(f"y ~ {name}", frame)
    assert f'Q("{name}")' in str(error.value)


def test_columns_do_not_shadow_functions(frame):
    frame = frame.rename(columns={"x": "C", "z": "µ", "y": "température"})
    assert build("température ~ C * C(g) + µ", frame).names == ("C", "C(g)", "µ")


def test_levels_need_no_order(frame):
    kind = enum.Enum("Kind", "b a c")
    data = build("y ~ x + g", frame.assign(g=[kind[level] for level in frame.g]))
    assert data.factors[0].levels == (kind.a, kind.b, kind.c)
    assert_array_equal(data.points.codes[:3, 0], [1, 0, 2])


def test_find(frame):
    data = build("y ~ np.log(x + 1) + C(g)", frame)
    assert data.find("g") is data.find("C( g )") is data.factors[0]
    assert data.find("np.log(x+1)") is data.numeric[0]
    with pytest.raises(ValueError, match="Did you mean 'C"):
        data.find("C(h)")


def test_only_the_names_used_are_kept(frame):
    def make():
        unrelated, power, extra = np.ones(3), 3, frame.z.to_numpy()  # noqa: F841
        return build("y ~ I(x**power) + extra", frame), weakref.ref(unrelated)

    data, unrelated = make()
    gc.collect()
    assert unrelated() is None
    assert data.encode({"x": 2, "extra": 5}).at.x.tolist() == [[8, 5]]
    assert build("y ~ np.log(x)", frame, eval_env=-1).nobs == N
    assert build("y ~ f(x)", frame, eval_env={"f": double}).points.x[0, 0] == 2 * frame.x[100]


@pytest.mark.parametrize(
    "linear", ["z + C(g)", "z * g", "bs(z, df=4) + C(k, Sum)", "C(g, Treatment('b')):z + I(z > 0)"]
)
def test_linear_terms_are_patsys(frame, linear):
    data = build(f"y ~ lo(x) + {linear}", frame)
    expected = patsy.dmatrix(linear, frame.astype({"g": object}))
    assert list(data.linear_names) == expected.design_info.column_names[1:]
    assert list(data.linear_terms) == expected.design_info.term_names[1:]
    assert_allclose(data.points.linear, np.asarray(expected)[:, 1:])
    assert_same_points(data.encode(frame[3:5]).at, data.points[3:5])
    assert_same_points(data.encode(data.decode(data.points)).at, data.points)


def test_smooth_options_are_evaluated(frame):
    width = 0.4
    data = build("y ~ lo(x, z, C(g), span=width, parametric=[z], bandwidth=double) + k", frame)
    assert data.names == ("x", "z", "C(g)")
    expected = {"span": width, "parametric": ["z"], "bandwidth": double}
    assert data.smooth_options == [expected]


def test_what_a_smooth_cannot_follow_may_be_linear(frame):
    assert len(build("y ~ lo(t) + C(t.dt.day_of_week)", frame).linear_names) == 6
    assert build("y ~ lo(x) + x:g", frame).linear_names == ("x:g[T.b]", "x:g[T.c]")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | k", "no . or & operator"),
        ("y ~ x + x**2", r"write I\(x\*\*2\)"),
        ("y ~ I(k^2)", "not a power"),
        ("y ~ x:z", r"write x \+ z"),
        ("y ~ x - z", "minus"),
        ("y ~ x - 1", "intercept"),
        ("y ~ 1", "no predictor"),
        ("y ~ .", "name the predictors"),
        ("~ x", "no response"),
        ("y + z ~ x", "one response"),
        ("y ~ y", "both sides"),
        ("y ~ (x", "Cannot read"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ id", "Unknown column 'id'"),
        ("y ~ log(x)", "np.log"),
        ("y ~ np.log(k)", r"'np.log\(k\)' is infinite in row 100"),
        ("y ~ np.log(g)", "Cannot evaluate"),
        ("y ~ x.mean()", "one value for each"),
        ("y ~ bs(x, df=4)", "4 columns"),
        ("y ~ x + I(2 * x + 1)", "collinear"),
        ("y ~ x + g + C(g)", "same groups"),
        ("y ~ x + C(g, Sum)", "no meaning in a smooth"),
        ("y ~ x + C(g, levels=['a', 'b'])", "level 'c'"),
        ("g ~ x", "must be numeric"),
        ("t ~ x", "holds times"),
        ("y ~ lo(x):g", "term of its own"),
        ("y ~ lo(x + z)", "commas"),
        ("y ~ lo(x, 0.5)", "span=0.5"),
        ("y ~ lo(x, span=wide)", "'wide' is not defined"),
        ("y ~ lo(x) + x", "already contains"),
        ("y ~ lo(x) + I(x**2)", "already contains"),
        ("y ~ lo(x, g) + C(g)", "already contains"),
        ("y ~ lo(x) + z + I(-z)", "collinear"),
        ("y ~ lo(x) + C(g, Treatment('q'))", "level 'q'"),
    ],
)
def test_bad_formulas_are_explained(frame, formula, message):
    with pytest.raises(ERRORS, match=message):
        build(formula, frame)


def test_lo_belongs_to_semipar(frame):
    with pytest.raises(ValueError, match=r"ks\.semipar"):
        build("y ~ lo(x)", frame, syntax="joint")
    assert build("~ x + z", frame, response_optional=True).y is None


@pytest.mark.parametrize(
    ("csv", "message"),
    [
        ('y,x\n1,"1,5"\n2,"2,5"\n3,"3,5"', r"'1,5'.*decimal=.*C\(x\)"),
        ('y,x\n1,"1,500"\n2,900\n3,"3,500"', "thousands="),
        ("y,x\n1,1.5\n2,n.a.\n3,3.5", "because of the value 'n.a.'"),
        ("y,x\n1,$1\n2,$2\n3,$4", "Remove the symbols"),
        ("y,x\n1,2020-01-01\n2,2020-01-02\n3,2020-01-03", "dates as text"),
        ("y,x\n1,1 Jan 2020\n2,2 Jan 2020\n3,3 Jan 2020", "dates as text"),
        ("y,x\n1,1 kg\n2,2 kg\n3,3 kg\n4,5 kg", "4 different values in 4 rows"),
        ("y,x\n1,a\n2,a \n3,b", "differ only in spaces"),
        ("y,x\n1,\u00e9\n2,e\u0301\n3,b", "spaces or encoding"),
        ("y, x\n1,1\n2,2\n3,3", "str.strip"),
        ("y;x\n1;1\n2;2\n3;3", "sep="),
        ("y,x\n1,1\n?,2\n3,3", r"'y' holds numbers as text, because of the value '\?'"),
    ],
)
def test_misread_files_are_explained(csv, message):
    with pytest.raises(ERRORS, match=message):
        build("y ~ x", pd.read_csv(io.StringIO(csv)))


# New data


def test_new_data_keep_their_rows(frame):
    data = build("y ~ standardize(x) + g", frame)
    new = data.encode(pd.DataFrame({"x": [1.5, np.nan, 2], "g": ["c", "a", None]}, index=[7, 7, 8]))
    assert new.valid.tolist() == [True, False, False]
    assert new.index.tolist() == [7, 7, 8]
    assert_allclose(new.at.x, [[(1.5 - frame.x.mean()) / frame.x.std(ddof=0)]])
    assert new.at.codes.tolist() == [[2]]
    assert len(data.encode({"x": [np.nan], "g": "a"}).at) == 0
    assert len(data.encode({"x": [], "g": "a"}).valid) == 0


def test_forms_of_new_data(frame):
    one = build("y ~ np.log(x)", frame)
    for exog in (np.e, [np.e], [[np.e]], pd.Series([np.e]), {"x": np.e}, {"np.log(x)": [1]}):
        assert_allclose(one.encode(exog).at.x, [[1]])
    assert one.encode([1, -1]).valid.tolist() == [True, False]
    assert one.encode(frame.iloc[0]).at.x.tolist() == [[np.log(frame.x[100])]]
    assert one.encode([1]).index is None
    assert one.encode({"x": [1, 2]}).index.equals(pd.RangeIndex(2))
    two = from_arrays(frame.y, frame[["x", "z"]])
    for exog in ([1, 2], np.array([[1, 2]]), {"z": 2, "x": 1}, pd.Series({"z": 2, "x": 1})):
        assert two.encode(exog).at.x.tolist() == [[1, 2]]


def test_bad_new_data_are_explained(frame):
    x = np.ones(N)  # noqa: F841
    data = build("y ~ x + g", frame)
    for exog, message in [
        ({"g": "a"}, "lack 'x'"),
        ({"x": 1, "g": "q"}, "Unknown g level 'q'"),
        ({"x": "1.5", "g": "a"}, "numbers as text"),
        ({"x": np.inf, "g": "a"}, "infinite"),
        ([1, 2, 3], "2 columns x, g"),
    ]:
        with pytest.raises(ERRORS, match=message):
            data.encode(exog)


# Groups, null models and stored state


def test_groups(frame):
    frame.loc[100, ["y", "g"]] = None
    data = build("y ~ x", frame)
    expected = np.resize([0, 1, 2], N - 1)
    with pytest.raises(ValueError, match="keeps only the columns that it had used"):
        restored(data).groups("g")
    data.groups("g")
    for each in (data, restored(data), restored(restored(data))):
        for values in ("g", frame.g, frame.g[1:], list(frame.g)):
            assert_array_equal(each.groups(values), expected)
    for values, message in [
        ("gg", "Did you mean 'g'"),
        (frame.g[::-1], "indexes"),
        ([1, 2], "each of the 40 rows"),
        (frame.k.where(frame.k > 0), "missing in row 101"),
    ]:
        with pytest.raises(ValueError, match=message):
            data.groups(values)


def test_null_design(frame):
    data = build("y ~ x + t + C(g)", frame)
    days = 5.0 * np.arange(N)
    expected = np.column_stack([frame.g == "b", frame.g == "c", frame.x, days**2])
    assert_allclose(data.null_design("y ~ x + I(t**2) + C(g)"), expected)
    assert data.null_design("1").shape == (N, 0)
    assert_allclose(from_arrays(frame.y, days).null_design("I(x**2)"), expected[:, 3:])
    for formula, message in [("z ~ x", "response must be y"), ("z", "model's predictors")]:
        with pytest.raises(ValueError, match=message):
            data.null_design(formula)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 5 + 2 * N, 2, name="row"),
        pd.Index(list("ab") * (N // 2)),
        pd.Index([None, *range(N - 1)], dtype="Int64"),
        pd.date_range("2020", periods=N, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=N, freq="M"),
        pd.MultiIndex.from_product([["u", "v"], pd.date_range("2020", periods=N // 2)]),
    ],
)
def test_state_is_plain_and_complete(frame, index):
    start, knots = pd.Timestamp("2019-06-01"), np.array([-0.5, 0.5])  # noqa: F841
    frame = frame.assign(bins=pd.cut(frame.k % 3, 2)).set_axis(index)
    formula = "y ~ lo(center(double(x)), I(t - start), g) + bs(z, knots=knots) + bins"
    data = build(formula, frame)
    assert data.to_state()["functions"] == {"double": double}
    for each in (restored(data), copy.deepcopy(data)):
        assert_same_points(each.encode(frame[5:9]).at, data.points[5:9])
        pd.testing.assert_series_equal(pd.Series(each.y, each.index), pd.Series(data.y, data.index))
        pd.testing.assert_frame_equal(each.decode(each.points), data.decode(data.points))
