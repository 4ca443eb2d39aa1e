import os

import numpy as np
import pandas as pd
import pytest

from tests.engines import engine


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers(config):
    """Start workers only for the whole suite, and give each one BLAS thread."""
    count = yield
    if config.getoption("file_or_dir"):
        return 0
    # Not OMP_NUM_THREADS, which would leave kernstat's own threads untested.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    return count


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[False, True], ids=["numpy", "compiled"])
def each_engine(request):
    with engine(request.param):
        yield


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(360), 12)
    data = pd.DataFrame({"firm": firm, "year": year, "x": rng.random(360), "z": rng.random(360)})
    shocks = rng.normal(size=30)[firm] + rng.normal(size=12)[year] * (1 + data["x"])
    data["y"] = np.sin(4 * data["x"]) + data["z"] + 0.4 * (shocks + rng.normal(size=360))
    return data.assign(n=rng.integers(0, 4, 360), w=rng.lognormal(size=360))
