"""The data layer: formulas, frames and arrays in, validated numbers out."""

from kernstat.data.build import from_arrays, from_formula
from kernstat.data.dataset import Dataset
from kernstat.data.formula.expressions import capture
from kernstat.data.variables import Factor, Numeric

__all__ = ["Dataset", "Factor", "Numeric", "capture", "from_arrays", "from_formula"]
