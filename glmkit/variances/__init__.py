"""Covariances that do not rely on the model's own variance."""
