"""Conditional logistic regression as a problem for the solver, and its separation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.engine.grouped.matched import Sets
from glmkit.engine.information import Information
from glmkit.engine.likelihood import Block, Likelihood
from glmkit.engine.problem import Point, Problem
from glmkit.engine.separation import Separation, cone_of, find_separation, furthest, undecided
from glmkit.engine.sums import Sums
from glmkit.families.slots import FAR, STILL, Predictors
from glmkit.frames.blocks import Blocks

#: How many numbers the pairs of cases and controls may add in one round of the search.
_PAIR_NUMBERS = 10_000_000
_MAX_ROUNDS = 100
_ROUNDING = 1e-14


@dataclass(frozen=True)
class ConditionalLikelihood(Likelihood):
    """A fitted block's one group gives each row's position among those fitted. Such a block gets
    a by-category predictor as well: the log odds that a row is a case, given its set."""

    sets: Blocks[Sets] = field(kw_only=True)
    rows: int = field(kw_only=True)

    def finite_at(self, theta: Floats) -> Callable[[Block], Predictors]:
        def log_odds(sets: Sets) -> Floats:
            chances = sets.moments(theta, self.drift, information=False).chances
            return np.asarray(special.logit(chances.clip(0, 1)).clip(-FAR, FAR))

        return self._within_sets(super().finite_at(theta), log_odds)

    def along(self, direction: Floats) -> Callable[[Block], Predictors]:
        return self._within_sets(super().along(direction), lambda sets: sets.margins(direction))

    def _within_sets(
        self, plain: Callable[[Block], Predictors], of: Callable[[Sets], Floats]
    ) -> Callable[[Block], Predictors]:
        @cache
        def by_row() -> Floats:
            # Spare places write to an extra row at the end.
            values = np.empty(self.rows + 1)
            for rows, found in self.sets.collect(lambda sets: (sets.rows, of(sets))):
                values[rows] = found
            return values

        def predictors(block: Block) -> Predictors:
            if not block.groups:
                return plain(block)
            return plain(block)._replace(category=block.groups[0].times(by_row())[None])

        return predictors


@dataclass(frozen=True)
class ConditionalProblem(Problem):
    likelihood: ConditionalLikelihood

    def evaluate(self, theta: Floats, information: str | None = None) -> Point:
        drift = self.likelihood.drift

        def totals(sets: Sets) -> Sums:
            loglik, chances, matrix = sets.moments(theta, drift, information=bool(information))
            score = sets.total(sets.residuals(chances))
            return Sums(value=loglik, score=score, information=0.0 if matrix is None else matrix)

        sums = self.likelihood.sets.sum(totals)
        if not np.isfinite(sums["value"] + sums["score"].sum() + np.sum(sums["information"])):
            return Point(theta, -np.inf, sums["score"])
        if drift is not None:
            # A limit may leave no information at all, and rounding error must not pass for some.
            sums["information"] *= np.abs(sums["information"]).max() > _ROUNDING * self.rows
        matrix = Information(sums["information"]) if information else None
        return Point(theta, sums["value"], sums["score"], matrix, information)


@find_separation.register
def _separation_within_sets(problem: ConditionalProblem, held: Floats) -> Separation | None:
    """A direction separates if it puts no control above a case of the same set.

    That is ordinary separation among the differences of those pairs. If there are too many, the
    likeliest to object are added in rounds, until the others cannot.
    """
    size, sets = len(problem.start), problem.likelihood.sets
    depth = max(_PAIR_NUMBERS // (problem.rows * size), 1)
    pairs = sets.collect(partial(_differences, np.ones(size), depth))
    for _ in range(_MAX_ROUNDS):
        found = cone_of(pairs, held)
        if found is None:
            return None
        closest = np.hstack(sets.collect(partial(_differences, found.direction, 1)))
        moving = np.abs(found.flat.T @ closest).max(axis=0) > 100 * STILL
        objecting = moving & (found.direction @ closest <= STILL)
        missed = [closest[:, objecting]]
        for corner in _corners(found):
            closest = np.hstack(sets.collect(partial(_differences, corner, 1)))
            missed.append(closest[:, corner @ closest < -100 * STILL])
        if not (added := np.hstack(missed)).size:
            return found
        pairs.append(added)
    raise undecided()


def _corners(cone: Separation) -> Iterator[Floats]:
    """The directions that leave a coefficient's sign open. Each must suit every pair too."""
    for row in cone.flat[np.isnan(cone.limits(np.eye(len(cone.flat))))]:
        for sign in (1, -1):
            yield cone.flat @ furthest(sign * row, cone.faces, cone.faces[:0])


def _differences(direction: Floats, depth: int, sets: Sets) -> Floats:
    """Case minus control, columns × pairs: every case with the `depth` controls that a direction
    puts highest, and every control with the `depth` cases that it puts lowest."""
    moved, has_case, has_control = sets.along(direction), sets.has_case, sets.has_control
    cases = np.argsort(np.where(has_case, moved, np.inf), axis=0)
    controls = np.argsort(np.where(has_control, -moved, np.inf), axis=0)
    cases, controls = cases[: has_case.sum(axis=0).max()], controls[: has_control.sum(axis=0).max()]
    every, differences = np.arange(moved.shape[1]), []
    for some, others in [(cases[:depth], controls), (cases[depth:], controls[:depth])]:
        real = has_case[some, every][:, None] & has_control[others, every]
        case, control, owner = real.nonzero()
        differences.append(
            sets.x[:, some[case, owner], owner] - sets.x[:, others[control, owner], owner]
        )
    return np.hstack(differences)
