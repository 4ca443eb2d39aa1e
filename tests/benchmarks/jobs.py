"""What is timed: each job as a user would write it, its peers, and the speed-up to reach."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import statsmodels.api as sm

import kernstat as ks

from . import data, linear
from .peers import PythonPeer, RPeer
from .timing import best_of, best_time, in_new_process, peak_gigabytes, seconds

TEXTBOOK = {"cov_type": "nonrobust", "bias_correction": False}
SMALL_FITS, SMALL_ROWS = 1000, 200
SMOOTHS = ("x", "x2", "x3", "x4")


@dataclass(frozen=True)
class Job:
    """``ours(frame, variant)`` does the job; ``varies`` names the variant's fields that apply.

    ``first_target`` is for the job as a new process's first.
    """

    title: str
    n: int
    ours: Callable
    peers: tuple
    target: float
    varies: tuple = ()
    make_data: Callable = data.curve
    gigabytes: float | None = None
    first_target: float | None = None

    def time(self, frame, variant):
        return best_time(lambda: self.ours(frame, variant))

    def time_first(self, frame, variant, stored):
        call = partial(self.ours, frame, variant)
        return in_new_process(call, stored)

    def memory(self, variant):
        """The peak of a new process that makes the data and does the job, in GB."""
        # A spawned process would inherit this one's peak.
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            return pool.apply(self._memory, (variant,))

    def _memory(self, variant):
        self.ours(self.make_data(self.n, variant.design), variant)
        return peak_gigabytes()


@dataclass(frozen=True)
class ColdStart:
    """A new process with an empty compile cache; it serves as a job's either side."""

    name: str
    module: str
    function: str

    def time(self, frame, variant):
        code = (
            f"import pandas, {self.module} as api\n"
            f"frame = pandas.DataFrame({frame.to_dict('list')})\n"
            f"print(api.{self.function}('y ~ x', frame).fit().summary())"
        )
        return best_of(lambda: self._run(code))

    def _run(self, code):
        with tempfile.TemporaryDirectory() as cache:
            options = {
                "env": os.environ | {"NUMBA_CACHE_DIR": cache},
                "cwd": Path(__file__).parents[2],
                "stdout": subprocess.DEVNULL,
            }
            command = [sys.executable, "-c", code]
            return seconds(lambda: subprocess.run(command, check=True, **options))


class ColdStartJob(Job):
    def time(self, frame, variant):
        return self.ours.time(frame, variant)

    def time_first(self, frame, variant, stored):
        return self.time(frame, variant)


def default_job(frame, variant, build=ks.locpoly, formula="y ~ x"):
    res = build(formula, frame).fit()
    return str(res.summary()), res.conf_band()


def everyday_job(title, n, ours, terms, family="gaussian", make_data=data.curve):
    """A default fit of few rows, beside mgcv's fit, summary and intervals with no options."""
    peers = tuple(
        RPeer(
            f"mgcv {name}",
            "mgcv",
            f"list(summary(m <- {name}(y ~ {terms}, {family}, d, {how})), "
            "predict(m, d[1:200, ], se.fit = TRUE))",
        )
        for name, how in (("gam", "method = 'REML'"), ("bam", "discrete = TRUE"))
    )
    return Job(f"{title}: {DEFAULT_TITLE}", n, ours, peers, 2, DESIGN, make_data, first_target=1)


def textbook_errors(frame, variant):
    res = ks.locpoly("y ~ x", frame, **variant.window).fit(**TEXTBOOK)
    prediction = res.get_prediction(data.grid(frame))
    return res.scale, prediction.predicted_mean, prediction.se_mean


def fitted_values(frame, variant, steps):
    return ks.locpoly("y ~ x", frame, robust_iter=steps, **variant.window).fit().fittedvalues


def gaussian_curve(frame, variant):
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    res = ks.LocalPolynomial(y, x, kernel="gaussian", bandwidth=0.03).fit()
    return res.predict(np.linspace(x.min(), x.max(), 401))


def exact_deltas(frame, variant):
    res = ks.loess("y ~ x", frame, span=variant.span).fit(**TEXTBOOK)
    return res.fittedvalues, res.df_resid, res.delta2


