import gc
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from kernstat.smoothers.backend import SCAN, SWEEP
from tests.engines import FIRST_FITS, engine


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


def pytest_collection_finish(session):
    # Otherwise an engine could take over between two computations that a test wants equal.
    SWEEP.load()
    SCAN.load()
    # No test starts until every worker is past this hook, so each loop is compiled only once.
    if worker := getattr(session.config, "workerinput", None):
        number = int(worker["workerid"].removeprefix("gw"))
        for fit in FIRST_FITS[number :: worker["workercount"]]:
            fit()
    # Spare the garbage collector its passes over the imported modules and the list of tests.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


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
