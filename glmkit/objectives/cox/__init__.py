"""The Cox model: risk sets, the partial likelihood and the baseline hazard."""
