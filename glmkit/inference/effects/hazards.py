"""Curves from a Cox model: survival, its quantiles and its restricted mean, with their errors.

Each is a function of a row's predictor η and of the baseline's steps h. With the slope s in η and
the gradient g in h, its error is (s x − Σ g h mean)′ × the parameters' error, plus g′ × the steps'.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block
from glmkit.errors import GlmkitError, LimitError
from glmkit.families.slots import FAR, STILL
from glmkit.inference.effects.baseline_errors import NO_BASELINE, BaselineErrors
from glmkit.model import Model
from glmkit.objectives.cox.baseline import Baseline
from glmkit.objectives.cox.risk_sets import reached

#: Points to each unit of η. A curve is analytic within π/2 of the real line, so the polynomial
#: through these is right to rounding error.
_NODES = 16
_CHEBYSHEV = chebyshev.chebpts1(_NODES)
_TO_NODES = np.linalg.inv(chebyshev.chebvander(_CHEBYSHEV, _NODES - 1))
#: The most numbers in a temporary table, and in all those that the limits of quantiles take.
_TABLE, MAX_BANDS = 2**21, 1_000_000_000


@dataclass(frozen=True)
class Hazard:
    """The baseline that some rows share."""

    baseline: Baseline
    sets: slice
    end: float
    #: What a limit multiplies each step by: 0, 1, `FAR`, or NaN if the data leave that open.
    scale: Floats

    @property
    def times(self) -> Floats:
        return self.baseline.times[self.sets]

    @cached_property
    def cumulative(self) -> Floats:
        """Before the first step, and after each."""
        return np.append(0.0, (self.baseline.steps[self.sets] * self.scale).cumsum())

    def known(self, at: Floats) -> Floats:
        """1 within the follow-up and NaN after it, as a column."""
        return np.where(at <= self.end * (1 + 1e-12), 1.0, np.nan)[:, None]


class Rows(NamedTuple):
    """What curves need of some rows."""

    eta: Floats
    strata: Ints
    #: The working columns × rows, if errors or a limit need them.
    x: Floats

    @classmethod
    def of(cls, model: Model, block: Block, *, columns: bool = False) -> Rows:
        part, dense = model.likelihood.layout.shared, columns or model.separation
        return cls(
            model.likelihood.finite_at(model.params)(block).shared,
            block.groups[0].codes if block.groups else np.zeros(block.rows, np.intp),
            part.columns(block.pieces, block.rows) if dense else np.zeros((0, block.rows)),
        )

    def by_hazard(self, model: Model) -> Iterator[tuple[Ints, Hazard, Floats]]:
        """The rows that share a baseline, that baseline, and the logarithms of their risks."""
        baseline, limit, keys = model.stats.baseline, model.separation, self.strata
        if baseline is None:
            raise GlmkitError(NO_BASELINE)
        if limit:
            table = np.vstack([keys, (limit.flat.T @ self.x).round(9) + 0.0])
            keys = np.unique(table, axis=1, return_inverse=True)[1].ravel()
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
            stratum = int(self.strata[rows[0]])
            sets = baseline.sets_of(stratum)
            scale = np.ones(sets.stop - sets.start)
            if limit:
                apart = (self.x[:, rows[0]] - baseline.means[:, sets].T) @ limit.flat
                apart[np.linalg.norm(apart, axis=1) < 100 * STILL] = 0.0
                scale = np.minimum(np.exp(limit.limits(apart @ limit.flat.T)), FAR)
            hazard = Hazard(baseline, sets, baseline.ends[stratum], scale)
            yield rows, hazard, (self.eta[rows] - baseline.origin).clip(-300, 300)


class Survival:
    """P(T > t): `values` and their `slopes` in η are times × rows."""

    def __init__(self, hazard: Hazard, eta: Floats, at: Floats) -> None:
        self._hazard, self._counts, self._risk = hazard, reached(hazard.times, at), np.exp(eta)
        logarithm = -hazard.cumulative[self._counts, None] * self._risk * hazard.known(at)
        self.values = np.exp(logarithm)
        self.slopes = self.values * logarithm

    def gradients(self, weights: Floats) -> Floats:
        """Of the weighted total over the rows, in the steps: times × sets."""
        passed = np.arange(len(self._hazard.times)) < self._counts[:, None]
        totals = self.values @ (weights * self._risk)
        return np.asarray(-totals[:, None] * (passed & (self._hazard.scale == 1)))

    def errors(self, x: Floats, errors: BaselineErrors) -> Floats:
        spread = _cumulative_errors(self._hazard, self._counts, errors)
        return np.asarray(self.values * self._risk * spread(x))


def _cumulative_errors(hazard: Hazard, counts: Ints, errors: BaselineErrors) -> Any:
    """Gives the errors of the cumulative hazard after some steps, for rows of unit risk."""
    linear, constant = errors.of_sums(hazard.sets, hazard.scale == 1, counts)
    slopes = hazard.cumulative[counts, None]
    return lambda x: errors.combined(x, slopes, linear @ x, constant[:, None])


class RestrictedMean:
    """The area under the curve up to each time. Many rows are interpolated from a few values of η,
    so that the cost is not rows × steps."""

    def __init__(self, hazard: Hazard, eta: Floats, at: Floats) -> None:
        self._hazard, self._at = hazard, at
        self._nodes, self._spread = _interpolation(eta)
        values, slopes = np.empty((2, len(at), len(self._nodes)))
        steps = np.diff(hazard.cumulative)
        for k, nodes, areas, gradients in self._areas():
            values[k, nodes], slopes[k, nodes] = areas, gradients @ np.nan_to_num(steps)
        self.values, self.slopes = (v @ self._spread * hazard.known(at) for v in (values, slopes))

    def _areas(self) -> Iterator[tuple[int, slice, Floats, Floats]]:
        """For each time and some nodes, the areas, and their gradients in the steps."""
        hazard = self._hazard
        for k, until in enumerate(self._at):
            count = int(hazard.times.searchsorted(until))
            widths = np.diff(hazard.times[:count], prepend=0.0, append=until)
            for nodes in _slices(len(self._nodes), len(hazard.times)):
                risk = np.exp(self._nodes[nodes, None])
                areas = np.exp(-risk * hazard.cumulative[: count + 1]) * widths
                areas = areas[:, ::-1].cumsum(axis=1)[:, ::-1]
                gradients = np.zeros((len(risk), len(hazard.times)))
                gradients[:, :count] = -risk * areas[:, 1:] * (hazard.scale[:count] == 1)
                yield k, nodes, areas[:, 0], gradients

    def gradients(self, weights: Floats) -> Floats:
        totals, shares = np.zeros((len(self._at), len(self._hazard.times))), self._spread @ weights
        for k, nodes, _, gradients in self._areas():
            totals[k] += shares[nodes] @ gradients
        return totals

    def errors(self, x: Floats, errors: BaselineErrors) -> Floats:
        errors.require_room(len(self._at) * len(self._nodes))
        linear = np.empty((len(self._at), len(self._nodes), len(x)))
        constant = np.empty(linear.shape[:2])
        for k, nodes, _, gradients in self._areas():
            linear[k, nodes], constant[k, nodes] = errors.of(self._hazard.sets, gradients)
        products = np.array([(table.T @ self._spread * x).sum(axis=0) for table in linear])
        return errors.combined(x, self.slopes, products, constant @ self._spread)


QUANTITIES: dict[str, type[Survival | RestrictedMean]] = {
    "survival": Survival,
    "rmst": RestrictedMean,
}


def _slices(count: int, width: int) -> Iterator[slice]:
    length = max(_TABLE // max(width, 1), 1)
    return (slice(first, first + length) for first in range(0, count, length))


def _interpolation(eta: Floats) -> tuple[Floats, Any]:
    """Nodes, and the nodes × rows matrix that spreads a smooth function's values to the rows."""
    floors, panel = np.unique(np.floor(eta), return_inverse=True)
    if len(eta) <= _NODES * len(floors):
        return eta, sparse.eye_array(len(eta), format="csc")
    shares = chebyshev.chebvander(2 * (eta - floors[panel]) - 1, _NODES - 1) @ _TO_NODES
    nodes = (floors[:, None] + (_CHEBYSHEV + 1) / 2).ravel()
    places = (_NODES * panel[:, None] + np.arange(_NODES)).ravel()
    entries = shares.ravel(), places, np.arange(0, shares.size + 1, _NODES)
    return nodes, sparse.csc_array(entries, (len(nodes), len(eta)))


