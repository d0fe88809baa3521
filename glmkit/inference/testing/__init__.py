"""Tests of terms, of nested fits and of functions of the coefficients."""