def small_samples(x, y):
    return zip(x.reshape(SMALL_FITS, -1), y.reshape(SMALL_FITS, -1), strict=True)


def small_fits(frame, variant):
    samples = small_samples(frame["x"].to_numpy(), frame["y"].to_numpy())
    return [ks.LocalPolynomial(y, x, span=variant.span).fit().fittedvalues for x, y in samples]


def select_bandwidth(frame, variant, criterion, formula="y ~ x"):
    return ks.locpoly(formula, frame, kernel="gaussian", bandwidth=criterion).fit().bandwidth


def surface_fit(frame, variant, exact):
    return ks.loess("y ~ x + z", frame, span=variant.span, exact=exact).fit().fittedvalues


def binomial_errors(frame, variant):
    model = ks.local_glm("y ~ x", frame, family=sm.families.Binomial(), **variant.window)
    prediction = model.fit(**TEXTBOOK).get_prediction(data.grid(frame))
    return prediction.predicted_mean, prediction.se_mean


def density_on_grid(frame, variant):
    x = frame["x"].to_numpy()
    return ks.KernelDensity(x).fit().pdf(np.linspace(x.min(), x.max(), 1024))


def summary_and_terms(res, frame, names):
    terms = [res.get_prediction(data.grid(frame, name), term=f"lo({name})") for name in names]
    return str(res.summary()), [term.conf_int() for term in terms]


def additive_fit(frame, variant, family):
    formula = "y ~ z + " + " + ".join(f"lo({name})" for name in SMOOTHS)
    return summary_and_terms(ks.gam(formula, frame, family=family).fit(), frame, SMOOTHS)


def absorbed_fit(frame, variant):
    res = ks.gam("y ~ lo(x) | unit", frame).fit(cov_type="cluster", cov_kwds={"groups": "unit"})
    return summary_and_terms(res, frame, ["x"])


def whole_frame(frame):
    return (frame,)


def run_mgcv_rust(mgcv_rust, frame, variant, **options):
    model = mgcv_rust.Gam(k_default=20, predictor_basis_map={"z": "parametric"}, **options)
    model.fit(frame[[*SMOOTHS, "z"]], frame["y"])
    return str(model.summary()), [model.partial_effect(name, grid_n=401) for name in SMOOTHS]


def quantile_fit(frame, variant):
    return ks.quantreg("y ~ x", frame).fit(0.9).conf_band()


def run_rust_quantile(mgcv_rust, frame, variant):
    return mgcv_rust.fit_quantile(frame[["x"]].to_numpy(), frame["y"].to_numpy(), 0.9, [20])


def run_pyfixest(pyfixest, frame, variant):
    return pyfixest.feols("y ~ bs(x, df=10) | unit", frame, vcov={"CRV1": "unit"}).tidy()


def run_kdepy(kdepy, x, y, variant):
    return kdepy.FFTKDE(bw="ISJ").fit(x).evaluate(1024)


def run_kde_univariate(api, x, y, variant):
    return api.KDEUnivariate(x).fit(gridsize=1024)


def run_nprobust(nprobust, x, y, variant):
    # lprobust 0.5.0 raises IndexError under its default selector, so select first.
    return nprobust.lprobust(
        y, x, h=float(nprobust.lpbwselect(y, x, bwselect="imse-dpi").bws[0, 1])
    )


def run_fastlowess(fastlowess, x, y, variant, steps):
    options = {"iterations": steps, "weight_function": variant.kernel}
    return fastlowess.Lowess(variant.span, **options).fit(x, y).y


def run_small_lowess(api, x, y, variant):
    return [api.lowess(y, x, frac=variant.span, it=0) for x, y in small_samples(x, y)]


def lowess_peers(steps):
    return (
        RPeer("R lowess", "stats", f"lowess(x, y, f = {{span}}, iter = {steps})"),
        PythonPeer("fastlowess", "fastlowess", partial(run_fastlowess, steps=steps)),
    )


