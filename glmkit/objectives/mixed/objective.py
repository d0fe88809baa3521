"""Fit `y ~ x + (1 | g)`: where to start, how many points to use, and which variances are zero."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Ints
from glmkit.design.coefficients import Coefficients
from glmkit.design.components import Components, loadings_in, triangular
from glmkit.design.information import Inverse
from glmkit.design.layout import Layout
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Dense
from glmkit.design.preparation import Prepared
from glmkit.errors import ConvergenceError, GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.families.slots import SHARED, Predictors
from glmkit.formula import Spec
from glmkit.frames.threads import holding_threads_for
from glmkit.objectives.base import MAX_DESIGN, Objective, Options, Units
from glmkit.objectives.mixed.integrated import Integrated
from glmkit.objectives.mixed.modes import NoMode, dot
from glmkit.objectives.mixed.posterior import Posterior
from glmkit.objectives.mixed.preparation import require_identified, with_random_terms
from glmkit.objectives.mixed.starts import rescaled_root
from glmkit.objectives.mixed.statistics import MixedStatistics
from glmkit.objectives.statistics import Statistics
from glmkit.progress import progress
from glmkit.solve.maximise import Restriction, Solution, maximise
from glmkit.solve.newton import newton
from glmkit.solve.rows import RowSum

#: The numbers of points that are tried in turn, for one, two and three effects a group.
_POINTS = {
    1: (5, 7, 11, 17, 25, 41, 65, 101, 161),
    2: (5, 7, 11, 17, 25, 41),
    3: (5, 7, 11, 15, 21),
}
MAX_NODES = 100_000
#: Points are enough if the next number moves the estimates by less than this many standard errors,
#: and, unless the data are large, the log-likelihood and the log of each error by less than this.
_ENOUGH = 0.002
_LARGE = 10_000
#: A variance is zero if the root of the Wald statistic of its Cholesky factor is below this.
_ZERO = 1e-3


@dataclass(frozen=True)
class MixedSolution(Solution):
    def refit(self, restriction: Restriction, finish: str | None = None) -> Solution:
        return cast(RandomEffects, self.problem).solve(restriction, self, finish)


@dataclass(frozen=True, kw_only=True)
class RandomEffects(Integrated):
    name = "random effects"
    advice = "Use residuals(), plot.diagnostics() and plot.random() to check the fit."
    capabilities = frozenset(["simulation", "resampling"])

    #: For each grouping, each level's code in each of its variables.
    members: Sequence[Ints]
    #: Whether the number of points is still to be chosen.
    choosing: bool = False
    reml: bool = False

    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        return bool(spec.random) and not family.least_squares

    @classmethod
    def suited(cls, family: Family, options: Options) -> Family:
        if not family.has_likelihood:
            raise GlmkitError(
                f"Random effects need a likelihood, and the {family.name} family has none. Use a "
                "family that has, such as negative_binomial or gamma, or GEE through correlation=."
            )
        if family.categories and not family.ordered:
            raise GlmkitError(
                f"Random effects are not available for the {family.name} family. Use an ordinal "
                "family, or allow for the groups with robust(cluster=...)."
            )
        return family

    @classmethod
    def settled(cls, family: Family, options: Options) -> Options:
        if options.information == "expected":
            raise GlmkitError("With random effects, errors come from the observed information.")
        if options.method == "reml":
            raise GlmkitError(
                "method='reml' is for the gaussian family with the identity link and one variance. "
                "Leave it out, for maximum likelihood."
            )
        return options._replace(information="observed", method=options.method or "ml")

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        family = prepared.encoder.family
        prepared, members = with_random_terms(prepared, family.unit * family.estimates_dispersion)
        objective = cls(**cls.fields(prepared), members=members)
        space, size = objective.workspace, len(objective.start)
        require_identified(family, objective.components, space.groupings, space.listed)
        if max(objective.rows, space.groupings.size, size) * size > MAX_DESIGN // 4:
            raise LimitError(
                f"With random effects, rows times parameters may be up to {MAX_DESIGN // 4:,}, and "
                f"this model has {objective.rows:,} by {size:,}. Merge levels, or use fewer terms."
            )
        return objective._with_points(options)

    def _with_points(self, options: Options) -> Self:
        points, width = options.quadrature, self.components.width
        single = len(self.components.groupings) == 1
        if points is None:
            if single and width in _POINTS:
                # On few rows a pass costs the same with more points, and may save a further one.
                first = _POINTS[width][2 if width == 1 and self.rows < 1000 else 0]
                return replace(self, points=first, accurate=True, choosing=True)
            return self
        if points > 1 and not single:
            raise GlmkitError(
                "Quadrature needs a single grouping. Leave out quadrature=, for Laplace's "
                "approximation."
            )
        if points**width > MAX_NODES:
            raise LimitError(
                f"Quadrature may use up to {MAX_NODES:,} points for all of a group's effects "
                f"together, and this is {points:,} for each of {width}. Use fewer."
            )
        return replace(self, points=points)

    def separation(self, held: Floats) -> Any:
        """Effects stay finite, so the directions are those of independent rows."""
        return RowSum.separation(cast(RowSum, self), held)

    @np.errstate(all="ignore")
    def solve(
        self,
        restriction: Restriction | None = None,
        near: Solution | None = None,
        finish: str | None = None,
    ) -> Solution:
        problem, space = self.with_drift(None), self.workspace
        space.passes = progress(count(), "fit")
        try:
            with holding_threads_for(self.rows):
                start = self.start if near is None else near.params
                if near is None and not start[self.components.positions].any():
                    start = problem.first_guess()
                problem = replace(problem, start=self._off_zero(start))
                if near and (near.problem.workspace is not space or len(near.tight)):  # type: ignore[attr-defined]
                    near = None
                found = problem.climb(restriction, near)
                return problem._at_rest(found, restriction)
        finally:
            space.passes = count()

    def first_guess(self) -> Floats:
        """The fit to independent rows, and variances to suit its residuals."""
        components, layout = self.components, self.likelihood.layout
        family, fixed = self.likelihood.family, len(self.start) - components.count
        parts = {name: part for name, part in layout.parts.items() if part.stop <= fixed}
        plain = Likelihood(family, Layout(parts))
        rows = RowSum(
            likelihood=plain, blocks=self.blocks, rows=self.rows, start=self.start[:fixed]
        )
        params, problem = self.start.copy(), self
        with suppress(ConvergenceError):
            params[:fixed] = roughly_maximised(rows)
        root = np.eye(components.width) * self.unit
        if components.dispersion_unit:
            deviance = self.blocks.sum(
                lambda b: b.total(family.deviance(b.outcome.y, plain.at(params)(b)))
            )
            params[-1] = components.dispersion_unit * np.log(deviance / self.nobs)
            root *= min(math.sqrt(deviance / self.nobs), 1.0) if family.bounded else 1.0
        params = components.with_root(params, root / (8 if family.bounded else 2))
        with suppress(NoMode):
            for _ in range(6):
                modes = problem.modes(params, 0.3)
                effects = modes.effects + modes.remainder
                root, change = rescaled_root(
                    components, components.root(params), effects, modes.precision
                )
                moved = components.with_root(params, root)
                self.workspace.last = moved, _same_effects(self, params, moved, effects)
                params = moved
                if change < 0.5:
                    break
        return params

    def climb(self, restriction: Restriction | None, near: Solution | None) -> Solution:
        problem, checked = replace(self, guiding=True), None
        if self.choosing and (point := problem.evaluate(self.start, "observed")).information:
            held = np.zeros((0, len(self.start)))
            result = newton(problem, point, held, stop_if_diverging=self.separable, rough=True)
            if result.converged:
                problem = replace(problem, start=result.point.params)._with_enough_points(held)
                checked = problem.start
        while True:
            found = maximise(problem, restriction, near, "observed")
            same = checked is not None and np.abs(found.params - checked).max() < 0.05 * self.unit
            if not self.choosing or same:
                return found
            limit = replace(cast(Self, found.problem), start=found.params)
            finer = limit._with_enough_points(np.vstack([found.held, found.tight]))
            if finer.points == problem.points:
                return found
            problem, checked = finer.with_drift(None), found.params

    def _with_enough_points(self, held: Floats) -> Self:
        """The fewest points, from its own number up, that agree with the next number at `start`."""
        problem, small = self, self.rows <= _LARGE
        point = problem.evaluate(self.start, "observed")
        for points in (k for k in _POINTS[self.components.width] if k > self.points):
            finer = replace(self, points=points)
            other = finer.evaluate(self.start, "observed" if small else None)
            if point.information and np.isfinite(other.value):
                inverse, gap = Inverse(point.information, held), other.score - point.score
                errors = [math.sqrt(abs(gap @ inverse.solve(gap)))]
                if other.information:
                    change = inverse.solve(other.information.dense - point.information.dense)
                    errors += [abs(other.value - point.value), np.abs(change.diagonal()).max() / 2]
                if max(errors) < _ENOUGH:
                    return problem
            problem, point = (
                finer,
                other._replace(information=other.information or point.information),
            )
        return problem

    def _off_zero(self, params: Floats) -> Floats:
        """A zero variance is a stationary point, which Newton's method would never leave."""
        root = self.components.root(params)
        zero = np.flatnonzero(root.diagonal() == 0)
        root[zero, zero] = 0.2 * self.unit
        return self.components.with_root(params, root)

    def _at_rest(self, found: Solution, restriction: Restriction | None) -> Solution:
        """With variances that have all but vanished put at zero, and marked as on their edge."""
        problem = replace(cast(Self, found.problem), guiding=False, choosing=False)
        components, point = self.components, found.point
        if not found.problem.exact:
            point = point._replace(information=None)
        (rows, columns), root = components.entries, components.root(point.params)
        curvature = found.last_information.dense.diagonal()[components.positions][rows == columns]
        zero = np.abs(root.diagonal()) < _ZERO * np.minimum(np.abs(curvature) ** -0.5, self.unit)
        tight = found.tight
        if zero.any():
            for k in np.flatnonzero(zero):
                # What is left of the column belongs to the later effects.
                root[k + 1 :, k + 1 :] = triangular(root[k + 1 :, k:])
                root[:, k] = 0.0
            point = problem.evaluate(components.with_root(point.params, root))
            edges = np.eye(len(point.params))[components.positions][zero[columns]]
            tight = np.vstack([tight, edges])
        fields = found.iterations, found.last_information, found.held, tight, found.separation
        return MixedSolution(problem, point, *fields)

    @np.errstate(all="ignore")
    def posterior(self, params: Floats) -> Posterior:
        kept = self.workspace.kept
        if "posterior" not in kept or (kept["posterior"][0] != params).any():
            kept["posterior"] = params, Posterior.of(self.modes(params), self.members)
        return cast(Posterior, kept["posterior"][1])

    def predictors(self, params: Floats) -> Callable[[Block], Predictors]:
        """Given the modes of the effects."""
        posterior, plain = self.posterior(params), self.likelihood.at(params)
        return lambda block: posterior.given(plain(block), [group.codes for group in block.groups])

    def drawn_predictors(
        self, params: Floats, rng: np.random.Generator
    ) -> Callable[[Block], Predictors]:
        plain, each = self.likelihood.at(params), self.components.groupings
        effects = [rng.standard_normal((len(g.effects), g.levels)) for g in each]

        def given_draws(block: Block) -> Predictors:
            own = np.vstack([u[:, g.codes] for u, g in zip(effects, block.groups, strict=True)])
            return (eta := plain(block)).shifted({SHARED: dot(loadings_in(eta), own)})

        return given_draws

    def nearest_maximum(self, restriction: Restriction | None = None) -> Solution:
        return self.solve(restriction)

    def comparable(self, others: Sequence[Objective]) -> Self:
        """REML compares only fits with the same fixed part, and an approximation only its like."""
        mixed = [other for other in others if isinstance(other, RandomEffects)]
        if self.reml:
            names = self.coefficients.names
            alike = [other.reml and other.coefficients.names.equals(names) for other in mixed]
            return self if others and sum(alike) == len(others) else replace(self, reml=False)
        mixed.append(self)
        points = min((each.points for each in mixed if not each.accurate), default=None)
        if points is None or (points == self.points and not self.accurate):
            return self
        return replace(self, points=points, accurate=False, choosing=False)

    def with_components(self, components: Components, **changes: Any) -> Self:
        encoder = replace(self.encoder, random=components)
        coefficients = Coefficients(encoder, reporting := encoder.arrange())
        likelihood = replace(self.likelihood, layout=reporting.layout)
        return replace(self, coefficients=coefficients, likelihood=likelihood, **changes)

    def rotated(self, rotation: Floats) -> Self:
        def turned(block: Block) -> Block:
            *others, z = block.pieces
            return block._replace(pieces=[*others, Dense(z.times(rotation.T))])

        components = replace(self.components, basis=self.components.basis @ rotation)
        return self.with_components(components, blocks=self.blocks.map(turned))

    def units(self, solution: Solution) -> Units:
        if not self.workspace.groupings.nested:
            raise GlmkitError(
                "Crossed random effects leave no independent groups of rows, which this needs. "
                "Use confint() or bootstrap(kind='parametric')."
            )
        modes, rows = self.modes(solution.params), self.workspace.rows
        codes, levels = rows.groupings.codes[-1], rows.groupings.levels[-1]
        adder = sparse.csc_array(
            (np.ones(self.rows), codes, np.arange(self.rows + 1)), (levels, self.rows)
        )
        scores = rows.grouped(adder, self.integral(modes).gradient)
        if unit := self.components.dispersion_unit:
            scores[-1] += np.bincount(codes, rows.constant_slopes(modes.eta)) / unit
        in_order = np.empty_like(codes)
        in_order[rows.order] = codes
        return Units(self.components.groupings[-1].name, in_order, scores.T)

    def statistics(self, solution: Solution) -> Statistics:
        return MixedStatistics(self, solution)


def roughly_maximised(rows: RowSum) -> Floats:
    point = rows.evaluate(rows.start, "observed")
    if not point.information:
        return maximise(rows).params
    held = np.zeros((0, len(rows.start)))
    result = newton(rows, point, held, stop_if_diverging=rows.separable, rough=True)
    return result.point.params


def _same_effects(
    objective: RandomEffects, before: Floats, after: Floats, effects: Floats
) -> Floats:
    """The standardised effects that keep Λu as it was."""
    components, groupings = objective.components, objective.workspace.groupings
    change = np.linalg.solve(components.root(after), components.root(before))
    parts = np.split(effects, groupings.offsets[1:-1])
    each = zip(components.spans, parts, groupings.widths, strict=True)
    return np.concatenate([(change[s, s] @ part.reshape(q, -1)).ravel() for s, part, q in each])
