"""A fit's check of proportional odds."""

from glmkit.result.estimates import Estimates


class ParallelCheck(Estimates):
    pass
