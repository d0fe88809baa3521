"""The partial likelihood at one value of the linear predictor, and its derivatives by row.

In each term a row is chosen with a chance in proportion to its weight times its risk, exp(η).
Everything is made of two sums: `means` over the rows of a term, and `expected` over a row's terms.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.sums import Sums
from glmkit.families.slots import take, weighted
from glmkit.frames import Blocks, LocalBlocks
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.ties import Terms

#: The logarithm of the largest risk, which leaves room for sums.
_LARGEST = 650.0
_NUMBERS = 2**13


class Ties(NamedTuple):
    """What a cohort's rows decide together."""

    #: The weight of the events in each set.
    deaths: Floats
    terms: Terms
    rows: int

    @classmethod
    def of(cls, counts: Floats, efron: bool, rows: int) -> Ties:
        deaths, tied = counts
        return cls(deaths, Terms.efron(deaths, tied) if efron else Terms(deaths), rows)


@dataclass(frozen=True)
class Cohort:
    """The rows' follow-up, without their predictors."""

    sets: RiskSets
    #: Prior weights × freq.
    weights: Floats | None = None
    freq: Floats | None = None
    efron: bool = False
    #: Those of all the rows, if these are only some.
    all_ties: Ties | None = None

    @cached_property
    def events(self) -> Floats:
        """The weight of each row's event."""
        return weighted(self.weights, self.sets.events.astype(np.float64))

    def _by_set(self, values: Floats) -> Floats:
        return np.bincount(self.sets.last, values, self.sets.size + 1)[:-1].astype(np.float64)

    @property
    def counts(self) -> Floats:
        """The weight and the number of these rows' events in each set."""
        deaths = self._by_set(self.events)
        if self.weights is None or not self.efron:
            return np.array([deaths, deaths])
        return np.array([deaths, self._by_set(weighted(self.freq, self.sets.events.astype(float)))])

    @cached_property
    def ties(self) -> Ties:
        return self.all_ties or Ties.of(self.counts, self.efron, len(self.sets.last))

    @property
    def deaths(self) -> Floats:
        return self.ties.deaths

    @property
    def terms(self) -> Terms:
        return self.ties.terms

    @cached_property
    def idle(self) -> Ints:
        """The positions of the rows that are in no set."""
        return np.flatnonzero(self.sets.last == self.sets.size)


