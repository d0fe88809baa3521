"""A fit's intervals and resampling."""

from glmkit.result.estimates import Estimates


class Intervals(Estimates):
    pass
