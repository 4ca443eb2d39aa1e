"""Fits to Parquet files on a local Dask cluster, beside one plain read and sum of their columns.

python -m tests.benchmarks.partitioned FOLDER            # 200 million rows, two workers of 1 GB
python -m tests.benchmarks.partitioned FOLDER --kill     # the same answer when a worker dies
python -m tests.benchmarks.partitioned FOLDER --scaling  # bytes and client time by partitions
"""

import argparse
import os
import pickle
import signal
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import kernstat as ks
from kernstat.data.partitioned import frame as frames

SUM = "tip ~ lo(distance) + lo(hour, period=24) + C(zone)"
BY_DRIVER = {"cov_type": "cluster", "cov_kwds": {"groups": "driver"}}
JOBS = {
    "curve": (lambda d: ks.locpoly("tip ~ distance", d).fit(), ["tip", "distance"]),
    "sum": (lambda d: ks.gam(SUM, d).fit(), ["tip", "distance", "hour", "zone"]),
    "clustered": (
        lambda d: ks.locpoly("tip ~ distance", d).fit(**BY_DRIVER),
        ["tip", "distance", "driver"],
    ),
    "logit": (
        lambda d: ks.local_glm("card ~ distance", d, family="binomial").fit(),
        ["card", "distance"],
    ),
    "density": (lambda d: ks.kde("~ distance", d).fit(), ["distance"]),
    "jump": (lambda d: ks.rd("tip ~ distance", d, cutoff=2).fit(), ["tip", "distance"]),
    "clustered-jump": (
        lambda d: ks.rd("tip ~ distance", d, cutoff=2).fit(**BY_DRIVER),
        ["tip", "distance", "driver"],
    ),
}


def trips(count, seed):
    rng = np.random.default_rng(seed)
    distance, hour = rng.lognormal(0.7, 0.8, count), rng.uniform(0, 24, count)
    zone, curve = (260 * rng.random(count) ** 2).astype(int), np.log1p(distance)
    tip = curve + 0.3 * np.sin(hour * np.pi / 12) + np.cos(zone) / 5
    columns = {"distance": distance, "hour": hour, "zone": zone}
    columns["tip"] = tip + rng.normal(size=count) * np.sqrt(curve)
    columns["card"] = rng.random(count) < 1 / (1 + np.exp(1 - curve))
    return pd.DataFrame({**columns, "driver": rng.integers(50_000, size=count)})


def parquet(folder, rows, files):
    folder = Path(folder, f"{rows}-{files}")
    if not folder.exists():
        folder.mkdir(parents=True)
        for j in range(files):
            trips(rows // files, j).to_parquet(folder / f"{j:04}.parquet")
    return dd.read_parquet(folder)


class Watch:
    """Times each pass, and weighs what its first partition sends."""

    def __init__(self, weigh=False):
        self.seconds, self.bytes, self.weigh = [], [], weigh

    def __enter__(self):
        self.total, frames.total = frames.total, self
        return self

    def __call__(self, frame, measure):
        start = time.perf_counter()
        found = self.total(frame, measure)
        self.seconds.append(time.perf_counter() - start)
        if self.weigh:
            part = self.total(frame.partitions[0], measure)
            self.bytes.append(len(pickle.dumps(getattr(part, "value", None) or part.rows)))
        return found

    def __exit__(self, *error):
        frames.total = self.total


def finished(job, data):
    results = JOBS[job][0](data)
    if "jump" not in job:
        results.conf_band(**{"term": "lo(distance)"} if job == "sum" else {})
    return results.summary().as_text()


def speed(data, job):
    # The first read also fills the disk's cache.
    data[JOBS[job][1]].sum().compute()
    start = time.perf_counter()
    data[JOBS[job][1]].sum().compute()
    plain, start = time.perf_counter() - start, time.perf_counter()
    with Watch() as watch:
        finished(job, data)
    whole, passes = time.perf_counter() - start, len(watch.seconds)
    each = ", ".join(f"{seconds / plain:.1f}" for seconds in watch.seconds)
    print(f"| {job} | {plain:.1f} s | {whole:.1f} s | {each} | {whole / plain / passes:.1f} |")


def scaling(data, job):
    with Watch(weigh=True) as watch:
        finished(job, data)
    start = time.process_time()
    finished(job, data)
    sent = ", ".join(f"{count / 1e6:.1f}" for count in watch.bytes)
    print(f"| {job} | {data.npartitions} | {sent} MB | {time.process_time() - start:.1f} s |")


def kill(client, data, job):
    start, wanted = time.perf_counter(), finished(job, data)
    worker = next(iter(client.run(os.getpid).values()))
    threading.Timer((time.perf_counter() - start) / 2, os.kill, (worker, signal.SIGKILL)).start()
    same = finished(job, data) == wanted
    print(f"{job}: worker replaced {worker not in client.run(os.getpid).values()}, same {same}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where the Parquet files are written, once")
    parser.add_argument("--rows", type=float, default=2e8)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--kill", action="store_true")
    parser.add_argument("--scaling", action="store_true")
    given = parser.parse_args()
    rows, quiet = int(given.rows), {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(**workers, **loopback) as cluster, Client(cluster) as client:
        for job in given.jobs:
            finished(job, dd.from_pandas(trips(50_000, 0), npartitions=8))
            if given.scaling:
                for files in (10, 100, 1000):
                    data = parquet(given.folder, rows, files)
                    # Dask would join small files, whose number is the point here.
                    scaling(
                        dd.from_map(
                            pd.read_parquet,
                            sorted(Path(given.folder).glob(f"{rows}-{files}/*")),
                            meta=data._meta,
                        ),
                        job,
                    )
            elif given.kill:
                kill(client, parquet(given.folder, rows, max(rows // 1_000_000, 8)), job)
            else:
                speed(parquet(given.folder, rows, max(rows // 1_000_000, 8)), job)


if __name__ == "__main__":
    main()
