import copy
import errno
import functools
import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernstat as ks
from kernstat import storage
from tests.saved.cases import CASES, curve, make_data, tables, window

ROOT = Path(__file__).parents[1]
FORMAT1 = ROOT / "tests" / "saved" / "format1"
EXPECTED = json.loads((FORMAT1 / "expected.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::kernstat.KernstatWarning")


@functools.cache
def fitted(name):
    return CASES[name](make_data(80, seed=2))


@functools.cache
def original(name):
    return tables(fitted(name))


def assert_identical(found, name):
    for one, other in zip(found, original(name), strict=True):
        pd.testing.assert_frame_equal(one, other, check_exact=True)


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
def test_copies_are_identical(name, clone):
    res = clone(fitted(name))
    assert type(res) is type(fitted(name))
    assert_identical(tables(res), name)


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_fits_as_the_original_does(name, tmp_path):
    model = fitted(name).model
    model.save(tmp_path / "model")
    loaded = ks.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert_allclose(curve(loaded.fit()), curve(model.fit()), rtol=1e-8)


def test_a_new_process_gives_identical_results(tmp_path):
    for name in CASES:
        fitted(name).save(tmp_path / name)
    script = """
import pickle, sys
import kernstat as ks
from tests.saved.cases import CASES, tables
found = {name: tables(ks.load(f"{sys.argv[1]}/{name}")) for name in CASES}
pickle.dump(found, sys.stdout.buffer)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT)
    for name, found in pickle.loads(printed).items():
        assert_identical(found, name)


@pytest.mark.parametrize("name", EXPECTED)
def test_format_1_opens(name):
    res = ks.load(FORMAT1 / f"{name}.pickle")
    assert_allclose(curve(res), EXPECTED[name]["curve"], rtol=1e-8, equal_nan=False)
    assert_allclose(window(res), EXPECTED[name]["window"], rtol=1e-8)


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
    def fail(content, file, protocol):
        file.write(b"half of it")
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(storage.pickle, "dump", fail)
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


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for size in [*range(0, len(whole), 41), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            ks.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"income,food\n1,2\n", "not saved by kernstat"), (pickle.dumps([1]), "holds a list")],
)
def test_other_files_are_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        ks.load(path)


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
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
        ks.load(path)


def test_a_large_fit_is_identical(path):
    x = np.random.default_rng(0).uniform(size=20_000)
    res = ks.LocalPolynomial(np.sin(9 * x) + np.cos(1e6 * x), x, span=0.2).fit()
    res.save(path)
    pd.testing.assert_frame_equal(ks.load(path).conf_band(), res.conf_band(), check_exact=True)
