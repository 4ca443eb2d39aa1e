import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import kernstat as ks
from kernstat.common.lazy import cached_property
from kernstat.common.parallel import serial_blas, thread_map
from kernstat.smoothers.backend import SWEEP, Engine

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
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
    return [job(number) for number in range(4)]


@pytest.fixture
def set_threads():
    yield ks.set_num_threads
    ks.set_num_threads(None)


@pytest.fixture(scope="module")
def groups():
    return [sample(60, seed) for seed in range(12)]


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


def test_sums_in_several_threads_leave_the_warning_filters_alone():
    def fit(seed):
        seen = list(warnings.filters)
        ks.gam("y ~ lo(x) + lo(z)", sample(300, seed)).fit()
        return seen

    fit(0)
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert all(seen == before for seen in pool.map(fit, range(12)))
    assert warnings.filters == before


@posix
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


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_follows_cpu_affinity(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = os.sched_getaffinity(0)
    assert ks.get_num_threads() == len(cores)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert ks.get_num_threads() == 1
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def paused(work, seconds=60):
    """Run `work(pause)` in another thread, which stays in `pause()` while the block runs."""
    reached, resume = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(work, lambda: (reached.set(), resume.wait(seconds)))
        try:
            assert reached.wait(30)
            yield
        finally:
            resume.set()
        outcome.result()


def holding(context):
    def work(pause):
        with context:
            pause()

    return work


def in_thread(check):
    pool = ThreadPoolExecutor(1)
    outcome = pool.submit(check)
    pool.shutdown(wait=False)
    return outcome.result(20)


def in_fork(check):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not check()))
    child.start()
    child.join(20)
    child.kill()
    return child.exitcode == 0


@pytest.mark.parametrize("elsewhere", [in_thread, pytest.param(in_fork, marks=posix)])
def test_a_fit_does_not_wait_for_that_of_another_thread(elsewhere):
    def fitted(pause=lambda: None):
        hooks = []

        def width(x):
            while hooks:
                hooks.pop()()
            return 0.3 + 0 * x

        res = ks.locpoly("y ~ x", sample(50), bandwidth=width).fit()
        hooks.append(pause)
        return len(res.fittedvalues)

    with paused(fitted):
        assert elsewhere(fitted)


def test_threads_that_race_for_an_attribute_get_the_same_object():
    class Lazy:
        @cached_property
        def value(self):
            both.wait(20)
            return object()

    both, lazy = threading.Barrier(2), Lazy()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: lazy.value, range(2))
    assert first is second is lazy.value


@posix
def test_a_fork_while_another_thread_loads_an_engine(tmp_path, monkeypatch):
    (tmp_path / "slow_engine.py").write_text("import sys\nsys.pause()\nready = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    engine = Engine("slow_engine", 0)

    def load(pause):
        monkeypatch.setattr(sys, "pause", pause, raising=False)
        engine.load()

    with paused(load, 0.5):
        assert in_fork(lambda: in_thread(engine.load).ready)


@posix
def test_a_fork_while_another_thread_compiles():
    import numba
    from numba.core.compiler_lock import global_compiler_lock

    SWEEP.load()
    with paused(holding(global_compiler_lock), 0.5):
        # The child's first new thread may get the id of the lock's holder, and so pass for it.
        assert in_fork(lambda: numba.njit(lambda: True)() and in_thread(numba.njit(lambda: True)))


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("needs a BLAS with threads")
        yield


def test_blas_is_let_go_after_an_error_and_after_calls_that_overlap(two_blas_threads):
    with pytest.raises(KeyboardInterrupt), serial_blas(), serial_blas():
        assert blas_threads() == {1}
        raise KeyboardInterrupt
    assert blas_threads() == {2}
    for first in (serial_blas, lambda: threadpool_limits(1, "blas")):
        second = serial_blas()
        with first():
            second.__enter__()
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def test_an_unfinished_loop_over_windows_does_not_hold_blas(two_blas_threads):
    smoother = ks.locpoly("y ~ x + z", sample(600), span=0.3).fit()._fit.base
    rows = smoother.rows(smoother.points)
    next(rows)
    assert blas_threads() == {2}


@posix
def test_a_fork_does_not_inherit_the_limit_on_blas(two_blas_threads):
    def is_free():
        with serial_blas():
            inside = blas_threads()
        return (inside, blas_threads()) == ({1}, {2})

    with paused(holding(serial_blas())):
        assert in_fork(is_free)
    with serial_blas():
        assert in_fork(is_free)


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
            n_workers=1, threads_per_worker=2, scheduler_kwargs=quiet, **loopback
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
