import numpy as np
import pandas as pd
import pytest

from tests.engines import engine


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
