"""A fit's residuals, influence measures and goodness of fit."""

from glmkit.result.estimates import Estimates


class Checks(Estimates):
    pass
