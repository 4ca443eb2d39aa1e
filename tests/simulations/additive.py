"""Additive models beside mgcv's REML fits, and the coverage and size of their inference.

real: five-fold cross-validated deviance over mgcv's, on data that R's packages ship.
truth: squared error of the linear predictor over mgcv's, on known functions.
coverage: how often a term's 95% band covers, and how often 5% tests reject a true null.

The first two need Rscript with mgcv and AER, and cache its answers in the temporary folder.
"""

import argparse
import hashlib
import itertools
import re
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joblib import Parallel, delayed
from scipy.special import expit, ndtr
from scipy.stats import gmean

import kernstat as ks

CACHE = Path(tempfile.gettempdir(), "kernstat-additive")
FAMILIES = {
    name.lower(): getattr(sm.families, name)() for name in ("Gaussian", "Binomial", "Poisson")
}
FOLDS = 5

# By data set: the family, the response as an R expression, and the terms.
TUNING = {
    "MASS::Boston": (
        "gaussian",
        "log(medv)",
        "lo(lstat) + lo(rm) + lo(crim) + lo(dis) + lo(nox) + ptratio + chas",
    ),
    "AER::CPS1988": (
        "gaussian",
        "log(wage)",
        "lo(experience) + lo(education) + ethnicity + smsa + region + parttime",
    ),
    "MASS::Pima.te": ("binomial", "type == 'Yes'", "lo(glu) + lo(bmi) + lo(age) + lo(ped) + npreg"),
    "AER::HMDA": (
        "binomial",
        "deny == 'yes'",
        "lo(pirat) + lo(lvrat) + lo(hirat) + phist + insurance + afam",
    ),
    "datasets::quakes": ("poisson", "stations", "lo(mag) + lo(depth) + lo(long) + lat"),
    "AER::NMES1988": (
        "poisson",
        "visits",
        "lo(age) + lo(school) + lo(income) + chronic + health + insurance",
    ),
}
HELD_OUT = {
    "datasets::airquality": (
        "gaussian",
        "Ozone^(1/3)",
        "lo(Solar_R) + lo(Wind) + lo(Temp) + Month",
    ),
    "carData::SLID": ("gaussian", "log(wages)", "lo(age) + lo(education) + sex + language"),
    "AER::SwissLabor": (
        "binomial",
        "participation == 'yes'",
        "lo(income) + lo(age) + lo(education) + youngkids + foreign",
    ),
    "survival::flchain": ("binomial", "death", "lo(age) + lo(kappa) + lo(creatinine) + sex + mgus"),
    "AER::PhDPublications": (
        "poisson",
        "articles",
        "lo(mentor) + lo(prestige) + gender + married + kids",
    ),
    "AER::DoctorVisits": (
        "poisson",
        "visits",
        "lo(age) + lo(income) + lo(reduced) + lo(health) + illness + gender",
    ),
}


def peak(x):
    return 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10


# The terms in x1 to x4, which are uniform on (0, 1).
TRUTHS = {
    "Gu-Wahba": (lambda x: 2 * np.sin(np.pi * x), lambda x: np.exp(2 * x), peak, np.zeros_like),
    "gentle": (
        lambda x: x,
        lambda x: 3 * (x - 0.4) ** 2,
        lambda x: np.log(x + 0.2) / 2,
        lambda x: expit(10 * x - 5),
    ),
    "sharp": (
        lambda x: np.sin(4 * np.pi * x),
        lambda x: 2 * np.exp(-80 * (x - 0.6) ** 2),
        lambda x: 4 * np.abs(x - 0.35),
        lambda x: 2 * np.exp(-8 * x),
    ),
}
CURVED_LINEAR_NULL = (lambda x: 3 * np.sin(2 * np.pi * x), peak, lambda x: 4 * x, np.zeros_like)
TERMS = "lo(x1) + lo(x2) + lo(x3) + lo(x4) + z"
# The mean of the linear predictor, and its standard deviation when the predictors are independent.
SIGNALS = {"gaussian": (0, 1.7), "binomial": (0, 1.3), "poisson": (0.7, 0.6)}
UNIT_ROWS = {"clusters": 10, "absorbed": 5}


