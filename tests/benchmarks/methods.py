"""Time every public method of every model, and print a Markdown table per model.

Each time is that of the first use on a new fit, so it includes whatever the method needs and the
fit has not yet computed. Each model, interface and size runs in a process of its own under a time
limit. Memory is that process's peak while the method runs, data and libraries included.
"""

import argparse
import io
import multiprocessing
import pickle
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import attrgetter, methodcaller
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import psutil
import statsmodels.api as sm

import kernstat as ks

from . import data
from .timing import duration, print_header, print_row, seconds

INTERFACES = ("formula", "arrays")
# Past this many rows, only the models with one predictor are run.
SEVERAL_PREDICTORS_LIMIT = 10**6
WARM_UP_ROWS = 20_000


@dataclass(frozen=True)
class Model:
    """A model class and its input; ``arrays(frame)`` replaces the usual endog and exog."""

    class_name: str
    formula: str = "y ~ x"
    predictors: tuple = ("x",)
    make_data: Callable = data.curve
    options: dict = field(default_factory=dict)
    arrays: Callable | None = None

    def exog(self, frame, interface):
        columns = frame[list(self.predictors)]
        if interface == "formula" or "g" in columns:  # only a DataFrame can hold a factor
            return columns
        return columns.to_numpy().squeeze()

    def fit(self, frame, interface):
        cls = getattr(ks, self.class_name)
        if interface == "formula":
            return cls.from_formula(self.formula, frame, **self.options).fit()
        if self.arrays:
            return self.arrays(cls, frame).fit()
        return cls(frame["y"].to_numpy(), self.exog(frame, interface), **self.options).fit()


MODELS = {
    "locpoly": Model("LocalPolynomial"),
    "nadaraya_watson": Model("NadarayaWatson"),
    "loess": Model("Loess"),
    "robust": Model("LocalPolynomial", options={"robust_iter": 3}),
    "adaptive": Model("LocalPolynomial", options={"bandwidth": "adaptive"}),
    "surface": Model("Loess", "y ~ x + z", ("x", "z"), data.surface),
    "factor": Model("LocalPolynomial", "y ~ x + g", ("x", "g"), data.mixed),
    "semipar": Model(
        "Semiparametric",
        "y ~ lo(x) + z",
        ("x", "z"),
        data.surface,
        arrays=lambda cls, frame: cls(*(frame[name].to_numpy() for name in "yxz")),
    ),
    "local_glm": Model(
        "LocalGLM", make_data=data.binary, options={"family": sm.families.Binomial()}
    ),
    "kde": Model("KernelDensity", "~ x", arrays=lambda cls, frame: cls(frame["x"].to_numpy())),
}


def save_and_load(res):
    with tempfile.TemporaryDirectory() as folder:
        res.save(Path(folder, "fit"))
        ks.load(Path(folder, "fit"))


def draw(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def calls_with_arguments(new, term):
    """Calls by label, which starts with the member's name. Other members are used bare."""
    return {
        "predict(new)": lambda res: res.predict(new),
        "pdf(new)": lambda res: res.pdf(new),
        "get_prediction()": lambda res: res.get_prediction().summary_frame(),
        "get_prediction(new)": lambda res: res.get_prediction(new).summary_frame(),
        "conf_band()": methodcaller("conf_band"),
        "conf_band(bootstrap)": methodcaller("conf_band", method="bootstrap", seed=0),
        "estimate_scale(difference)": methodcaller("estimate_scale", "difference"),
        "local_fit(x0)": lambda res: res.local_fit(new[:1]).params,
        "smoother(y)": lambda res: res.smoother @ np.ones(int(res.nobs)),
        "smoother(y, transposed)": lambda res: res.smoother.T @ np.ones(int(res.nobs)),
        "test_form(linear)": methodcaller("test_form", "linear"),
        "test_term(name)": methodcaller("test_term", term),
        "summary()": lambda res: str(res.summary()),
        "save(and load)": save_and_load,
    }


def bare_call(res, name):
    if name.startswith("plot"):
        return lambda res: draw(getattr(res, name)())
    return methodcaller(name) if callable(getattr(type(res), name)) else attrgetter(name)


def public_calls(res, new, term):
    """A call for each public member of the results' class, so that a new one is never missed."""
    members = {name for name in dir(type(res)) if not name.startswith("_")}
    calls = calls_with_arguments(new, term)
    calls = {label: call for label, call in calls.items() if label.split("(")[0] in members}
    bare = members - {label.split("(")[0] for label in calls}
    calls |= {name: bare_call(res, name) for name in bare}
    calls["pickle"] = lambda res: pickle.loads(pickle.dumps(res))
    # The bootstrap goes last, as the likeliest to use up the time.
    return dict(sorted(calls.items(), key=lambda item: ("bootstrap" in item[0], item[0])))


@contextmanager
def memory_samples():
    """A list that collects the resident memory, in bytes, every few milliseconds."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        done.set()


def measure(call, *arguments):
    """A table cell: time and peak memory, or the error."""
    try:
        with memory_samples() as samples:
            elapsed = seconds(lambda: call(*arguments))
    except Exception as error:  # a refusal, such as smoother_matrix at a large n, is a result
        return type(error).__name__
    return f"{duration(elapsed)}, {max(samples) / 1e6:.0f} MB"


def measure_model(model, interface, n):
    """Yield a label and a cell for the fit, and then for each call."""
    frame = model.make_data(n)
    new = model.exog(frame.head(401), interface)
    yield "fit", measure(model.fit, frame, interface)
    res = model.fit(frame, interface)
    term = model.predictors[0]
    with suppress(IndexError):  # arrays get default names; a density has no terms
        term = res.model.exog_names[0]
    for label, call in public_calls(res, new, term).items():
        yield label, measure(call, model.fit(frame, interface))


def work(name, interface, n, pipe):
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    list(measure_model(MODELS[name], interface, min(n, WARM_UP_ROWS)))
    for label_and_cell in measure_model(MODELS[name], interface, n):
        pipe.send(label_and_cell)


def measure_in_time(name, interface, n, limit):
    """Cells by label, for the calls that finish within ``limit`` seconds in all."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=work, args=(name, interface, n, sender))
    worker.start()
    sender.close()
    cells, deadline = {}, time.monotonic() + limit
    try:
        while receiver.poll(max(deadline - time.monotonic(), 0)):
            cells.update([receiver.recv()])
        cells["(end)"] = f"stopped at {limit:g} s"
        worker.kill()
    except EOFError:
        worker.join()
        cells["(end)"] = "crashed" if worker.exitcode else "finished"
    return cells


def print_model(name, sizes, interfaces, limit):
    if len(MODELS[name].predictors) > 1:
        sizes = [n for n in sizes if n <= SEVERAL_PREDICTORS_LIMIT]
    columns = {
        f"{interface}, n = {n:,}": measure_in_time(name, interface, n, limit)
        for n in sizes
        for interface in interfaces
    }
    labels = dict.fromkeys(label for cells in columns.values() for label in cells)
    print_header(name, *columns)
    for label in sorted(labels, key=lambda label: label == "(end)"):
        print_row(label, *(cells.get(label, "") for cells in columns.values()))
    print()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.methods", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--sizes", nargs="+", type=float, default=[100, 1e4, 1e6], help="or 1e7")
    parser.add_argument("--limit", type=float, default=120, help="seconds per model and size")
    args = parser.parse_args()
    for name in args.models:
        print_model(name, [int(n) for n in args.sizes], args.interfaces, args.limit)


if __name__ == "__main__":
    main()
