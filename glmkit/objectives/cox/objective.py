"""Fit a Cox model: maximise the partial likelihood, which is free of the baseline hazard."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.information import Covariance, Information
from glmkit.design.likelihood import Block, stacked
from glmkit.design.pieces import cross_products
from glmkit.design.preparation import Prepared
from glmkit.design.rank import weak_columns
from glmkit.design.sums import Sums
from glmkit.errors import ConvergenceError, DataError, GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.families.cox import EXPECTED
from glmkit.families.slots import SHARED, STILL, Predictors, weighted
from glmkit.formula import Spec
from glmkit.frames import Blocks
from glmkit.objectives.base import MAX_DESIGN, Objective, Options, Units
from glmkit.objectives.cox.baseline import Baseline
from glmkit.objectives.cox.design import centred, numbered, redesigned
from glmkit.objectives.cox.monotone import monotone
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.risks import Cohort, Risks
from glmkit.objectives.statistics import Statistics
from glmkit.solve.maximise import Solution
from glmkit.solve.problem import Point
from glmkit.solve.separation import Separation

#: The information is a difference, and below this share of what is subtracted it is rounding error.
_ROUNDING = 1e-11
#: A sample is a guide if it has this many events for each parameter.
EVENTS_EACH = 30
#: The width of a band of the predictor, and the most bands × rows in one pass.
_BAND, _BAND_ROWS = 300.0, 5_000_000


@dataclass(frozen=True, kw_only=True)
class PartialLikelihood(Objective):
    """All else follows from the blocks, so that other rows need only other blocks."""

    name = "a Cox model"
    capabilities = frozenset(["simulation", "resampling", "penalties"])

    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        return spec.has_baseline

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        first = cls._of(prepared._replace(blocks=numbered(prepared.blocks)))
        cohort, size = first.cohort, len(first.start)
        if cohort.sets.size * size > MAX_DESIGN // 4:
            raise LimitError(
                f"In a Cox model, event times x coefficients may be up to {MAX_DESIGN // 4:,}, and "
                f"this one has {cohort.sets.size:,} by {size:,}. Round the times, or merge levels."
            )
        prepared = centred(prepared._replace(blocks=first.blocks), cohort.sets.size)
        sample = prepared.sample
        events = sample.sum(lambda block: block.outcome.y[1].sum()) if sample else 0
        if sample and events >= EVENTS_EACH * size:
            whole = cls._of(prepared)._with(cohort)
            if not whole.on_rows(sample)._weak_columns()[0]:
                return whole
        whole = cls._of(prepared._replace(sample=None))._with(cohort)
        weak, null = whole._weak_columns()
        if not weak:
            return whole
        design = prepared.encoder.design
        prepared = redesigned(prepared, design.without(weak, design.basis @ null))
        return cls._of(prepared._replace(sample=None))._with(cohort)

    @classmethod
    def _of(cls, prepared: Prepared) -> Self:
        start = np.zeros(len(prepared.encoder.design.kept))
        return cls(**cls.fields(prepared, start=start), sample=prepared.sample)

    def _with(self, cohort: Cohort) -> Self:
        vars(self)["cohort"] = cohort
        return self

    def _weak_columns(self) -> tuple[list[int], Floats]:
        """Those that tell no risk set's rows apart, as a column does that defines the strata."""
        risks = Risks(self.cohort, np.zeros(self.rows))
        squares, centres = self._second_moments(risks, self.means(risks))
        within = self.encoder.design.with_penalty(squares - centres)
        return weak_columns(within, _ROUNDING * squares.diagonal())

    def on_rows(self, blocks: Blocks[Block]) -> Self:
        rows = blocks.sum(lambda block: block.rows)
        return replace(self, blocks=numbered(blocks), rows=rows, sample=None)

    def with_events(self, kept: Bools) -> Self:
        """The same rows, with the events of the others censored."""

        def censored(block: Block) -> Block:
            y = block.outcome.y.copy()
            y[1] *= kept[_own(block)]
            return block._replace(outcome=replace(block.outcome, y=y))

        return self.on_rows(self.blocks.map(censored))

    def with_drift(self, drift: Floats | None) -> Self:
        return self if drift is self.likelihood.drift else super().with_drift(drift)

    # The rows.

    def _stacked(self, values: Callable[[Block], Any]) -> Any:
        return stacked(self.blocks, values)

    @cached_property
    def strata(self) -> Ints | None:
        strata: Ints | None = self._stacked(lambda b: b.groups[0].codes if b.groups else None)
        return strata

    @cached_property
    def cohort(self) -> Cohort:
        """In a limit, a row outweighs all that drift less, so each drift is a stratum."""
        stop, events, *start = self._stacked(lambda block: block.outcome.y)
        strata, drift = self.strata, self.likelihood.drift
        if drift is not None:
            moved = self.likelihood.along(drift)
            drifts, places = np.unique(self._stacked(lambda b: moved(b).shared), False, True)
            levels = np.append(0, np.diff(drifts) > 100 * STILL).cumsum()[places]
            strata = levels if strata is None else levels + strata * np.intp(len(drifts))
        family = self.likelihood.family.partial
        assert family
        return Cohort(
            RiskSets.of(start[0] if start else None, stop, events > 0, strata),
            self._stacked(lambda block: block.weights),
            self._stacked(lambda block: block.freq),
            family.ties == "efron",
        )

    @property
    def x(self) -> Floats:
        """The working columns × rows."""
        return self.columns_of(self.blocks, self.likelihood.layout.shared, self.rows)

    @np.errstate(all="ignore")
    def risks(self, params: Floats) -> Risks:
        predictors = self.likelihood.finite_at(params)
        return Risks(self.cohort, self._stacked(lambda block: predictors(block).shared))

    # Sums over them.

    def totals(self, values: Floats) -> Floats:
        """Σ value × x."""
        likelihood = self.likelihood
        sums = self.blocks.sum(lambda b: likelihood.first_sums(b, {SHARED: values[_own(b)]}, None))
        return likelihood.vector(sums)

    def means(self, risks: Risks) -> Floats:
        """Columns × terms."""
        sets, part = self.cohort.sets, self.likelihood.layout.shared
        if risks.exact or not part.size:
            return risks.means(self.x)

        def binned(block: Block) -> Sums:
            rows, pieces = _own(block), [block.pieces[index] for index in part.pieces]
            bins = [each.take(rows) for each in sets.bins]
            tables = cross_products(bins, pieces, risks.mass[rows], symmetric=False)
            return Sums(((k, j), table.T) for k, j, table in tables)

        sums = self.blocks.sum(binned)
        columns: Any = (
            sum(m.T @ sums[k, j] for j, m in enumerate(part.maps)) for k in range(len(sets.bins))
        )
        return risks.means_from(*sets.from_bins(*columns))

    def _second_moments(
        self, risks: Risks, means: Floats, by_term: Floats | None = None
    ) -> tuple[Floats, Floats]:
        likelihood = self.likelihood
        expected = weighted(self.cohort.weights, risks.expected(by_term))
        sums = self.blocks.sum(
            lambda b: likelihood.second_sums(b, [(SHARED, SHARED, expected[_own(b)])], None)
        )
        weights = weighted(by_term, self.cohort.terms.weights)
        return likelihood.matrix(sums).dense, means * weights @ means.T

    def covariances(self, risks: Risks, means: Floats, by_term: Floats | None = None) -> Floats:
        """The information: the sum of the columns' covariances in the terms, times their values."""
        squares, centres = self._second_moments(risks, means, by_term)
        matrix = squares - centres
        # A limit may leave no information in a column, and rounding error must not pass for some.
        real = np.abs(matrix.diagonal()) > _ROUNDING / 100 * np.abs(squares.diagonal())
        return matrix * np.outer(real, real) if by_term is None else matrix

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        if not self.cohort.sets.size:
            raise ConvergenceError("These rows have no events.")
        risks = self.risks(params)
        overflows = not math.isfinite(risks.loglik)
        return (
            self._in_bands(params, information)
            if overflows
            else self._point(risks, params, information)
        )

    def _in_bands(self, params: Floats, information: str | None) -> Point:
        """Near a monotone likelihood, risks span more than floating point does. The sets whose
        events have similar risks are then taken together, each lot on its own scale."""
        sets, predictors = self.cohort.sets, self.likelihood.finite_at(params)
        eta, bands = self._stacked(lambda block: predictors(block).shared), np.zeros(sets.size + 1)
        bands[sets.last[sets.events]] = eta[sets.events] // _BAND
        distinct = np.unique(bands[:-1])
        if not 1 < len(distinct) <= _BAND_ROWS // self.rows:
            return Point(params, -np.inf, params)
        parts = (self.with_events(bands[sets.last] == band) for band in distinct)
        points = [part._point(part.risks(params), params, information) for part in parts]
        matrices = [point.information.dense for point in points if point.information]
        total = Information(np.sum(matrices, axis=0)) if len(matrices) == len(points) else None
        score = np.sum([point.score for point in points], axis=0)
        return Point(params, sum(point.value for point in points), score, total, information)

    def _point(self, risks: Risks, params: Floats, information: str | None) -> Point:
        cohort = self.cohort
        score = self.totals(cohort.events - weighted(cohort.weights, risks.expected()))
        matrix = self.covariances(risks, self.means(risks)) if information else np.zeros(0)
        if not math.isfinite(risks.loglik + score.sum() + matrix.sum()):
            return Point(params, -np.inf, score)
        found = Information(matrix) if information else None
        return Point(params, risks.loglik, score, found, information)

    def leverages(self, risks: Risks, covariance: Covariance) -> tuple[Floats, Floats]:
        values, vectors = np.linalg.eigh(covariance.core)
        return risks.leverages((vectors * np.sqrt(np.maximum(values, 0))).T @ self.x)

    def information_slope(self, params: Floats, covariance: Covariance, kind: str) -> Floats:
        risks = self.risks(params)
        shares, traces = self.leverages(risks, covariance)
        return self.totals(weighted(self.cohort.weights, shares - risks.expected(traces))) / 2

    # The rest of an objective.

    def separation(self, held: Floats) -> Separation | None:
        return monotone(self.cohort.sets, self.x, held) if len(self.start) else None

    def predictors(self, params: Floats) -> Callable[[Block], Predictors]:
        expected, plain = self.risks(params).expected(), self.likelihood.at(params)
        return lambda block: plain(block)._replace(named={EXPECTED: expected[block.positions]})

    def units(self, solution: Solution) -> Units:
        scores = weighted(self.cohort.weights, self.risks(solution.params).scores(self.x))
        copies = weighted(self.cohort.freq, np.ones(self.rows))
        return Units("", np.arange(self.rows), scores.T, copies=copies)

    def statistics(self, solution: Solution) -> Statistics:
        if not math.isfinite(self.risks(solution.params).loglik):
            raise DataError(
                "The hazard ratio between two rows is too large to compute. Look for an impossible "
                "value of a predictor, such as a code for a missing one."
            )
        return _Statistics(self, solution)

    @cached_property
    def set_strata(self) -> Ints:
        """The stratum of each risk set, as the formula has them."""
        sets = self.cohort.sets
        strata = np.zeros(sets.size, np.intp)
        if self.strata is not None:
            strata[sets.last[sets.events]] = self.strata[sets.events]
        return strata


