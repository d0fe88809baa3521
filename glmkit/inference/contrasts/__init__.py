"""Comparisons between values of a variable, on the scale of the linear predictor."""