def locfit_peer(family):
    fit = f"locfit(y ~ lp(x, nn = {{span}}, deg = 1), d, kern = '{{kernel}}', family = '{family}')"
    return RPeer("locfit", "locfit", f"predict({fit}, grid, se.fit = TRUE)")


def loess_peer(name, formula, options):
    return RPeer(name, "stats", f"loess({formula}, d, span = {{span}}, {options})")


def np_peer(method, terms="x"):
    options = "regtype = 'll', ukertype = 'liracine', okertype = 'liracine', nmulti = 1"
    return RPeer("np", "np", f"npregbw(y ~ {terms}, data = d, bwmethod = '{method}', {options})")


def additive_job(family, n):
    terms = " + ".join(f"s({name}, k = 20)" for name in SMOOTHS)
    bam = (
        f"list(summary(m <- bam(y ~ z + {terms}, {family}, d, discrete = TRUE)), predict(m, "
        "data.frame(lapply(d, function(v) seq(min(v), max(v), length.out = 401))), "
        "type = 'terms', se.fit = TRUE))"
    )
    rust = [
        PythonPeer(
            name,
            "mgcv_rust",
            partial(run_mgcv_rust, family=family, discrete=discrete),
            whole_frame,
            20,
        )
        for name, discrete in (("mgcv-rust", False), ("mgcv-rust, discrete", True))
    ]
    return Job(
        f"four smooths, {family}: fit, summary and term intervals",
        n,
        partial(additive_fit, family=family),
        (RPeer("mgcv bam", "mgcv", bam), *rust),
        2,
        make_data=partial(data.additive, family=family),
    )


def rd_fit(frame, variant):
    return ks.rd("y ~ x", frame).fit().conf_int()


def run_rdrobust(module, x, y, variant):
    return module.rdrobust(y, x)


def rd_job(n):
    """The Rust port is a peer from 100,000 rows."""
    modules = ["rdrobust", *["rdrobust_rust"] * (n >= 10**5)]
    peers = tuple(PythonPeer(name.replace("_", "-"), name, run_rdrobust) for name in modules)
    return Job("discontinuity: selection and interval", n, rd_fit, peers, 2, DESIGN, data.cutoff)


BAM = RPeer(
    "mgcv bam",
    "mgcv",
    "predict(bam(y ~ s(x, k = 30), data = d, discrete = TRUE), grid, se.fit = TRUE)",
)
KERNSMOOTH = RPeer("KernSmooth", "KernSmooth", "locpoly(x, y, degree = 1, bandwidth = 0.03)")
NPROBUST = PythonPeer("nprobust", "nprobust", run_nprobust)
SMALL_LOWESS = PythonPeer("statsmodels lowess", "statsmodels.nonparametric.api", run_small_lowess)

DESIGN = ("design",)
EVERYTHING = ("design", "span", "kernel")
DEFAULT_TITLE = "select, summary and band"
ERRORS_TITLE = "fit, σ² and standard errors at 401 points"