def partial_likelihood(objective: Objective, refusal: str) -> PartialLikelihood:
    """For what only a Cox model has."""
    if not isinstance(objective, PartialLikelihood):
        raise GlmkitError(refusal)
    return objective


def _own(block: Block) -> slice:
    return slice(block.first, block.first + block.rows)


class _Statistics(Statistics):
    _objective: PartialLikelihood

    @cached_property
    def loglik(self) -> float:
        return -self.deviance / 2 if self.has_likelihood else math.nan

    @cached_property
    def deviance(self) -> float:
        return -2 * self._objective.risks(self._solution.params).loglik

    @cached_property
    def pearson(self) -> float:
        return math.nan

    @cached_property
    def null_deviance(self) -> float:
        return -2 * self._objective.with_drift(None).risks(self._objective.start).loglik

    @cached_property
    def df_null(self) -> int:
        return self.nobs

    @cached_property
    def events(self) -> int:  # type: ignore[override]
        cohort = self._objective.cohort
        return int(weighted(cohort.freq, cohort.sets.events.astype(float)).sum())

    @cached_property
    @np.errstate(all="ignore")
    def baseline(self) -> Baseline:  # type: ignore[override]
        objective = self._objective
        risks = objective.risks(self._solution.params)
        stop, events = stacked(objective.blocks, lambda block: block.outcome.y[:2])
        strata = np.zeros(len(stop), np.intp) if objective.strata is None else objective.strata
        # A resample may lack the last strata.
        count = objective.blocks.peek(lambda block: block.groups[0].size if block.groups else 1)
        ends = np.full((2, count), -np.inf)
        np.maximum.at(ends, (events.astype(np.intp), strata), stop)
        last_seen = np.where(ends[1] > ends[0], np.inf, ends[0])
        return Baseline.of(risks, objective.means(risks), objective.set_strata, last_seen)

    def _gaining(self) -> Callable[[Block], Bools]:
        """The rows that the limit takes out of some risk set."""
        limit, plain = (
            each.cohort.sets for each in (self._objective, self._objective.with_drift(None))
        )
        fewer = limit.while_at_risk(np.ones(limit.size)) < plain.while_at_risk(np.ones(plain.size))
        return lambda block: fewer[block.positions]
