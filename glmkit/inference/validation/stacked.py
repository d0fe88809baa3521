"""Many small fits in one pass, where Python's overhead would outweigh each one's arithmetic.

Plain Newton steps settle the regular ones. Any other is left as NaN, for the general solver.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.families.base import Family
from glmkit.families.slots import SHARED, Predictors, Slot
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.risks import Cohort, Risks

#: Up to this many rows × parameters, fits are stacked, in runs of `RUN`.
SMALL, RUN = 20_000, 50
_MAX_STEPS = 10
#: After a step below the first of these the last information still serves, and one below the
#: second leaves an error of about their product. Both need hold for only `_MOST` of the fits.
_NEAR, _TOLERANCE, _MOST = 1e-2, 3e-5, 0.9

#: For each slot, parameters × rows, or one such table for each fit.
Jacobians = Mapping[Slot, Floats]
#: The scores, and what forms the information.
Evaluation = tuple[Floats, Callable[[], Floats]]


@dataclass(frozen=True)
class Stack:
    """The same outcomes under several weightings, for a family with no equations."""

    family: Family
    y: Any
    #: Fits × rows.
    weights: Floats
    freq: Floats
    strata: Ints | None

    @np.errstate(all="ignore")
    def maxima(self, jacobians: Jacobians, start: Floats, offset: Floats | float = 0.0) -> Floats:
        """Fits × parameters."""
        params = np.tile(start, (len(self.weights), 1))
        evaluate = self._partial if self.family.partial else self._rows
        sizes, unit = np.full(len(params), np.inf), self.family.unit
        information: Any = None
        for _ in range(_MAX_STEPS):
            values = {slot: (params[:, None] @ x)[:, 0] for slot, x in jacobians.items()}
            values[SHARED] += offset
            score, form = evaluate(jacobians, values)
            if (sizes < _NEAR).mean() <= _MOST:
                information = form()
            broken = ~np.isfinite(information.sum(axis=(1, 2)) + score.sum(axis=1))
            score[broken], information[broken] = 0.0, 0.0
            ridged = information + 1e-10 * np.eye(len(start))
            step = np.linalg.solve(ridged, score[..., None])[..., 0]
            params += step.clip(-2 * unit, 2 * unit)
            sizes = np.abs(step).max(axis=1) / min(unit, 1)
            if (settled := sizes < _TOLERANCE).mean() > _MOST:
                break
        curvatures = np.linalg.eigvalsh(information)
        params[~settled | (curvatures[:, 0] <= 1e-7 * curvatures[:, -1] + 1e-6)] = np.nan
        return params

    def _rows(self, jacobians: Jacobians, values: Jacobians) -> Evaluation:
        named = {slot.part: each.ravel() for slot, each in values.items() if slot != SHARED}
        eta, weights = Predictors(values[SHARED].ravel(), named=named), self.weights
        _, score, curvature = self.family.derivatives(np.tile(self.y, len(weights)), eta)

        def information() -> Floats:
            total: Any = 0.0
            for first, second, bend in curvature:
                each = bend.reshape(weights.shape) * weights
                product = _crossed(jacobians[first], each, jacobians[second])
                total += product if first == second else product + product.mT
            return np.asarray(total)

        sums = (_totals(jacobians[k], weights * g.reshape(weights.shape)) for k, g in score.items())
        return np.asarray(sum(sums)), information

    # In a Cox model, each fit is a stratum of one large cohort.

    @cached_property
    def _groups(self) -> Ints:
        strata = np.zeros(self.y.shape[-1], np.intp) if self.strata is None else self.strata
        return np.add.outer(np.arange(len(self.weights)) * (int(strata.max()) + 1), strata)

    @cached_property
    def _cohort(self) -> tuple[Cohort, Ints, Ints, Ints]:
        """With the places of its rows in `weights`, and each term's fit and its place there."""
        assert self.family.partial
        kept, efron = np.flatnonzero(self.weights), self.family.partial.ties == "efron"
        stop, events, *start = self.y[:, kept % self.y.shape[-1]]
        sets = RiskSets.of(start[0] if start else None, stop, events > 0, self._groups.take(kept))
        cohort = Cohort(sets, self.weights.take(kept), self.freq.take(kept), efron)
        owners = np.empty(sets.size, np.intp)
        owners[sets.last[sets.events]] = kept[sets.events] // self.y.shape[-1]
        owners = cohort.terms.of_sets(owners).astype(np.intp)  # type: ignore[arg-type]
        return cohort, kept, owners, np.arange(len(owners)) - owners.searchsorted(owners)

    def _partial(self, jacobians: Jacobians, values: Jacobians) -> Evaluation:
        (cohort, kept, owners, places), x = self._cohort, jacobians[SHARED]
        risks, expected = Risks.of(cohort, values[SHARED].take(kept)), np.zeros_like(self.weights)
        expected.put(kept, risks.expected())
        expected *= self.weights

        def information() -> Floats:
            rows = x[:, 0].take(kept)[None] if x.ndim == 3 else x.take(kept % x.shape[1], axis=1)
            means = np.zeros((len(expected), places.max() + 1, len(rows)))
            means[owners, places] = (risks.means(rows) * np.sqrt(cohort.terms.weights)).T
            return np.asarray(_crossed(x, expected, x) - means.mT @ means)

        return _totals(x, self.weights * self.y[1] - expected), information

    def cumulative_hazards(self, eta: Floats, until: float) -> Floats:
        """Each row's, in each fit. NaN if its stratum is not followed for so long."""
        (cohort, kept, *_), groups = self._cohort, self._groups
        risks, sets, size = Risks.of(cohort, eta.take(kept)), cohort.sets, int(groups.max()) + 1
        of_set = np.empty(sets.size, np.intp)
        of_set[sets.last[sets.events]] = groups.take(kept[sets.events])
        steps = cohort.terms.by_set(risks.hazards) * (sets.times <= until)
        followed = np.bincount(groups.ravel(), (self.weights * (self.y[0] >= until)).ravel(), size)
        baseline = np.where(followed > 0, np.bincount(of_set, steps, size), np.nan)
        return np.asarray(baseline[groups] * np.exp(eta - risks.origin))


def _totals(x: Floats, values: Floats) -> Floats:
    return np.asarray((x @ values[..., None])[..., 0])


def _crossed(left: Floats, weights: Floats, right: Floats) -> Floats:
    return np.asarray((left * weights[:, None]) @ right.mT)
