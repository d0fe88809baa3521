"""A fit's tests, and `anova`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.inference.contrasts.hypotheses import by_variable
from glmkit.inference.parallel.table import parallel_test
from glmkit.inference.survival.proportional import ph_test
from glmkit.inference.testing.anova import balanced, marginal, sequential, single_deletions
from glmkit.inference.testing.between import between, bootstrapped
from glmkit.inference.testing.hypotheses import estimates, hypotheses
from glmkit.report.tests import TestTable
from glmkit.result.attributes import Attributes


class Testing(Attributes):
    __test__ = False

    def drop1(self, test: str | None = None) -> TestTable:
        """Test each term that no interaction contains, by dropping it. In R: `drop1(m, test)`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
        >>> m.drop1().frame.statistic.round(2).tolist()
        [nan, 26.93, 11.04]
        """
        return TestTable(single_deletions(self._model, test))

    def hypothesis(self, *equations: str) -> TestTable:
        """Wald tests of equations in the coefficients. The last row tests them jointly.

        For h(b) = 0 with gradient H, the statistic is h′(HVH′)⁻¹h, or that over its df as an F
        where the dispersion is estimated. A ratio or a probability is tested on its inner scale, so
        `"exp(a) = 2"` is `"a = log(2)"`. In R: `car::linearHypothesis(m, equations)`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
        >>> m.hypothesis("tempwarm = contactyes", "2|3 - 1|2 = 3|4 - 2|3").frame.df.tolist()
        [1.0, 1.0, 2.0]
        """
        listed = [e for given in equations for e in (given if isinstance(given, list) else [given])]
        return TestTable(hypotheses(self._model, listed))

    def estimate(self, expression: str | Iterable[str], level: float = 0.95) -> pd.DataFrame:
        """One or several functions of the coefficients, with the columns of `tidy`.

        The variance of g(b) is g′Vg′ᵀ, by the delta method. A ratio or a probability, such as
        `exp(u)` or `plogis(u)`, has the test of u = 0, and the limits of u transformed.
        In R: `car::deltaMethod(m, g)`.

        >>> import glmkit as gk
        >>> m = gk.fit("cbind(Menarche, Total - Menarche) ~ Age", gk.datasets.load("menarche"),
        ...            "binomial")
        >>> m.estimate("-(Intercept) / Age").iloc[0, :2].round(3).tolist()
        [13.007, 0.039]
        """
        return estimates(self._model, expression, level)

    def parallel_test(self, method: str | None = None) -> TestTable:
        """Test that an ordinal model's shared slopes are the same at every cut: β_k = β.

        The row `Omnibus` frees every shared term, and each other row frees one. `.frame` has
        `statistic`, `df`, `p_value` and `max_change`, the largest change in any fitted
        probability. `method` is `"lrt"` (the default), `"score"` (the default for a robust fit,
        whose sandwich it uses), `"wald"` or, for a cumulative model, `"brant"`.

        In R: `ordinal::nominal_test(m)`, `car::poTest(m)`. The score test is that of SAS.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
        >>> m.parallel_test().frame.p_value[["temp", "contact"]].round(3).tolist()
        [0.365, 0.904]
        """
        return TestTable(parallel_test(self._model, method))

    def ph_test(self, transform: str = "km") -> TestTable:
        """Test that a Cox model's hazard ratios are the same at all times: β(t) = β.

        Each row is a score test of adding x × g(t), for one term or, in `Omnibus`, for them all.
        g is 1 − the Kaplan–Meier curve, or as `transform` says, `"identity"` or `"log"`. A robust
        fit uses its sandwich. A second table has the hazard ratios up to the median event time,
        and after it. In R: `survival::cox.zph(m)`.

        >>> import glmkit as gk
        >>> m = gk.fit("Surv(time, status) ~ karno + trt", gk.datasets.load("veteran"), "cox")
        >>> m.ph_test().frame.p_value[["karno", "trt"]].round(3).tolist()
        [0.001, 0.579]
        """
        return TestTable(ph_test(self._model, transform))


def anova(
    *fits: Attributes,
    test: str | None = None,
    type: int | str = 1,
    bootstrap: int | None = None,
    seed: Any = None,
) -> TestTable:
    """Test the terms of one fit, or compare nested fits, each with the one before it.

    `test` is `"lrt"`, `"f"`, `"score"` or `"wald"`. The default is F where the dispersion is
    estimated, Wald for robust and GEE fits, and otherwise the likelihood ratio. For one fit,
    `type` 1 adds the terms in order, 2 tests each after all that do not contain it, and 3 tests
    each after all the others, as under sum contrasts and with numeric variables centred.
    `"variables"` tests all the terms that hold each variable, and then their nonlinear part. For
    several fits, `bootstrap` adds the column `p_bootstrap`, from that many responses drawn from
    the smaller fit.
    In R: `anova(m0, m1, test = "LRT")`, `car::Anova(m, type)`, `anova` of an rms fit.

    >>> import glmkit as gk
    >>> shared = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
    >>> gk.anova(shared, shared.update(". ~ temp + cs(contact)")).frame.p_value.round(3).tolist()
    [nan, 0.904]
    """
    if not fits or not all(isinstance(fit, Attributes) for fit in fits):
        raise GlmkitError("anova takes one fit, or several: gk.anova(m) or gk.anova(m0, m1).")
    models = [fit._model for fit in fits]
    by_type = {1: sequential, 2: marginal, 3: balanced, "variables": by_variable}
    if type not in list(by_type) or (type != 1 and len(models) > 1):
        raise GlmkitError(f"type is 1, 2, 3 or 'variables', for a single fit. It is {type!r} here.")
    if bootstrap is not None:
        if len(models) == 1:
            raise GlmkitError("bootstrap= compares nested fits: gk.anova(m0, m1, bootstrap=999).")
        return TestTable(bootstrapped(models, test, bootstrap, seed))
    if len(models) > 1:
        return TestTable(between(models, test))
    return TestTable(by_type[type](models[0], test))
