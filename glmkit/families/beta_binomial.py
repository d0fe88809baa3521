"""Events in n trials whose probability varies by row, as a beta distribution of precision φ.

A constant precision is estimated as α = 1/φ, so the binomial is the ordinary point α = 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.families.base import Description, Family, Form, NamedPredictor, Start
from glmkit.families.beta import LESS_SPREAD, PRECISION
from glmkit.families.binomial import Binomial, log_arrangements, whole_trials
from glmkit.families.distributional import (
    Distributional,
    for_one_trial,
    optional_formula,
    reciprocal,
    through_reciprocal,
    with_log_equation,
)
from glmkit.families.frozen import Frozen
from glmkit.families.gamma_functions import rising
from glmkit.families.links import distribution_link
from glmkit.families.negative_binomial import alpha_bound, inverted
from glmkit.families.slots import (
    NEGLIGIBLE,
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Outcome,
    Predictors,
    either_way,
    weighted,
)
from glmkit.formula import ResponseInfo

#: Below this mean, log f(0) is as good as quadratic in it.
_RARE = 1e-5
_BINOMIAL = "the counts vary no more than binomial counts do, so the precision is infinite"


@dataclass(frozen=True, repr=False)
class BetaBinomial(Distributional):
    name = "beta_binomial"
    discrete = out_of_trials = separable = True
    mean_range = (0.0, 1.0)
    prediction_types = ("response", "link", "probability")

    precision: str | None = None

    @property
    def _binomial(self) -> Binomial:
        return Binomial(self.link, response=self.response)

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        if self.precision:
            return [NamedPredictor("precision", self.precision, may_be_infinite=True)]
        edge = f"{_BINOMIAL} and this is the binomial fit. The precision has no standard error"
        return [NamedPredictor("precision", None, inverted, inside=(0.1, 1.0), on_edge=edge)]

    def nests(self, other: Family) -> int | None:
        if isinstance(other, Binomial | BetaBinomial) and other.link == self.link:
            return int(isinstance(other, Binomial))
        return None

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = replace(self, response=response)
        require_trials(known)
        return known

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        return with_trials(self, self._binomial.code(response, weights))

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        mixed = np.count_nonzero((outcome.y > 0) & (outcome.y < 1))
        return np.append(self._binomial.tally(outcome, weights), mixed)

    def start(self, tally: Floats) -> Start:
        if not tally[2]:
            raise self.unfit_response(
                "a mix of events and others in some row. With all or none in every row, use "
                "binomial on one outcome a row"
            )
        precision = 3.0 if self.precision else 0.05
        return self._binomial.start(tally)._replace(named={"precision": precision})

    def _alpha(self, eta: Predictors) -> Floats:
        return reciprocal(PRECISION, eta) if self.precision else np.maximum(eta.at(PRECISION), 0)

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        alpha = self._alpha(eta)
        return mu * (1 - mu) * (1 + self.trials(eta) * alpha) / (1 + alpha)

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        """Of Σ_{j<events} log(μ + jα) + Σ_{j<others} log(1 − μ + jα) − Σ_{j<n} log(1 + jα)."""
        trials, alpha, location = self.trials(eta), self._alpha(eta), eta.location
        events, total = np.rint(y * trials), rising(trials, alpha)
        loglik, by_alpha, alpha_bend = (-values for values in total)
        score, bend, mixed = np.zeros((3, *events.shape))
        for count, log in [
            (events, self.link.log_mean(location)),
            (trials - events, self.link.log_complement(location)),
        ]:
            value, slope, log_bend = (np.where(count > 0, values, 0.0) for values in log)
            # Under separation an outcome may be impossible, and must still not be undefined.
            inverse = np.exp(-np.maximum(value, -300))
            ratio = alpha * inverse
            sums = rising(count, ratio)
            by_log, change = count - ratio * sums.slope, sums.slope - ratio * sums.bend
            loglik = loglik + count * value + sums.value
            by_alpha = by_alpha + inverse * sums.slope
            alpha_bend = alpha_bend + inverse * inverse * sums.bend
            score += by_log * slope
            bend += by_log * log_bend - ratio * change * slope * slope
            mixed += inverse * change * slope
        if (rare := (events == 0) & (value > -_RARE)).any():
            # Truncation divides by 1 − f(0), which the sums above leave to rounding error. So
            # log f(0) is integrated from μ = 0 by the trapezium rule, from the others' terms.
            half = -np.expm1(value) / 2
            in_mean = trials - alpha * total.slope + inverse * by_log
            in_both = total.slope - alpha * total.bend + inverse * inverse * change
            loglik = np.where(rare, -half * in_mean, loglik)
            by_alpha = np.where(rare, half * in_both, by_alpha)
        curvature: Curvature = [
            (SHARED, SHARED, bend),
            (SHARED, PRECISION, mixed),
            (PRECISION, PRECISION, alpha_bend),
        ]
        whole = Derivatives(loglik, {SHARED: score, PRECISION: by_alpha}, curvature)
        if self.precision:
            whole = through_reciprocal(whole, PRECISION, alpha)
        return for_one_trial(whole, eta)

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        y, trials = outcome.y, self.trials(eta)
        arrangements = log_arrangements(trials * np.array([y, 1 - y]))
        return weighted(outcome.weights, trials * self.derivatives(y, eta).loglik + arrangements)

    @property
    def bounded(self) -> bool:
        return self.precision is None

    @property
    def valid_predictors(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        return [alpha_bound(PRECISION)] if self.bounded else []

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        yield from self._binomial.recession(y, eta)
        if self.precision:
            trials = self.trials(eta)
            binomial = trials * self._alpha(eta) < NEGLIGIBLE
            all_or_none = (y == 0) | (y == 1)
            yield from either_way(PRECISION, binomial, all_or_none, _BINOMIAL, trials > 1)

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        trials, alpha = whole_trials(self.trials(eta)), self._alpha(eta)
        if not alpha.any():
            return Frozen(scipy.stats.binom, trials, mu)
        # SciPy's probabilities lose their digits past this precision, and need positive shapes.
        shapes = np.maximum([mu, 1 - mu], 1e-100) / np.maximum(alpha, 1e-8)
        return Frozen(scipy.stats.betabinom, trials, *shapes)

    def describe(self, form: Form) -> Description:
        plain = self._binomial.describe(form)
        description = replace(
            plain,
            title=f"Beta-binomial model: {self.link.name} link",
            equations=(*plain.equations, "Var = n*p*(1 - p) * (precision + n) / (precision + 1)"),
        )
        return with_log_equation(description, self.precision, "precision", LESS_SPREAD)

    def decode(self, outcome: Outcome) -> Any:
        return self._binomial.decode(outcome)


def require_trials(family: Family) -> None:
    response = family.response
    assert response
    if response.kind not in ("counts", "numeric") or (family.grouped and len(response.levels) != 2):
        raise family.unfit_response("cbind(events, others), or a proportion with weights=trials")


def with_trials(family: Family, outcome: Outcome) -> Outcome:
    """A binomial outcome as whole counts out of a number of trials."""
    if outcome.trials is None and outcome.weights is None:
        raise family.unfit_response("cbind(events, others), or a proportion with weights=trials")
    if outcome.trials is None:
        outcome = Outcome(outcome.y.astype(float), trials=outcome.weights)
    counts = weighted(outcome.trials, np.array([outcome.y, np.ones_like(outcome.y)]))
    whole = np.rint(counts)
    if np.abs(counts - whole).max(initial=0) > 1e-3:
        raise family.unfit_response("whole numbers of events, out of whole numbers of trials")
    return replace(outcome, y=whole[0] / whole[1], trials=whole[1])


def beta_binomial(link: str = "logit", precision: str | None = None) -> BetaBinomial:
    """Overdispersed events out of n trials: g(μ) = xβ and Var = nμ(1 − μ)(φ + n) / (φ + 1).

    Trials in one row have the correlation 1 / (1 + φ). `precision="~ z"` gives log φ = zγ.
    In R: `glmmTMB(family = betabinomial())`, or `VGAM::betabinomial`.

    >>> beta_binomial()
    beta_binomial(link='logit')
    """
    return BetaBinomial(distribution_link(link), optional_formula("precision", precision))
