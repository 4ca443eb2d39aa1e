"""Density estimation: the model, its estimates, results, summary and plot."""
