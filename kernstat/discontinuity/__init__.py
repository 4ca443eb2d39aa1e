"""Regression discontinuity: one-sided fits at a cutoff, their bandwidths and their inference."""
