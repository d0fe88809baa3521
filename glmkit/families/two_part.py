"""A zero with probability π = logit⁻¹(zγ), and otherwise a draw from an inner family.

That is a zero-inflated model if the inner family has zeros of its own, and a hurdle if not.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Description, Family, Form, NamedPredictor, Prediction, Start
from glmkit.families.beta import Beta
from glmkit.families.distributional import checked_formula, per_trial
from glmkit.families.free_dispersion import GammaWithShape
from glmkit.families.links import LOGIT
from glmkit.families.modified import Modified, Rescaled, count_family, resolved
from glmkit.families.power_variance import Gamma
from glmkit.families.slots import (
    FAR,
    NEGLIGIBLE,
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Outcome,
    Predictors,
    Slot,
    held_still,
    take,
    times,
    weighted,
)
from glmkit.families.truncated import Truncated, without_zeros

ZERO = Slot("zero")
_NO_EXCESS = "there are no excess zeros, so the probability of an extra zero is 0"


@dataclass(frozen=True, repr=False)
class TwoPart(Modified):
    #: Whether the inner family has zeros too.
    _shares_zeros: ClassVar[bool]

    zero: str

    @property
    def prediction_types(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("response", "link", "zero", "conditional", *["probability"] * self.discrete)

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        zero = NamedPredictor(
            "zero", self.zero, may_be_infinite=True, link="logit", ratio="Odds ratio"
        )
        return [zero, *super().predictors]

    @abstractmethod
    def _inner_at(self, y: Floats, eta: Predictors) -> Derivatives:
        """The inner family's derivatives. At y = 0, the log-likelihood has all its constants."""

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        positive = np.flatnonzero(outcome.y)
        rows = _row_weights(outcome, weights)
        inner = self.inner.tally(outcome.take(positive), take(weights, positive))
        return np.append(inner, [rows.sum(), rows[positive].sum()])

    def start(self, tally: Floats) -> Start:
        total, positive = tally[-2:]
        if not positive:
            raise self.unfit_response("positive in some rows, but it is always 0")
        inner, zeros = self.inner.start(tally[:-2]), max(total - positive, 0.01 * total)
        return inner._replace(named={**inner.named, "zero": float(np.log(zeros / positive))})

    def _mixed(self, y: Floats, eta: Predictors, inner: Floats) -> tuple[Floats, Floats, Floats]:
        """From the inner log-likelihood: the whole, π, and the chance of the inner part given y."""
        odds = eta.limit(ZERO)
        rest = LOGIT.log_mean(-odds)
        loglik, chance, zeros = rest.value + inner, np.ones_like(inner), np.flatnonzero(y == 0)
        extra = odds[zeros] if len(odds) == len(y) else odds
        given = LOGIT.log_mean(extra - inner[zeros])
        chance[zeros] = given.slope
        as_extra = LOGIT.log_mean(extra).value - given.value
        loglik[zeros] = np.where(given.slope < 0.5, as_extra, loglik[zeros] - np.log(given.slope))
        return loglik, rest.slope, chance

    def derivatives(self, y: Floats, eta: Predictors) -> Derivatives:
        inner, trials = self._inner_at(y, eta), eta.trials if self.out_of_trials else None
        loglik, pi, chance = self._mixed(y, eta, weighted(trials, inner.loglik))
        # A row that the inner part cannot have given takes nothing from it, even an infinity.
        own = {slot: times(chance, values) for slot, values in inner.score.items()}

        def curvature() -> Curvature:
            doubt = 1 - chance
            cross = {slot: doubt * values for slot, values in own.items()}
            for first, second, values in inner.curvature:
                outer = weighted(trials, times(cross[first], inner.score[second]))
                yield first, second, times(chance, values) - outer
            if self._shares_zeros:
                yield from ((slot, ZERO, values) for slot, values in cross.items())
            yield ZERO, ZERO, per_trial(pi * (1 - pi) - chance * doubt, eta)

        score = own | {ZERO: per_trial(1 - chance - pi, eta)}
        return Derivatives(per_trial(loglik, eta), score, curvature())

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        y, single = outcome.y, replace(outcome, weights=None)
        at_zero = self.trials(eta) * self._inner_at(y, eta).loglik
        inner = np.where(y == 0, at_zero, self.inner.log_density(single, eta, dispersion))
        return weighted(outcome.weights, self._mixed(y, eta, inner)[0])

    def shortfall(self, y: Floats, eta: Predictors) -> Floats:
        """At best, π is 1 for a zero and 0 for any other value."""
        inner, rest = self.inner, LOGIT.log_mean(-eta.limit(ZERO)).value
        own = inner.residuals("deviance", self._positive(y), eta) ** 2
        return np.where(
            y == 0, -2 * self.derivatives(y, eta).loglik, own - 2 * per_trial(rest, eta)
        )

    def _positive(self, y: Floats) -> Floats:
        """With a value that the inner family can take in the place of each zero."""
        return np.where(y == 0, 1.0 if self.discrete else 0.5, y)

    def deciding_contrasts(self, eta: Predictors, kind: str) -> Iterable[Constraint]:
        rows = np.ones(len(eta.shared), bool)
        if kind not in ("link", "conditional"):
            yield Constraint({ZERO: 1.0})
            rows &= eta.limit(ZERO) < FAR
        if kind != "zero":
            yield from (each.among(rows) for each in self.inner.deciding_contrasts(eta, kind))

    def mean(self, eta: Predictors) -> Floats:
        return times(LOGIT.cdf(-eta.limit(ZERO)), self.inner.mean(eta))

    def variance(self, mu: Floats, eta: Predictors) -> Floats:
        pi, inner = LOGIT.cdf(eta.limit(ZERO)), self.inner.mean(eta)
        between = self.trials(eta) * pi * inner * inner
        return times(1 - pi, self.inner.variance(inner, eta) + between)

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        if kind == "conditional":
            return self.inner.predict("response", eta)
        odds = np.broadcast_to(eta.limit(ZERO), eta.shared.shape)
        if kind == "zero":
            pi = LOGIT.mean(odds)
            return Prediction(pi.value[None], lambda: [{ZERO: pi.slope}], valid_range=(0.0, 1.0))
        if kind != "response":
            return super().predict(kind, eta, at)
        inner, rest = self.inner.predict("response", eta), LOGIT.mean(-odds)

        def gradients() -> Iterable[Gradient]:
            (own,) = inner.gradients()
            gradient = {slot: times(rest.value, values) for slot, values in own.items()}
            yield gradient | {ZERO: -times(rest.slope, inner.values[0])}

        return Prediction(times(rest.value, inner.values), gradients, valid_range=self.mean_range)

    def distribution(self, mu: Floats, outcome: Outcome, eta: Predictors, dispersion: float) -> Any:
        inner = self.inner.distribution(self.inner.mean(eta), outcome, eta, dispersion)
        pi, rest = LOGIT.cdf(eta.limit(ZERO)), LOGIT.cdf(-eta.limit(ZERO))
        return Rescaled(inner, pi + times(rest, inner.cdf(0)), rest, self.discrete)

    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        below, above = super().tails(outcome, eta, dispersion)
        return np.where(outcome.y == 0, 0.0, below), above

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        drawn = self.inner.simulate(outcome, eta, dispersion, rng)
        zeros = rng.random(len(drawn.y)) < LOGIT.cdf(eta.limit(ZERO))
        return replace(drawn, y=np.where(zeros, 0.0, drawn.y))

    def _described(self, form: Form, model: str, zero: str, others: str) -> Description:
        inner, name = self.inner.describe(form), self.arguments()["family"].name
        own = (each.replace("z*gamma", "w*delta") for each in inner.equations[1:])
        first = inner.equations[0] + ("" if "truncation" in inner.equations[0] else f", {others}")
        mean, _, spread = inner.direction.removesuffix(".").partition(". ")
        return replace(
            inner,
            title=f"{model} model: {name} family, {self.link.name} link",
            equations=(f"logit(P({zero})) = z*gamma", first, *own),
            direction=f"{mean}, {others}. {spread + '. ' if spread else ''}"
            f"A positive zero coefficient makes {zero} more likely.",
        )


