"""Conditional quantiles: the check loss on the additive smoother."""
