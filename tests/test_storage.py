import copy
import errno
import functools
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import kernstat as ks
from kernstat import storage
from tests.saved.cases import CASES, NEW, binomial, curve, make_data, tables, widths, window

ROOT = Path(__file__).parents[1]
SAVED = ROOT / "tests" / "saved"
FILES = sorted(path for path in SAVED.glob("format*/*") if path.suffix != ".json")
CALLS = []

pytestmark = pytest.mark.filterwarnings("ignore::kernstat.KernstatWarning")


@functools.cache
def fitted(name):
    return CASES[name](make_data(80, seed=2))


@functools.cache
def original(name):
    return tables(fitted(name))


def assert_same(found, name):
    """A new process may use another engine, so the last digits can differ."""
    for one, other in zip(found, original(name), strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-8, atol=1e-12)


@pytest.fixture
def data():
    return make_data(50, seed=3)


@pytest.fixture
def path(tmp_path):
    """A file that holds a fit."""
    fitted("locpoly").save(tmp_path / "fit")
    return tmp_path / "fit"


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda res: pickle.loads(pickle.dumps(res))])
def test_copies_are_the_same(name, clone):
    res = clone(fitted(name))
    assert type(res) is type(fitted(name))
    assert_same(tables(res), name)


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_fits_as_the_original_does(name, tmp_path):
    model = fitted(name).model
    model.save(tmp_path / "model")
    loaded = ks.load(tmp_path / "model", trusted=name == "function")
    assert repr(loaded) == repr(model)
    assert_allclose(curve(loaded.fit()), curve(model.fit()), rtol=1e-8)


