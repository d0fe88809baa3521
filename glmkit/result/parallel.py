"""A fit's check of proportional odds."""

from __future__ import annotations

from glmkit.report.tests import TestTable
from glmkit.result.attributes import Attributes


class ParallelCheck(Attributes):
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
        from glmkit.inference.parallel.table import parallel_test

        return TestTable(*parallel_test(self._model, method))
