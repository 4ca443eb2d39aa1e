"""The disk cache of compiled code, and fits without Numba."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
from kernstat.smoothers import backend
from tests.kinds import at, sample

PACKAGE = Path(ks.__file__).parent
# It compiles in a moment, where an engine takes seconds.
PROBE = """
from kernstat.smoothers.kernels import PROBE
from kernstat.smoothers.jit.compiler import entry
probe = entry(lambda: PROBE)
"""


def python(script, folder, **environment):
    command, environment = [sys.executable, "-B", "-c", script], os.environ | environment
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


class Install:
    """A copy of the package, in which a compiled function returns a constant of another file."""

    def __init__(self, folder):
        self.package, self.cache = folder / "kernstat", folder / "cache"
        shutil.copytree(PACKAGE, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        # This spares each process the import of pandas and statsmodels.
        (self.package / "__init__.py").write_text("")
        self.upgrade(1)

    def upgrade(self, value):
        with open(self.package / "smoothers/kernels.py", "a") as file:
            file.write(f"PROBE = {value}\n")
        (self.package / "smoothers/probe.py").write_text(PROBE)

    def run(self, before="", after=""):
        """Return the constant that a new process sees, and whether it came from the cache."""
        lines = [before, "from kernstat.smoothers.probe import probe", after]
        script = "\n".join([*lines, "print(probe(), len(probe.stats.cache_hits))"])
        printed = python(script, self.package.parent, NUMBA_CACHE_DIR=str(self.cache))
        return tuple(map(int, printed.split()))

    def files(self):
        return list(self.cache.rglob("*.nb?"))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_an_upgrade_replaces_the_cached_code(install):
    assert [install.run(), install.run()] == [(1, False), (1, True)]
    count = len(install.files())
    install.upgrade(2)
    assert install.run() == (2, False)
    assert len(install.files()) == count


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code(install):
    upgrade = "print('PROBE = 2', file=open('kernstat/smoothers/kernels.py', 'a'), flush=True)"
    assert (
        install.run(f"import kernstat.smoothers.kernels, kernstat.smoothers.backend; {upgrade}")[0]
        == 1
    )
    assert install.run()[0] == 2


def test_the_key_covers_every_file_that_an_engine_imports(install, monkeypatch):
    sources = {path: path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    engines = [path for path, text in sources.items() if "kernstat.smoothers.jit" in text]
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in engines]
    script = f"import sys, {', '.join(names)}\n"
    script += "for k, m in sys.modules.items(): k.startswith('kernstat') and print(m.__file__)"
    imported = python(script, install.package.parent).decode().splitlines()
    assert str(install.package / "smoothers/kernels.py") in imported
    monkeypatch.setattr(backend, "__file__", str(install.package / "smoothers/backend.py"))
    digests = {backend.source_digest()}
    for path in imported:
        with open(path, "a") as file:
            file.write("\n")
        digests.add(backend.source_digest())
    assert len(digests) == len(imported) + 1


def test_a_damaged_cache_is_replaced(install):
    install.run()
    for damage in (lambda b: b[: len(b) // 2], lambda b: b[:400] + bytes(200) + b[600:]):
        for path in install.files():
            path.write_bytes(damage(path.read_bytes()))
        assert install.run() == (1, False)
    assert install.run() == (1, True)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_neither_fails_nor_revives_old_code(install):
    install.run()
    install.upgrade(2)
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert [install.run(full), install.run()] == [(2, False), (2, False)]


def test_a_cache_folder_that_cannot_be_used(install):
    # A file in the folder's place stops even a user whom permissions do not.
    block = "import shutil; shutil.rmtree('cache'); open('cache', 'w').close()"
    assert install.run(after=block) == (1, False)
    (install.package / "smoothers/__pycache__").touch()
    nowhere = "import os; os.environ['XDG_CACHE_HOME'] = os.environ['HOME'] = 'cache'"
    assert install.run(nowhere) == (1, False)


FIRST_FITS = """
import sys
import kernstat as ks
from kernstat.smoothers.backend import SWEEP
from tests.kinds import sample
ks.locpoly("y ~ x", sample(n=2000), kernel="gaussian", bandwidth="cv").fit()
print("numba" in sys.modules)
res = ks.locpoly("y ~ x", sample(n=40_000)).fit()
res.conf_band()
print(SWEEP.is_stored(), res._estimation.compiled)
"""


def test_a_first_fit_loads_stored_code_but_waits_for_no_compiler(tmp_path):
    root = Path(__file__).parents[2]
    assert python(FIRST_FITS, root, NUMBA_CACHE_DIR=str(tmp_path)).split() == [b"False"] * 3
    backend.SWEEP.load()
    ks.locpoly("y ~ x", sample(), span=0.3).fit().predict([0.5])
    assert python(FIRST_FITS, root).split() == [b"False", b"True", b"True"]


def test_many_small_fits_repay_the_compiler(monkeypatch):
    engine = backend.Engine("any", 5.0, 20_000, 300_000)
    monkeypatch.setattr(engine, "is_stored", lambda: False)
    assert not engine.suits(100_000, effort=20) and engine.suits(1_000_000)
    engine.charge(6 * backend.PAIRS_PER_SECOND)
    assert engine.suits(100)


def large_fits():
    """Return numbers from fits that each have their own reason to load an engine."""
    data, new = sample(n=30_000), at(np.linspace(0.1, 0.9, 5))
    line, some = ks.locpoly("y ~ x", data, span=0.002).fit(), data[:4000]
    return [
        line.fittedvalues,
        line.get_prediction(new).conf_int(),
        ks.locpoly("y ~ x", data.round(2)).fit().conf_band(new),
        ks.nadaraya_watson("y ~ x", sample(n=300_000), bandwidth=0.02).fit().predict(new),
        ks.locpoly("y ~ x + z", data, span=0.05).fit().predict(new),
        ks.locpoly("y ~ x + z", some, span=0.05, exact=True).fit().fittedvalues,
        ks.local_glm("I(y > 10) ~ x", some, family="binomial", span=0.3).fit().predict(new),
        ks.kde("~ y", data).fit().pdf(data[:5]),
    ]


def test_fits_are_the_same_with_numba_switched_off(tmp_path):
    # A fit that was made with an engine must do without it too.
    saved = ks.locpoly("y ~ x", sample(n=5000), span=0.01).fit()
    (tmp_path / "fit").write_bytes(pickle.dumps(saved))
    script = f"""
import pickle, sys
from {__name__} import large_fits
with open({str(tmp_path / "fit")!r}, "rb") as file:
    pickle.dump([*large_fits(), pickle.load(file).predict([0.5])], sys.stdout.buffer)
"""
    found = pickle.loads(python(script, Path(__file__).parents[2], NUMBA_DISABLE_JIT="1"))
    for plain, compiled in zip(found, [*large_fits(), saved.predict([0.5])], strict=True):
        assert_allclose(plain, compiled, rtol=1e-7)
