"""Kaplan and Meier's curve, and Aalen and Johansen's cumulative incidence, for one group."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.inference.survival.sample import Subjects
from glmkit.objectives.cox.risk_sets import reached

#: A curve this close to a probability is flat at it.
_AT_LEVEL = 1e-9


class LifeTable:
    """The numbers at risk and the events, at each event time of any cause."""

    def __init__(self, subjects: Subjects) -> None:
        cohort = subjects.cohort()
        self.subjects, self.sets, self.times = subjects, cohort.sets, cohort.sets.times
        self.at_risk, self.deaths = self.sets.totals(subjects.weights)
        # Counted apart, so that rounding cannot hide a time that nobody outlives.
        everyone, dying = self.sets.totals(np.ones(len(subjects.stop)))
        self.left = np.where(everyone > dying, self.at_risk - self.deaths, 0.0)
        self.survival = np.cumprod(self.left / self.at_risk)
        self.last_seen = float(subjects.stop.max())
        #: The curve says nothing after this time.
        self.end = np.inf if (self.left == 0).any() else self.last_seen

    @cached_property
    def per_survivor(self) -> Floats:
        return np.divide(1, self.left, out=np.zeros_like(self.left), where=self.left > 0)

    def at_risk_at(self, at: Floats) -> Floats:
        subjects, order = self.subjects, np.argsort(at)
        points, found = at[order] * (1 - 1e-12), np.empty(len(at))

        def lasting(times: Floats) -> Floats:
            places = np.bincount(points.searchsorted(times, "right"), subjects.weights, len(at) + 1)
            return places[:0:-1].cumsum()[::-1]

        found[order] = lasting(subjects.stop)
        if subjects.start is not None:
            # Those who enter first are counted at that moment, as under the origin of a plot.
            opening = subjects.start.min()
            entry = np.where(
                subjects.start > opening, subjects.start, opening * (1 - 1e-9) - 1e-300
            )
            found[order] -= lasting(entry)
        return found.round(9) + 0.0


@dataclass(frozen=True)
class Curve:
    """Survival or, for a `cause`, its cumulative incidence.

    Survival with counted rows has Greenwood's variance. Otherwise it is the sum of the rows'
    squared influences, the infinitesimal jackknife, as in `survfit`.
    """

    table: LifeTable
    cause: int | None = None

    @cached_property
    def _own(self) -> Floats:
        """1 for a row with an event of this cause."""
        causes = self.table.subjects.cause
        return np.asarray(causes > 0 if self.cause is None else causes == self.cause, float)

    @cached_property
    def _shares(self) -> Floats:
        """What one event adds to the incidence, at each time."""
        return np.asarray(np.append(1.0, self.table.survival)[:-1] / self.table.at_risk)

    @cached_property
    def deaths(self) -> Floats:
        return self.table.sets.totals(self._own * self.table.subjects.weights)[1]

    @cached_property
    def _incidence(self) -> Floats:
        return (self._shares * self.deaths).cumsum()

    @property
    def values(self) -> Floats:
        """Before the first event time, and after each."""
        if self.cause is None:
            return np.append(1.0, self.table.survival)
        return np.append(0.0, self._incidence)

    @property
    def _greenwood(self) -> Floats | None:
        table = self.table
        counted = self.cause is None and table.subjects.sampling is None
        return table.deaths / table.at_risk * table.per_survivor if counted else None

    @property
    def _squared_weights(self) -> Floats:
        subjects = self.table.subjects
        return subjects.weights if subjects.sampling is None else subjects.sampling

    def _influences(self, of_cause: Floats, of_any: Floats) -> tuple[Floats, Floats]:
        """Each row's ∫ of_cause dM + ∫ of_any dM, for its events less its expected ones, of this
        cause and of any. And the expected part's running total, before each time and at the end."""
        table, sets = self.table, self.table.sets
        expected = (of_cause * self.deaths + of_any * table.deaths) / table.at_risk
        jumps = self._own * np.append(of_cause, 0.0)[sets.last]
        jumps += sets.events * np.append(of_any, 0.0)[sets.last]
        return jumps - sets.while_at_risk(expected), np.append(0.0, expected.cumsum())

    @cached_property
    def errors(self) -> Floats:
        table = self.table
        if (terms := self._greenwood) is not None:
            variances = table.survival**2 * terms.cumsum()
        else:
            variances = self._jackknife()
        errors = np.sqrt(np.append(0.0, np.maximum(variances, 0)))
        return np.where((self.values == 0) & (self.cause is None), np.nan, errors)

    def _jackknife(self) -> Floats:
        """A row's influence at a time is a − F b, for the incidence F then. Once the row has left,
        a and b are its own. Before, they are its values at entry, less totals that all share."""
        table, sets, incidence = self.table, self.table.sets, self._incidence
        a, all_a = self._influences(self._shares, incidence * table.per_survivor)
        b, all_b = self._influences(np.zeros(sets.size), table.per_survivor)
        variances = np.zeros(sets.size)
        shared = incidence * all_b[1:] - all_a[1:]
        gone: list[tuple[Floats, Any]] = [(a, 1.0), (b, -incidence)]
        staying: list[tuple[Floats, Any]] = [(np.ones(len(a)), shared)]
        if sets.missed is not None:
            staying += [(all_a[sets.first], 1.0), (all_b[sets.first], -incidence)]
        for terms in (gone, staying):
            for k, (one, first) in enumerate(terms):
                for other, second in terms[k:]:
                    products = self._squared_weights * one * other * (1 if one is other else 2)
                    leaving = np.bincount(sets.last, products, sets.size + 1)[:-1]
                    sums = leaving.cumsum() if terms is gone else sets.totals(products)[0] - leaving
                    variances += first * second * sums
        return variances

    @np.errstate(all="ignore")
    def band(self, z: float) -> Floats:
        """The values, their errors and their limits, which are taken on the log scale."""
        values, errors = self.values, self.errors
        factor = np.exp(z * np.where(errors == 0, 0.0, errors / values))
        return np.array([values, errors, values / factor, np.minimum(values * factor, 1.0)])

    def at(self, times: Floats, z: float) -> Floats:
        known = times <= self.table.end * (1 + 1e-12)
        return np.where(known, self.band(z)[:, reached(self.table.times, times)], np.nan)

    def quantiles(self, probabilities: Floats, z: float) -> Floats:
        """When the share with the event reaches each probability, and when its limits do. If it
        then stays at just that level, the middle of that stretch."""
        values, _, low, high = self.band(z)[:, 1:]
        shares = [1 - values, 1 - low, 1 - high] if self.cause is None else [values, high, low]
        times, found = self.table.times, []
        for share in shares:
            rising = np.fmax.accumulate(np.nan_to_num(share))
            first = np.append(times, np.nan)[rising.searchsorted(probabilities - _AT_LEVEL)]
            past = np.append(times, self.table.last_seen)[
                rising.searchsorted(probabilities + _AT_LEVEL)
            ]
            found.append((first + past) / 2)
        return np.array(found)

    def area(self, until: float) -> tuple[float, float]:
        """The area under the curve up to a time, and its error."""
        table = self.table
        if until > table.end * (1 + 1e-12):
            return np.nan, np.nan
        edges = np.minimum(table.times, until)
        after = (self.values * np.diff(edges, prepend=0.0, append=until))[::-1].cumsum()[::-1]
        if (terms := self._greenwood) is not None:
            return after[0], np.sqrt(after[1:] ** 2 @ terms)
        remaining = until - edges
        later = remaining - after[1:] if self.cause is None else after[1:]
        gained = later - remaining * self._incidence
        influences = self._influences(remaining * self._shares, -gained * table.per_survivor)[0]
        return after[0], float(np.sqrt(self._squared_weights @ influences**2))
