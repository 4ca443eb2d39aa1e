"""The summary and the plots of a fit."""

from __future__ import annotations

from kernstat.results.statistics import FitStatistics


class Displayed(FitStatistics):
    """The methods of `LocalResults` that show the fit."""
