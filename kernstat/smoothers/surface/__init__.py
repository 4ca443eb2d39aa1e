"""Several predictors and factors."""