def _row_weights(outcome: Outcome, weights: Floats | None) -> Floats:
    """The weights of whole rows."""
    rows = weighted(weights, np.ones(len(outcome.y)))
    return rows if outcome.trials is None else rows / outcome.trials


class ZeroInflated(TwoPart):
    name = "zero_inflated"
    _shares_zeros = True

    def arguments(self) -> dict[str, Any]:
        return {"family": self.inner, "zero": self.zero}

    def nests(self, other: Family) -> int | None:
        plain = self.inner.nests(other)
        return super().nests(other) if plain is None else plain + 1

    def _inner_at(self, y: Floats, eta: Predictors) -> Derivatives:
        return self.inner.derivatives(y, eta)

    def start(self, tally: Floats) -> Start:
        """The inner family has some of the zeros."""
        start = super().start(tally)
        return start._replace(named={**start.named, "zero": start.named["zero"] - 0.5})

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        """A zero gains from a rising π and a falling mean. But once it is put down to one part,
        it loses nothing more by the other."""
        own, odds = self.trials(eta) * self.inner.derivatives(y, eta).loglik, eta.limit(ZERO)
        counted = (y > 0) | (odds - own < np.log(NEGLIGIBLE))
        extra = (y == 0) & (own - LOGIT.log_mean(odds).value < np.log(NEGLIGIBLE))
        yield Constraint({ZERO: -1.0}, counted, edge=_NO_EXCESS)
        yield Constraint({ZERO: 1.0}, ~counted)
        yield from (each.among(~extra) for each in self.inner.recession(y, eta))

    def describe(self, form: Form) -> Description:
        return self._described(form, "Zero-inflated", "an extra zero", "apart from the extra zeros")


