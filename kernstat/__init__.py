"""Kernel and local polynomial regression with inference."""

import importlib
from typing import TYPE_CHECKING

from kernstat.common.parallel import get_num_threads, set_num_threads
from kernstat.density.model import KernelDensity
from kernstat.density.partitioned import PartitionedDensity
from kernstat.density.prediction import DensityPrediction
from kernstat.density.results import CompactDensity, KernelDensityResults
from kernstat.discontinuity.model import RegressionDiscontinuity
from kernstat.discontinuity.partitioned import PartitionedDiscontinuity
from kernstat.discontinuity.results import CompactDiscontinuity, DiscontinuityResults
from kernstat.exceptions import (
    KernstatWarning,
    RemovedDataError,
    SelectionWarning,
    SparseDataWarning,
    UnsupportedError,
)
from kernstat.regression.compact.results import CompactResults
from kernstat.regression.partitioned.model import PartitionedModel
from kernstat.regression.presets import (
    AdditiveModel,
    LocalGLM,
    LocalPolynomial,
    LocalQuantile,
    Loess,
    NadarayaWatson,
    Semiparametric,
)
from kernstat.regression.results.anova import anova
from kernstat.regression.results.hypothesis import HypothesisTest
from kernstat.regression.results.local_fit import LocalFit
from kernstat.regression.results.margins import Margins
from kernstat.regression.results.partitioned import PartitionedRegression
from kernstat.regression.results.prediction import Prediction
from kernstat.regression.results.quantile import ByQuantile, QuantileCurves, QuantileResults
from kernstat.regression.results.results import (
    AdditiveResults,
    LocalGLMResults,
    LocalResults,
    RegressionResults,
)
from kernstat.regression.results.statistics import Influence
from kernstat.regression.survival.model import ProportionalHazards
from kernstat.regression.survival.results import HazardResults
from kernstat.smoothers.kernels import Kernel, get_kernel
from kernstat.storage import load, restore

__version__ = "0.3.0"

locpoly = LocalPolynomial.from_formula
nadaraya_watson = NadarayaWatson.from_formula
loess = Loess.from_formula
semipar = Semiparametric.from_formula
local_glm = LocalGLM.from_formula
gam = AdditiveModel.from_formula
quantreg = LocalQuantile.from_formula
phreg = ProportionalHazards.from_formula
kde = KernelDensity.from_formula
rd = RegressionDiscontinuity.from_formula

__all__ = [
    "AdditiveModel",
    "AdditiveResults",
    "ByQuantile",
    "CompactDensity",
    "CompactDiscontinuity",
    "CompactResults",
    "DensityPrediction",
    "DiscontinuityResults",
    "HazardResults",
    "HypothesisTest",
    "Influence",
    "Kernel",
    "KernelDensity",
    "KernelDensityResults",
    "KernstatWarning",
    "LocalFit",
    "LocalGLM",
    "LocalGLMResults",
    "LocalPolynomial",
    "LocalQuantile",
    "LocalResults",
    "Loess",
    "Margins",
    "NadarayaWatson",
    "PartitionedDensity",
    "PartitionedDiscontinuity",
    "PartitionedModel",
    "PartitionedRegression",
    "Prediction",
    "ProportionalHazards",
    "QuantileCurves",
    "QuantileResults",
    "RegressionDiscontinuity",
    "RegressionResults",
    "RemovedDataError",
    "SelectionWarning",
    "Semiparametric",
    "SparseDataWarning",
    "UnsupportedError",
    "anova",
    "gam",
    "get_kernel",
    "get_num_threads",
    "kde",
    "load",
    "local_glm",
    "locpoly",
    "loess",
    "nadaraya_watson",
    "phreg",
    "quantreg",
    "rd",
    "restore",
    "semipar",
    "set_num_threads",
]

if TYPE_CHECKING:
    from kernstat import plotnine as plotnine
    from kernstat import seaborn as seaborn
    from kernstat import sklearn as sklearn
else:

    def __getattr__(name: str) -> object:
        # These libraries are optional, and slow to import.
        if name in ("sklearn", "seaborn", "plotnine"):
            return importlib.import_module(f"kernstat.{name}")
        raise AttributeError(f"module 'kernstat' has no attribute {name!r}")
