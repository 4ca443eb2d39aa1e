"""Time every public member of every model, and print a Markdown table for each size.

Each time is that of the first use on a new copy of the fit, so it includes sorting and whatever
else the member needs, but not the selection. Members that share their work are timed together.
A cell is the slower of the interfaces; a dash marks what a model refuses or does not have. Each
model, interface and size runs in a process of its own, whose peak memory is the last row.
"""

import argparse
import copy
import inspect
import io
import multiprocessing
import pickle
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm

import kernstat as ks

from . import data
from .timing import duration, load_engines, peak_gigabytes, print_header, print_row, seconds

INTERFACES = ("formula", "arrays")
PLOTS = ("plot", "plot_diagnostics", "plot_selection")
# Past this many rows, only the models with one predictor are run.
SURFACE_ROWS = 10**6
WARM_UP_ROWS = 10_500


@dataclass(frozen=True)
class Model:
    """A model class and its input; ``arrays(frame)`` replaces the usual endog and exog."""

    class_name: str
    formula: str = "y ~ x"
    predictors: tuple = ("x",)
    make_data: Callable = data.curve
    options: dict = field(default_factory=dict)
    arrays: Callable | None = None

    @property
    def surface(self):
        return len(self.predictors) > 1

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
    "gam": Model("AdditiveModel", "y ~ lo(x) + lo(z)", ("x", "z"), data.surface),
    "quantreg": Model("LocalQuantile"),
    "rd": Model("RegressionDiscontinuity", options={"cutoff": 0.5}),
    "kde": Model("KernelDensity", "~ x", arrays=lambda cls, frame: cls(frame["x"].to_numpy())),
}


def save_and_load(res):
    with tempfile.TemporaryDirectory() as folder:
        res.save(Path(folder, "fit"))
        ks.load(Path(folder, "fit"))
    pickle.loads(pickle.dumps(res))


def draw(name, res):
    figure = getattr(res, name)()
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def needs_arguments(method):
    parameters = inspect.signature(method).parameters.values()
    return any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)


def use(*names):
    """A call that reads or calls each of some members."""

    def call(res):
        for name in names:
            member = getattr(res, name)
            if callable(getattr(type(res), name)) and not needs_arguments(member):
                member()

    return call


def public_calls(res, new, term):
    """Calls by label, with the members that each covers. The rest are timed as "statistics"."""
    effects = ("params", "bse", "tvalues", "pvalues", "conf_int", "cov_params")
    ones = np.ones(int(res.nobs))
    # A sum of terms has its bands and tests by term.
    of = {"term": term} if str(term).startswith("lo(") else {}
    calls = {
        "`fittedvalues`, `resid`": use("fittedvalues", "resid"),
        "statistics": None,
        "`delta2`": use("delta2"),
        "`params` and its inference": use(*effects),
        "`estimate_scale`": methodcaller("estimate_scale", "difference"),
        "`predict`, 401 points": methodcaller("predict", new),
        "`pdf`, 401 points": methodcaller("pdf", new),
        "`get_prediction`, 401 points": lambda res: res.get_prediction(new).summary_frame(),
        "`get_prediction`, all rows": lambda res: res.get_prediction().summary_frame(),
        "`conf_band`": methodcaller("conf_band", **of),
        "`conf_band`, bootstrap": methodcaller("conf_band", method="bootstrap", seed=0, **of),
        "`test_form`": use("test_form"),
        "`test_term`": methodcaller("test_term", term),
        "`local_fit`": methodcaller("local_fit", new[:1]),
        "`smoother`, both ways": lambda res: res.smoother.T @ (res.smoother @ ones),
        "`smoother_matrix`": use("smoother_matrix"),
        "`asymptotics`": use("asymptotics"),
        "`extremum`": methodcaller("extremum", **of),
        "`get_margeff`": use("get_margeff"),
        "`get_influence`": lambda res: res.get_influence().summary_frame(),
        "`sensitivity`, `test_density`": use("sensitivity", "test_density"),
        "`summary`": lambda res: str(res.summary()),
        **{f"`{name}`": partial(draw, name) for name in PLOTS},
        "`save`, `load`, pickle": save_and_load,
    }
    if isinstance(res, ks.KernelDensityResults):
        calls["`conf_band`, bootstrap"] = None
    members = {name for name in dir(type(res)) if not name.startswith("_")}
    named = {name for label in calls for name in label.split("`")[1::2]} | set(effects)
    calls["statistics"] = use(*sorted(members - named - {"test_balance"}))
    return {
        label: call if members.issuperset(label.split("`")[1:2]) else None
        for label, call in calls.items()
    }


def measure(model, interface, n, design):
    """Yield a label and the seconds for the fit, and then for each call."""
    frame, fits = model.make_data(n, design), []
    yield "`fit`", seconds(lambda: fits.append(model.fit(frame, interface)))
    res = copy.copy(fits.pop())
    # Arrays get default names, and a density has no terms.
    term = [*res.model.exog_names, None][0]
    term = res.terms.index[0] if model.class_name == "AdditiveModel" else term
    for label, call in public_calls(res, model.exog(frame.head(401), interface), term).items():
        try:
            yield label, call and seconds(partial(call, copy.copy(res)))
        except ValueError:
            yield label, None


def work(name, interface, n, design):
    """Seconds by label, and the peak memory in GB."""
    warnings.simplefilter("ignore")
    load_engines()
    plt.switch_backend("agg")
    list(measure(MODELS[name], interface, min(n, WARM_UP_ROWS), design))
    times = dict(measure(MODELS[name], interface, n, design))
    return times, peak_gigabytes()


def column(name, interfaces, n, design):
    """The cells of one model, by label."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = [pool.apply(work, (name, interface, n, design)) for interface in interfaces]
    times, memory = zip(*runs, strict=True)
    cells = {
        label: "–" if value is None else duration(max(each[label] for each in times), 2)
        for label, value in times[0].items()
    }
    return cells | {"Peak memory": f"{max(memory):.1f} GB"}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.methods", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--design", choices=data.DESIGNS, default="uniform")
    parser.add_argument("--sizes", nargs="+", type=float, default=[100, 1e4, 1e6])
    args = parser.parse_args()
    for n in map(int, args.sizes):
        names = [name for name in args.models if n <= SURFACE_ROWS or not MODELS[name].surface]
        columns = [column(name, args.interfaces, n, args.design) for name in names]
        print_header(f"n = {n:,}", *names)
        for label in columns[0]:
            print_row(label, *(cells[label] for cells in columns))
        print(flush=True)


if __name__ == "__main__":
    main()
