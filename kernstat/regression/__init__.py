"""Regression: one model of terms and a loss, its public presets, and its results."""