class Hurdle(TwoPart):
    name = "hurdle"
    _shares_zeros = False

    def arguments(self) -> dict[str, Any]:
        inner = self.inner
        return {"family": inner.inner if isinstance(inner, Truncated) else inner, "zero": self.zero}

    @property
    def one_peak(self) -> bool:
        """The two parts have no parameter in common, and that of the zeros is concave."""
        return self.inner.one_peak

    def _inner_at(self, y: Floats, eta: Predictors) -> Derivatives:
        inner = self.inner.derivatives(self._positive(y), eta)
        return inner._replace(loglik=np.where(y == 0, -np.inf, inner.loglik))

    def recession(self, y: Floats, eta: Predictors) -> Iterable[Constraint]:
        yield Constraint({ZERO: 1.0}, y == 0)
        yield Constraint({ZERO: -1.0}, y > 0)
        if self.inner.separable:
            inner = self.inner.recession(self._positive(y), eta)
            yield from (each.among(y > 0) for each in inner)
        else:
            yield from held_still({SHARED: 1.0}, y > 0)

    def describe(self, form: Form) -> Description:
        return self._described(form, "Hurdle", f"{self.symbol} = 0", f"given {self.symbol} > 0")


def zero_inflated(family: object, zero: str = "~ 1") -> ZeroInflated:
    """Counts with extra zeros: P(0) = π + (1 − π) f(0), where logit π = zγ is the formula `zero`.

    f is `poisson`, `negative_binomial`, `binomial` or `beta_binomial`. `predict()` gives the
    overall mean, `type="zero"` gives π, and `type="conditional"` the mean of f.
    In R: `pscl::zeroinfl(y ~ x | z)`, or `glmmTMB(ziformula = ~ z)`.

    >>> zero_inflated("poisson", zero="~ age")
    zero_inflated(family=poisson(link='log'), zero='~ age')
    """
    zero = checked_formula("zero", zero)
    inner = count_family(family, "zero_inflated")
    return ZeroInflated(inner.link, inner, zero)


def hurdle(family: object, zero: str = "~ 1") -> Hurdle:
    """Zeros and positive values apart: logit P(y = 0) = zγ, and then `family`, given y > 0.

    `family` is `poisson`, `negative_binomial`, `binomial`, `beta_binomial`, `gamma` or `beta`.
    `predict()` gives the overall mean, `type="zero"` gives P(y = 0), and `type="conditional"` the
    mean given y > 0. In R: `glmmTMB(ziformula = ~ z)` with a truncated family or `ziGamma`, or
    `pscl::hurdle(y ~ x | z)`, whose γ has the other sign.

    >>> import glmkit as gk
    >>> hurdle(gk.gamma("log"), zero="~ age")
    hurdle(family=gamma(link='log'), zero='~ age')
    """
    zero = checked_formula("zero", zero)
    inner = resolved(family)
    if isinstance(inner, Gamma):
        inner = GammaWithShape(inner.link)
    elif not isinstance(inner, Beta | GammaWithShape | Truncated):
        inner = without_zeros(count_family(inner, "hurdle", "gamma, beta, "))
    return Hurdle(inner.link, inner, zero)
