"""Cumulative link models: proportional odds and its relatives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.errors import LimitError, require_choice
from glmkit.families.base import Description, Family, Form, NamedPredictor, Prediction
from glmkit.families.categorical import Ordinal
from glmkit.families.distributional import optional_formula
from glmkit.families.links import LOGIT, Curve, DistributionLink, distribution_link
from glmkit.families.location_scale import SCALE, Chain, through_cuts
from glmkit.families.protocols import Latent
from glmkit.families.slots import (
    FAR,
    LOWER_CUT,
    SHARED,
    UPPER_CUT,
    Constraint,
    Curvature,
    Derivatives,
    Gradient,
    Outcome,
    Predictors,
    saturate,
    times,
    unbounded,
)

#: Cuts that cross by less than this are touching, as they do on the edge of the valid region.
_TOUCHING = 1e-8
#: Beyond this the logistic's logarithm is a straight line to the last digit.
_LINEAR_FROM = 300.0
#: Each is a case of those before it.
_THRESHOLDS = ["flexible", "symmetric", "equidistant"]
_MAX_TIED = 250


class Window(NamedTuple):
    """log(F(upper) − F(lower)) and its derivatives."""

    loglik: Floats
    lower_score: Floats
    upper_score: Floats
    chain: Callable[[], Chain]


def window(link: DistributionLink, lower: Floats, upper: Floats) -> Window:
    if link == LOGIT:
        return _logistic_window(lower, upper)
    # Work in the tail that the window lies in: F(near) − F(far), or its mirror image.
    flip = lower + upper > 0
    near, far = _either_tail(link, flip, upper, lower), _either_tail(link, flip, lower, upper)
    odds = 1 / np.expm1(near.value - far.value)
    near_score, far_score = near.slope * (1 + odds), far.slope * odds

    def chain() -> Chain:
        near_sum = near.bend * (1 + odds) + near_score * (odds * near.slope - far_score)
        far_sum = far_score * (far.slope * (1 + odds) - near_score) - far.bend * odds
        sums = [np.where(flip, near_sum, far_sum), np.where(flip, far_sum, near_sum)]
        return Chain(sums, [near_score * far_score])

    loglik = np.where(upper >= lower, near.value - np.log1p(odds), np.nan)
    lower_score = -np.where(flip, near_score, far_score)
    return Window(loglik, lower_score, np.where(flip, far_score, near_score), chain)


def _either_tail(link: DistributionLink, flip: Any, cut: Floats, flipped_cut: Floats) -> Curve:
    if link.symmetric:
        return link.log_mean(np.where(flip, -flipped_cut, cut))
    lower, upper = link.log_mean(cut), link.log_complement(flipped_cut)
    mirrored = (upper.value, -upper.slope, upper.bend)
    return Curve(*(np.where(flip, a, b) for a, b in zip(mirrored, lower, strict=True)))


def _logistic_window(lower: Floats, upper: Floats) -> Window:
    """The logistic window factorises: F(upper) (1 − F(lower)) (1 − exp(lower − upper))."""
    # Underflow is slow, and the end categories would meet it in every row.
    odds_above = np.exp((-upper).clip(-_LINEAR_FROM, _LINEAR_FROM))
    odds_below = np.exp(lower.clip(-_LINEAR_FROM, _LINEAR_FROM))
    odds = 1 / np.expm1((upper - lower).clip(-_LINEAR_FROM, _LINEAR_FROM))
    over_above, over_below, over_gap = 1 + odds_above, 1 + odds_below, 1 + odds
    loglik = -np.log(over_above * over_below * over_gap)
    if loglik.min(initial=0) <= -_LINEAR_FROM:
        loglik -= np.maximum(-upper - _LINEAR_FROM, 0) + np.maximum(lower - _LINEAR_FROM, 0)
    above, below = odds_above / over_above, odds_below / over_below

    def chain() -> Chain:
        return Chain([below / over_below, above / over_above], [odds * over_gap])

    return Window(loglik, -(below + odds), above + odds, chain)


def _flat_positions(y: Any) -> Ints:
    """Where each row's own level is in a flattened table of levels × rows."""
    return np.asarray(y.astype(np.intp) * len(y) + np.arange(len(y)))


