"""Local regression and additive models as scikit-learn estimators."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "kernstat.sklearn needs scikit-learn 1.6 or later. Install it with "
        "`pip install -U scikit-learn`."
    ) from error

from kernstat.sklearn.additive import AdditiveClassifier, AdditiveRegressor
from kernstat.sklearn.local import LocalRegressor

__all__ = ["AdditiveClassifier", "AdditiveRegressor", "LocalRegressor"]
