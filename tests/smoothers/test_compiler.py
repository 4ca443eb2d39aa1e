"""The disk cache of compiled code, and fits without Numba."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kernstat as ks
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
        (self.package / "__init__.py").write_text("__version__ = '1'")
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


def test_damage_or_an_upgrade_replaces_the_cached_code(install):
    assert install.run() == (1, False)
    for pattern in ("*.nbc", "*.nbi"):
        for path in install.cache.rglob(pattern):
            path.write_bytes(path.read_bytes()[:100])
        assert install.run() == (1, False)
    assert install.run() == (1, True)
    count = len(install.files())
    install.upgrade(2)
    assert install.run() == (2, False)
    assert len(install.files()) == count


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code(install):
    upgrade = """import kernstat.smoothers.kernels
print("PROBE = 2", file=open("kernstat/smoothers/kernels.py", "a"), flush=True)
print("__version__ = '2'", file=open("kernstat/__init__.py", "w"), flush=True)"""
    assert [install.run(upgrade)[0], install.run()[0]] == [1, 2]


def test_the_key_covers_what_compiled_code_imports():
    from kernstat.smoothers.backend import SOURCES

    covered = {path for each in SOURCES for path in PACKAGE.glob(each)}
    assert all(any(PACKAGE.glob(each)) for each in SOURCES)
    # These give types, or serve only the Python around the loops.
    harmless = ("kernstat.common.", "kernstat.smoothers.line.windows")
    for path in PACKAGE.rglob("*.py"):
        imports = re.findall(r"^from (kernstat\.\S+) import", path.read_text("utf-8"), re.M)
        if any(name.startswith("kernstat.smoothers.jit") for name in imports):
            needed = [name for name in imports if not name.startswith(harmless)]
            files = {
                PACKAGE.parent.joinpath(*name.split(".")).with_suffix(".py") for name in needed
            }
            assert {path, *filter(Path.exists, files)} <= covered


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
from tests.kinds import sample
ks.locpoly("y ~ x", sample(n=2000), kernel="gaussian", bandwidth="cv").fit()
ks.locpoly("y ~ x", sample(n=40_000)).fit().conf_band()
ks.locpoly("y ~ x + z", sample(n=300)).fit().conf_band()
print("numba" in sys.modules)
from kernstat.smoothers.backend import SCAN, SWEEP
print(SCAN.suits(20_000**2), SWEEP.suits(500), any(SWEEP.suits(500) for _ in range(10_000)))
"""


def test_only_a_large_job_or_many_small_ones_wait_for_the_compiler(tmp_path):
    printed = python(FIRST_FITS, Path(__file__).parents[2], NUMBA_CACHE_DIR=str(tmp_path))
    assert printed.split() == [b"False", b"True", b"False", b"True"]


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