@dataclass(frozen=True, kw_only=True, repr=False)
class Cumulative(Ordinal, Latent):
    name = "cumulative"

    link: DistributionLink
    scale: str | None = None
    thresholds: str = "flexible"

    def arguments(self) -> dict[str, Any]:
        scale = {} if self.scale is None else {"scale": self.scale}
        structure = {} if self.thresholds == "flexible" else {"thresholds": self.thresholds}
        return {"link": self.link.name} | super().arguments() | scale | structure

    @cached_property
    def ties(self) -> Floats:
        """Each gap between thresholds equals the next, or its mirror image."""
        if self.thresholds == "flexible":
            return np.zeros((0, 0))
        if len(self.used) > _MAX_TIED:
            raise LimitError(
                f"{self.response_name} has {len(self.used):,} categories, and {self.thresholds} "
                f"thresholds allow {_MAX_TIED}. Group them, or use flexible thresholds."
            )
        gaps = np.diff(np.eye(len(self.used) - 1), axis=0)
        if self.thresholds == "equidistant":
            return np.diff(gaps, axis=0)
        return (gaps - gaps[::-1])[: len(gaps) // 2]

    def nests(self, other: Family) -> int | None:
        if not isinstance(other, Cumulative):
            return None
        freer = _THRESHOLDS.index(self.thresholds) <= _THRESHOLDS.index(other.thresholds)
        return super().nests(other) if freer or len(self.ties) == len(other.ties) else None

    @property
    def predictors(self) -> Sequence[NamedPredictor]:
        return [] if self.scale is None else [NamedPredictor("scale", self.scale, intercept=False)]

    def spread(self, eta: Predictors) -> Floats:
        return np.ones(1) if self.scale is None else np.exp(eta.at(SCALE))

    @property
    def one_peak(self) -> bool:
        return self.link.log_concave and self.scale is None

    def intercepts(self, totals: Floats) -> Floats:
        return self.link(np.cumsum(totals)[:-1] / totals.sum())

    def _log_scale(self, eta: Predictors) -> Floats | None:
        return None if self.scale is None else eta.at(SCALE)

    def _standardised(self, cuts: Floats, eta: Predictors) -> Floats:
        return cuts if self.scale is None else cuts * np.exp(-eta.at(SCALE))

    def _all_cuts(self, eta: Predictors) -> Floats:
        """Every standardised cut, between one at each infinity."""
        z = np.empty((len(self.used) + 1, len(eta.shared)))
        z[0], z[1:-1], z[-1] = -FAR, self._standardised(eta.cuts, eta), FAR
        return z

    def _cuts_around(self, y: Any, eta: Predictors) -> tuple[Floats, Floats]:
        """The standardised cuts below and above each row's level."""
        if eta.category.ndim == 2:
            z, own = self._all_cuts(eta), _flat_positions(y)
            return z.take(own), z[1:].take(own)
        levels = y.astype(np.intp, copy=False)

        def around(eta: Predictors) -> tuple[Floats, Floats]:
            thresholds = np.concatenate([[-FAR], eta.category, [FAR]])
            return thresholds.take(levels) - eta.shared, thresholds[1:].take(levels) - eta.shared

        lower, upper = around(eta)
        if eta.drift is not None:
            lower, upper = map(saturate, (lower, upper), around(eta.drift))
        return self._standardised(lower, eta), self._standardised(upper, eta)

    def derivatives(self, y: Any, eta: Predictors) -> Derivatives:
        if y.ndim == 2:
            return self._over_all_levels(y, eta, observed=True)
        lower, upper = self._cuts_around(y, eta)
        seen = window(self.link, lower, upper)
        scores = [seen.lower_score, seen.upper_score]
        if eta.category.ndim == 1:
            slots, z = [LOWER_CUT, UPPER_CUT], [lower, upper]
            return through_cuts(seen.loglik, slots, z, scores, seen.chain, self._log_scale(eta))

        own = _flat_positions(y)

        def spread(*values: Floats) -> Floats:
            """Values for the cuts around each row's level, as cuts × rows."""
            by_cut = np.zeros((len(self.used) + len(values) - 1, len(y)))
            for shift, row_values in enumerate(values):
                by_cut[shift:].ravel()[own] = row_values
            return by_cut[1:-1]

        def chain() -> Chain:
            return Chain(*(spread(*values) for values in seen.chain()))

        cuts = () if self.scale is None else self._standardised(eta.cuts, eta)
        return through_cuts(
            seen.loglik, self.slots, cuts, spread(*scores), chain, self._log_scale(eta)
        )

    def _over_all_levels(self, shares: Floats, eta: Predictors, *, observed: bool) -> Derivatives:
        z = self._all_cuts(eta)
        each = window(self.link, z[:-1], z[1:])

        def by_cut(lower: Floats, upper: Floats) -> Floats:
            return times(shares[1:], lower[1:]) + times(shares[:-1], upper[:-1])

        def chain() -> Chain:
            (lower, upper), (coupling,) = each.chain()
            return Chain(by_cut(lower, upper), times(shares[1:-1], coupling[1:-1]))

        scores = by_cut(each.lower_score, each.upper_score) if observed else np.zeros_like(z[1:-1])
        loglik = times(shares, each.loglik).sum(axis=0)
        return through_cuts(loglik, self.slots, z[1:-1], scores, chain, self._log_scale(eta))

    def expected_curvature(self, y: Any, eta: Predictors) -> Curvature:
        return self._over_all_levels(self.probabilities(eta), eta, observed=False).curvature

    def probabilities(self, eta: Predictors) -> Floats:
        z = self._all_cuts(eta)
        below = self.link.cdf(z)
        above = self.link.cdf(-z) if self.link.symmetric else np.exp(self.link.log_complement(z)[0])
        # Each difference is taken in the tail where it keeps its digits.
        probabilities = np.where(z[:-1] > 0, above[:-1] - above[1:], below[1:] - below[:-1])
        if eta.category.ndim == 2:
            gaps = np.diff(eta.cuts, axis=0)
            probabilities[1:-1][gaps < _TOUCHING] = 0.0
            probabilities[:, (gaps < -_TOUCHING).any(axis=0)] = np.nan
        return probabilities

    def _cut_gradient(self, weights: dict[int, float], z: Floats, eta: Predictors) -> Gradient:
        """The derivatives of Σ_k weights_k F(z_k)."""
        cuts = [k for k in weights if 0 <= k < len(z)]
        scores = np.array([[weights[k]] for k in cuts]) * self.link.mean(z[cuts]).slope
        slots = [self.slots[k] for k in cuts]
        log_scale = self._log_scale(eta)
        return through_cuts(z[0], slots, z[cuts], scores, lambda: Chain(()), log_scale).score

    def mean_gradient(self, values: Floats, eta: Predictors, probabilities: Floats) -> Gradient:
        weights = dict(enumerate(-np.diff(values)))
        return self._cut_gradient(weights, self._standardised(eta.cuts, eta), eta)

    def predict(self, kind: str, eta: Predictors, at: Floats | None = None) -> Prediction:
        prediction = super().predict(kind, eta, at)
        if kind == "mean":
            return prediction

        def gradients() -> Iterable[Gradient]:
            # Each quantity involves one or two cuts, however many there are.
            z = self._standardised(eta.cuts, eta)
            for k in range(len(prediction.values)):
                if kind == "link":
                    shrink = self._standardised(np.ones_like(eta.shared), eta)
                    by_scale = {} if self.scale is None else {SCALE: -z[k]}
                    yield {self.slots[k]: shrink, SHARED: -shrink} | by_scale
                else:
                    weights = {k: 1.0} if kind == "cumulative" else {k - 1: -1.0, k: 1.0}
                    yield self._cut_gradient(weights, z, eta)

        if kind == "link":
            prediction = prediction._replace(values=unbounded(self._standardised(eta.cuts, eta)))
        return prediction._replace(gradients=gradients)

    def _tails(self, y: Any, eta: Predictors) -> tuple[Floats, Floats]:
        if y.ndim == 2:
            return super()._tails(y, eta)
        lower, upper = self._cuts_around(y, eta)
        return self.link.cdf(lower), np.exp(self.link.log_complement(upper).value)

    def simulate(
        self, outcome: Outcome, eta: Predictors, dispersion: float, rng: np.random.Generator
    ) -> Outcome:
        if self.grouped or eta.category.ndim == 2 or eta.drift is not None:
            return super().simulate(outcome, eta, dispersion, rng)
        latent = eta.shared + self.spread(eta) * self.link(rng.random(len(eta.shared)))
        return replace(outcome, y=np.searchsorted(eta.category, latent))

    def bounds(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        if eta.category.ndim == 1 and y.ndim == 1:
            yield Constraint({UPPER_CUT: 1.0, LOWER_CUT: -1.0}, (y > 0) & (y < len(self.slots)))
            return
        for level in range(1, len(self.slots)):
            gap, seen = {self.slots[level]: 1.0, self.slots[level - 1]: -1.0}, self.seen(y, level)
            yield Constraint(gap, seen)
            yield Constraint(gap, ~seen, attainable=True)

    def recession(self, y: Any, eta: Predictors) -> Iterable[Constraint]:
        if eta.category.ndim == 1 and y.ndim == 1:
            yield Constraint({UPPER_CUT: 1.0, SHARED: -1.0}, y < len(self.slots))
            yield Constraint({LOWER_CUT: -1.0, SHARED: 1.0}, y > 0)
            return
        for k, slot in enumerate(self.slots):
            yield Constraint({slot: 1.0, SHARED: -1.0}, self.seen(y, k))
            yield Constraint({slot: -1.0, SHARED: 1.0}, self.seen(y, k + 1))
            if k:
                yield Constraint({slot: 1.0, self.slots[k - 1]: -1.0})

    def deciding_contrasts(self, eta: Predictors, kind: str) -> Iterable[Constraint]:
        return [Constraint({slot: 1.0, SHARED: -1.0}) for slot in self.slots]

    def describe(self, form: Form) -> Description:
        right, spread = self.predictor_text(form), ""
        if self.scale is not None:
            right = f"({right}) / exp(z*gamma)"
            spread = " A positive scale coefficient means more spread."
        structure = "" if self.thresholds == "flexible" else f", with {self.thresholds} alpha_k"
        return Description(
            title=f"Cumulative link model: {self.link.name} link",
            equations=(f"{self.link.written(f'P({self.symbol} <= k)')} = {right}{structure}",),
            direction=self.direction_text + spread,
            ratio="Odds ratio" if self.link == LOGIT and self.scale is None else None,
            notes=self.unused_note(),
        )


def cumulative(
    link: str = "logit",
    parallel: bool = True,
    scale: str | None = None,
    sign: str = "-",
    thresholds: str = "flexible",
) -> Cumulative:
    """An ordinal response: P(Y ≤ k) = F((α_k − xβ) / exp(zγ)).

    The logit link gives proportional odds. `parallel=False` gives every term a slope at each
    cut, and `cs(term)` in the formula does so for one term. `scale="~ z"` lets the latent spread
    vary. `sign="+"` reports α_k + xβ, as VGAM does. `thresholds="equidistant"` makes the gaps
    between the α_k equal, and `"symmetric"` makes them the same from either end.

    In R: `ordinal::clm`, `MASS::polr`, `rms::orm` or `VGAM::cumulative`.

    >>> cumulative("probit", scale="~ temp")
    cumulative(link='probit', scale='~ temp')
    """
    scale = optional_formula("scale", scale)
    require_choice("thresholds", thresholds, _THRESHOLDS)
    chosen = distribution_link(link)
    return Cumulative(link=chosen, parallel=parallel, scale=scale, sign=sign, thresholds=thresholds)