JOBS = {
    "default": Job(DEFAULT_TITLE, 10**6, default_job, (BAM,), 2, DESIGN),
    "default-small": Job(DEFAULT_TITLE, 10**4, default_job, (NPROBUST,), 200),
    **{f"everyday-{n}": everyday_job("a curve", n, default_job, "s(x)") for n in (200, 3000)},
    "everyday-logit": everyday_job(
        "a logit",
        1000,
        partial(default_job, build=partial(ks.local_glm, family="binomial")),
        "s(x)",
        "binomial",
        data.binary,
    ),
    "everyday-surface": everyday_job(
        "a surface",
        1000,
        partial(default_job, formula="y ~ x + z"),
        "te(x, z)",
        make_data=data.surface,
    ),
    "everyday-gam": everyday_job(
        "four smooths",
        1000,
        partial(additive_fit, family="gaussian"),
        " + ".join(["z", *(f"s({name})" for name in SMOOTHS)]),
        make_data=data.additive,
    ),
    "errors": Job(ERRORS_TITLE, 10**6, textbook_errors, (locfit_peer("qgauss"),), 10, EVERYTHING),
    "errors-small": Job(
        ERRORS_TITLE, 10**4, textbook_errors, (locfit_peer("qgauss"),), 2, EVERYTHING
    ),
    "fitted": Job(
        "fitted values", 10**6, partial(fitted_values, steps=0), lowess_peers(0), 2, EVERYTHING
    ),
    "robust": Job(
        "fitted values, 3 robust steps",
        10**6,
        partial(fitted_values, steps=3),
        lowess_peers(3),
        2,
        EVERYTHING,
    ),
    "curve": Job("Gaussian curve at 401 points", 10**6, gaussian_curve, (KERNSMOOTH,), 2, DESIGN),
    "deltas": Job(
        "fit with exact δ1 and δ2",
        2000,
        exact_deltas,
        (loess_peer("R loess", "y ~ x", "surface = 'direct', statistics = 'exact'"),),
        30,
    ),
    "many": Job(
        f"{SMALL_FITS:,} fits of {SMALL_ROWS} rows",
        SMALL_FITS * SMALL_ROWS,
        small_fits,
        (SMALL_LOWESS,),
        2,
    ),
    "cold": ColdStartJob(
        "new process: import, fit and summary",
        200,
        ColdStart("kernstat", "kernstat", "locpoly"),
        (ColdStart("statsmodels ols", "statsmodels.formula.api", "ols"),),
        1,
    ),
    "cv": Job(
        "bandwidth by cv",
        2000,
        partial(select_bandwidth, criterion="cv"),
        (np_peer("cv.ls"),),
        50,
        first_target=20,
    ),
    "aicc": Job(
        "bandwidth by aicc",
        2000,
        partial(select_bandwidth, criterion="aicc"),
        (np_peer("cv.aic"),),
        50,
        first_target=20,
    ),
    "mixed": Job(
        "three bandwidths and two λ by cv",
        500,
        partial(select_bandwidth, criterion="cv", formula="y ~ x + z + v + g + o"),
        (np_peer("cv.ls", "x + z + v + factor(g) + ordered(o)"),),
        10,
        make_data=data.mixed,
    ),
    "surface-exact": Job(
        "two predictors, exact fitted values",
        10**4,
        partial(surface_fit, exact=True),
        (loess_peer("R loess, direct", "y ~ x + z", "surface = 'direct', statistics = 'none'"),),
        10,
        make_data=data.surface,
    ),
    "surface": Job(
        "two predictors, fitted values",
        10**5,
        partial(surface_fit, exact=False),
        (loess_peer("R loess, interpolated", "y ~ x + z", "statistics = 'none'"),),
        2,
        make_data=data.surface,
    ),
    "binomial": Job(
        "binomial fit and standard errors at 401 points",
        10**5,
        binomial_errors,
        (locfit_peer("binomial"),),
        2,
        DESIGN,
        data.binary,
    ),
    "density": Job(
        "density: selection and 1,024 values",
        10**6,
        density_on_grid,
        (
            PythonPeer("KDEpy", "KDEpy", run_kdepy),
            PythonPeer("KDEUnivariate", "statsmodels.nonparametric.api", run_kde_univariate),
        ),
        2,
        DESIGN,
    ),
    **{
        f"gam-{family}-1e{power}": additive_job(family, 10**power)
        for family in ("gaussian", "binomial")
        for power in (4, 5, 6)
    },
    **{f"rd-1e{power}": rd_job(10**power) for power in (3, 4, 5, 6)},
    **{
        f"quantile-1e{power}": Job(
            "a quantile: select, fit and band, beside the peer's fit alone",
            10**power,
            quantile_fit,
            (PythonPeer("mgcv-rust", "mgcv_rust", run_rust_quantile, whole_frame, 20),),
            2,
        )
        for power in (4, 5, 6)
    },
    **linear.jobs(Job),
    "gam-absorbed": Job(
        "one smooth and 100,000 absorbed units, clustered",
        10**6,
        absorbed_fit,
        (PythonPeer("pyfixest", "pyfixest", run_pyfixest, whole_frame, 60),),
        1,
        make_data=data.panel,
        gigabytes=1.5,
    ),
}
