"""What the families with one mean for each row have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import DataError, GlmkitError
from glmkit.families.base import Description, Family, Form, Prediction, Start, link_prediction
from glmkit.families.links import LOG, Link, PowerLink
from glmkit.families.protocols import Moments
from glmkit.families.slots import (
    SHARED,
    Constraint,
    Curvature,
    Gradient,
    Outcome,
    Predictors,
    held_still,
    times,
    weighted,
)
from glmkit.formula import ResponseInfo

#: A predictor within this many units of the edge of the valid region, on either side, is on it.
_EDGE = 1e-9


@dataclass(frozen=True, repr=False)
class GeneralizedLinear(Family, Moments):
    """g(E y) = xβ, with a variance that depends on the mean."""

    mean_range: ClassVar[tuple[float, float]] = (0.0, np.inf)
    #: What exp(slope) is called under a log link.
    log_ratio: ClassVar[str] = "Mean ratio"
    #: Whether the response is the share of events in some trials.
    out_of_trials: ClassVar[bool] = False

    link: Link

    @property
    def absorbing_refusal(self) -> str | None:
        return f"The {self.name} family cannot absorb factors. Write them as factor() terms."

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        """The response's distribution, as a frozen SciPy one."""
        raise GlmkitError(
            f"The {self.name} family gives a mean and a variance but no distribution, so it has "
            "no quantile residuals, prediction intervals or simulations."
        )

    def trials(self, eta: Predictors) -> Floats:
        """How many observations each response is the mean of."""
        if eta.trials is None and self.out_of_trials:
            raise GlmkitError(
                f"In a {self.name} model this depends on the number of trials, which only the rows "
                "fitted have. Predict those, or use type='link'."
            )
        return np.ones(1) if eta.trials is None else eta.trials

    def check(self, y: Floats) -> None:
        """Refuse values that the distribution cannot take."""

    def refuse(self, y: Floats, wrong: Any, needs: str, remedy: str = "") -> None:
        if wrong.any():
            raise DataError(
                f"The {self.name} family needs {self.response_name} to be {needs}, "
                f"but it has the value {str(y[wrong][0]).removesuffix('.0')}. {remedy}".strip()
            )

    def arguments(self) -> dict[str, Any]:
        return {"link": self.link.name}

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = replace(self, response=response)
        remedies = {
            "factor": "For categories, use the binomial, cumulative or multinomial family",
            "counts": "For cbind(), use the binomial, cumulative or multinomial family",
            "survival": "For Surv(), use a survival family such as weibull",
        }
        if response.kind in remedies:
            raise known.unfit_response(f"numbers. {remedies[response.kind]}")
        return known

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        # A copy, so that the fit never shares memory that its caller can write to.
        y = np.array(response if isinstance(response, np.ndarray) else response.as_floats())
        self.check(y)
        return Outcome(y, weights)

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        y = weighted(weights, outcome.y)
        total = len(y) if weights is None else weights.sum()
        return np.array([total, y.sum(), np.abs(y).sum(), y @ outcome.y])

    def start(self, tally: Floats) -> Start:
        mean, size = tally[1:3] / tally[0]
        size = size or 1.0
        anywhere = self.link.name == "identity" and self.mean_range[0] < 0
        eta, unit = self.link(np.array([mean if anywhere or mean > 0 else size, size]))
        return Start(shared=eta, unit=unit if isinstance(self.link, PowerLink) else 1.0)

    def expected_curvature(self, y: Floats, eta: Predictors) -> Curvature:
        slope, variance = self.link.mean(eta.location).slope, self.variance(self.mean(eta), eta)
        # A row whose variance is zero or infinite lies on an edge, and is left out.
        yield SHARED, SHARED, np.where((variance > 0) & (variance < np.inf), slope**2 / variance, 0)

    @property
    def bounded(self) -> bool:
        return isinstance(self.link, PowerLink)

    def bounds(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        if isinstance(self.link, PowerLink):
            reaches_zero = (y == 0) & (not self.link.falling)
            yield Constraint({SHARED: 1.0}, reaches_zero, attainable=True)
            yield Constraint({SHARED: 1.0}, ~reaches_zero)

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        towards_zero = 1.0 if self.link.falling else -1.0
        return [Constraint({SHARED: towards_zero}, y == 0), *held_still({SHARED: 1.0}, y != 0)]

    def describe(self, form: Form) -> Description:
        name, change = self.response_name, "lower" if self.link.falling else "higher"
        return Description(
            title=f"Generalized linear model: {self.name} family, {self.link.name} link",
            equations=(f"{self.link.written(f'E[{name}]')} = {form.written()}",),
            direction=f"A positive coefficient means a {change} mean of {name}.",
            ratio=self.log_ratio if self.link == LOG else None,
        )

    @property
    def valid_predictors(self) -> tuple[float, float]:
        return (0.0 if self.bounded else -np.inf), np.inf

    def mean(self, eta: Predictors) -> Floats:
        location = eta.location
        if self.bounded:
            for edge in filter(np.isfinite, self.valid_predictors):
                location = np.where(np.abs(location - edge) <= _EDGE * self.unit, edge, location)
            low, high = self.valid_predictors
            location = np.where((location < low) | (location > high), np.nan, location)
        return self.link.inverse(location)

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        if kind == "probability":
            return self._probabilities(eta, at)
        if kind == "link":
            return link_prediction(eta)
        location = eta.location

        def limits(half_width: Floats) -> tuple[Floats, Floats]:
            on_link = half_width / np.abs(self.link.mean(location).slope)
            on_link = np.where(half_width == 0, 0.0, on_link)
            ends = np.clip([location - on_link, location + on_link], *self.valid_predictors)
            first, second = self.link.mean(ends).value
            return np.minimum(first, second), np.maximum(first, second)

        return Prediction(
            self.mean(eta)[None],
            lambda: [{SHARED: self.link.mean(location).slope}],
            valid_range=self.mean_range,
            limits=limits,
        )

    def _probabilities(self, eta: Predictors, counts: Floats | None) -> Prediction:
        """P(Y = count), whose gradient is that probability times the score."""
        if counts is None or not len(counts) or not ((counts >= 0) & (counts % 1 == 0)).all():
            raise GlmkitError("type='probability' needs counts of zero or more, such as [0, 1, 2].")
        trials = self.trials(eta) * np.ones_like(eta.shared)
        most = trials if self.out_of_trials else np.inf
        responses = np.minimum(counts[:, None], most) / trials
        logs = [self.log_density(Outcome(y, trials=eta.trials), eta, 1.0) for y in responses]
        values = np.where(counts[:, None] > most, 0.0, np.exp(logs))
        values[:, np.isnan(self.mean(eta))] = np.nan

        def gradients() -> Iterable[Gradient]:
            for y, value in zip(responses, values, strict=True):
                score = self.derivatives(y, eta).score
                yield {slot: times(value, trials * each) for slot, each in score.items()}

        return Prediction(values, gradients, [f"{count:.0f}" for count in counts], (0.0, 1.0))

    def residuals(self, kind: str, y: Floats, eta: Predictors) -> Floats:
        mu = self.mean(eta)
        raw: Floats = y - mu
        if kind == "response":
            return raw
        if kind == "deviance":
            return np.copysign(np.sqrt(np.maximum(self.deviance(y, eta), 0)), raw)
        if kind == "pearson":
            return np.where(raw == 0, 0.0, raw / np.sqrt(self.variance(mu, eta)))
        return np.where(raw == 0, 0.0, raw / self.link.mean(eta.location).slope)

    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        distribution = self.distribution(self.mean(eta), outcome, eta, dispersion)
        y = weighted(outcome.trials, outcome.y)
        if self.discrete:
            return distribution.cdf(np.rint(y) - 1), distribution.sf(np.rint(y))
        return distribution.cdf(y), distribution.sf(y)

    def quantile(self, probability: float, eta: Predictors, dispersion: float) -> Floats:
        mu = self.mean(eta)
        return np.asarray(self.distribution(mu, Outcome(mu), eta, dispersion).ppf(probability))

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        distribution = self.distribution(self.mean(eta), outcome, eta, dispersion)
        y = distribution.rvs(size=len(outcome.y), random_state=rng).astype(float)
        return replace(outcome, y=y if outcome.trials is None else y / outcome.trials)
