"""What the families with a probability for each category have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import DataError, GlmkitError, require_choice
from glmkit.families.base import Family, Form, Prediction, Start
from glmkit.families.binomial import log_arrangements, whole_trials
from glmkit.families.protocols import Categories, Ordered
from glmkit.families.slots import (
    CATEGORY,
    SHARED,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Outcome,
    Predictors,
    Slot,
    unbounded,
    weighted,
)
from glmkit.formula import ResponseInfo
from glmkit.frames.text import examples


@dataclass(frozen=True, kw_only=True, repr=False)
class Categorical(Family, Categories):
    """Single responses are coded as level numbers, and counts as shares: categories × rows."""

    estimates_dispersion = False
    discrete = True
    separable = True
    default_information = "observed"
    prediction_types = ("response", "link", "cumulative", "class", "mean")

    #: The positions, among the response's declared levels, of those that have rows, in order.
    used: Ints = field(default_factory=lambda: np.zeros(0, np.intp), compare=False)

    @cached_property
    def levels(self) -> Sequence[str]:
        assert self.response
        declared = self.response.levels
        return declared if self._as_declared else [declared[k] for k in self.used]

    @cached_property
    def _as_declared(self) -> bool:
        assert self.response
        return np.array_equal(self.used, np.arange(len(self.response.levels)))

    @cached_property
    def scores(self) -> Floats:
        """The numbers that the levels stand for, or 1, 2, ... if they are labels."""
        assert self.response
        if self.response.values is None:
            return np.arange(1.0, len(self.used) + 1)
        return self.response.values[self.used]

    @cached_property
    def classes(self) -> Sequence[Any]:
        assert self.response
        if self.response.values is None:
            return list(self.levels)
        whole = (self.scores == np.rint(self.scores)).all()
        return list((self.scores.astype(np.int64) if whole else self.scores).tolist())

    @cached_property
    def slots(self) -> list[Slot]:
        return [Slot(CATEGORY, k) for k in range(len(self.used) - 1)]

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        if response.kind == "survival":
            raise replace(self, response=response).unfit_response("categories, not Surv()")
        used = np.flatnonzero(level_totals())
        if len(used) < 2:
            raise DataError(
                f"{response.name} has only one category, {response.levels[used[0]]!r}, in the rows "
                "used. A model needs at least two."
            )
        return replace(self, response=response, used=used)

    def code(self, response: Any, weights: Floats | None) -> Outcome:
        assert self.response
        if self.grouped:
            if (response.columns < 0).any():
                raise self.unfit_response(f"counts, but it has {response.columns.min():g}")
            counts = response.columns[self.used]
            trials = counts.sum(axis=0)
            return Outcome(counts / trials, weights, trials)
        codes = response.codes
        if not self._as_declared:
            positions = np.zeros(len(self.response.levels), codes.dtype)
            positions[self.used] = np.arange(len(self.used))
            codes = positions[codes]
        return Outcome(codes, weights)

    def tally(self, outcome: Outcome, weights: Floats | None) -> Floats:
        if outcome.y.ndim == 2:
            return np.asarray(weighted(weights, outcome.y).sum(axis=1))
        return np.bincount(outcome.y, weights, len(self.used)).astype(float)

    @abstractmethod
    def intercepts(self, totals: Floats) -> Floats:
        """The predictors that give each category its share of the totals."""

    def start(self, tally: Floats) -> Start:
        loglik = None if self.grouped else float(tally @ np.log(tally / tally.sum()))
        return Start(category=self.intercepts(tally), loglik=loglik)

    def shares(self, y: Any) -> Floats:
        """The response as categories × rows."""
        return np.asarray(
            y if y.ndim == 2 else (y == np.arange(len(self.used))[:, None]).astype(float)
        )

    def seen(self, y: Any, level: int) -> Bools:
        """Which rows have an observation in a category."""
        return np.asarray(y[level] > 0 if y.ndim == 2 else y == level)

    @abstractmethod
    def probabilities(self, eta: Predictors) -> Floats:
        """Categories × rows."""

    @abstractmethod
    def mean_gradient(self, values: Floats, eta: Predictors, probabilities: Floats) -> Gradient:
        """The derivatives of Σ_k values_k P(Y = k)."""

    def with_shared(self, loglik: Floats, scores: Floats, curvature: Curvature) -> Derivatives:
        """Add the shared slot to derivatives with respect to each equation's α_k − xβ."""

        def completed() -> Curvature:
            row_sums = np.zeros_like(scores)
            for first, second, weights in curvature:
                yield first, second, weights
                row_sums[first.equation] += weights
                if first != second:
                    row_sums[second.equation] += weights
            if not self.all_specific:
                yield SHARED, SHARED, row_sums.sum(axis=0)
                yield from ((slot, SHARED, -row_sums[slot.equation]) for slot in self.slots)

        return Derivatives(loglik, self.gradient(scores), completed())

    def gradient(self, by_equation: Floats) -> Gradient:
        return {**dict(zip(self.slots, by_equation, strict=True)), SHARED: -by_equation.sum(axis=0)}

    def log_density(self, outcome: Outcome, eta: Predictors, dispersion: float) -> Floats:
        kernel = self.derivatives(outcome.y, eta).loglik
        if outcome.trials is not None:
            kernel = outcome.trials * kernel + log_arrangements(outcome.trials * outcome.y)
        return weighted(outcome.weights, kernel)

    def deviance(self, y: Any, eta: Predictors) -> Floats:
        saturated = scipy.special.xlogy(y, y).sum(axis=0) if y.ndim == 2 else 0.0
        return 2 * (saturated - self.derivatives(y, eta).loglik)

    def pearson(self, y: Any, eta: Predictors) -> Floats:
        if y.ndim == 1:
            return np.expm1(-self.derivatives(y, eta).loglik)
        expected = self.probabilities(eta)
        return np.asarray(np.where(expected > 0, (y - expected) ** 2 / expected, 0).sum(axis=0))

    def deciding_contrasts(self, eta: Predictors, kind: str) -> Iterable[Constraint]:
        return self.recession(self.probabilities(eta).argmax(axis=0), eta)

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        if kind == "link":
            ones = np.ones_like(eta.shared)
            return Prediction(
                unbounded(eta.cuts),
                lambda: ({slot: ones, SHARED: -ones} for slot in self.slots),
                self.equations,
            )
        probabilities, positions = self.probabilities(eta), np.arange(len(self.used))

        def gradients(compare: np.ufunc, count: int) -> Callable[[], Iterable[Gradient]]:
            """Of P(compare(Y, k)), for each k in turn."""
            gradient = partial(self.mean_gradient, eta=eta, probabilities=probabilities)
            return lambda: (gradient(1.0 * compare(positions, k)) for k in range(count))

        if kind == "mean":
            return Prediction(
                (self.scores @ probabilities)[None],
                lambda: [self.mean_gradient(self.scores * 1.0, eta, probabilities)],
                valid_range=(self.scores.min(), self.scores.max()),
            )
        shares = (0.0, 1.0)
        if kind == "cumulative":
            below = np.minimum(np.cumsum(probabilities[:-1], axis=0), 1.0)
            return Prediction(below, gradients(np.less_equal, len(below)), self.levels[:-1], shares)
        return Prediction(probabilities, gradients(np.equal, len(positions)), self.levels, shares)

    def residuals(self, kind: str, y: Any, eta: Predictors) -> Floats:
        """Response and Pearson residuals have one row a category; deviance ones take the sign of
        the observed level against the fitted median."""
        if kind == "working":
            raise GlmkitError(
                "A categorical response has no working residuals. "
                "Use type='quantile', 'deviance', 'pearson' or 'response'."
            )
        if kind == "deviance":
            below, above = self._tails(y, eta)
            return np.copysign(np.sqrt(np.maximum(self.deviance(y, eta), 0)), below - above)
        expected = self.probabilities(eta)
        raw = self.shares(y) - expected
        return raw if kind == "response" else np.where(raw == 0, 0.0, raw / np.sqrt(expected))

    def _tails(self, y: Any, eta: Predictors) -> tuple[Floats, Floats]:
        probabilities, shares = self.probabilities(eta), self.shares(y)
        below = np.cumsum(probabilities[:-1], axis=0) * shares[1:]
        above = np.cumsum(probabilities[:0:-1], axis=0) * shares[-2::-1]
        return below.sum(axis=0), above.sum(axis=0)

    def tails(self, outcome: Outcome, eta: Predictors, dispersion: float) -> tuple[Floats, Floats]:
        if self.grouped:
            raise GlmkitError(
                "A row of counts has no single quantile residual. "
                "Use type='pearson', or give one row for each category with freq=."
            )
        return self._tails(outcome.y, eta)

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        probabilities = self.probabilities(eta)
        if outcome.trials is not None:
            shares = (probabilities / probabilities.sum(axis=0)).T
            counts = rng.multinomial(whole_trials(outcome.trials), shares).T
            return replace(outcome, y=counts / outcome.trials)
        below = np.cumsum(probabilities[:-1], axis=0)
        return replace(outcome, y=(below < rng.random(below.shape[1])).sum(axis=0))

    def decode(self, outcome: Outcome) -> Any:
        if self.grouped:
            return dict(zip(self.levels, np.rint(weighted(outcome.trials, outcome.y)), strict=True))
        return np.array(self.classes)[outcome.y]

    def unused_note(self) -> tuple[str, ...]:
        assert self.response
        if len(self.used) == len(self.response.levels):
            return ()
        unused = np.delete(np.array(self.response.levels, dtype=object), self.used)
        return (f"Dropped from {self.response_name}, having no rows: {', '.join(unused)}.",)


