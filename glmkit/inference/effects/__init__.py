"""Predictions, and their averages and slopes."""
