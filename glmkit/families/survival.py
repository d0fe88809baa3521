"""Accelerated failure time models for right-censored times: log T = xβ + σ ε."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import Description, Family, Form, NamedPredictor, Prediction, Start
from glmkit.families.links import CLOGLOG, LOGIT, PROBIT, DistributionLink
from glmkit.families.location_scale import SCALE, Chain, through_cuts
from glmkit.families.protocols import Censored
from glmkit.families.slots import (
    FAR,
    SHARED,
    Constraint,
    Derivatives,
    Gradient,
    Outcome,
    Predictors,
    held_still,
    unbounded,
    weighted,
)
from glmkit.formula import ResponseInfo


class Survival(Family, Censored):
    """The response is coded as two rows: log time, and 1 for an event or 0 for censoring."""

    estimates_dispersion = False
    discrete = False
    separable = True
    #: The log-likelihood is concave in β/σ and 1/σ.
    one_peak = True
    default_information = "observed"
    prediction_types = ("response", "link", "quantile", "survival")

    #: The distribution of ε, and its name.
    error: ClassVar[DistributionLink]
    error_name: ClassVar[str]

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [NamedPredictor("scale")]

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = replace(self, response=response)
        if response.kind != "survival":
            raise known.unfit_response("Surv(time, status), or Surv(time) if no time is censored")
        return known

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        if (response.time <= 0).any():
            raise self.unfit_response(f"positive times, but it has {response.time.min():g}")
        return Outcome(np.array([np.log(response.time), response.status]), weights)

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        log_time, event = outcome.y
        sums = weighted(weights, np.array([np.ones_like(event), log_time, log_time**2, event]))
        return np.asarray(sums.sum(axis=1))

    def start(self, tally: Floats) -> Start:
        if tally[3] == 0:
            raise self.unfit_response("times with at least one event, but all are censored")
        mean, square = tally[1:3] / tally[0]
        spread = math.sqrt(max(square - mean**2, 1e-4))
        return Start(shared=mean + 0.5 * spread, named={"scale": math.log(spread)})

    def _standardised(self, log_time: Floats, eta: Predictors) -> Floats:
        return (log_time - eta.location) * np.exp(-_log_scale(eta))

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        z, event = self._standardised(y[0], eta), y[1]
        dies, lives, died = self.error.log_density(z), self.error.log_complement(z), event > 0
        loglik, score, curvature = through_cuts(
            np.where(died, dies.value - _log_scale(eta) - y[0], lives.value),
            (),
            [z],
            [np.where(died, dies.slope, lives.slope)],
            lambda: Chain([np.where(died, dies.bend, lives.bend)]),
            _log_scale(eta) if self.ancillary else None,
        )
        if self.ancillary:
            score = {**score, SCALE: score[SCALE] - event}
        return Derivatives(loglik, score, curvature)

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        return weighted(outcome.weights, self.derivatives(outcome.y, eta).loglik)

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        return -2 * self.derivatives(y, eta).loglik

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        return [Constraint({SHARED: 1.0}, y[1] == 0), *held_still({SHARED: 1.0}, y[1] > 0)]

    def describe(self, form: Form) -> Description:
        spread = "sigma*" if self.ancillary else ""
        return Description(
            title=f"Accelerated failure time model: {self.name} distribution",
            equations=(f"log T = {form.written()} + {spread}e, with e {self.error_name}",),
            direction="A positive coefficient means a longer time to the event.",
            ratio="Time ratio",
        )

    @property
    def proportional_hazards(self) -> bool:
        return self.error == CLOGLOG

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        location, spread = eta.location, np.exp(_log_scale(eta))
        if kind == "link":
            return Prediction(unbounded(location)[None], lambda: [{SHARED: np.ones_like(location)}])
        if kind == "survival":
            return self._survival_curve(eta, at)
        errors, labels = np.zeros(1), None
        if kind == "quantile":
            at = np.array([0.5]) if at is None else at
            if not ((at > 0) & (at < 1)).all():
                raise GlmkitError("For type='quantile', at= takes probabilities between 0 and 1.")
            errors, labels = self.error(at), [f"{p:g}" for p in at]
        times = np.exp(location + errors[:, None] * spread)
        return Prediction(
            times,
            lambda: map(self._gradient, times, times * spread * errors[:, None]),
            labels,
            (0.0, np.inf),
        )

    def _gradient(self, by_location: Floats, by_scale: Floats) -> Gradient:
        return {SHARED: by_location} | ({SCALE: by_scale} if self.predictors else {})

    def _survival_curve(self, eta: Predictors, times: Floats | None) -> Prediction:
        if times is None:
            raise GlmkitError("For type='survival', give the times, as at=[...].")
        if not len(times) or not (times >= 0).all():
            raise GlmkitError("type='survival' needs times of zero or more.")
        z = self._standardised(np.log(times)[:, None], eta).clip(-FAR, FAR)
        density = self.error.mean(z).slope
        shrink = np.exp(-_log_scale(eta))
        return Prediction(
            np.exp(self.error.log_complement(z).value),
            lambda: map(self._gradient, density * shrink, density * z),
            [f"{time:g}" for time in times],
            (0.0, 1.0),
        )

    def residuals(self, kind: str, y: Floats, eta: Predictors) -> Floats:
        """As survreg defines them, except that `pearson` is the standardised log time."""
        if kind == "response":
            return np.asarray(np.exp(y[0]) - np.exp(eta.location))
        if kind == "pearson":
            return self._standardised(y[0], eta)
        loglik, score, curvature = self.derivatives(y, eta)
        if kind == "working":
            return score[SHARED] / next(iter(curvature))[2]
        # Each of these densities peaks at zero, and a censored time is best explained by no event.
        best = y[1] * (self.error.log_density(np.zeros(1)).value - _log_scale(eta) - y[0])
        return np.asarray(np.copysign(np.sqrt(2 * np.maximum(best - loglik, 0)), score[SHARED]))

    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        z = self._standardised(outcome.y[0], eta)
        return self.error.cdf(z), outcome.y[1] * np.exp(self.error.log_complement(z).value)

    def quantile(self, probability: float, eta: Predictors, dispersion: float) -> Floats:
        return np.asarray(self.predict("quantile", eta, np.array([probability])).values[0])

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        drawn = eta.location + np.exp(_log_scale(eta)) * self.error(rng.random(len(eta.shared)))
        return replace(outcome, y=np.array([drawn, np.ones_like(drawn)]))

    def as_observed(
        self, drawn: Outcome, observed: Sequence[Outcome], rng: np.random.Generator
    ) -> Outcome:
        times, events = np.concatenate([outcome.y for outcome in observed], axis=1)
        ends = _ends_of_follow_up(times, events, drawn.weights, rng)
        return replace(drawn, y=np.array([np.minimum(drawn.y[0], ends), drawn.y[0] <= ends]))

    def decode(self, outcome: Outcome) -> Any:
        return {"time": np.exp(outcome.y[0]), "status": outcome.y[1]}


def _ends_of_follow_up(
    times: Floats, events: Floats, weights: Floats | None, rng: np.random.Generator
) -> Floats:
    """A censored row's own time. An event hid its row's, so that is drawn from the Kaplan-Meier
    curve of censoring, beyond the event: Davison and Hinkley's (1997) conditional bootstrap."""
    distinct, place = np.unique(times, return_inverse=True)
    lost = np.bincount(place, weighted(weights, 1 - events))
    later = np.append(np.bincount(place, weights)[:0:-1].cumsum()[::-1], 0.0)
    hazard = np.where(lost > 0, np.log1p(lost / later), 0.0).cumsum()
    reached = np.append(0.0, hazard)[place] + rng.exponential(size=len(times))
    return np.where(events, np.append(distinct, np.inf)[hazard.searchsorted(reached)], times)


