"""Profile limits, simulation and the bootstrap."""