def run_r(code, frame=None):
    """The data frame that some R code ends with. The code sees `frame` as d."""
    text = "" if frame is None else frame.to_csv(index=False, float_format="%.10g")
    path = CACHE / f"{hashlib.sha256((code + text).encode()).hexdigest()[:20]}.csv"
    if not path.exists():
        read = "d <- read.csv(file('stdin'), stringsAsFactors = TRUE);" if text else ""
        command = ["Rscript", "-e", f"{read} write.csv({{{code}}}, row.names = FALSE)"]
        done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
        CACHE.mkdir(exist_ok=True)
        path.write_text(done.stdout)
    return pd.read_csv(path)


def mgcv_fits(terms, family, frame, train):
    """mgcv's linear predictor for each part k of the rows, from those where `train` holds in R."""
    formula = "y ~ " + terms.replace("lo(", "s(")
    fit = f"mgcv::gam({formula}, {family}, d[{train}, ], method = 'REML')"
    loop = f"for (k in unique(d$part)) eta[d$part == k] <- predict({fit}, d[d$part == k, ])"
    return run_r(f"eta <- numeric(nrow(d)); {loop}; data.frame(eta)", frame)["eta"].to_numpy()


def our_fits(terms, family, frame, train):
    """The same from kernstat, as means; `train` is a query."""
    means = pd.Series(np.nan, frame.index)
    for k, rows in frame.groupby("part"):
        res = ks.gam(f"y ~ {terms}", frame.query(train, local_dict={"k": k}), family=family).fit()
        means[rows.index] = np.asarray(res.predict(rows))
    return means.to_numpy()


def load(source, response, terms):
    """The complete rows of a data set, each in one of the folds."""
    package, name = source.split("::")
    code = f"data({name}, package = '{package}'); transform({name}, y = as.double({response}))"
    frame = run_r(code).rename(columns=lambda column: column.replace(".", "_"))
    frame = frame[["y", *re.findall(r"\w+\b(?!\()", terms)]].dropna(ignore_index=True)
    return frame.assign(part=np.random.default_rng(0).permutation(len(frame)) % FOLDS)


def real_row(source, family, response, terms):
    frame, glm = load(source, response, terms), FAMILIES[family]
    theirs = glm.fitted(mgcv_fits(terms, family, frame, "d$part != k"))
    ours = our_fits(terms, family, frame, "part != @k")
    ours, theirs = (glm.deviance(frame["y"].to_numpy(), mu) / len(frame) for mu in (ours, theirs))
    row = {"data": source, "family": family, "n": len(frame)}
    return row | {"kernstat": ours, "mgcv": theirs, "ratio": ours / theirs}


def real(options):
    sets = TUNING | (HELD_OUT if options.held_out else {})
    table = pd.DataFrame(run(options, real_row, [(name, *spec) for name, spec in sets.items()]))
    show("Cross-validated deviance a row", table.set_index("data").round(4))
    print(f"Geometric mean {gmean(table['ratio']):.4f}")
    if options.held_out:
        print(f"Held out alone {gmean(table['ratio'][len(TUNING) :]):.4f}")


def scaled(functions, family):
    """The functions, centred and scaled to the family's signal."""
    values = np.array([f(np.linspace(0, 1, 1001)) for f in functions])
    factor = SIGNALS[family][1] / np.sqrt(values.var(axis=1).sum())
    return [
        lambda x, f=f, centre=centre: factor * (f(x) - centre)
        for f, centre in zip(functions, values.mean(axis=1), strict=True)
    ]


def draw(rng, functions, family, n, correlation, errors="iid"):
    """A sample with its true linear predictor eta, in which z follows x1 and has no effect.

    The correlation is that of the predictors' normal scores. Units share half of the variance of
    each predictor. Clusters share half of the errors' too; absorbed units have effects that follow
    x1, and errors that are random walks, with predictors that drift likewise.
    """
    size = UNIT_ROWS.get(errors, 1)
    unit = np.arange(n) // size

    def normal():
        values = rng.normal(size=(unit[-1] + 1, size))
        if errors == "absorbed":
            values = values.cumsum(axis=1) / np.sqrt(np.arange(1, size + 1))
        return (values + rng.normal(size=(len(values), 1))).ravel()[:n] / np.sqrt(2)

    common = np.sqrt(correlation) * normal()
    scores = [common + np.sqrt(1 - correlation) * normal() for _ in functions]
    x = ndtr(scores)
    eta = SIGNALS[family][0] + sum(f(v) for f, v in zip(scaled(functions, family), x, strict=True))
    if errors == "absorbed":
        eta += (np.bincount(unit, scores[0]) / size)[unit]
    mean = FAMILIES[family].fitted(eta)
    if family == "gaussian":
        y = mean + normal() * (0.3 + 1.4 * x[0] if errors == "unequal" else 1)
    else:
        y = rng.binomial(1, mean) if family == "binomial" else rng.poisson(mean)
    columns = {f"x{j}": v for j, v in enumerate(x, 1)} | {"z": 0.6 * scores[0] + 0.8 * normal()}
    return pd.DataFrame(columns | {"y": y, "eta": eta, "unit": unit})


