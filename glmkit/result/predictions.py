"""A fit's predictions and marginal effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import pandas as pd

from glmkit.errors import GlmkitError
from glmkit.frames import read_frame
from glmkit.inference.effects.margins import Request, margins, means
from glmkit.inference.effects.prediction import predict
from glmkit.inference.effects.random import labelled
from glmkit.result.attributes import Attributes
from glmkit.variances.sandwich import Estimator
from glmkit.variances.survey import Survey


class Predictions(Attributes):
    def predict(
        self,
        newdata: Any = None,
        type: str = "response",
        interval: str | None = None,
        *,
        level: float = 0.95,
        at: Any = None,
        random: str = "conditional",
    ) -> Any:
        """Predict the rows fitted, or every row of `newdata`, with NaN where a value is missing.

        `type` is `"response"` (the mean, or a column for each category) or `"link"`. Categorical
        models add `"cumulative"`, `"class"` and `"mean"`. Survival models add `"quantile"` and
        `"survival"`, and a Cox model `"rmst"`, with the probabilities or times as `at`.
        Count models add `"probability"`,
        with the counts as `at`, and two-part models `"zero"` and `"conditional"`.
        With `interval="confidence"` or `"prediction"` the columns are `estimate`, `std_error`,
        `conf_low` and `conf_high`.
        A mixed model uses each group's effects, and averages over those of a group that it has not
        seen. `random="average"` averages for every row, and `"zero"` sets the effects to 0.
        In R: `predict(m, newdata, type = "response")`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp", gk.datasets.load("wine"), "cumulative")
        >>> m.predict({"temp": ["warm"]}).round(2)
              1     2    3     4     5
        0  0.01  0.12  0.4  0.29  0.18
        """
        # A robust band needs each row's influence on a baseline hazard.
        bands = interval and self.family.partial and not self._estimates.variance.model_based
        model = self._model if newdata is None or bands else self._estimates
        columns = model.spec.predictor_columns
        data = None if newdata is None else read_frame(newdata).with_columns(columns)
        return predict(model, data, type, interval, level, at, random)

    def margins(
        self,
        variables: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        type: str = "response",
        times: Any = None,
        level: float = 0.95,
        over: str | Sequence[str] | None = None,
        weights: Any = None,
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """Average marginal effects: the weighted mean over the rows of ∂ prediction / ∂ variable.

        A variable is a column of the data, followed through every term that reads it. A factor,
        a logical or a 0/1 column gets each level's difference from the reference. `at` fixes
        columns at a value, or at each of a list. `type` is as in `predict`, with a row for each
        category, or for each of the `times` of `"survival"`, which for `"probability"` are counts.
        `over`, `weights` and `adjust` are as in `means`. In R: `marginaleffects::avg_slopes`.

        >>> import glmkit as gk
        >>> m = gk.fit("low ~ poly(age, 2) + smoke", gk.datasets.load("birthwt"), "binomial")
        >>> m.margins().estimate.round(3).to_dict()
        {'age': -0.006, 'smoke': 0.148}
        """
        request = Request(at, type, times, level, over, weights)
        return labelled(self._model.spec, margins(self._model, variables, request, adjust))

    def means(
        self,
        variable: str,
        at: Mapping[str, Any] | None = None,
        contrast: str | None = None,
        *,
        pairwise: bool = False,
        type: str = "response",
        times: Any = None,
        level: float = 0.95,
        over: str | Sequence[str] | None = None,
        weights: Any = None,
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """The weighted mean prediction, with `variable` set to each of its values in turn.

        The values are its levels, or those that `at` gives it. `contrast="difference"` or
        `"ratio"` compares each with the first, or with every earlier one if `pairwise`: for a
        binary response, risk differences and risk ratios. Ratios and positive means are bounded
        on the log scale, and probabilities on the logit scale. `type="survival"` with `times`
        gives standardised survival, and a Cox model has `"rmst"` too.
        `over` averages within the subgroups of some columns, and
        `weights` for another population. `adjust` is `"holm"`, `"bonferroni"` or `"tukey"`.
        In R: `marginaleffects::avg_predictions(m, variables =)` and `avg_comparisons`.

        >>> import glmkit as gk
        >>> m = gk.fit("low ~ age + smoke", gk.datasets.load("birthwt"), "binomial")
        >>> m.means("smoke", contrast="ratio").estimate.round(2).to_dict()
        {'1 / 0': 1.58}
        """
        request = Request(at, type, times, level, over, weights)
        table = means(self._model, variable, request, contrast, pairwise, adjust)
        return labelled(self._model.spec, table)

    def robust(self, type: str | None = None, cluster: Any = None, lags: int | None = None) -> Self:
        """The same fit with the sandwich covariance I⁻¹ (Σ s s′) I⁻¹, which every Wald result uses.

        With no `type`, each score s is corrected for its leverage, and tests have small-sample
        degrees of freedom. `"HC0"` to `"HC3"` are the classic forms. `cluster` is a column, an
        expression or an array, or a list of two, within which the scores are summed. `lags` gives
        Newey–West errors for rows in time order, with Bartlett weights.
        In R: `clubSandwich::vcovCR(type = "CR2")`; `sandwich::vcovHC`, `vcovCL` and `NeweyWest`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp + contact", gk.datasets.load("wine"), "cumulative")
        >>> m.robust(cluster="judge").se[["tempwarm", "contactyes"]].round(2).tolist()
        [0.35, 0.43]
        """
        if isinstance(self._arguments.get("design"), Survey):
            raise GlmkitError("A survey fit's errors are already robust, and follow its design.")
        return self._robust(Estimator.of(type, cluster, lags, self._arguments.get("env")))
