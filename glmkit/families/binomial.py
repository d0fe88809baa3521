"""Binary outcomes, one to a row or grouped."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.errors import DataError
from glmkit.families.base import Description, Form, Start
from glmkit.families.frozen import Frozen
from glmkit.families.glm import GeneralizedLinear
from glmkit.families.links import LOG, LOGIT, DistributionLink, PowerLink, probability_link
from glmkit.families.protocols import Binary
from glmkit.families.slots import (
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Outcome,
    Predictors,
    held_still,
    times,
    weighted,
)
from glmkit.formula import ResponseInfo
from glmkit.formula.events import named_events
from glmkit.frames.text import examples


@dataclass(frozen=True, repr=False)
class QuasiBinomial(GeneralizedLinear, Binary):
    """A binary response is coded as booleans, and a grouped one as proportions."""

    name = "quasibinomial"
    estimates_dispersion = True
    has_likelihood = False
    discrete = True
    mean_range = (0.0, 1.0)
    log_ratio = "Risk ratio"
    linear_in_response = True

    event: str | None = None

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        if isinstance(self.link, DistributionLink):
            return mu * np.exp(self.link.log_complement(eta.location).value)
        return mu * (1 - mu)

    @property
    def canonical(self) -> bool:
        return self.link == LOGIT

    @property
    def one_peak(self) -> bool:
        return self.link.log_concave

    @property
    def absorbing_refusal(self) -> str | None:
        return (
            "Absorbing small groups biases the estimates of a binomial model. For conditional "
            "logistic regression, write y ~ x + strata(group); for a few large groups, "
            "factor(group)."
        )

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = replace(self, response=response)
        if response.kind == "survival":
            raise known.unfit_response("binary. For Surv(), use a survival family such as weibull")
        if response.kind == "counts" and len(response.levels) != 2:
            raise known.unfit_response("two columns, cbind(events, others)")
        if response.kind != "factor":
            return known
        used = [
            level for level, total in zip(response.levels, level_totals(), strict=True) if total
        ]
        levels = list(response.levels) if len(response.levels) == 2 else used
        events = None if response.stated else named_events(levels)
        if events is not None:
            return replace(known, event=levels[events.index(True)] if any(events) else "yes")
        if response.declared and len(levels) == 2:
            by_size = response.values is not None and not (response.stated or response.ordered)
            return replace(known, event=max(levels, key=float) if by_size else levels[1])
        shown = examples(used, 6)
        raise DataError(
            f"{response.name} has the values {shown}, which do not say what the event is. "
            f'Write the response as I({response.name} == "{used[-1]}"), with the event\'s value.'
        )

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        assert self.response
        if self.response.kind == "factor":
            is_event = np.array([level == self.event for level in self.response.levels])
            return Outcome(is_event[response.codes], weights)
        if self.grouped:
            counts = response.columns
            self.refuse(counts, counts < 0, "counts of zero or more")
            trials = counts.sum(axis=0)
            return Outcome(counts[0] / trials, weights, trials)
        y = response if isinstance(response, np.ndarray) else response.as_floats()
        event = y == 1
        if (event == y).all():
            return Outcome(event, weights)
        needs = "0 or 1, cbind(events, others), or a proportion with weights=trials"
        self.refuse(y, (y < 0) | (y > 1), needs, "To recode it, write I(... == value).")
        if weights is None and self.has_likelihood:
            self.refuse(y, event != y, needs, "For fractions with no trials, use quasibinomial.")
        return Outcome(np.array(y), trials=weights)

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        total = len(outcome.y) if weights is None else weights.sum()
        return np.array([total, weighted(weights, outcome.y).sum()], dtype=float)

    def start(self, tally: Floats) -> Start:
        share = tally[1] / tally[0]
        return Start(shared=self.link(np.array([share if 0 < share < 1 else 0.5]))[0])

    def derivatives(self, y: Any, eta: Predictors) -> Derivatives:
        location = eta.location
        if y.dtype == bool and self.link.symmetric:
            sign = 2.0 * y - 1
            seen = self.link.log_mean(sign * location)
            return Derivatives(
                seen.value, {SHARED: sign * seen.slope}, [(SHARED, SHARED, seen.bend)]
            )
        event, other = self.link.log_mean(location), self.link.log_complement(location)

        def mixed(for_event: Floats, for_other: Floats) -> Floats:
            if y.dtype == bool:
                return np.where(y, for_event, for_other)
            return times(y, for_event) + times(1 - y, for_other)

        def curvature() -> Curvature:
            yield SHARED, SHARED, mixed(event.bend, other.bend)

        score = {SHARED: mixed(event.slope, other.slope)}
        return Derivatives(mixed(event.value, other.value), score, curvature())

    def expected_curvature(self, y: Any, eta: Predictors) -> Curvature:
        if self.bounded:
            ((_, _, curvature),) = super().expected_curvature(y, eta)
            # Rounding may leave a row just inside its edge, where it too is left out.
            return [(SHARED, SHARED, np.where((curvature > 1e9) & (y % 1 == 0), 0.0, curvature))]
        event, other = self.link.log_mean(eta.location), self.link.log_complement(eta.location)
        return [(SHARED, SHARED, -event.slope * other.slope)]

    def deviance(self, y: Any, eta: Predictors) -> Floats:
        deviance = -2 * self.derivatives(y, eta).loglik
        if y.dtype != bool:
            deviance += 2 * (scipy.special.xlogy(y, y) + scipy.special.xlogy(1 - y, 1 - y))
        return deviance

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        kernel = self.derivatives(outcome.y, eta).loglik
        if outcome.trials is not None:
            kernel = outcome.trials * kernel + log_arrangements(
                outcome.trials * np.array([outcome.y, 1.0 - outcome.y])
            )
        return weighted(outcome.weights, kernel)

    @property
    def bounded(self) -> bool:
        return not isinstance(self.link, DistributionLink)

    @property
    def valid_predictors(self) -> tuple[float, float]:
        if not self.bounded:
            return -np.inf, np.inf
        return (-np.inf, 0.0) if self.link == LOG else (0.0, 1.0)

    def bounds(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        yield from super().bounds(y, eta)
        if self.bounded:
            top = self.valid_predictors[1]
            yield Constraint({SHARED: -1.0}, y == 1, -top, attainable=True)
            yield Constraint({SHARED: -1.0}, y != 1, -top)

    @property
    def separable(self) -> bool:
        return not isinstance(self.link, PowerLink)

    def recession(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        if self.link == LOG:
            return super().recession(y, eta)
        return [
            Constraint({SHARED: 1.0}, y == 1),
            Constraint({SHARED: -1.0}, y == 0),
            *held_still({SHARED: 1.0}, (y > 0) & (y < 1)),
        ]

    def describe(self, form: Form) -> Description:
        assert self.response
        if self.grouped:
            event = self.response.levels[0]
        elif self.response.kind == "logical":
            event = f"{self.response_name} is TRUE"
        else:
            event = f"{self.response_name} = {self.event or 1}"
        description = super().describe(form)
        ratios = {"logit": "Odds ratio", "cloglog": "Hazard ratio"}
        return replace(
            description,
            equations=(f"{self.link.written(f'P({event})')} = {form.written()}",),
            direction=f"A positive coefficient makes the event ({event}) more likely.",
            ratio=ratios.get(self.link.name, description.ratio),
            event=event,
        )

    def decode(self, outcome: Outcome) -> Any:
        if self.response and self.grouped:
            events = np.rint(weighted(outcome.trials, outcome.y))
            return dict(zip(self.response.levels, [events, outcome.trials - events], strict=True))
        return outcome.y.astype(float)


class Binomial(QuasiBinomial):
    name = "binomial"
    estimates_dispersion = False
    has_likelihood = out_of_trials = True

    @property
    def prediction_types(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("response", "link", *["probability"] * self.grouped)

    @property
    def allows_firth(self) -> bool:
        return not self.bounded

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        return Frozen(
            scipy.stats.binom, 1 if outcome.trials is None else whole_trials(outcome.trials), mu
        )

    def quantile(self, probability: float, eta: Predictors, dispersion: float) -> Floats:
        raise DataError(
            "A binary outcome is 0 or 1, so it has no useful prediction interval. "
            "Use interval='confidence' for its probability."
        )

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        mu = self.mean(eta)
        if outcome.trials is None:
            return replace(outcome, y=rng.random(len(mu)) < mu)
        return replace(outcome, y=rng.binomial(whole_trials(outcome.trials), mu) / outcome.trials)


def whole_trials(trials: Floats) -> Any:
    if np.abs(trials - np.rint(trials)).max(initial=0) > 1e-7:
        raise DataError("Simulations and quantile residuals need whole numbers of trials.")
    return np.rint(trials).astype(np.int64)


def log_arrangements(counts: Floats) -> Floats:
    """The log multinomial coefficient of each column of counts."""
    return np.asarray(
        scipy.special.gammaln(counts.sum(axis=0) + 1)
        - scipy.special.gammaln(counts + 1).sum(axis=0)
    )


def binomial(link: str = "logit") -> Binomial:
    """Binary outcomes or grouped ones: g(P(event)) = xβ. In R: `binomial(link)`.

    >>> binomial("probit")
    binomial(link='probit')
    """
    return Binomial(probability_link(link))


def quasibinomial(link: str = "logit") -> QuasiBinomial:
    """Overdispersed proportions: Var(y) = φμ(1 − μ)/n. In R: `quasibinomial(link)`.

    >>> quasibinomial()
    quasibinomial(link='logit')
    """
    return QuasiBinomial(probability_link(link))
