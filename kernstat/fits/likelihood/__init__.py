"""Local likelihood: a generalised linear model in each window."""
