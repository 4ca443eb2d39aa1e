"""Choose the smoothness from the data."""
