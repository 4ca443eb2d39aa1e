"""One predictor: exact at any size, in linear time."""
