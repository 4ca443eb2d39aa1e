"""A file that has been tampered with runs none of its code, whatever is done with it later."""

import copy
import functools
import inspect
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product

import dask.dataframe as dd
import matplotlib.pyplot as plt
import pytest

import kernstat as ks
from kernstat.data import Dataset
from kernstat.storage import archive
from tests.saved.cases import NEW, make_data, squash

pytestmark = pytest.mark.filterwarnings("ignore")

DATA = make_data(120, seed=2).reset_index(drop=True)
MODULE = "kernstat_marker"
NAMED = {"$tuple": ["module", MODULE]}
# It unpacks to the tuple above, which a second unpacking would import.
HIDDEN = {"$tuple": ["tuple", ["module", MODULE]]}
IN_MEMORY = {
    "locpoly": lambda x, d: ks.locpoly(f"y ~ {x}", d, span=0.7).fit(),
    "semipar": lambda x, d: ks.semipar(f"y ~ lo({x}, span=0.7) + center(z)", d).fit(),
    "glm": lambda x, d: ks.local_glm(f"count ~ {x}", d, family="poisson", span=0.7).fit(),
    "gam": lambda x, d: ks.gam(f"y ~ lo({x}) + lo(z) + g", d, span=0.7).fit(),
    "quantile": lambda x, d: ks.quantreg(f"y ~ {x}", d).fit(0.5),
    "quantiles": lambda x, d: ks.quantreg(f"y ~ {x}", d).fit([0.3, 0.7]),
    "density": lambda x, d: ks.kde(f"~ {x}", d).fit(),
    "rd": lambda x, d: ks.rd(f"y ~ {x} + C(z > 0.5)", d, cutoff=0.3, bandwidth=0.3).fit(),
}
KINDS = [
    *((name, "rows") for name in IN_MEMORY),
    *((name, "model") for name in IN_MEMORY if name != "quantiles"),
    *((name, "no rows") for name in ("locpoly", "semipar", "glm", "gam", "quantile")),
    *((name, "dask") for name in ("locpoly", "density", "rd")),
]
every_kind = pytest.mark.parametrize("kind", KINDS, ids="-".join)
FILES = {}


@functools.cache
def fitted(name, dask, x):
    return IN_MEMORY[name](x, dd.from_pandas(DATA, npartitions=2) if dask else DATA)


def save(kind, path, x="abs(x)"):
    if (kind, x) not in FILES:
        name, how = kind
        res = fitted(name, how == "dask", x)
        (res.model if how == "model" else res).save(path, remove_data=how in ("no rows", "dask"))
        FILES[kind, x] = path.read_bytes()
    path.write_bytes(FILES[kind, x])
    with path.open("rb") as file:
        return archive.read(file)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A file's path, beside a module that prints when it is imported."""
    (tmp_path / f"{MODULE}.py").write_text("print('marker ran')")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "fit"
    sys.modules.pop(MODULE, None)


def use_every_member(res):
    repr(res)
    for name in dir(res):
        with suppress(Exception):
            if not name.startswith("_") and name != "save":
                member = getattr(res, name)
                if inspect.ismethod(member):
                    member(*[NEW] * ("exog" in inspect.signature(member).parameters))
    plt.close("all")


def copies(res):
    return [copy.copy(res), copy.deepcopy(res), pickle.loads(pickle.dumps(res))]


def places(node):
    """Yield each container in a tree, with each of its keys; of a list, only the first few."""
    keys = node if isinstance(node, dict) else range(min(len(node), 4))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@every_kind
def test_a_changed_formula_is_refused_unless_trusted(kind, path, capsys):
    tree, arrays = save(kind, path)
    text = json.dumps(tree).replace("abs(x)", "abs(x * len([print('marker ran')]))")
    archive.write(path, json.loads(text), arrays)
    with pytest.raises(ValueError, match=r"uses print.*trusted=True"):
        ks.load(path)
    assert "marker ran" not in capsys.readouterr().out
    ks.load(path, trusted=True)


@every_kind
def test_no_part_of_a_file_imports_a_module_even_in_a_copy(kind, path):
    tree, arrays = save(kind, path)
    for (node, key), marker in product(places(tree), [NAMED, HIDDEN]):
        if isinstance(node, dict):
            before, node[key] = node[key], marker
            with suppress(Exception):
                repr(copy.copy(ks.storage.stored._build(tree, arrays)))
            node[key] = before
            assert MODULE not in sys.modules, key


@every_kind
def test_no_member_decodes_a_file_after_it_is_opened(kind, path, monkeypatch):
    save(kind, path)
    res, late = ks.load(path), []
    monkeypatch.setattr("kernstat.data.inputs.check_safe", lambda *given: late.append(given))
    monkeypatch.setattr("kernstat.data.values.plain._READERS", Watched(late))
    use_every_member(res)
    assert not late


class Watched(dict):
    def __init__(self, asked):
        self.asked = asked

    def __missing__(self, tag):
        self.asked.append(tag)


def test_a_module_among_the_statistics_is_refused(path):
    tree, arrays = save(("locpoly", "no rows"), path)
    tree["state"]["kept"]["nobs"] = {"value": NAMED}
    archive.write(path, tree, arrays)
    with pytest.raises(ValueError, match=f"{MODULE}.*trusted=True"):
        ks.load(path)
    assert MODULE not in sys.modules


def test_a_file_cannot_choose_the_state_of_its_copies(path, capsys):
    tree, arrays = save(("rd", "dask"), path)
    other = json.dumps(tree["state"]).replace("z > 0.5", "z > len([print('marker ran')])")
    _, keys, values = tree["state"]["kept"]["$tuple"]
    keys.append("_state")
    values.append(json.loads(other))
    archive.write(path, tree, arrays)
    for each in copies(ks.load(path)):
        use_every_member(each)
    assert "marker ran" not in capsys.readouterr().out


def test_trust_is_off_by_default_in_every_thread():
    state = fitted("locpoly", False, "squash(x)").model.data.to_state()
    state["formula"] = "y ~ abs(x * len([print]))"
    with ThreadPoolExecutor(1) as pool:
        for call in (
            functools.partial(Dataset.from_state, state),
            pool.submit(Dataset.from_state, state).result,
        ):
            with pytest.raises(ValueError, match="trusted=True"):
                call()


@every_kind
def test_a_function_of_ones_own_works_with_trust_and_in_copies(kind, path):
    save(kind, path, f"{squash.__name__}(x)")
    with pytest.raises(ValueError, match="trusted=True"):
        ks.load(path)
    res = ks.load(path, trusted=True)
    for each in copies(res):
        assert repr(each) == repr(res)
    if hasattr(res, "plot"):
        assert each.plot().axes[0].get_xlabel() == "squash(x)"
        plt.close("all")
    each.save(path)
    with pytest.raises(ValueError, match="trusted=True"):
        ks.load(path)
