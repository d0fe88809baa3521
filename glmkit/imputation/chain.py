"""Chained equations: each incomplete column in turn is drawn given all the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.design.pieces import Indexed
from glmkit.imputation.draws import Regression, Sampler
from glmkit.imputation.variables import FEW_LEVELS, Variable

#: A model has at most this many columns, and at least this many rows for each.
MAX_PREDICTORS, _ROWS_PER_PREDICTOR = 150, 3


class Chain:
    """What every copy shares: the order of the columns, and which may predict which."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self._variables = sorted(variables, key=lambda v: (len(v.missing), v.missing.tobytes()))
        self._incomplete = [v for v in self._variables if len(v.missing)]
        widths = [len(v.coding) for v in self._variables]
        self._owners = np.arange(len(widths)).repeat(widths)
        self._units = {v: _unit_of(v, self._variables) for v in self._incomplete}
        #: Whether each variable is missing wherever the one before it is.
        self._nested = [(b.codes[a.missing] < 0).all() for a, b in pairwise(self._variables)]

    @np.errstate(all="ignore")
    def run(self, iterations: int, rng: np.random.Generator) -> dict[Variable, Ints]:
        """The completed codes of each incomplete variable."""
        x = np.vstack([v.coding[:, v.codes] for v in self._variables])
        completed = {v: v.codes for v in self._variables if not len(v.missing)}
        samplers, first = {v: v.sampler() for v in self._incomplete}, len(completed)
        # If the pattern is monotone, no draw depends on a later one.
        for iteration in range(1 if all(self._nested[first:]) else iterations):
            for k, variable in enumerate(self._incomplete, first):
                usable = self._usable(k) if iteration else self._owners < k
                codes = self._draw(variable, x[usable], completed, samplers[variable], rng)
                completed[variable], own = codes, slice(*self._owners.searchsorted([k, k + 1]))
                x[own, variable.missing] = variable.coding[:, codes[variable.missing]]
        return {v: completed[v] for v in self._incomplete}

    def _usable(self, k: int) -> Bools:
        """The columns that predict a variable. The next ones, if missing wherever it is, would only
        repeat its last draw: a weight in pounds would hold the weight in kilograms still."""
        last = k + [*self._nested[k:], False].index(False)
        return (self._owners < k) | (self._owners > last)

    def _draw(
        self,
        variable: Variable,
        x: Floats,
        completed: Mapping[Variable, Ints],
        sampler: Sampler,
        rng: np.random.Generator,
    ) -> Ints:
        if unit := self._units[variable]:
            means = Indexed(unit.codes, unit.count).totals(x) / np.bincount(unit.codes)
            return _filled(variable, _by_group(unit, variable), means, sampler, rng)[unit.codes]
        groups = [Indexed(codes, v.count) for v, codes in completed.items() if v.is_grouping]
        if groups and not variable.is_grouping:
            x = np.vstack([x, *(_group_means(group, x, variable) for group in groups)])
        return _filled(variable, variable.codes, x, sampler, rng)


def _filled(
    variable: Variable, codes: Ints, x: Floats, sampler: Sampler, rng: np.random.Generator
) -> Ints:
    observed, missing, filled = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0), codes.copy()
    if len(missing):
        known, new, y = x.take(observed, axis=1), x.take(missing, axis=1), codes[observed]
        if len(x) > (room := min(MAX_PREDICTORS, max(len(y) // _ROWS_PER_PREDICTOR, 1))):
            kept = _most_related(known, variable.coding[:, y], room)
            known, new = known[kept], new[kept]
        filled[missing] = sampler(Regression(known, y, rng.exponential(size=len(y)), new), rng)
    return filled


def _most_related(x: Floats, y: Floats, count: int) -> Ints:
    """The columns of x that are most correlated with those of y, in their own order."""
    x = x - x.mean(axis=1, keepdims=True)
    strength = ((x @ y.T) ** 2).sum(axis=1) / (np.vecdot(x, x) + 1e-9)
    return np.sort(np.argsort(-strength)[:count])


def _group_means(group: Indexed, x: Floats, variable: Variable) -> Floats:
    """The means of the predictors in each row's group, and of the variable in the group's other
    rows. Together they stand in for a random intercept."""
    seen = (variable.codes >= 0).astype(float)
    own = variable.coding[:, variable.codes] * seen
    others = group.times(group.totals(seen)) - seen
    # A row at the centre is added, which shrinks the mean of a small group.
    shrunk = (group.times(group.totals(own)) - own) / (others + 1)
    sizes = np.bincount(group.codes, minlength=group.size)
    return np.vstack([group.times(group.totals(x) / sizes), shrunk])


def _by_group(group: Variable, variable: Variable) -> Ints:
    """One of the variable's codes in each group, or -1 if it has none there."""
    codes = np.full(group.count, -1)
    codes[group.codes[variable.observed]] = variable.codes[variable.observed]
    return codes


def _unit_of(variable: Variable, variables: Sequence[Variable]) -> Variable | None:
    """A factor within whose levels the variable never changes, as sex does not within a patient."""
    for group in variables:
        complete = group.values is None and not len(group.missing)
        if complete and FEW_LEVELS < group.count <= len(variable.observed) - FEW_LEVELS:
            shared = _by_group(group, variable)[group.codes]
            if (shared == variable.codes)[variable.observed].all():
                return group
    return None
