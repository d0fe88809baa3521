"""Likelihoods and equations whose rows belong to groups: absorbed factors, sets and clusters."""
