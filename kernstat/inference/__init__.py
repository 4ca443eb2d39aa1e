"""Standard errors, bands and tests, written once against the smoother interface."""
