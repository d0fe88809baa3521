"""The check of proportional odds."""
