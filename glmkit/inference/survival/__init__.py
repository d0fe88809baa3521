"""Survival curves that need no model, and the check of proportional hazards."""
