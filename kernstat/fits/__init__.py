"""Fits: a smoother joined to a response, by least squares, robustly or by likelihood."""
