"""A fit's predictions and marginal effects."""

from __future__ import annotations

from typing import Any

from glmkit.frames import read_frame
from glmkit.inference.prediction import predict
from glmkit.result.estimates import Estimates


class Predictions(Estimates):
    def predict(
        self,
        newdata: Any = None,
        type: str = "response",
        interval: str | None = None,
        *,
        level: float = 0.95,
        at: Any = None,
    ) -> Any:
        """Predict the rows fitted, or every row of `newdata`, with NaN where a predictor is missing.

        `type` is `"response"` (the mean, or a column for each category) or `"link"`. Categorical
        models add `"cumulative"`, `"class"` and `"mean"`. Survival models add `"quantile"` and
        `"survival"`, with the probabilities or times as `at`. With `interval="confidence"` or
        `"prediction"` the columns are `estimate`, `std_error`, `conf_low` and `conf_high`.
        In R: `predict(m, newdata, type = "response")`.

        >>> import glmkit as gk
        >>> m = gk.fit("rating ~ temp", gk.datasets.load("wine"), "cumulative")
        >>> m.predict({"temp": ["warm"]}).round(2)
              1     2     3     4     5
        0  0.01  0.13  0.41  0.26  0.18
        """
        data = None if newdata is None else read_frame(newdata)
        return predict(self._model, data, type, interval, level, at)