def _log_scale(eta: Predictors) -> Floats:
    """The exponential distribution has a scale of 1."""
    return eta.named.get("scale", np.zeros(1))


@dataclass(frozen=True, repr=False)
class Weibull(Survival):
    name, error, error_name = "weibull", CLOGLOG, "extreme-value"

    def nests(self, other: Family) -> int | None:
        return 0 if isinstance(other, Weibull | Exponential) else None


@dataclass(frozen=True, repr=False)
class Exponential(Survival):
    name, error, error_name = "exponential", CLOGLOG, "extreme-value"

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return ()


@dataclass(frozen=True, repr=False)
class Lognormal(Survival):
    name, error, error_name = "lognormal", PROBIT, "normal"


@dataclass(frozen=True, repr=False)
class Loglogistic(Survival):
    name, error, error_name = "loglogistic", LOGIT, "logistic"


def exponential() -> Exponential:
    """Survival with a constant hazard, exp(−xβ). In R: `survreg(dist = "exponential")`.

    >>> exponential()
    exponential()
    """
    return Exponential()


def weibull() -> Weibull:
    """Survival with S(t) = exp(−(t / exp(xβ))^(1/σ)). In R: `survreg(dist = "weibull")`.

    >>> weibull()
    weibull()
    """
    return Weibull()


def lognormal() -> Lognormal:
    """Survival with S(t) = 1 − Φ((log t − xβ) / σ). In R: `survreg(dist = "lognormal")`.

    >>> lognormal()
    lognormal()
    """
    return Lognormal()


def loglogistic() -> Loglogistic:
    """Survival with S(t) = 1 / (1 + (t / exp(xβ))^(1/σ)). In R: `survreg(dist = "loglogistic")`.

    >>> loglogistic()
    loglogistic()
    """
    return Loglogistic()