@dataclass(frozen=True, kw_only=True, repr=False)
class Ordinal(Categorical, Ordered):
    """A family with one equation, in α_k − xβ, for each pair of neighbouring levels."""

    parallel: bool = True
    sign: str = "-"

    def __post_init__(self) -> None:
        require_choice("sign", self.sign, ["-", "+"])
        if not isinstance(self.parallel, bool | np.bool_):
            raise GlmkitError(
                f"parallel must be True or False, not {self.parallel!r}. "
                "To free some terms only, write them as cs(term) in the formula."
            )

    def arguments(self) -> dict[str, Any]:
        changed: dict[str, Any] = {} if self.parallel else {"parallel": False}
        return changed | ({} if self.sign == "-" else {"sign": "+"})

    @cached_property
    def equations(self) -> Sequence[str]:
        return [f"{lower}|{upper}" for lower, upper in pairwise(self.levels)]

    @property
    def all_specific(self) -> bool:
        return not self.parallel

    @property
    def slope_signs(self) -> tuple[float, float]:
        return (-1.0, 1.0) if self.sign == "-" else (1.0, -1.0)

    def nests(self, other: Family) -> int | None:
        same_link = getattr(other, "link", None) == getattr(self, "link", None)
        return 0 if type(other) is type(self) and same_link else None

    def learn(self, response: ResponseInfo, level_totals: Callable[[], Floats]) -> Self:
        known = super().learn(response, level_totals)
        # An unordered Categorical column is usually in alphabetical order, and nobody chose that.
        meant = response.ordered or response.values is not None or response.name.endswith(")")
        if response.kind == "factor" and not (response.declared and meant):
            labels = examples(known.levels, 8)
            raise DataError(
                f"{response.name} has labels with no stated order. Give the order in the formula, "
                f"as ordered({known.response_name}, levels=c(<lowest>, ..., <highest>)), or use "
                f"an ordered Categorical. The labels to put in order are {labels}."
            )
        if response.values is None or response.ordered or response.stated:
            return known
        return replace(known, used=known.used[np.argsort(response.values[known.used])])

    def predictor_text(self, form: Form) -> str:
        slopes = ["x*beta"]
        if form.specific or not self.parallel:
            slopes = ["x*beta", "w*delta_k"] if form.shared and self.parallel else ["x*beta_k"]
        return f" {self.sign} ".join(["alpha_k", *slopes, *["offset"] * form.offset])

    @property
    def direction_text(self) -> str:
        levels = self.levels
        order = levels if len(levels) <= 8 else [*levels[:2], "...", levels[-1]]
        return (
            f"A positive slope means {'higher' if self.sign == '-' else 'lower'} categories of "
            f"{self.symbol} ({' < '.join(order)})."
        )