def _quantiles(
    hazard: Hazard, eta: Floats, at: Floats, x: Floats, errors: BaselineErrors | None, t: float
) -> list[Floats]:
    """The first time at which the curve, and each of its limits, is at most 1 − p."""
    needed = -np.log1p(-at)[:, None] * np.exp(-eta)
    times, cumulative = np.append(hazard.times, np.nan), hazard.cumulative[1:]
    known = cumulative[~np.isnan(cumulative)]
    estimate = np.append(times[: len(known)], np.nan)[known.searchsorted(needed)]
    if errors is None:
        return [estimate]
    if len(eta) * len(cumulative) * len(at) > MAX_BANDS:
        raise LimitError(
            "The limits of a quantile come from a row's whole band, and rows x event times x "
            f"probabilities may be up to {MAX_BANDS:,}. Predict fewer rows."
        )
    spread = _cumulative_errors(hazard, np.arange(1, len(times)), errors)
    limits = np.empty((2, *needed.shape))
    for rows in _slices(len(eta), len(times)):
        half_width = t * spread(x[:, rows])
        for limit, sign in zip(limits, (1, -1), strict=True):
            band = np.vstack([cumulative[:, None] + sign * half_width, np.inf + eta[rows]])
            limit[:, rows] = [times[(band >= level).argmax(axis=0)] for level in needed[:, rows]]
    return [estimate, (limits[1] - limits[0]) / (2 * t), *limits]


@np.errstate(all="ignore")
def predicted(
    model: Model, kind: str, at: Floats, errors: BaselineErrors | None, t: float, block: Block
) -> Floats:
    """Measures x points × rows: the estimate, and perhaps its error and its limits for the
    critical value `t`. Those are taken on the log scale, as `survfit`'s are."""
    rows = Rows.of(model, block, columns=bool(errors))
    measures = np.empty((4 if errors else 1, len(at), len(rows.eta)))
    for own, hazard, eta in rows.by_hazard(model):
        if kind == "quantile":
            measures[..., own] = _quantiles(hazard, eta, at, rows.x[:, own], errors, t or 0.0)
            continue
        quantity = QUANTITIES[kind](hazard, eta, at)
        estimate = measures[0][:, own] = quantity.values
        if errors:
            error = quantity.errors(rows.x[:, own], errors)
            factor = np.exp(t * error / estimate)
            most = 1.0 if kind == "survival" else at[:, None]
            measures[1:, :, own] = error, estimate / factor, np.minimum(estimate * factor, most)
    return measures