def truth_row(name, family, n, correlation, samples=15):
    rng = np.random.default_rng([n, int(10 * correlation), *(name + family).encode()])
    frame = pd.concat(
        [draw(rng, TRUTHS[name], family, n, correlation).assign(part=k) for k in range(samples)],
        ignore_index=True,
    )
    theirs = mgcv_fits(TERMS, family, frame, "d$part == k")
    ours = FAMILIES[family].link(our_fits(TERMS, family, frame, "part == @k"))
    ours, theirs = (np.mean((eta - frame["eta"].to_numpy()) ** 2) for eta in (ours, theirs))
    return {
        "truth": name,
        "family": family,
        "n": n,
        "correlation": correlation,
        "ratio": ours / theirs,
    }


def truth(options):
    cells = itertools.product(TRUTHS, FAMILIES, (400, 2000), (0, 0.5, 0.8))
    table = pd.DataFrame(run(options, truth_row, cells))
    wide = table.pivot(index=["truth", "family"], columns=["n", "correlation"], values="ratio")
    show("Squared error of the linear predictor over mgcv's", wide.round(2))
    print(f"Geometric mean {gmean(table['ratio']):.3f}, largest {table['ratio'].max():.2f}")


def inference(family, errors, correlation, n, seed):
    """Whether one sample's band covers, and whether each test rejects."""
    rng = np.random.default_rng([seed, int(10 * correlation), *(family + errors).encode()])
    frame = draw(rng, CURVED_LINEAR_NULL, family, n, correlation, errors)
    formula = f"y ~ {TERMS}" + (" | unit" if errors == "absorbed" else "")
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "unit"}}
    res = ks.gam(formula, frame, family=family).fit(**(clustered if errors in UNIT_ROWS else {}))
    band, f = res.conf_band(term="lo(x1)"), scaled(CURVED_LINEAR_NULL, family)[0]
    term = f(band["x1"]) - f(frame["x1"]).mean()
    pvalues = {
        "null term": res.test_term("lo(x4)").pvalue,
        "linear term": res.test_form("linear", term="lo(x3)").pvalue,
        "coefficient": res.pvalues["z"],
    }
    return {
        "covers": term.between(band["lower"], band["upper"]).all(),
        "width": np.mean(band["upper"] - band["lower"]),
        **{name: np.nan if np.isnan(p) else float(p < 0.05) for name, p in pvalues.items()},
    }


def coverage(options):
    designs = [(family, "iid") for family in FAMILIES]
    designs += [("gaussian", errors) for errors in ("unequal", *UNIT_ROWS)]
    rows = {}
    for cell in [(*design, correlation) for design in designs for correlation in (0, 0.8)]:
        samples = [(*cell, options.rows, seed) for seed in range(options.samples)]
        rows[cell] = pd.DataFrame(run(options, inference, samples)).mean(skipna=False)
    table = pd.DataFrame(rows).T.rename_axis(["family", "errors", "correlation"])
    show(f"95% bands and 5% tests, n = {options.rows}, {options.samples} samples", table.round(3))


def quietly(function, *arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def run(options, function, cells):
    return Parallel(options.processes)(delayed(quietly)(function, *cell) for cell in cells)


def show(title, table):
    print(f"\n{title}\n{table.to_string()}", flush=True)


def main():
    studies = {study.__name__: study for study in (real, truth, coverage)}
    parser = argparse.ArgumentParser(
        prog="python -m tests.simulations.additive", description=__doc__
    )
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(studies)}; by default all")
    parser.add_argument("--held-out", action="store_true", help="add the data kept from tuning")
    parser.add_argument("--samples", type=int, default=400, help="in each cell of coverage")
    parser.add_argument("--rows", type=int, default=1000, help="in each sample of coverage")
    parser.add_argument("--processes", type=int, default=-1)
    options = parser.parse_args()
    if unknown := set(options.studies) - set(studies):
        parser.error(f"no such study: {', '.join(sorted(unknown))}")
    for name in options.studies or studies:
        studies[name](options)


if __name__ == "__main__":
    main()
