"""A fit's tests, and `anova`."""

from __future__ import annotations

from glmkit.errors import GlmkitError
from glmkit.inference import anova as tables
from glmkit.report.tests import TestTable
from glmkit.result.estimates import Estimates


class Testing(Estimates):
    def drop1(self, test: str | None = None) -> TestTable:
        """Test each term that no interaction contains, by dropping it. In R: `drop1(m, test)`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
        >>> m.drop1().frame.statistic.round(2).tolist()
        [nan, 26.93, 11.04]
        """
        return TestTable(*tables.single_deletions(self._model, test))


def anova(*fits: Estimates, test: str | None = None, type: int = 1) -> TestTable:
    """Test the terms of one fit, or compare nested fits, each with the one before it.

    `test` is `"lrt"`, `"f"`, `"score"` or `"wald"`. The default is F where the dispersion is
    estimated, Wald for robust and GEE fits, and otherwise the likelihood ratio. For one fit,
    `type` 1 adds the terms in order, and 2 tests each after all that do not contain it.
    In R: `anova(m0, m1, test = "LRT")`, `car::Anova(m, type)`.

    >>> import glmkit as gk
    >>> shared = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
    >>> gk.anova(shared, shared.update(". ~ temp + cs(contact)")).frame.p_value.round(3).tolist()
    [nan, 0.904]
    """
    if not fits or not all(isinstance(fit, Estimates) for fit in fits):
        raise GlmkitError("anova takes one fit, or several: gk.anova(m) or gk.anova(m0, m1).")
    models = [fit._model for fit in fits]
    by_type = {1: tables.sequential, 2: tables.marginal}
    if type not in by_type or (type != 1 and len(models) > 1):
        raise GlmkitError(f"type is 1, 2 or 3, and applies to a single fit. It is {type!r} here.")
    if len(models) > 1:
        return TestTable(*tables.between(models, test))
    return TestTable(*by_type[type](models[0], test))
