"""The partial likelihood at one value of the linear predictor, and its derivatives by row.

In each term a row is chosen with a chance in proportion to its weight times its risk, exp(η).
Everything is made of two sums: `means` over the rows of a term, and `expected` over a row's terms.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.families.slots import weighted
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.ties import Terms

#: The logarithm of the largest risk, which leaves room for sums.
_LARGEST = 650.0


@dataclass(frozen=True)
class Cohort:
    """The rows' follow-up, without their predictors."""

    sets: RiskSets
    #: Prior weights × freq.
    weights: Floats | None = None
    freq: Floats | None = None
    efron: bool = False

    @cached_property
    def events(self) -> Floats:
        """The weight of each row's event."""
        return weighted(self.weights, self.sets.events.astype(np.float64))

    def _by_set(self, values: Floats) -> Floats:
        return np.bincount(self.sets.last, values, self.sets.size + 1)[:-1].astype(np.float64)

    @cached_property
    def deaths(self) -> Floats:
        """The weight of the events in each set."""
        return self._by_set(self.events)

    @cached_property
    def terms(self) -> Terms:
        if not self.efron:
            return Terms(self.deaths)
        if self.weights is None:
            return Terms.efron(self.deaths, self.deaths)
        return Terms.efron(
            self.deaths, self._by_set(weighted(self.freq, self.sets.events.astype(float)))
        )

    @cached_property
    def idle(self) -> Ints:
        """The positions of the rows that are in no set."""
        return np.flatnonzero(self.sets.last == self.sets.size)


class Risks:
    """Arrays by row are for one subject of unit weight. A design `x` is columns × rows."""

    def __init__(self, cohort: Cohort, eta: Floats) -> None:
        """`eta` is overwritten."""
        self.cohort, sets, terms = cohort, cohort.sets, cohort.terms
        centre = float(cohort.events @ eta / cohort.deaths.sum())
        eta[cohort.idle] = centre
        #: The predictor whose risk is 1.
        self.origin = max(centre, float(eta.max()) - _LARGEST)
        eta -= self.origin
        self.risk = np.exp(eta, out=eta)
        self.mass = weighted(cohort.weights, self.risk)
        binned = [bins.totals(self.mass) for bins in sets.bins]
        totals = sets.from_bins(*binned)
        #: Whether sums must subtract nothing, because a huge risk enters late.
        self.exact = sets.cancels(totals[0], binned[0])
        self.totals = terms.remaining(
            *(sets.totals(self.mass, exact=True) if self.exact else totals)
        )
        #: Each term's step in the cumulative hazard of a risk of 1.
        self.hazards = terms.weights / self.totals
        self.loglik = float(terms.weights @ (centre - self.origin - np.log(self.totals)))

    def means(self, values: Floats) -> Floats:
        """The mean of the rows' values in each term."""
        return self.means_from(*self.cohort.sets.totals(values * self.mass, exact=self.exact))

    def means_from(self, at_risk: Floats, of_events: Floats) -> Floats:
        return self.cohort.terms.remaining(at_risk, of_events) / self.totals

    def expected(self, values: Floats | None = None) -> Floats:
        """Each row's expected number of events, with each term counted by its value."""
        terms, steps = self.cohort.terms, weighted(values, self.hazards)
        sets = self.cohort.sets
        sums = sets.while_at_risk(terms.by_set(steps), -terms.spared(steps), exact=self.exact)
        sums *= self.risk
        return sums

    def at_event(self, values: Floats) -> Floats:
        """For a row with an event, the mean of the values of its set's terms. Otherwise 0."""
        cohort = self.cohort
        means = cohort.terms.by_set(values * cohort.terms.weights) / cohort.deaths
        return cohort.sets.bins[0].times(np.concatenate([0 * means, *_padded(means)], axis=-1))

    def martingale(self, values: Floats) -> Floats:
        """∫ value dM, for each row's events less its expected ones, M."""
        return self.at_event(values) - self.expected(values)

    def scores(self, x: Floats, by_term: Floats | None = None) -> Floats:
        """The score residuals ∫ (x − mean x) dM, with each term counted by its value."""
        by_term = np.ones_like(self.totals) if by_term is None else by_term
        scores = x * self.martingale(by_term)
        # A column at a time keeps the temporaries small.
        for score, column in zip(scores, x, strict=True):
            score -= self.martingale(by_term * self.means(column))
        return scores

    def leverages(self, whitened: Floats) -> tuple[Floats, Floats]:
        """For columns whose information is the identity: each row's share of its trace, and the
        trace of each term's covariance."""
        squares = np.einsum("ij,ij->j", whitened, whitened)
        shares, centres = squares * self.expected(), np.zeros_like(self.totals)
        for column in whitened:
            means = self.means(column)
            shares -= 2 * column * self.expected(means)
            centres += means**2
        return shares + self.expected(centres), self.means(squares) - centres


def _padded(values: Floats) -> list[Floats]:
    """With the bin of the rows that are in no set on either side."""
    none = np.zeros((*values.shape[:-1], 1))
    return [none, values, none]
