"""Tests, intervals, predictions and diagnostics, written once for every family."""
