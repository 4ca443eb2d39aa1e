"""A fit without its rows: knots, coefficients and their covariance."""
