"""Accelerated failure time models for censored times: log T = xβ + σ ε."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from glmkit.arrays import Bools, Floats
from glmkit.errors import GlmkitError
from glmkit.families.base import (
    Description,
    Family,
    Form,
    NamedPredictor,
    Prediction,
    Start,
    link_prediction,
)
from glmkit.families.cumulative import window
from glmkit.families.distributional import MORE_SPREAD, formula_arguments, with_log_equation
from glmkit.families.links import CLOGLOG, LOG, Curve, DistributionLink, Link
from glmkit.families.location_scale import SCALE, Chain, through_cuts
from glmkit.families.protocols import Censored, FollowUp, require_points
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
from glmkit.formula.surv import EXACT, INTERVAL, LEFT, RIGHT


@dataclass(frozen=True, repr=False)
class Survival(Family, Censored):
    """The response is coded as rows: the time on the model's scale, its status, and either the
    upper end of an interval on that scale or the time of entry, if the response has them."""

    estimates_dispersion = False
    discrete = False
    separable = True
    default_information = "observed"
    prediction_types = ("response", "link", "quantile", "survival")

    #: The distribution of ε, and its name.
    error: ClassVar[DistributionLink]
    error_name: ClassVar[str]
    #: From a time to the model's scale.
    transform: ClassVar[Link] = LOG

    scale: str | None = None

    def arguments(self) -> dict[str, Any]:
        return formula_arguments(self.predictors)

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [NamedPredictor("scale", self.scale)]

    def nests(self, other: Family) -> int | None:
        return 0 if type(other) is type(self) else None

    @property
    def one_peak(self) -> bool:
        """The log-likelihood is concave in β/σ and 1/σ, unless late entry subtracts from it or
        σ varies."""
        return not (self._has("start") and self.predictors) and self.scale is None

    def _has(self, column: str) -> bool:
        return self.response is not None and column in self.response.levels

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = replace(self, response=response)
        if response.kind != "survival":
            raise known.unfit_response("Surv(time, status), or Surv(time) if no time is censored")
        return known

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        time, status, upper = response.time, response.status, response.upper
        if self.transform == LOG:
            if upper is not None:
                from_zero = (status == INTERVAL) & (time == 0)
                time, status = np.where(from_zero, upper, time), np.where(from_zero, LEFT, status)
            if response.start is None and (time <= 0).any():
                raise self.unfit_response(f"positive times, but it has {time.min():g}")
        response.require_valid(self.response_name, signed=self.transform != LOG)
        third = response.start if upper is None else self.transform(upper)
        rows = [self.transform(time), status]
        return Outcome(np.array(rows if third is None else [*rows, third]), weights)

    def follow_up(self, y: Floats) -> FollowUp:
        upper = np.where(y[1] == RIGHT, np.inf, y[2] if self._has("upper") else y[0])
        start = self.transform(y[2]) if self._has("start") else None
        return FollowUp(np.where(y[1] == LEFT, -np.inf, y[0]), upper, start)

    def _middle(self, y: Floats) -> Floats:
        return (y[0] + y[2]) / 2 if self._has("upper") else np.asarray(y[0])

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        time, status = self._middle(outcome.y), outcome.y[1]
        sums = [np.ones_like(time), time, time**2, status != RIGHT, status != LEFT]
        return np.asarray(weighted(weights, np.array(sums)).sum(axis=1))

    def start(self, tally: Floats) -> Start:
        if not tally[3:].all():
            raise self.unfit_response("times with at least one event, but all are censored")
        mean, square = tally[1:3] / tally[0]
        logarithmic = self.transform == LOG
        spread = math.sqrt(max(square - mean**2, 1e-4 if logarithmic else 1e-15 * square)) or 1.0
        scale, unit = {"scale": math.log(spread)}, 1.0 if logarithmic else spread
        return Start(shared=mean + 0.5 * spread, named=scale, unit=unit)

    def _standardised(self, time: Floats, eta: Predictors) -> Floats:
        return (time - eta.location) * np.exp(-_log_scale(eta))

    def _on_entry(self, y: Floats, eta: Predictors) -> tuple[Floats, Curve]:
        """The standardised time of entry, and the logarithm of the chance of lasting until then."""
        start = self.transform(y[2])
        late = start > -np.inf
        z = np.where(late, self._standardised(start, eta), 0.0)
        return z, Curve(*(late * part for part in self.error.log_complement(z)))

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        error, z, exact = self.error, self._standardised(y[0], eta), y[1] == EXACT
        loglik, slope, bend = _either(exact, error.log_density(z), error.log_complement(z))
        cuts, scores, chain = [z], [slope], Chain([bend])
        if self._has("upper"):
            upper, inside = self._standardised(y[2], eta), y[1] == INTERVAL
            between = window(error, np.where(inside, z, 0.0), np.where(inside, upper, 1.0))
            (lower_sum, upper_sum), (coupling,) = between.chain()
            one_sided = _either(y[1] == LEFT, error.log_mean(z), Curve(loglik, slope, bend))
            lower_end = Curve(between.loglik, between.lower_score, lower_sum)
            loglik, slope, bend = _either(inside, lower_end, one_sided)
            cuts, scores = [z, upper], [slope, inside * between.upper_score]
            chain = Chain([bend, inside * upper_sum], [inside * coupling])
        elif self._has("start"):
            entry, lasting = self._on_entry(y, eta)
            loglik, cuts, scores = loglik - lasting.value, [entry, z], [-lasting.slope, slope]
            chain = Chain([-lasting.bend, bend])
        loglik, score, curvature = through_cuts(
            loglik - exact * self._log_stretch(y, eta),
            (),
            cuts,
            scores,
            lambda: chain,
            _log_scale(eta) if self.predictors else None,
        )
        if self.predictors:
            score = {**score, SCALE: score[SCALE] - exact}
        return Derivatives(loglik, score, curvature)

    def _log_stretch(self, y: Floats, eta: Predictors) -> Floats:
        """log(dt / dε), by which the density of a time falls short of that of ε."""
        return _log_scale(eta) + (y[0] if self.transform == LOG else 0.0)

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        return weighted(outcome.weights, self.derivatives(outcome.y, eta).loglik)

    def deviance(self, y: Floats, eta: Predictors) -> Floats:
        return -2 * self.derivatives(y, eta).loglik

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        later, earlier = y[1] == RIGHT, y[1] == LEFT
        return [
            Constraint({SHARED: 1.0}, later),
            Constraint({SHARED: -1.0}, earlier),
            *held_still({SHARED: 1.0}, ~(later | earlier)),
        ]

    def describe(self, form: Form) -> Description:
        return with_log_equation(self._describe_location(form), self.scale, "sigma", MORE_SPREAD)

    def _describe_location(self, form: Form) -> Description:
        spread = "sigma*" if self.predictors else ""
        return Description(
            title=f"Accelerated failure time model: {self.name} distribution",
            equations=(f"log T = {form.written()} + {spread}e, with e {self.error_name}",),
            direction="A positive coefficient means a longer time to the event.",
            ratio="Time ratio",
        )

    @property
    def proportional_hazards(self) -> bool:
        return self.error == CLOGLOG and self.scale is None

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        location, spread = eta.location, np.exp(_log_scale(eta))
        if kind == "link":
            return link_prediction(eta)
        if kind == "survival":
            return self._survival_curve(eta, at)
        errors, labels = np.zeros(1), None
        if kind == "quantile":
            at = require_points(kind, at)
            errors, labels = self.error(at), [f"{p:g}" for p in at]
        times, slopes, _ = self.transform.mean(location + errors[:, None] * spread)
        return Prediction(
            unbounded(times) if self.transform != LOG else times,
            lambda: map(self._gradient, slopes, slopes * spread * errors[:, None]),
            labels,
            (0.0 if self.transform == LOG else -np.inf, np.inf),
        )

    def _gradient(self, by_location: Floats, by_scale: Floats) -> Gradient:
        return {SHARED: by_location} | ({SCALE: by_scale} if self.predictors else {})

    def _survival_curve(self, eta: Predictors, times: Floats | None) -> Prediction:
        times = require_points("survival", times)
        z = self._standardised(self.transform(times)[:, None], eta).clip(-FAR, FAR)
        density = self.error.mean(z).slope
        shrink = np.exp(-_log_scale(eta))
        return Prediction(
            np.exp(self.error.log_complement(z).value),
            lambda: map(self._gradient, density * shrink, density * z),
            [f"{time:g}" for time in times],
            (0.0, 1.0),
        )

    def residuals(self, kind: str, y: Floats, eta: Predictors) -> Floats:
        """As survreg defines them, except that `pearson` is the standardised time. An interval
        stands at its middle."""
        if kind == "response":
            time, fitted = (self.transform.mean(v).value for v in (self._middle(y), eta.location))
            return time - fitted
        if kind == "pearson":
            return self._standardised(self._middle(y), eta)
        loglik, score, curvature = self.derivatives(y, eta)
        if kind == "working":
            return score[SHARED] / next(iter(curvature))[2]
        # Each of these densities peaks at zero, and an open range is best explained as certain.
        peak = self.error.log_density(np.zeros(1)).value - self._log_stretch(y, eta)
        best = np.where(y[1] == EXACT, peak, 0.0)
        if self._has("upper"):
            width = (y[2] - y[0]) * np.exp(-_log_scale(eta))
            lower = -width / 2 if self.error.symmetric else np.log(width / np.expm1(width))
            best = np.where(y[1] == INTERVAL, window(self.error, lower, lower + width).loglik, best)
        elif self._has("start"):
            # The best fit to a late entrant has no closed form, so the cumulative hazard is judged.
            expected = -self._log_lasting(y[0], y, eta)
            fall = expected - y[1] - special.xlogy(y[1], expected)
            return np.asarray(np.copysign(np.sqrt(2 * np.maximum(fall, 0)), expected - y[1]))
        return np.asarray(np.copysign(np.sqrt(2 * np.maximum(best - loglik, 0)), score[SHARED]))

    def _log_lasting(self, time: Floats, y: Floats, eta: Predictors) -> Floats:
        """log P(T > time), given that the row entered."""
        lasting = self.error.log_complement(self._standardised(time, eta)).value
        return lasting - self._on_entry(y, eta)[1].value if self._has("start") else lasting

    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        y = outcome.y
        below = -np.expm1(self._log_lasting(y[0], y, eta))
        above = np.exp(self._log_lasting(y[2] if self._has("upper") else y[0], y, eta))
        return below * (y[1] != LEFT), above * (y[1] != RIGHT)

    def quantile(self, probability: float, eta: Predictors, dispersion: float) -> Floats:
        return np.asarray(self.predict("quantile", eta, np.array([probability])).values[0])

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        drawn = eta.location + np.exp(_log_scale(eta)) * self.error(rng.random(len(eta.shared)))
        rows = [drawn, np.full_like(drawn, EXACT), drawn]
        return replace(outcome, y=np.array(rows[: len(outcome.y)]))

    def as_observed(
        self, drawn: Outcome, observed: Sequence[Outcome], rng: np.random.Generator
    ) -> Outcome:
        times, status = np.concatenate([outcome.y[:2] for outcome in observed], axis=1)
        sign, censored = (-1, LEFT) if (status == LEFT).any() else (1, RIGHT)
        if self._has("start") or not np.isin(status, [EXACT, censored]).all():
            raise GlmkitError(
                "With late entry, or censoring on both sides, the model does not say how a new "
                "time would be observed, so it cannot simulate one: use the case bootstrap."
            )
        ends = _ends_of_follow_up(sign * times, 1.0 * (status == EXACT), drawn.weights, rng)
        seen = sign * drawn.y[0] <= ends
        times = np.where(seen, drawn.y[0], sign * ends)
        rows = [times, np.where(seen, EXACT, censored), times]
        return replace(drawn, y=np.array(rows[: len(drawn.y)]))

    def decode(self, outcome: Outcome) -> Any:
        time = self.transform.mean(outcome.y[0]).value
        return {"time": time, "status": 1.0 * (outcome.y[1] == EXACT)}


def _either(first: Bools, one: Curve, other: Curve) -> Curve:
    return Curve(*(np.where(first, a, b) for a, b in zip(one, other, strict=True)))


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
