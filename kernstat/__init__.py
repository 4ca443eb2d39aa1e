"""Kernel and local polynomial regression with inference."""

import importlib
from typing import TYPE_CHECKING

from kernstat.exceptions import (
    KernstatWarning,
    RemovedDataError,
    SelectionWarning,
    SparseDataWarning,
    UnsupportedError,
)
from kernstat.kernels import Kernel, get_kernel
from kernstat.models.additive import AdditiveModel
from kernstat.models.discontinuity import RegressionDiscontinuity
from kernstat.models.kernel_density import KernelDensity
from kernstat.models.local_glm import LocalGLM
from kernstat.models.local_polynomial import LocalPolynomial, Loess, NadarayaWatson
from kernstat.models.partitioned.model import PartitionedModel
from kernstat.models.quantile import LocalQuantile
from kernstat.models.semiparametric import Semiparametric
from kernstat.parallel import get_num_threads, set_num_threads
from kernstat.results.additive import AdditiveResults
from kernstat.results.anova import anova
from kernstat.results.compact import CompactResults
from kernstat.results.density import KernelDensityResults
from kernstat.results.density_prediction import DensityPrediction
from kernstat.results.discontinuity import DiscontinuityResults
from kernstat.results.glm import LocalGLMResults
from kernstat.results.hypothesis import HypothesisTest
from kernstat.results.influence import Influence
from kernstat.results.local_fit import LocalFit
from kernstat.results.margins import Margins
from kernstat.results.partitioned import PartitionedRegression
from kernstat.results.partitioned_density import CompactDensity, PartitionedDensity
from kernstat.results.partitioned_discontinuity import (
    CompactDiscontinuity,
    PartitionedDiscontinuity,
)
from kernstat.results.prediction import Prediction
from kernstat.results.quantile import QuantileCurves, QuantileResults
from kernstat.results.results import LocalResults
from kernstat.storage import load, restore

__version__ = "0.1.0"

locpoly = LocalPolynomial.from_formula
nadaraya_watson = NadarayaWatson.from_formula
loess = Loess.from_formula
semipar = Semiparametric.from_formula
local_glm = LocalGLM.from_formula
gam = AdditiveModel.from_formula
quantreg = LocalQuantile.from_formula
kde = KernelDensity.from_formula
rd = RegressionDiscontinuity.from_formula

__all__ = [
    "AdditiveModel",
    "AdditiveResults",
    "CompactDensity",
    "CompactDiscontinuity",
    "CompactResults",
    "DensityPrediction",
    "DiscontinuityResults",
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
    "QuantileCurves",
    "QuantileResults",
    "RegressionDiscontinuity",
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
