"""Fit a Cox model: maximise the partial likelihood, which is free of the baseline hazard."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.groups import numbered
from glmkit.design.information import Covariance, Information
from glmkit.design.likelihood import Block
from glmkit.design.preparation import Prepared
from glmkit.design.rank import weak_columns
from glmkit.design.sums import Sums
from glmkit.errors import ConvergenceError, DataError, GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.families.cox import EXPECTED
from glmkit.families.slots import Predictors, weighted
from glmkit.formula import Spec
from glmkit.frames import Blocks, LocalBlocks
from glmkit.frames.blocks import Result
from glmkit.objectives.base import MAX_DESIGN, Objective, Options, whole_design
from glmkit.objectives.cox.baseline import Baseline
from glmkit.objectives.cox.cohorts import NAME, Cohorts, Part, predictor
from glmkit.objectives.cox.design import centred, redesigned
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

    name = NAME
    capabilities = frozenset(["simulation", "resampling", "penalties", "partitions"])

    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        return spec.has_baseline

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        first = cls._of(prepared._replace(blocks=_numbered(prepared.blocks)))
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
            whole = cls._of(prepared)._with(first.cohorts)
            if not whole.on_rows(sample)._weak_columns()[0]:
                return whole
        whole = cls._of(prepared._replace(sample=None))._with(first.cohorts)
        weak, null = whole._weak_columns()
        if not weak:
            return whole
        design = prepared.encoder.design
        prepared = redesigned(prepared, design.without(weak, design.basis @ null))
        return cls._of(prepared._replace(sample=None))._with(first.cohorts)

    @classmethod
    def _of(cls, prepared: Prepared) -> Self:
        start = np.zeros(len(prepared.encoder.design.kept))
        return cls(**cls.fields(prepared, start=start), sample=prepared.sample)

    def _with(self, cohorts: Cohorts) -> Self:
        vars(self)["cohorts"] = cohorts
        return self

    def _weak_columns(self) -> tuple[list[int], Floats]:
        """Those that tell no risk set's rows apart, as a column does that defines the strata."""
        risks = self.risks(None)
        squares, centres = self._second_moments(risks, self.means(risks))
        within = self.encoder.design.with_penalty(squares - centres)
        return weak_columns(within, _ROUNDING * squares.diagonal())

    def on_rows(self, blocks: Blocks[Block]) -> Self:
        rows = blocks.sum(lambda block: block.rows)
        return replace(self, blocks=_numbered(blocks), rows=rows, sample=None)

    def with_events(self, kept: Callable[[Block], Bools]) -> Self:
        """The same rows, with the events of the others censored."""

        def censored(block: Block) -> Block:
            y = block.outcome.y.copy()
            y[1] *= kept(block)
            return block._replace(outcome=replace(block.outcome, y=y))

        return self.on_rows(self.blocks.map(censored))

    def with_drift(self, drift: Floats | None) -> Self:
        return self if drift is self.likelihood.drift else super().with_drift(drift)

    # The rows.

    @cached_property
    def cohorts(self) -> Cohorts:
        return Cohorts.of(self.likelihood, self.blocks)

    @property
    def cohort(self) -> Cohort:
        return self.cohorts.whole

    @property
    def x(self) -> Floats:
        """The working columns × rows."""
        return whole_design(NAME, self.likelihood.layout.shared, self.blocks)

    @np.errstate(all="ignore")
    def risks(self, params: Floats | None) -> Risks:
        """With no parameters, every row has the same. On Dask, the result has no rows."""
        likelihood, cohorts = self.likelihood, self.cohorts

        def predictors(own: Blocks[Block]) -> tuple[Cohort, Floats]:
            blocks, cohort = cohorts.part(own)
            return cohort, predictor(likelihood, params, blocks)

        parts = self.blocks.by_partition().map(predictors)
        return replace(Risks.of_parts(self.cohort, parts), params=params)

    def _sum(self, risks: Risks, function: Callable[[Part], Result]) -> Result:
        part = partial(Part.of, self.likelihood, self.cohorts, risks)
        return self.blocks.by_partition().sum(lambda own: function(part(own)))

    def _by_row(self, risks: Risks, values: Callable[[Part], Any]) -> Callable[[Block], Any]:
        """Gives the values of a block's rows, along the last axis."""
        part = partial(Part.of, self.likelihood, self.cohorts, risks)
        if not self.blocks.in_memory:
            return lambda block: values(part(LocalBlocks([block])))
        found = values(part(self.blocks))
        return lambda block: found.take(block.positions, axis=-1)

    # Sums over them.

    def totals(self, risks: Risks, values: Callable[[Risks], Floats]) -> Floats:
        """Σ weight × value × x."""
        return self._sum(risks, lambda part: part.totals(values(part.risks)))

    def means(self, risks: Risks) -> Floats:
        """Columns × terms."""
        return self._sum(risks, Part.means)

    def _second_moments(
        self, risks: Risks, means: Floats, by_term: Floats | None = None
    ) -> tuple[Floats, Floats]:
        squares = self._sum(risks, lambda part: part.squares(part.risks.expected(by_term)))
        return squares, means * weighted(by_term, self.cohort.terms.weights) @ means.T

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
        level = self.risks(None)

        def of_events(part: Part) -> list[tuple[Ints, Floats]]:
            sets, eta = part.risks.cohort.sets, predictor(part.likelihood, params, part.blocks)
            own, first = np.unique(sets.last[sets.events], return_index=True)
            return [(own, eta[sets.events][first] // _BAND)]

        bands = np.zeros(self.cohort.sets.size + 1)
        for sets, found in self._sum(level, of_events):
            bands[sets] = found
        distinct = np.unique(bands[:-1])
        if not 1 < len(distinct) <= _BAND_ROWS // self.rows:
            return Point(params, -np.inf, params)

        def in_band(band: float, part: Part) -> Bools:
            return np.asarray(bands[part.risks.cohort.sets.last] == band)

        parts = (self.with_events(self._by_row(level, partial(in_band, band))) for band in distinct)
        points = [part._point(part.risks(params), params, information) for part in parts]
        matrices = [point.information.dense for point in points if point.information]
        total = Information(np.sum(matrices, axis=0)) if len(matrices) == len(points) else None
        score = np.sum([point.score for point in points], axis=0)
        return Point(params, sum(point.value for point in points), score, total, information)

    def _point(self, risks: Risks, params: Floats, information: str | None) -> Point:
        score = self.totals(risks, lambda own: own.cohort.sets.events - own.expected())
        matrix = self.covariances(risks, self.means(risks)) if information else np.zeros(0)
        if not math.isfinite(risks.loglik + score.sum() + matrix.sum()):
            return Point(params, -np.inf, score)
        found = Information(matrix) if information else None
        return Point(params, risks.loglik, score, found, information)

    def _whitening(self, risks: Risks, covariance: Covariance) -> tuple[Floats, Floats]:
        """What gives the columns an identity for their information, and then their means."""
        values, vectors = np.linalg.eigh(covariance.core)
        root = (vectors * np.sqrt(np.maximum(values, 0))).T
        return root, root @ self.means(risks)

    def leverages(self, risks: Risks, covariance: Covariance) -> Floats:
        root, means = self._whitening(risks, covariance)
        return risks.leverages(root @ self.x, means)

    def information_slope(self, params: Floats, covariance: Covariance, kind: str) -> Floats:
        root, means = self._whitening(risks := self.risks(params), covariance)

        def slope(part: Part) -> Sums:
            whitened = root @ part.x
            shares = part.totals(part.risks.leverages(whitened, means))
            return Sums(shares=shares, squares=part.risks.means((whitened**2).sum(axis=0)))

        sums = self._sum(risks, slope)
        traces = sums["squares"] - (means**2).sum(axis=0)
        twice: Floats = sums["shares"] - self.totals(risks, lambda own: own.expected(traces))
        return twice / 2

    # The rest of an objective.

    def separation(self, held: Floats) -> Separation | None:
        cohorts, shared = self.cohorts, self.likelihood.layout.shared

        def columns(own: Blocks[Block]) -> tuple[RiskSets, Floats]:
            blocks, cohort = cohorts.part(own)
            return cohort.sets, whole_design(NAME, shared, blocks)

        return monotone(self.blocks.by_partition().map(columns), held) if len(self.start) else None

    def predictors(self, params: Floats) -> Callable[[Block], Predictors]:
        expected = self._by_row(self.risks(params), lambda part: part.risks.expected())
        plain = self.likelihood.at(params)
        return lambda block: plain(block)._replace(named={EXPECTED: expected(block)})

    def row_scores(self, solution: Solution) -> Callable[[Block], Floats]:
        risks = self.risks(solution.params)
        means = None if self.blocks.in_memory else self.means(risks)
        return self._by_row(risks, lambda part: part.risks.scores(part.x, means=means))

    def statistics(self, solution: Solution) -> Statistics:
        if not math.isfinite(self.risks(solution.params).loglik):
            raise DataError(
                "The hazard ratio between two rows is too large to compute. Look for an impossible "
                "value of a predictor, such as a code for a missing one."
            )
        return _Statistics(self, solution)

    @property
    def set_strata(self) -> Ints:
        """The stratum of each risk set, as the formula has them."""
        return self.cohort.sets.strata // len(self.cohorts.strata.drifts)


def partial_likelihood(objective: Objective, refusal: str) -> PartialLikelihood:
    """For what only a Cox model has."""
    if not isinstance(objective, PartialLikelihood):
        raise GlmkitError(refusal)
    return objective


def _numbered(blocks: Blocks[Block]) -> Blocks[Block]:
    return numbered(blocks) if blocks.in_memory else blocks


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
        blocks = self._objective.blocks
        return int(blocks.sum(lambda block: weighted(block.freq, block.outcome.y[1]).sum()))

    @cached_property
    @np.errstate(all="ignore")
    def baseline(self) -> Baseline:  # type: ignore[override]
        objective = self._objective
        risks = objective.risks(self._solution.params)
        ends: Floats = objective.blocks.reduce(_last_times, np.maximum)
        last_seen = np.where(ends[1] > ends[0], np.inf, ends[0])
        return Baseline.of(risks, objective.means(risks), objective.set_strata, last_seen)

    def _gaining(self) -> Callable[[Block], Bools]:
        """The rows that the limit takes out of some risk set."""
        limit, plain = self._objective, self._objective.with_drift(None)

        def sets(part: Part) -> Floats:
            return part.risks.cohort.sets.while_at_risk(np.ones(part.risks.cohort.sets.size))

        fewer, more = (each._by_row(each.risks(None), sets) for each in (limit, plain))
        return lambda block: fewer(block) < more(block)


def _last_times(block: Block) -> Floats:
    """Of the censored rows and of the events, in each stratum."""
    (stop, events), strata = block.outcome.y[:2], block.groups[0] if block.groups else None
    ends = np.full((2, strata.size if strata else 1), -np.inf)
    codes = strata.codes if strata else np.zeros(block.rows, np.intp)
    np.maximum.at(ends, (events.astype(np.intp), codes), stop)
    return ends
