"""Tests that a variable has no effect, a straight one, or the same one in every subgroup.

Each says that some differences between rows of the design are zero. Stated so, it does not depend
on how the formula is written: `g / x` and `g * x` have the same interaction, and `x + I(x^2)` and
`poly(x, 2)` the same curvature.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.formula import Spec, Term
from glmkit.formula.steps import Apply, Step
from glmkit.formula.values import Matrix, numbers
from glmkit.frames import Frame
from glmkit.inference.contrasts.differences import design_rows, equations, modifiers, require_room
from glmkit.inference.contrasts.values import levels_of, remember_levels, typical
from glmkit.inference.effects.settings import distributions
from glmkit.inference.effects.variables import (
    Variable,
    columns_of,
    in_terms,
    terms_holding,
    variables_in,
)
from glmkit.inference.testing.anova import Submodels
from glmkit.inference.testing.restricted import Tested, restriction_test
from glmkit.inference.testing.smooths import curvature_test, term_test
from glmkit.inference.testing.tables import UNTESTED, Tests, tests_frame, tests_table
from glmkit.model import Model
from glmkit.progress import progress
from glmkit.solve.maximise import Restriction

#: Takes the design over a grid, with an axis for each column named and then one for the design's.
_Differencing = Callable[[Floats, Sequence[str], Mapping[str, Sequence[Any]]], Floats]
SMOOTH_NOTE = (
    "A smooth's tests allow for its penalty. It has none of its interactions, or jointly with "
    "unpenalised terms."
)


class VariableTests:
    def __init__(self, model: Model, test: str | None) -> None:
        self._fits, self._variables = Submodels(model, test), variables_in(model.spec)
        self.model, self.test = self._fits.model, self._fits.test

    def effect(self, *groups: Sequence[str]) -> Tested:
        """Of one group of variables, that it has no effect. Of more, that they do not interact."""
        spec = self.model.spec
        terms = [k for k, t in enumerate(spec.terms) if all(t.data_columns & {*g} for g in groups)]
        if not terms:
            return UNTESTED
        if any(spec.terms[k].smooth for k in terms):
            # A factor's own effect cannot be told from its curves by their test.
            alone = len(groups) == 1 and all(spec.terms[k].smooth for k in terms)
            return term_test(self.model, *terms) if alone else UNTESTED
        if all(_is_hierarchical(spec, k) for k in terms):
            restriction = self._fits.restriction(frozenset(terms))
            return restriction_test(self.model, self.test, restriction)
        name = " by ".join(sorted(" + ".join(sorted(group)) for group in groups))
        return self._tested(name, terms, partial(_against_first, groups))

    def curvature(self, name: str) -> Tested:
        """That the effect is a straight line, whatever the other variables are."""
        variable, terms = self._variables[name], terms_holding(self.model.spec, name)
        if curves := [curve for curve in self.model.stats.smooths if curve.term in terms]:
            # The variable may be the `by` of a smooth, in which it has no curve of its own.
            own = all(_is_smoothed(variable, self.model.spec.terms[k]) for k in terms)
            return curvature_test(self.model, curves) if own else UNTESTED
        if variable.plain or levels_of(self.model, variable):
            return UNTESTED
        return self._tested(f"the curve of {name}", terms, partial(_from_chord, variable))

    def _tested(self, name: str, terms: Sequence[int], differencing: _Differencing) -> Tested:
        def compute() -> list[float]:
            restriction = self._restriction(terms, differencing)
            return list(restriction_test(self.model, self.test, restriction))

        return Tested(*self.model.remember(f"{self.test} test of {name}", compute))

    def _restriction(self, terms: Sequence[int], differencing: _Differencing) -> Restriction:
        spec, coefficients = self.model.spec, self.model.coefficients
        columns, sets = columns_of(spec, terms), {spec.terms[k].data_columns for k in terms}
        points = {name: self._points(name) for name in frozenset().union(*sets)}
        changes, sizes = [], np.full(len(columns), np.finfo(float).tiny)
        for varied in sorted(sorted(s) for s in sets if not any(s < other for other in sets)):
            shape = [len(points[name]) for name in varied]
            require_room(math.prod(shape), len(columns))
            crossed = zip(*itertools.product(*(points[name] for name in varied)), strict=True)
            data = {name: [values[0]] * math.prod(shape) for name, values in points.items()}
            data |= dict(zip(varied, map(list, crossed), strict=True))
            rows = design_rows(spec, terms, data)
            sizes = np.maximum(sizes, np.abs(rows).max(axis=0))
            changes.append(differencing(rows.reshape(*shape, -1), varied, data))
        scaled = np.concatenate([each.reshape(-1, len(columns)) for each in changes]) / sizes
        positions, parts = np.flatnonzero(np.isin(coefficients.column, columns)), []
        for _, own, places in equations(self.model, columns):
            _, values, vectors = linalg.svd(scaled[:, places], full_matrices=False)
            basis = vectors[values > 1e-12 * math.sqrt(scaled.size)]
            parts.append(np.zeros((len(basis), len(positions))))
            parts[-1][:, np.searchsorted(positions, own)] = basis
        if not len(stacked := np.concatenate(parts)):
            return Restriction.of(np.zeros((0, len(self.model.params))))
        # Equations that share a slope repeat its rows.
        weights = linalg.orth(stacked.T, 1e-8).T
        weights[np.abs(weights) < 1e-12] = 0.0
        weights *= sizes[np.searchsorted(columns, coefficients.column[positions])]
        return Restriction.of(coefficients.testable(positions, weights))

    @cached_property
    def _seen(self) -> Mapping[str, Any]:
        return distributions(self.model)

    def _points(self, name: str) -> list[Any]:
        """Values of the data, enough of them to show every column of any curve."""
        variable, spec = self._variables[name], self.model.spec
        if levels := levels_of(self.model, variable):
            return list(levels.values)
        seen = self._seen[name].index.dropna().to_numpy()
        if variable.plain:
            return [seen[0], seen[-1]]
        held = [spec.terms[k] for k in terms_holding(spec, name)]
        count = 10 + 3 * sum(max(t.width, 1) * t.cells for t in held if len(t.variables) == 1)
        count = max(count, 10 + 3 * max(term.width for term in held))
        by_value = np.searchsorted(seen, np.linspace(seen[0], seen[-1], count))
        by_rank = np.linspace(0, len(seen) - 1, count).astype(int)
        return list(seen[np.union1d(by_value, by_rank)])


def _is_smoothed(variable: Variable, term: Term) -> bool:
    return bool(term.smooth) and ("predictor", term.covariates[0]) in variable.steps


def _is_hierarchical(spec: Spec, k: int) -> bool:
    """Whether a term holds only what its margins do not, so that its coefficients are the test."""
    term = spec.terms[k]
    present = {other.variables for other in spec.terms if other.predictor == term.predictor}
    present |= {frozenset()} if spec.conditioned or not term.factors else set()
    margins = all(term.variables - {label} in present for label in term.variables)
    return margins and len(term.variables) == len(term.data_columns)


def _against_first(
    groups: Sequence[Sequence[str]], rows: Floats, varied: Sequence[str], data: Any
) -> Floats:
    for group in groups:
        rows = rows - rows[tuple(slice(1) if name in group else slice(None) for name in varied)]
    return rows


def _from_chord(variable: Variable, rows: Floats, varied: Sequence[str], data: Any) -> Floats:
    frame, axis = Frame.of(data), varied.index(variable.name)
    x = numbers(_abscissa(variable, frame)(frame)).reshape(*rows.shape[:-1], 1)
    run, rise = (each - each.take([0], axis) for each in (x, rows))
    far = np.abs(run).argmax(axis, keepdims=True)
    whole_run, whole_rise = (np.take_along_axis(each, far, axis) for each in (run, rise))
    return np.asarray(rise - run / np.where(whole_run == 0, 1, whole_run) * whole_rise)


def _abscissa(variable: Variable, frame: Frame) -> Step:
    """The scale on which a line is straight: log(x) for a spline of log(x)."""
    steps = [step for step in variable.steps.values() if isinstance(step, Apply)]
    bases = (s for s in steps if len(s.operands) == 1 and isinstance(s(frame), Matrix))
    inner = (s.operands[0] for s in bases if not isinstance(s.operands[0](frame), Matrix))
    return next(inner, variable.read)


def by_variable(model: Model, test: str | None) -> Tests:
    """Each variable through all the terms that hold it, and then the nonlinear part of those."""
    tests, results, names = VariableTests(model, test), {}, in_terms(model.spec)
    remember_levels(tests.model, [v for n, v in variables_in(model.spec).items() if n in names])
    for name in progress(names, "anova"):
        results[name], curve = tests.effect([name]), tests.curvature(name)
        # If no straight line is among its curves, as with log(x), the two tests are one.
        smooth = any(model.spec.terms[k].smooth for k in terms_holding(model.spec, name))
        if curve.df > 0 and (smooth or curve.df < results[name].df):
            results[f"{name} (nonlinear)"] = curve
    frame = tests_frame(list(results.values()), list(results))
    line = "Each variable is tested through all the terms that hold it"
    table = tests_table(model, tests.test, "Tests of variables", frame, line)
    return table._replace(notes=[*table.notes, *[SMOOTH_NOTE] * model.spec.has_smooths])


def interactions(spec: Spec) -> Iterator[list[str]]:
    """The columns of each interaction, in formula order."""
    order = in_terms(spec)
    products = (term.data_columns for term in spec.terms if len(term.variables) > 1)
    for columns in dict.fromkeys(products):
        if len(columns) > 1:
            yield [name for name in order if name in columns]


def remember_for_saving(model: Model) -> None:
    """What contrasts and their Wald tests take from the rows, other than any row's values."""
    spec, variables, tests = model.spec, variables_in(model.spec), VariableTests(model, "wald")
    names = in_terms(spec)
    remember_levels(model, [variables[name] for name in names])
    for name in names:
        with suppress(GlmkitError):
            if not all(_is_hierarchical(spec, k) for k in terms_holding(spec, name)):
                tests.effect([name])
            if others := modifiers(spec, name):
                for other in others:
                    tests.effect([name], [other])
                if levels_of(model, variables[name]):
                    typical(model, variables[name])
            tests.curvature(name)
    for columns in interactions(spec):
        with suppress(GlmkitError):
            tests.effect(*([name] for name in columns))
