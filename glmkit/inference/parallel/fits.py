"""An ordinal fit with some of its shared slopes set free to differ from cut to cut."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.basis import Design
from glmkit.design.coefficients import Coefficients
from glmkit.design.encoder import part_of
from glmkit.design.likelihood import Block
from glmkit.design.preparation import prepare
from glmkit.design.sampling import with_sampling_weights
from glmkit.errors import ConvergenceError, GlmkitError, LimitError
from glmkit.families.slots import CATEGORY, SHARED
from glmkit.inference.effects.prediction import Predictor
from glmkit.inference.testing.restricted import Tested, wald_test
from glmkit.model import Model
from glmkit.objectives.base import Options
from glmkit.objectives.smooths import as_smooth_as
from glmkit.solve.maximise import Restriction, Solution

#: The most categories for which every cut is given slopes of its own.
MAX_LEVELS = 50


def shared_terms(model: Model) -> list[int]:
    """The positions of the terms whose slopes the fit takes to be the same at every cut."""
    family = model.family
    if not family.ordered:
        raise GlmkitError(
            f"The {family.name} family has no parallel slopes to check. They belong to the "
            "cumulative, adjacent_category and continuation_ratio families."
        )
    name, levels = family.response_name, len(family.equations) + 1
    if levels == 2:
        raise GlmkitError(f"{name} has two categories, and so one cut: no slopes to compare.")
    if levels > MAX_LEVELS:
        raise LimitError(
            f"{name} has {levels:,} categories, and slopes are compared between cuts for up to "
            f"{MAX_LEVELS}. Check a fit to a grouped response, such as "
            f"cut({name}, quantile({name}), include.lowest=TRUE)."
        )
    plain = ((k, term) for k, term in enumerate(model.spec.terms) if not term.smooth)
    terms = [k for k, term in plain if part_of(term, family) == SHARED.part]
    if not terms:
        raise GlmkitError(
            f"{model.spec.formula} has no slopes that the cuts share. Check a fit with "
            "parallel=True and at least one term outside cs() and s()."
        )
    return terms


def estimable(model: Model, terms: Collection[int]) -> Ints:
    """The positions of some terms' coefficients, other than aliased ones."""
    positions = model.coefficients.in_terms(terms)
    return positions[~model.coefficients.aliased[positions]]


@dataclass(frozen=True)
class Freed:
    """The alternative to a fit's parallel slopes in some terms."""

    shared: Model
    model: Model
    terms: Collection[int]

    @classmethod
    @np.errstate(all="ignore")
    def of(
        cls, shared: Model, terms: Collection[int], errors: bool, design: Design | None = None
    ) -> Freed | None:
        """Fit to the same rows. None if the data do not determine the alternative.

        Only with `errors` does it get the shared fit's kind of variance, which may cost far more
        than the fit.
        """
        roles = [
            replace(term, role="specific") if k in terms else term
            for k, term in enumerate(shared.spec.terms)
        ]
        rows = shared.blocks.map(lambda block: block.origin)
        spec = replace(shared.spec, terms=tuple(roles))
        prepared = prepare(spec, rows, shared.family, design)
        if shared.objective.sampled:
            prepared = with_sampling_weights(prepared, declared=True)
        objective = type(shared.objective).of(prepared, Options(shared.information))
        objective = as_smooth_as(objective.comparable([shared.objective]), shared.objective)
        if shared.status == "converged":
            objective = replace(objective, start=_embedded(shared, objective.coefficients))
        try:
            model = Model.of(objective.solve(finish=shared.information), shared.information)
        except ConvergenceError:
            return None
        return cls(
            shared, replace(model, variance=shared.variance.of(model)) if errors else model, terms
        )

    @property
    def df(self) -> int:
        return self.model.stats.rank - self.shared.stats.rank

    @property
    def restriction(self) -> Restriction:
        """That the freed slopes are equal after all."""
        coefficients, cuts = self.model.coefficients, len(self.model.family.equations)
        positions = coefficients.in_terms(self.terms)
        contrasts = np.kron(np.eye(len(positions) // cuts), np.diff(np.eye(cuts), axis=0))
        return Restriction.of(coefficients.testable(positions, contrasts.astype(float)))

    def null_maximum(self) -> Solution:
        """The shared fit, as a point of the alternative."""
        problem = replace(self.model.objective.with_drift(None), sample=None)
        return problem.nearest_maximum(self.restriction)

    @np.errstate(all="ignore")
    def one_step(self) -> Model | None:
        """One scoring step away from the shared fit, with the variance at the shared fit."""
        null = self.null_maximum()
        try:
            model = Model.of(
                replace(null, held=np.vstack([null.tight, null.problem.ties])), "expected"
            )
        except ConvergenceError:
            return None
        step = model.inverse.solve(null.problem.evaluate(null.params).score)
        return replace(model, params=model.params + step, variance=self.shared.variance.of(model))

    def robust_score(self) -> Tested:
        """The generalised score statistic of Boos (1992), The American Statistician 46, 327-333.

        It is the Wald statistic of one scoring step away from the shared fit, with the sandwich
        taken at the shared fit, where the freed slopes have not used up the clusters' scores.
        """
        if (model := self.one_step()) is None:
            return Tested(math.nan, self.df, math.nan)
        return wald_test(model, self.restriction)

    def largest_change(self) -> float:
        """The most that any row's probability of any category differs from the shared fit's."""
        shared, freed = Predictor.of(self.shared), Predictor.of(self.model)

        def largest(block: Block) -> float:
            before = shared.predictors(shared.encoder.predictors(block.origin))
            after = freed.predictors(block)
            old = shared.predict("response", before).values
            new = freed.predict("response", after).values
            return float(np.abs(new - old).max(initial=0))

        return self.model.blocks.reduce(largest, max)

    def slopes(self, positions: Ints) -> tuple[Floats, Floats]:
        """For some of the shared fit's coefficients: estimates and errors, coefficients × cuts."""
        columns = self.shared.coefficients.column[positions]
        firsts = self.model.coefficients.column.searchsorted(columns)
        chosen = firsts[:, None] + np.arange(len(self.model.family.equations))
        return self.model.coef[chosen], self.model.se[chosen]


def _embedded(shared: Model, freed: Coefficients) -> Floats:
    """The freed model's parameters that repeat each shared slope at every cut."""
    old = shared.coefficients
    firsts = old.column.searchsorted(freed.column)
    sources = firsts + np.where(old.part[firsts] == CATEGORY, freed.equation, 0)
    values, kept = old.of(shared.params)[sources], ~freed.aliased
    gradients = freed.gradients(kept)
    # Any variance components come last, and stay as they are.
    others = shared.params[len(shared.params) + len(gradients) - gradients.shape[1] :]
    return np.append(np.linalg.solve(gradients[:, : len(gradients)], values[kept]), others)


def slope_table(model: Model, positions: Ints, estimates: Floats, errors: Floats) -> pd.DataFrame:
    """One row for each cut of each of some shared coefficients."""
    coefficients, cuts = model.coefficients, list(model.family.equations)
    repeated = positions.repeat(len(cuts))
    return pd.DataFrame(
        {
            "term": [model.spec.terms[k].label for k in coefficients.term[repeated]],
            "coefficient": coefficients.names[repeated],
            "cut": cuts * len(positions),
            "estimate": estimates.ravel(),
            "std_error": errors.ravel(),
            "shared_estimate": model.coef[repeated],
            "shared_std_error": model.se[repeated],
        }
    )