def test_a_new_process_gives_the_same_results(tmp_path):
    for name in CASES:
        fitted(name).save(tmp_path / name)
    script = """
import pickle, sys
import kernstat as ks
from tests.saved.cases import CASES, tables
found = {name: tables(ks.load(f"{sys.argv[1]}/{name}", name == "function")) for name in CASES}
pickle.dump(found, sys.stdout.buffer)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT)
    for name, found in pickle.loads(printed).items():
        assert_same(found, name)


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_kept_files_open_and_can_be_saved_again(file, tmp_path):
    expected = json.loads(file.with_name("expected.json").read_text())[file.stem]
    trusted = file.stem == "function"
    found = [ks.load(file, trusted)]
    found[0].save(tmp_path / "again")
    found.append(ks.load(tmp_path / "again", trusted))
    # That pickle names private parts of NumPy 2, which only `load` can do without.
    if file.suffix == ".pickle" and file.stem != "cdf_link":
        found.append(pickle.loads(file.read_bytes()))
    if (file.parent.name, file.stem) == ("format2", "discontinuity"):
        # Its standard error has since had a fix, to the covariates' leverage under clusters.
        assert found[0].bse.iloc[0] == pytest.approx(expected["curve"][1], rel=0.05)
        expected["curve"][1] = found[0].bse.iloc[0]
    # Scoring converges only linearly there, so its last digits depend on the steps taken.
    digits = 1e-6 if file.stem == "negative_binomial" else 1e-8
    for res in found:
        assert_allclose(curve(res), expected["curve"], rtol=digits, atol=1e-11, equal_nan=False)
        assert_allclose(window(res), expected["window"], rtol=1e-8)
    assert b"scipy" not in (tmp_path / "again").read_bytes() + pickle.dumps(found[0])


def test_lags_and_means_of_format_2_keep_their_rows(path):
    """Format 2 evaluated terms after dropping rows with missing values, and its fits stay so."""
    data = make_data(60, seed=0).query("z >= 0.1")
    data = data.assign(growth=data.y.diff(), lag=data.z.shift(1), gap=data.w - data.w.mean())
    made = ks.semipar("growth ~ lo(x, span=0.8) + lag + gap", data).fit()
    old = ks.load(SAVED / "lagged2.kernstat")  # Of y.diff(), z.shift(1) and I(w - w.mean()).
    old.save(path)
    for res in (old, ks.load(path)):
        assert_array_equal(res.fittedvalues.index, data.index[1:])
        assert_allclose(res.fittedvalues, made.fittedvalues)
        assert_allclose(res.params, [-0.882620, -0.320682], atol=0.01)


def test_a_model_of_format_1_selects_as_it_did():
    res = ks.load(SAVED / "format1" / "locpoly.pickle")
    assert (res.model.degree, res.model.fit().span) == (1, pytest.approx(res.span))


def test_labels_of_format_1_are_clusters_but_not_times():
    res = ks.load(SAVED / "format1" / "cluster.pickle")
    assert res.model.fit("cluster", {"groups": "firm"}).span == pytest.approx(res.span)
    for model in (res.model, copy.deepcopy(res.model)):
        with pytest.raises(ValueError, match="order is unclear"):
            model.fit("HAC", {"time": "firm"})


def test_a_link_of_format_1_opens_after_scipy_moves_its_classes(monkeypatch):
    monkeypatch.delattr("scipy.stats._continuous_distns.t_gen")
    link = ks.load(SAVED / "format1_links" / "cdf_link.pickle").model.family.link
    assert link.inverse(1.0) == stats.t(4).cdf(1.0)


def test_a_file_is_json_and_arrays(path):
    with zipfile.ZipFile(path) as archive:
        tree = json.loads(archive.read("state.json"), parse_constant=pytest.fail)
    assert (tree["format"], tree["kind"]) == (3, "LocalResults")
    column = tree["state"]["model"]["$stored"]["state"]["data"]["columns"]["x"]
    with np.load(path) as arrays:
        assert_array_equal(arrays[column["$array"]], fitted("locpoly").model.exog[:, 0])


class Box(storage.Stored):
    def __init__(self, content):
        self.content = content

    def _to_state(self):
        return {"model": self.content}

    @classmethod
    def _from_state(cls, state):
        return cls(state["model"])


def test_a_new_model_needs_only_the_two_state_methods(path):
    plain = {"$tuple": (1, [2.0, -np.inf], ()), 0.5: {"é": None}, (1, 2): b"x", "": 10**30}
    array = np.asfortranarray(np.arange(6, dtype="i2").reshape(2, 3))
    box = Box({"plain": plain, "terms": [(Box(array), fitted("density"))]})
    box.save(path)
    for found in (ks.load(path), pickle.loads(pickle.dumps(box)), copy.deepcopy(box)):
        ((inner, density),) = found.content["terms"]
        assert repr(found.content["plain"]) == repr(plain)
        assert_array_equal(inner.content, array, strict=True)
        assert_array_equal(curve(density), curve(fitted("density")))


def spy(x):
    CALLS.append(x)
    return x


class Spy:
    def __init__(self):
        self.least = np.array([0.3])

    def __setstate__(self, state):
        vars(self).update(spy(state))

    def __call__(self, x):
        return self.least + x


class OwnLink(sm.families.links.CDFLink):
    pass


@pytest.fixture(params=["save", "pickle"])
def write(request, tmp_path):
    def write(stored):
        if request.param == "save":
            stored.save(tmp_path / "file")
        else:
            (tmp_path / "file").write_bytes(pickle.dumps(stored))
        CALLS.clear()
        return tmp_path / "file"

    return write


@pytest.mark.parametrize(
    "term",
    [
        *("np.log(z)", "I(z**2)", "I(z > 0.5)", 'C(g, Treatment("b"))', "C(g, Sum)", 'Q("a b")'),
        *(
            "center(z)",
            "standardize(z)",
            "bs(z, knots=knots)",
            "cr(z, df=3, constraints='center')",
            "I(k * z)",
        ),
        *("numpy.sqrt(z)", "log(z)", "np.where(g.isin(['a']), z, np.pi)", "abs(z - z.mean())"),
        *("C(t.dt.day_of_week)", "I((t - start).dt.days % 7)", "np.exp(open)"),
    ],
)
def test_an_ordinary_formula_needs_no_trust(data, write, term):
    names = {"k": 2, "knots": np.array([0.5]), "numpy": np, "log": np.log, "start": data.t.min()}
    data = data.assign(**{"a b": data.z, "open": data.z})
    res = ks.semipar(f"y ~ lo(x, span=np.sqrt(0.5)) + {term}", data, eval_env=names).fit()
    assert_array_equal(ks.load(write(res)).predict(data), res.predict(data))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("lo(spy(x))", {}),
        ("lo(x.map(spy))", {}),
        ("lo(here.spy(x))", {}),
        ("lo(x.map(listed[0]))", {}),
        ("lo(x, span=spy(0.5))", {}),
        ("lo(x)", {"bandwidth": widths}),
        ("lo(x)", {"bandwidth": Spy()}),
        ("lo(x)", {"bandwidth": functools.partial(np.add, 0.3)}),
        ("lo(x)", {"bandwidth": np.poly1d([0.1, 0.3])}),
        ("lo(I(x + eval('1')))", {}),
        ("lo(I(x + ｅval('1')))", {}),
        ("lo(I(x + Q('eval')('1')))", {}),
        ("lo(I(x + len([Q])))", {}),
        ("lo(x.astype(str).map(eval))", {}),
        ("lo(I(x + len([np.load])))", {}),
        ("lo(I(x + len([[np][0].load])))", {}),
        ("lo(I(x + len([pd.read_pickle])))", {}),
        ("lo(I(x + len([loader])))", {}),
        ("lo(x.__abs__())", {}),
        ("lo(x.apply('abs'))", {}),
        ("lo(I(x + len('{0.real}'.format(1))))", {}),
        ("lo(np.add(*[x, 1]))", {}),
    ],
)
def test_anything_else_asks_for_trust(data, write, formula, options):
    names = {"spy": spy, "here": sys.modules[__name__], "listed": [spy], "loader": np.load}
    res = ks.semipar(f"y ~ {formula} + z", data, eval_env=names, **options).fit()
    file = write(res)
    with pytest.raises(ValueError, match="trusted=True"):
        ks.load(file)
    assert not CALLS
    assert_array_equal(curve(ks.load(file, trusted=True)), curve(res))


def test_a_column_does_not_hide_a_function_that_is_called(data, write):
    res = ks.locpoly("y ~ I(eval + eval('1'))", data.assign(eval=data.x), span=0.5)
    with pytest.raises(ValueError, match=r"uses eval.*trusted=True"):
        ks.load(write(res))


def test_a_link_of_ones_own_asks_for_trust(data, path):
    family = binomial(OwnLink(stats.logistic(scale=2)))
    res = ks.local_glm("I(y > 0.5) ~ x", data, family=family, span=0.9).fit()
    res.save(path)
    assert b"scipy" not in path.read_bytes()
    with pytest.raises(ValueError, match="trusted=True"):
        ks.load(path)
    assert_array_equal(ks.load(path, trusted=True).predict(NEW), res.predict(NEW))


def test_a_file_of_format_1_asks_for_trust():
    with pytest.raises(ValueError, match=r"tests\.saved\.cases.*trusted=True"):
        ks.load(SAVED / "format1" / "function.pickle")


class Call:
    def __init__(self, function, *arguments):
        self.recipe = function, arguments

    def __reduce__(self):
        return self.recipe


@pytest.mark.parametrize(
    ("content", "message"),
    [(Call(spy, 1), "trusted=True"), (Call(np.ndarray, (1,), "O", bytearray(8)), "OBJECT")],
)
def test_a_pickle_makes_no_call_of_its_own(path, content, message):
    CALLS.clear()
    envelope = {"format": 1, "kind": "Box", "state": {"content": content}}
    path.write_bytes(pickle.dumps(Call(ks.restore, envelope)))
    with pytest.raises(ValueError, match=message):
        ks.load(path)
    assert not CALLS


def test_a_link_is_not_just_any_name_in_statsmodels():
    state = fitted("glm").model._to_state()
    state["family"]["link"] = ("_link_deprecation_warning", ["a", "b"])
    with pytest.raises(ValueError, match="statsmodels has no link"):
        ks.restore({"format": 3, "kind": "LocalGLM", "state": state})


def test_trust_is_not_given_by_any_true_value(path):
    with pytest.raises((TypeError, ValueError), match="trusted"):
        ks.load(path, trusted="no")


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_names_nothing_private(name):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(fitted(name)))).load()
    own = {"tests.saved.cases.squash", "tests.saved.cases.widths"}
    assert named - own - {"builtins.bytearray"} == {"kernstat.restore", "numpy.ndarray"}


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_load_opens_a_pickle(protocol, path):
    path.write_bytes(pickle.dumps(fitted("dates"), protocol))
    assert_array_equal(curve(ks.load(path)), curve(fitted("dates")))


def test_columns_that_the_model_does_not_use_are_not_stored(data):
    res = ks.locpoly("y ~ x", data.assign(patient="Jane Roe"), span=0.5).fit()
    assert b"Jane Roe" not in pickle.dumps(res)


def test_a_column_may_share_a_name_with_a_part_of_the_state(data, path):
    res = ks.locpoly("state ~ functions", {"state": data.y, "functions": data.x}).fit()
    res.save(path)
    assert_array_equal(ks.load(path).fittedvalues, res.fittedvalues)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch, error):
    def fail(file, array, allow_pickle):
        file.write(b"half of it")
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(storage.archive, "write_array", fail)
    with pytest.raises(type(error)):
        fitted("robust").save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_saving_follows_a_link_and_keeps_permissions(path):
    link = path.with_name("link")
    link.symlink_to(path)
    path.chmod(0o600)
    fitted("density").save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert isinstance(ks.load(path), ks.KernelDensityResults)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.*folder does not exist"):
        fitted("locpoly").save(tmp_path / "absent" / "fit")


@pytest.mark.parametrize("size", [1, 512])
def test_damage_anywhere_is_refused(path, size):
    Box(np.arange(1.0, 200)).save(path)
    whole = path.read_bytes()
    for start in range(0, len(whole) - size + 1, 1 + size // 8):
        block = bytes(size) if size > 1 else bytes([whole[start] ^ 1])
        path.write_bytes(whole[:start] + block + whole[start + size :])
        with pytest.raises(ValueError, match="damaged"):
            ks.load(path)


@pytest.mark.parametrize("file", ["format1/locpoly.pickle", "format2/locpoly.kernstat"])
def test_a_file_cut_anywhere_is_refused(path, file):
    path.write_bytes((SAVED / file).read_bytes())
    whole = path.read_bytes()
    for size in [*range(0, len(whole), 41), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            ks.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"income,food\n1,2\n", "not saved by kernstat"),
        (pickle.dumps([1]), "holds a list"),
        (b"PK\x03\x04 a workbook", "not saved by kernstat"),
    ],
)
def test_other_files_are_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        ks.load(path)


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage.stored, "FORMAT", storage.FORMAT + 1)
        fitted("locpoly").save(path)
    with pytest.raises(ValueError, match="Upgrade kernstat"):
        ks.load(path)


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="Spline, which is not defined here"):
        ks.restore({"format": 1, "kind": "Spline", "state": {}})


@pytest.mark.parametrize(
    ("formula", "options", "name"),
    [("y ~ half(x)", {}, "half"), ("y ~ x", {"bandwidth": lambda x: 0.3 + 0 * x}, "bandwidth")],
)
def test_a_local_function_can_be_copied_but_not_saved(data, path, formula, options, name):
    res = ks.locpoly(formula, data, eval_env={"half": lambda x: x / 2}, **options).fit()
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"function '{name}'.*top level"):
        res.save(path)
    assert path.read_bytes() == before
    for clone in (copy.copy, copy.deepcopy):
        assert_array_equal(curve(clone(res)), curve(res))


def test_a_function_of_the_script_is_not_saved(data, path, monkeypatch):
    namespace = {"__name__": "__main__"}
    exec("def wide(x, least): return least + x", namespace)
    monkeypatch.setattr(sys.modules["__main__"], "wide", namespace["wide"], raising=False)
    model = ks.locpoly("y ~ x", data, bandwidth=functools.partial(namespace["wide"], least=0.3))
    with pytest.raises(ValueError, match="only this script defines"):
        model.save(path)


def test_a_function_that_has_gone_is_explained(path, monkeypatch):
    fitted("function").save(path)
    monkeypatch.delattr("tests.saved.cases.squash")
    with pytest.raises(ValueError, match=r"cannot be imported here.*squash"):
        ks.load(path, trusted=True)


def test_a_large_fit_is_identical(path):
    x = np.random.default_rng(0).uniform(size=20_000)
    res = ks.LocalPolynomial(np.sin(9 * x) + np.cos(1e6 * x), x, span=0.2).fit()
    res.save(path)
    pd.testing.assert_frame_equal(ks.load(path).conf_band(), res.conf_band(), check_exact=True)


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize(
    ("build", "period"), [(ks.gam, "30"), (ks.gam, "pd.Timedelta(days=30)"), (ks.quantreg, "'30D'")]
)
def test_terms_keep_their_names(path, build, period, remove_data):
    formula = f"y ~ lo(t) + lo(t, period={period}) + size"
    res = build(formula, make_data(150, seed=3), span=0.8).fit()
    res.save(path, remove_data=remove_data)
    for found in (ks.load(path), pickle.loads(pickle.dumps(ks.load(path)))):
        assert found.summary().as_text() == res.summary().as_text()
        pd.testing.assert_frame_equal(found.terms, res.terms)
        name = res.terms.index[1]
        ours, theirs = (each.conf_band(term=name) for each in (found, res))
        pd.testing.assert_frame_equal(ours, theirs, atol=5e-3 * remove_data + 1e-8)


@pytest.mark.parametrize("name", CASES)
def test_a_summary_keeps_its_labels(name, path):
    fitted(name).save(path)
    found = ks.load(path, trusted=name == "function")
    assert found.summary().as_text() == fitted(name).summary().as_text()
