"""How well a fit predicts."""

from __future__ import annotations

from typing import Any

from glmkit.errors import GlmkitError
from glmkit.inference.validation.cases import cases_of
from glmkit.inference.validation.measures import corrected, on_new_rows
from glmkit.report.tests import TestTable
from glmkit.result.intervals import Intervals
from glmkit.variances.survey import Survey


class Validation(Intervals):
    def validate(
        self,
        data: Any = None,
        *,
        n: int = 200,
        seed: Any = None,
        at: Any = None,
        cluster: Any = None,
    ) -> TestTable:
        """`concordance`, `brier`, `slope` and `intercept`, for binary, ordinal and survival models.

        They are measured on new `data`, or else corrected for optimism: the mean, over `n`
        resamples, of a refit's value on its resample less its value on the rows fitted. `cluster`
        is as in `bootstrap`. The slope and intercept are b and a in a refit to a + b × predictor.
        The Brier score is the mean of (event − risk)². For an ordinal response the event is the
        category `at` or a higher one, and for a survival time it is an event by the time `at`.
        Both default to the middle. In R: `rms::validate(m, B = n)` and `rms::val.prob`.

        >>> import glmkit as gk
        >>> births = gk.datasets.load("birthwt")
        >>> m = gk.fit("low ~ lwt + smoke", births.iloc[::2], "binomial")
        >>> m.validate(births.iloc[1::2]).frame.estimate.round(2).tolist()[:3]
        [0.65, 0.21, 0.84]
        """
        if data is None:
            model = self._model
            cases = cases_of(model, None, at)
            design = isinstance(self._arguments.get("design"), Survey)
            if design or "resampling" not in model.objective.capabilities:
                raise GlmkitError(
                    "A GEE or survey fit cannot be resampled, so validate it on new data, or "
                    "validate the plain fit with cluster=."
                )
            return TestTable(corrected(model, cases, n, seed, self._resampled_clusters(cluster)))
        if cluster is not None:
            raise GlmkitError("cluster= says what to resample, and new data are not resampled.")
        cases = cases_of(self._estimates, data, at)
        tests = on_new_rows(self._estimates, cases)
        for name in ("weights", "freq"):
            if not isinstance(self._arguments.get(name, ""), str):
                note = f"The new rows count alike, as {name} was an array and not a column."
                tests = tests._replace(notes=[*tests.notes, note])
        return TestTable(tests)
