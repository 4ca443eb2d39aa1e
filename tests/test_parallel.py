import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernstat as ks
from kernstat.parallel import thread_map

GRID = np.linspace(0.1, 0.9, 9)
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def sample(nobs, seed=0):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=(2, nobs))
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(6 * x) + z + 0.3 * rng.normal(size=nobs)})


def job(number):
    """Return numbers from one of four fits, of which the first two run threads of their own."""
    if number % 4 == 0:
        return ks.locpoly("y ~ x", sample(100_000), span=0.2).fit().hat_diag.to_numpy()
    if number % 4 == 1:
        return ks.locpoly("y ~ x + z", sample(1500), span=0.3).fit().params.to_numpy()
    if number % 4 == 2:
        return ks.locpoly("y ~ standardize(x)", sample(200)).fit().conf_band().to_numpy()
    return ks.kde("~ y", sample(5000)).fit().pdf().to_numpy()


@pytest.fixture(scope="module")
def alone():
    # The first large fit loads the compiled sweep, which every later fit then uses.
    return [job(number) for number in range(4)]


@pytest.fixture
def set_threads():
    yield ks.set_num_threads
    ks.set_num_threads(None)


@pytest.fixture(scope="module")
def groups():
    return [sample(60, seed) for seed in range(100)]


def test_fits_in_several_threads(alone):
    with ThreadPoolExecutor(4) as pool:
        for number, found in enumerate(pool.map(job, range(8))):
            assert_allclose(found, alone[number % 4], rtol=1e-12)


def test_threads_can_share_results():
    model = ks.locpoly("y ~ x", sample(5000))
    shared = model.fit()
    with ThreadPoolExecutor(4) as pool:
        for band in pool.map(lambda _: shared.conf_band(), range(4)):
            pd.testing.assert_frame_equal(band, model.fit().conf_band(), check_exact=True)


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fits_after_a_fork(alone):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for found, wanted in zip(pool.map_async(job, range(4)).get(120), alone, strict=True):
            assert_array_equal(found, wanted)


@pytest.mark.parametrize("count", [1, 3])
def test_results_do_not_depend_on_the_number_of_threads(alone, set_threads, count):
    set_threads(count)
    for number, wanted in enumerate(alone):
        assert_array_equal(job(number), wanted)


@pytest.mark.parametrize("count", [1, 3])
def test_the_number_of_threads_is_limited(set_threads, count):
    def work(_):
        time.sleep(0.005)
        return threading.get_ident()

    set_threads(count)
    assert ks.get_num_threads() == count
    assert len(set(thread_map(work, range(30)))) <= count


@pytest.mark.parametrize("count", [1, 2])
def test_a_fit_starts_threads_only_if_allowed(set_threads, monkeypatch, count):
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(self), start(self)))
    set_threads(count)
    job(0), job(1)
    assert bool(started) == (count > 1)


def test_the_default_follows_omp_num_threads(set_threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert ks.get_num_threads() == 5
    with pytest.raises(ValueError, match="positive integer"):
        set_threads(0)


def assert_as_in_this_process(fits, groups, **options):
    for res, group in zip(fits, groups, strict=True):
        here = ks.locpoly("y ~ x", group, **options).fit()
        assert_allclose(res.predict(GRID), here.predict(GRID), rtol=1e-8)


def test_groups_through_joblib(groups):
    # A lambda can travel to a worker, so a fit that holds one must be able to come back.
    options = {"bandwidth": lambda x: 0.3 + 0.1 * x}
    tasks = (joblib.delayed(ks.locpoly("y ~ x", group, **options).fit)() for group in groups)
    assert_as_in_this_process(joblib.Parallel(n_jobs=2)(tasks), groups, **options)


@pytest.mark.filterwarnings("ignore::kernstat.SelectionWarning")
def test_groups_on_dask(groups):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    # The scheduler serves a health page even without a dashboard; keep that on loopback too.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, scheduler_kwargs=quiet, **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        fits = client.gather(client.map(lambda group: ks.locpoly("y ~ x", group).fit(), groups))
    assert_as_in_this_process(fits, groups)


@posix
def test_ctrl_c_stops_a_long_fit():
    script = """
import signal
import numpy as np
import kernstat as ks
signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).uniform(size=(200_000, 3))
model = ks.LocalPolynomial(x[:, 0], x[:, 1:], span=0.5, exact=True)
print("started", flush=True)
model.fit().fittedvalues
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.readline() == "started\n"
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            # It takes a fraction of a second, where the whole fit would take minutes.
            assert "KeyboardInterrupt" in process.communicate(timeout=15)[1]
        finally:
            process.kill()
