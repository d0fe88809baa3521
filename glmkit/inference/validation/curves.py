"""The calibration curve and the ROC curve of an event."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.binomial import binomial
from glmkit.families.links import LOGIT
from glmkit.formula import build_model
from glmkit.frames import read_frame
from glmkit.inference.checks.diagnostics import calibration
from glmkit.inference.checks.outcomes import TIED
from glmkit.inference.effects.prediction import predict
from glmkit.inference.validation.cases import Cases
from glmkit.inference.validation.forecasts import forecast_of
from glmkit.inference.wald import LIMITS
from glmkit.model import Model
from glmkit.objectives.base import Options
from glmkit.pipeline import estimate

#: A risk is kept this far from 0 and 1, where its logit is infinite.
_EDGE = 1e-9
#: With fewer events than this, or fewer others, the spline has three knots and not four.
_FEW = 50


class Risks(NamedTuple):
    """The cases whose outcome is known, and the risks that they were given."""

    risk: Floats
    happened: Floats
    weights: Floats
    freq: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Model, cases: Cases) -> Risks:
        if cases.cut is None:
            raise GlmkitError("This curve needs right-censored times that all start from 0.")
        risk, weights = forecast_of(model, cases).risk, cases.seen(cases.weights)
        if np.isnan(risk).any():
            raise GlmkitError(f"The model gives some rows no risk of {cases.event(model)}.")
        return cls(*np.array([risk, cases.happened, weights, cases.freq])[:, weights > 0])

    def roc(self) -> Floats:
        """The false and true positive rates, as the threshold falls past each distinct risk."""
        order = np.argsort(-self.risk)
        ends = np.append(np.diff(self.risk[order]) < -TIED * self.risk[order][1:], True)
        totals = (self.weights * [1 - self.happened, self.happened])[:, order].cumsum(axis=1)
        if not totals[:, -1].all():
            raise GlmkitError("A ROC curve needs rows with the event, and rows without it.")
        return np.hstack([np.zeros((2, 1)), totals[:, ends] / totals[:, -1:]])

    def _logistic(self, terms: str) -> Model:
        logit = LOGIT(self.risk.clip(_EDGE, 1 - _EDGE))
        frame = read_frame({"y": self.happened, "x": logit})
        weights = self.weights / self.freq
        whole = np.allclose(weights, weights.round(), 0, 1e-7)
        given = {"freq": self.weights.round()} if whole else {"weights": weights, "freq": self.freq}
        return estimate(*build_model(f"y ~ {terms}", frame, **given), binomial(), Options())  # type: ignore[arg-type]

    @np.errstate(all="ignore")
    def grouped(self, groups: int, level: float) -> list[Floats]:
        return calibration(self._logistic("0 + offset(x)"), groups, level)

    @np.errstate(all="ignore")
    def smooth(self, level: float) -> Floats | None:
        """Risks, and the share of events at each with its limits: by logistic regression on a
        restricted cubic spline of the logit. None if the risks are too few, or separate."""
        fewer = min(self.freq @ self.happened, self.freq @ (1 - self.happened))
        ends = np.quantile(self.risk, [0.01, 0.99], method="inverted_cdf", weights=self.weights)
        ends = LOGIT(ends.clip(_EDGE, 1 - _EDGE))
        steps = np.linspace(0, 1, 60)
        by_risk = LOGIT(np.interp(steps, [0, 1], LOGIT.cdf(ends)))
        grid = np.union1d(np.interp(steps, [0, 1], ends), by_risk)
        distinct = len(np.unique(self.risk.round(9)))
        new = read_frame({"x": grid})
        for knots in (4, 3) if fewer >= _FEW else (3,):
            with suppress(GlmkitError):
                fit = self._logistic(f"rcs(x, {knots})") if distinct > knots + 1 else None
                if fit and not fit.separation:
                    table = predict(fit, new, "response", "confidence", level, None)
                    return np.vstack([LOGIT.cdf(grid), table[["estimate", *LIMITS]].T])
        return None

    def histogram(self) -> tuple[Floats, Floats]:
        """The weight of the risks in each of 60 bins, and their edges."""
        ends = self.risk.min(), self.risk.max() + 1e-9
        return np.histogram(self.risk, 60, ends, weights=self.weights)
