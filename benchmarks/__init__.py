"""Times glmkit beside other packages. Run `python -m benchmarks --help`."""
