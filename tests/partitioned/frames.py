"""Data with more rows than a sample holds, and the ways to cut them into partitions."""

from functools import cache

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.callbacks import Callback

N = 30_000


@cache
def _rows():
    rng = np.random.default_rng(7)
    data = pd.DataFrame(
        {
            "x": rng.uniform(size=N),
            "z": rng.normal(size=N),
            "skewed": rng.lognormal(size=N),
            "years": rng.integers(19, size=N),
            "hour": rng.integers(24, size=N),
            "g": rng.choice(list("abc"), N, p=[0.6, 0.3, 0.1]),
            "w": rng.uniform(0.2, 3, N),
            "times": rng.integers(1, 4, N),
            "school": rng.integers(200, size=N),
            "pupil": rng.integers(10 * N, size=N),
        }
    )
    curve, noise = np.sin(6 * data.x), rng.normal(size=N)
    shared = 0.2 * rng.normal(size=200)[data.school] * data.x
    return data.assign(
        y=curve + 0.3 * data.z + 0.5 * (data.g == "b") + shared + noise * (0.5 + data.x),
        wage=np.sqrt(data.years) + np.log1p(data.skewed) + noise,
        event=(rng.uniform(size=N) < 1 / (1 + np.exp(1 - curve))).astype(int),
        count=rng.poisson(np.exp(curve) * data.w),
        cost=rng.gamma(3, np.exp(curve) / 3),
        day=pd.Timestamp("2020") + pd.to_timedelta(900 * data.x, "D"),
    )


def rows():
    return _rows().copy()


def split(data, count=3):
    return dd.from_pandas(data, npartitions=count, sort=False)


def from_parts(parts):
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=parts[0][:0])


def clusters(groups):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}}


class Passes(Callback):
    """Counts the graphs that are run."""

    count = 0

    def _start(self, graph):
        self.count += 1