@dataclass(frozen=True)
class Risks:
    """Arrays by row are for one subject of unit weight. A design `x` is columns × rows."""

    cohort: Cohort
    #: The events' mean predictor, and the one whose risk is 1.
    centre: float
    origin: float
    risk: Floats = field(default_factory=lambda: np.zeros(0))
    mass: Floats = field(default_factory=lambda: np.zeros(0))
    #: The mass in each term, over all the rows.
    totals: Floats = field(default_factory=lambda: np.zeros(0))
    #: Whether sums must subtract nothing, because a huge risk enters late.
    exact: bool = False
    #: The parameters, if they are a model's.
    params: Any = None

    @classmethod
    def of(cls, cohort: Cohort, eta: Floats) -> Risks:
        """`eta` is overwritten."""
        return cls.of_parts(cohort, LocalBlocks([(cohort, eta)]))

    @classmethod
    def of_parts(cls, whole: Cohort, parts: Blocks[tuple[Cohort, Floats]]) -> Risks:
        """From each partition's rows and predictors. On Dask, the result has no rows."""
        total, top = parts.reduce(_total_and_top, lambda a, b: (a[0] + b[0], max(a[1], b[1])))
        centre, sets = total / float(whole.deaths.sum()), whole.sets
        risks = cls(whole, centre, max(centre, top - _LARGEST))
        rows = parts.map(partial(lambda scale, part: scale.of_rows(*part), risks))
        binned = rows.sum(
            lambda own: Sums(enumerate(b.totals(own.mass) for b in own.cohort.sets.bins))
        )
        totals: Any = sets.from_bins(*binned.values())
        if exact := sets.cancels(totals[0], binned[0], whole.ties.rows):
            totals = rows.sum(lambda own: np.array(own.cohort.sets.totals(own.mass, exact=True)))
        risks = rows.peek(lambda own: own) if rows.in_memory else risks
        return replace(risks, totals=whole.terms.remaining(*totals), exact=exact)

    def of_rows(self, cohort: Cohort, eta: Floats) -> Risks:
        """Some of the rows, with the totals of all. `eta` is overwritten."""
        eta[cohort.idle] = self.centre
        eta -= self.origin
        risk = np.exp(eta, out=eta)
        return replace(self, cohort=cohort, risk=risk, mass=weighted(cohort.weights, risk))

    @cached_property
    def _places(self) -> tuple[Ints, Ints, Ints]:
        """The rows in the order of their last sets, and where each set's rows and terms start."""
        sets, counts = self.cohort.sets, self.cohort.terms.counts
        order, edges = np.argsort(sets.last), np.arange(sets.size + 1)
        terms = edges if counts is None else np.append(0, counts.cumsum())
        return order, sets.last[order].searchsorted(edges), terms

    def within(self, chosen: slice) -> tuple[Ints, Risks]:
        """The rows at risk in the sets of some whole strata, and their risks alone."""
        cohort, sets, (order, *starts) = self.cohort, self.cohort.sets, self._places
        first, stop, _ = chosen.indices(sets.size)
        members, own = (slice(start[first], start[stop]) for start in starts)
        rows, terms = order[members], cohort.terms
        missed = None if sets.missed is None else np.minimum(sets.missed[rows], stop) - first
        last = sets.last[rows] - first
        sets = RiskSets(sets.times[chosen], sets.strata[chosen], sets.events[rows], last, missed)
        counts = None if terms.counts is None else terms.counts[chosen]
        terms = Terms(terms.weights[own], counts, take(terms.gone, own))
        cohort = Cohort(sets, all_ties=Ties(cohort.deaths[chosen], terms, len(rows)))
        risk, mass, totals = self.risk[rows], self.mass[rows], self.totals[own]
        return rows, replace(self, cohort=cohort, risk=risk, mass=mass, totals=totals)

    @cached_property
    def hazards(self) -> Floats:
        """Each term's step in the cumulative hazard of a risk of 1."""
        return self.cohort.terms.weights / self.totals

    @cached_property
    @np.errstate(all="ignore")
    def loglik(self) -> float:
        return float(self.cohort.terms.weights @ (self.centre - self.origin - np.log(self.totals)))

    def means(self, values: Floats) -> Floats:
        """The mean of the rows' values in each term. Those of some rows add up to that of all."""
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

    def scores(
        self, x: Floats, by_term: Floats | None = None, means: Floats | None = None
    ) -> Floats:
        """The score residuals ∫ (x − mean x) dM, with each term counted by its value. If these are
        only some of the rows, the `means` of all are needed."""
        by_term = np.ones_like(self.totals) if by_term is None else by_term
        scores = x * self.martingale(by_term)
        # A few columns at a time keep the temporaries small.
        width = _NUMBERS // max(x.shape[1], len(by_term)) + 1
        for some in (slice(first, first + width) for first in range(0, len(x), width)):
            mean = self.means(x[some]) if means is None else means[some]
            scores[some] -= self.martingale(by_term * mean)
        return scores

    def leverages(self, whitened: Floats, means: Floats) -> Floats:
        """Each row's share of the trace, for columns whose information is the identity."""
        shares = np.einsum("ij,ij->j", whitened, whitened) * self.expected()
        for column, mean in zip(whitened, means, strict=True):
            shares -= 2 * column * self.expected(mean)
        return np.asarray(shares + self.expected((means**2).sum(axis=0)))


def _total_and_top(part: tuple[Cohort, Floats]) -> tuple[float, float]:
    """The sum of the events' predictors, and the highest of any row at risk."""
    cohort, eta = part
    total = float(cohort.events @ eta)
    eta[cohort.idle] = -np.inf
    return total, float(eta.max(initial=-np.inf))


def _padded(values: Floats) -> list[Floats]:
    """With the bin of the rows that are in no set on either side."""
    none = np.zeros((*values.shape[:-1], 1))
    return [none, values, none]
