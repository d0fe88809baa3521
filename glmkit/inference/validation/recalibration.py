"""The calibration line: the outcomes fitted again, with a model's predictor as the one variable."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.information import Information
from glmkit.design.layout import Layout, PartLayout
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Constant, Dense, Piece
from glmkit.design.preparation import start_vector
from glmkit.errors import ConvergenceError, DataError
from glmkit.families.base import Family
from glmkit.families.slots import CATEGORY, SHARED, Outcome, Slot
from glmkit.frames import LocalBlocks
from glmkit.inference.intervals.replicates import with_categories
from glmkit.inference.validation.stacked import Stack
from glmkit.objectives.cox.risk_sets import RiskSets
from glmkit.objectives.cox.risks import Cohort, Risks
from glmkit.solve.maximise import maximise
from glmkit.solve.problem import Point, Problem
from glmkit.solve.rows import RowSum


@dataclass
class Recalibration:
    """Some outcomes, ready to be set against one predictor after another."""

    family: Family
    y: Any
    weights: Floats
    freq: Floats
    strata: Ints | None
    #: The threshold whose intercept is wanted.
    cut: Any
    #: The first problem solved, whose maximum is a good start for the rest.
    _first: tuple[Problem, int | None] | None = None
    _stack: Stack | None = None

    def line(self, index: Floats) -> tuple[float, float]:
        """The slope and intercept, from the rows that have a weight and a finite predictor."""
        used = np.isfinite(index) & (self.weights > 0)
        if used.any() and not used.all():
            strata = None if self.strata is None else self.strata[used]
            rest = self.y[..., used], self.weights[used], self.freq[used], strata
            return Recalibration(self.family, *rest, self.cut).line(index[used])
        centre, spread = index.mean(), index.std()
        if not used.any() or not spread > 1e-9 * abs(centre):
            return math.nan, math.nan
        try:
            problem, position = self._first or self._problem()
            pieces: list[Piece] = [Constant(), Dense((index[None] - centre) / spread)]
            blocks = problem.blocks.map(lambda block: block._replace(pieces=pieces))
            solution = maximise(replace(problem, blocks=blocks))
        except (ConvergenceError, DataError):
            return math.nan, math.nan
        slope = solution.params[problem.likelihood.layout.shared.stop - 1] / spread
        if solution.separation:
            return math.nan, math.nan
        self._first = self._first or (replace(problem, start=solution.params), position)
        if position is None:
            return slope, math.nan
        constant = solution.params[position] * (-1 if self.family.ordered else 1)
        return slope, constant - slope * centre

    def lines(self, indexes: Floats) -> Floats:
        """`line` for each of some predictors, or NaN for any that needs the general solver."""
        if self._first is None:
            return np.full((len(indexes), 2), np.nan)
        problem, position = self._first
        layout, fits = problem.likelihood.layout, (len(indexes), 1)
        centre, spread, slope = indexes.mean(axis=1), indexes.std(axis=1), layout.shared.stop - 1
        constants = {Slot(name): layout.unit_row(name).T for name in layout.named}
        x = np.zeros((len(indexes), layout.size, indexes.shape[1]))
        x[:, :slope], x[:, slope] = 1.0, (indexes - centre[:, None]) / spread[:, None]
        jacobians = {SHARED: x} | {slot: unit * x[0, :1] for slot, unit in constants.items()}
        if self._stack is None or len(self._stack.weights) != len(indexes):
            weights, freq = np.tile(self.weights, fits), np.tile(self.freq, fits)
            self._stack = Stack(self.family, self.y, weights, freq, self.strata)
        params = self._stack.maxima(jacobians, problem.start)
        slopes = params[:, slope] / spread
        intercepts = np.nan * slopes if position is None else params[:, 0] - slopes * centre
        return np.column_stack([slopes, intercepts])

    def _problem(self) -> tuple[Problem, int | None]:
        """The problem, but for its variable, and which of its parameters is the intercept."""
        family, y, one = self.family, self.y, np.ones((1, 1))
        position: int | None = 0
        weights = None if (self.weights == 1).all() else self.weights
        parts = {SHARED.part: PartLayout.of([np.eye(1, 2), np.eye(1, 2, 1)])}
        if family.ordered or family.partial:
            parts = {SHARED.part: PartLayout.of([0 * one, one])}
        if family.ordered:
            seen, y = np.unique(y, return_inverse=True)
            family, below = with_categories(family, len(seen)), int((seen <= self.cut).sum())
            parts[CATEGORY] = PartLayout.of([one], len(seen) - 1)
            position = below - 1 if 0 < below < len(seen) else None
        layout = Layout.of(parts | {each.name: PartLayout.of([one]) for each in family.predictors})
        block = Block([], y.shape[-1], None, Outcome(y), weights)
        start = start_vector(layout, family.start(family.tally(block.outcome, weights)))
        fields: dict[str, Any] = {"blocks": LocalBlocks([block]), "rows": block.rows}
        fields |= {"likelihood": Likelihood(family, layout), "start": start}
        if not family.partial:
            return RowSum(**fields), position
        sets = RiskSets.of(y[2] if len(y) > 2 else None, y[0], y[1] > 0, self.strata)
        cohort = Cohort(sets, weights, self.freq, family.partial.ties == "efron")
        return _PartialSlope(**fields, cohort=cohort), None


@dataclass(frozen=True, kw_only=True)
class _PartialSlope(Problem):
    """The partial likelihood of one variable, over risk sets that are formed once."""

    cohort: Cohort

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        x = self.blocks.peek(lambda block: block.pieces[1].times(np.ones(1)))
        risks, weights = Risks.of(self.cohort, params[0] * x), self.cohort.terms.weights
        mean, square = risks.means(x), risks.means(x * x)
        score = np.array([self.cohort.events @ x - weights @ mean])
        matrix = Information(np.array([[weights @ (square - mean**2)]]))
        return Point(params, risks.loglik, score, matrix, information)

    def separation(self, held: Floats) -> None:
        """With one variable, steps that do not shrink are proof enough."""
        raise ConvergenceError("The predictor puts every event in order.")
