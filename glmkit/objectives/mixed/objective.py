"""Fit `y ~ x + (1 | g)`: where to start, how many points to use, and which variances are zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self, cast

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.coefficients import Coefficients
from glmkit.design.components import Components, loadings_in, triangular
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Dense
from glmkit.design.preparation import Prepared
from glmkit.errors import ConvergenceError, GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.families.slots import SHARED, Predictors, Slot
from glmkit.formula import Spec
from glmkit.frames.threads import holding_threads_for
from glmkit.objectives.base import MAX_DESIGN, Objective, Options, Units
from glmkit.objectives.mixed.integrated import Integrated
from glmkit.objectives.mixed.modes import Joint, dot
from glmkit.objectives.mixed.points import POINTS, climb_choosing
from glmkit.objectives.mixed.posterior import Posterior
from glmkit.objectives.mixed.preparation import require_identified, with_random_terms
from glmkit.objectives.mixed.rows import moving_bounds
from glmkit.objectives.mixed.starts import first_guess
from glmkit.objectives.mixed.statistics import MixedStatistics
from glmkit.objectives.mixed.units import independent_units
from glmkit.objectives.mixed.workspace import Workspace
from glmkit.objectives.statistics import Statistics
from glmkit.progress import progress
from glmkit.solve.maximise import Restriction, Solution, maximise
from glmkit.solve.separation import Separation, find_separation

MAX_NODES = 100_000
#: Up to this many rows, a maximum on the boundary is tried again from well inside.
_FEW_ROWS = 2_000
#: A variance is zero if the root of the Wald statistic of its Cholesky factor is below this.
_ZERO = 1e-3
_DIFFERENCE = 1e-5


@dataclass(frozen=True)
class MixedSolution(Solution):
    def refit(self, restriction: Restriction, finish: str | None = None) -> Solution:
        return cast(RandomEffects, self.problem).solve(restriction, self, finish)


@dataclass(frozen=True, kw_only=True)
class RandomEffects(Integrated):
    name = "random effects"
    advice = "Use residuals(), plot.diagnostics() and plot.random() to check the fit."
    capabilities = frozenset(["simulation", "resampling", "partitions"])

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
        shards, size = objective.workspace.shards, len(objective.start)
        require_identified(family, objective.components, shards)
        effects = sum(each.levels * len(each.effects) for each in objective.components.groupings)
        rows = max(objective.rows // shards.partitions, effects)
        if max(rows, size) * size > MAX_DESIGN // 4:
            raise LimitError(
                f"With random effects, rows times parameters may be up to {MAX_DESIGN // 4:,}, and "
                f"this model has {rows:,} by {size:,}. Merge levels, or use fewer terms."
            )
        return objective._with_points(options)

    def _with_points(self, options: Options) -> Self:
        points, width = options.quadrature, self.components.width
        single = len(self.components.groupings) == 1
        if points is None:
            if single and width in POINTS:
                # On few rows a pass costs the same with more points, and may save a further one.
                first = POINTS[width][2 if width == 1 and self.rows < 1000 else 1]
                return replace(self, points=first, accurate=True)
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

    def separation(self, held: Floats) -> Separation | None:
        """Effects stay finite, so the directions are those of independent rows."""
        return find_separation(self.likelihood, self.blocks, held)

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
                if first := near is None and not start[self.components.positions].any():
                    start = problem.first_guess()
                # A neighbour's information predicts a start, unless it is of another basis.
                alike = near and not len(near.tight) and near.problem.blocks is self.blocks
                found = problem._climb_from(start, 0.2, restriction, near if alike else None)
                if first and self.rows <= _FEW_ROWS and len(found.tight):
                    with suppress(ConvergenceError):
                        other = problem._climb_from(found.params, 1.0, restriction, None)
                        found = other if other.value > found.value + 1e-6 else found
                return found
        except ConvergenceError as error:
            if restriction or not self._link_has_an_end:
                raise
            raise ConvergenceError(
                f"Normal random effects take the means of {self.likelihood.family!r} to the end of "
                "their range, where the likelihood has no maximum. Use a link that has no end: "
                "logit for a probability, or log for a positive mean."
            ) from error
        finally:
            space.passes = count()

    @property
    def _link_has_an_end(self) -> bool:
        family, eta = self.likelihood.family, self.likelihood.at(self.start)
        return self.blocks.peek(lambda b: bool(moving_bounds(family, b.outcome.y, eta(b))))

    def first_guess(self) -> Floats:
        return first_guess(self)

    def climb(self, restriction: Restriction | None, near: Solution | None) -> Solution:
        problem = replace(self, guiding=True)
        if self.accurate:
            return climb_choosing(problem, restriction)
        return maximise(problem, restriction, near, "observed")

    def _climb_from(
        self, start: Floats, inside: float, restriction: Restriction | None, near: Solution | None
    ) -> Solution:
        """A zero variance is a stationary point, which Newton's method would never leave. So any
        starts `inside` its range, by that many typical predictors."""
        root = self.components.root(start)
        zero = np.flatnonzero(root.diagonal() == 0)
        root[zero, zero] = inside * self.unit
        problem = replace(self, start=self.components.with_root(start, root))
        return self._with_zero_variances(problem.climb(restriction, near))

    def _with_zero_variances(self, found: Solution) -> Solution:
        """With variances that have all but vanished put at zero, and marked as on their edge."""
        problem = replace(cast(Self, found.problem), guiding=False)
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
            found = self.shards.reduce(
                lambda own: Posterior.of(own.modes(params), ()), Posterior.beside
            )
            kept["posterior"] = params, replace(found, members=self.members)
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
        return replace(self, points=points, accurate=False)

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
        objective = self.with_components(components, blocks=self.blocks.map(turned))
        if not self.blocks.in_memory:
            own = components, objective.likelihood
            objective.workspace.kept["shards"] = self.workspace.shards.split(
                lambda shard: [Workspace(shard.blocks.map(turned), *own)]
            )
        return objective

    @np.errstate(all="ignore")
    def covariance_slopes(self, solution: Solution) -> Floats:
        """By differences of the slopes' information at the modes, which needs no integral."""
        params, size = solution.params, self.likelihood.layout.shared.stop

        step = _DIFFERENCE * self.unit

        def falls(shard: Integrated) -> Floats:
            points = [params, *(params + step * np.eye(len(params))[size:])]
            each = np.array([Joint.at(shard.modes(at)).information[:size, :size] for at in points])
            return np.asarray(each[0] - each[1:])

        whole = solution.inverse("observed").covariance().core
        across = whole[:size, size:]
        given_later = whole[:size, :size] - across @ np.linalg.pinv(whole[size:, size:]) @ across.T
        slopes = given_later @ self.shards.sum(falls) @ given_later / step
        # A scale with no intercept sets the units of the slopes and variances alike. That is no
        # error in a slope's variance, so the variances count only as far as it leaves them open.
        units, layout = np.zeros(len(params), bool), self.likelihood.layout
        for predictor in self.likelihood.family.predictors:
            units[layout.positions(Slot(predictor.name))] = not predictor.intercept
        explained = np.linalg.lstsq(whole[units][:, units], whole[units, size:])[0]
        slopes[units[size:]] = 0.0
        slopes[units[size:]] = -np.tensordot(explained, slopes, 1)
        return np.asarray(slopes)

    def units(self, solution: Solution) -> Units:
        if len(self.members) > 1 and not self.workspace.groupings.nested:
            raise GlmkitError(
                "Crossed random effects leave no independent groups of rows, which this needs. "
                "Use confint() or bootstrap(kind='parametric')."
            )
        return independent_units(self, solution)

    def statistics(self, solution: Solution) -> Statistics:
        return MixedStatistics(self, solution)
