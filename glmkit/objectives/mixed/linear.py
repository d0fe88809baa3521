"""The linear mixed model, by REML or ML. After one pass over the rows, a step costs only groups.

With Λ = σΘ, the rows have the covariance σ²V, where V = W⁻¹ + ZΘΘ′Z′. The likelihood needs only
log det H and M = [X y]′V⁻¹[X y], and their exact derivatives in Θ.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Information
from glmkit.families.base import Family
from glmkit.formula import Spec
from glmkit.objectives.base import Options
from glmkit.objectives.curves import roughness_of
from glmkit.objectives.mixed.cross_products import CrossProducts, Reduced
from glmkit.objectives.mixed.objective import RandomEffects
from glmkit.objectives.mixed.starts import moments, rescaled_root
from glmkit.solve.maximise import Restriction, Solution, maximise
from glmkit.solve.problem import Point, Problem


@dataclass(frozen=True, kw_only=True)
class LinearMixed(RandomEffects):
    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        return bool(spec.random) and family.least_squares

    @classmethod
    def settled(cls, family: Family, options: Options) -> Options:
        return options._replace(information="expected", method=options.method or "reml")

    def _with_points(self, options: Options) -> Self:
        """The integral is exact. The size of a typical predictor is that of the residuals."""
        sums, components = self.sums, self.components
        sums.require_estimable(self.likelihood.family.response_name, self.nobs)
        components = replace(components, dispersion_unit=sums.spread)
        objective = self.with_components(components, reml=options.method == "reml")
        self.workspace.likelihood = objective.likelihood
        return objective

    @property
    def unit(self) -> float:
        return self.components.dispersion_unit

    @property
    def costly_information(self) -> bool:
        return False

    @property
    def sums(self) -> CrossProducts:
        space = self.workspace
        if "sums" not in space.kept:
            shared, start = self.likelihood.layout.shared, self.start
            origin = start[shared.positions()]
            space.kept["sums"] = CrossProducts(shared, self.components, space.shards, origin)
        sums: CrossProducts = space.kept["sums"]
        return sums

    @property
    def freedom(self) -> int:
        return self.nobs - self.reml * self.likelihood.layout.shared.size

    @property
    def prior(self) -> Floats:
        """The slopes' precision under any smooths. REML integrates the slopes over that."""
        p = self.likelihood.layout.shared.size
        if (penalty := roughness_of(self)) is None:
            return np.zeros((p, p))
        rows = penalty.holds(len(self.start))[:, :p]
        return rows.T * penalty.precisions @ rows

    def relative_point(self, reduced: Reduced, slopes: Floats, log_variance: float) -> Point:
        """In β, Θ and log σ². It has the information if `reduced` has second derivatives."""
        p, variance, sums = len(slopes), math.exp(log_variance), self.sums
        c = np.append(sums.origin - slopes, 1.0) / math.sqrt(variance)
        matrix, changes = reduced.matrix, reduced.matrix_slopes
        weights, residual, moved = np.outer(c, c), c @ matrix @ c, changes @ c
        total = self.freedom * (log_variance + math.log(2 * math.pi)) + reduced.log_determinant
        total += residual - sums.log_weights
        shrunk = np.zeros((p, p))
        if self.reml:
            prior = variance * self.prior
            inverse = np.linalg.inv(matrix[:p, :p] + prior)
            total += np.linalg.slogdet(matrix[:p, :p] + prior)[1] - 2 * self._log_basis
            weights[:p, :p] += inverse
            shrunk = inverse @ prior
        in_slopes = matrix[:p] @ c / math.sqrt(variance)
        in_root = reduced.determinant_slopes + (changes * weights).sum(axis=(1, 2))
        in_variance = (residual - self.freedom - shrunk.trace()) / 2
        score = np.concatenate([in_slopes, -in_root / 2, [in_variance]])
        point = Point(np.concatenate([slopes, reduced.root, [log_variance]]), -total / 2, score)
        if reduced.bends is None:
            return point
        bends = reduced.bends[0] + (reduced.bends[1] * weights).sum(axis=(2, 3))
        crossed, own = moved @ c, residual + shrunk.trace() - np.vdot(shrunk, shrunk.T)
        if self.reml:
            relative = inverse @ changes[:, :p, :p]
            crossed += np.einsum("aij,ji->a", relative, shrunk)
            bends -= np.einsum("aij,bji->ab", relative, relative)
        half = np.zeros((len(score),) * 2)
        half[:p, :p], half[p:-1, p:-1] = matrix[:p, :p] / (2 * variance), bends / 4
        half[p:-1, :p] = -moved[:, :p] / math.sqrt(variance)
        half[-1] = np.concatenate([in_slopes, -crossed / 2, [own / 4]])
        return point._replace(information=Information(half + half.T), kind="observed")

    @property
    def _log_basis(self) -> float:
        """The restricted likelihood depends on the scale of X. It is that of the user's."""
        design = self.encoder.design
        return float(np.linalg.slogdet(design.basis[design.kept])[1])

    def _absolute(self, point: Point) -> Point:
        """From β, Θ and log σ² to the parameters that every mixed model has."""
        own, unit, sigma = self.components.positions, self.unit, math.exp(point.params[-1] / 2)
        params, root, score = point.params.copy(), point.params[own], point.score[own]
        params[own], params[-1] = root * sigma, point.params[-1] * unit
        jacobian = np.eye(len(params))
        jacobian[own] /= sigma
        jacobian[own, -1], jacobian[-1, -1] = -root / (2 * unit), 1 / unit
        point = point._replace(params=params, score=point.score @ jacobian)
        if point.information is None:
            return point
        matrix = jacobian.T @ point.information.dense @ jacobian
        matrix[own, -1] = matrix[-1, own] = matrix[-1, own] + score / (2 * sigma * unit)
        matrix[-1, -1] -= score @ root / (4 * unit**2)
        return point._replace(information=Information(matrix))

    def _reduced(self, params: Floats, *, bends: bool) -> Reduced:
        next(self.workspace.passes)
        sigma = math.sqrt(self.components.dispersion(params))
        return self.sums.reduced(params[self.components.positions] / sigma, bends=bends)

    @np.errstate(all="ignore")
    def unpenalised(self, params: Floats, information: str | None) -> Point:
        """The "expected" information has no terms between the slopes and the variances."""
        p = self.likelihood.layout.shared.size
        try:
            reduced = self._reduced(params, bends=bool(information))
            point = self._absolute(self.relative_point(reduced, params[:p], params[-1] / self.unit))
        except (ArithmeticError, np.linalg.LinAlgError):
            return Point(params, -np.inf, np.zeros_like(params))
        return _orthogonal(point, p) if information == "expected" else point

    def first_guess(self) -> Floats:
        components, sums = self.components, self.sums
        root = np.eye(components.width)
        for _ in range(20):
            matrix, effects, precision = sums.solved(root)
            slopes, residual = _least_squares(matrix + np.pad(self.unit**2 * self.prior, (0, 1)))
            modes = np.append(-slopes, 1.0) @ effects / math.sqrt(residual / self.freedom)
            root, change = rescaled_root(components, root, moments(components, modes, precision))
            if change < 0.7:
                break
        sigma = math.sqrt(residual / self.freedom)
        params = components.with_root(self.start, root * sigma)
        params[: len(slopes)], params[-1] = sums.origin + slopes, 2 * math.log(sigma) * self.unit
        return params

    def climb(self, restriction: Restriction | None, near: Solution | None) -> Solution:
        if restriction or self.penalties:
            found = maximise(self, restriction, near)
            return replace(found, point=found.point._replace(information=None))
        root = self.start[self.components.positions] / math.sqrt(
            self.components.dispersion(self.start)
        )
        fields: Any = {"likelihood": self.likelihood, "blocks": self.blocks, "rows": self.rows}
        profiled = _Profiled(**fields, start=root, model=self)
        found = maximise(profiled)
        point = self._absolute(profiled.whole(self.sums.reduced(found.params, bends=True)))
        point = _orthogonal(point, self.likelihood.layout.shared.size)
        assert point.information
        none = np.zeros((0, len(self.start)))
        return Solution(self, point, found.iterations, point.information, none, none)

    def covariance_slopes(self, solution: Solution) -> Floats:
        params = solution.params
        p = self.likelihood.layout.shared.size
        own = self.components.positions
        reduced, variance = self._reduced(params, bends=False), self.components.dispersion(params)
        covariance = np.linalg.inv(reduced.matrix[:p, :p] / variance + self.prior)
        in_root = -covariance @ reduced.matrix_slopes[:, :p, :p] @ covariance / variance**1.5
        sampling = covariance - covariance @ self.prior @ covariance
        in_variance = (sampling - np.tensordot(params[own], in_root, 1) / 2) / self.unit
        return np.concatenate([in_root, [in_variance]])


def _least_squares(matrix: Floats) -> tuple[Floats, float]:
    """The slopes and the residual sum of squares, from the cross-product of [X y]."""
    slopes = np.asarray(np.linalg.solve(matrix[:-1, :-1], matrix[:-1, -1]), float)
    return slopes, float(matrix[-1, -1] - slopes @ matrix[:-1, -1])


def _orthogonal(point: Point, p: int) -> Point:
    """The slopes' own information, beside that of the variances with the slopes profiled out."""
    assert point.information
    matrix = point.information.dense.copy()
    matrix[p:, p:] -= matrix[p:, :p] @ np.linalg.solve(matrix[:p, :p], matrix[:p, p:])
    matrix[p:, :p] = matrix[:p, p:] = 0.0
    return point._replace(information=Information(matrix), kind="expected")


@dataclass(frozen=True, kw_only=True)
class _Profiled(Problem):
    """The likelihood of Θ alone, with β and σ at their best."""

    model: LinearMixed
    quadratic, unit, tolerance = False, 1.0, 1e-5

    def whole(self, reduced: Reduced) -> Point:
        slopes, residual = _least_squares(reduced.matrix)
        log_variance = math.log(residual / self.model.freedom)
        return self.model.relative_point(reduced, self.model.sums.origin + slopes, log_variance)

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        next(self.model.workspace.passes)
        try:
            whole = self.whole(self.model.sums.reduced(params, bends=bool(information)))
        except (ArithmeticError, ValueError):
            return Point(params, -np.inf, np.zeros_like(params))
        own = self.model.components.positions
        point = Point(params, whole.value, whole.score[own])
        if whole.information is None:
            return point
        matrix = whole.information.dense
        rest = np.delete(np.arange(len(matrix)), own)
        border = matrix[rest, own]
        schur = matrix[own, own] - border.T @ np.linalg.solve(matrix[rest][:, rest], border)
        return point._replace(information=Information(schur), kind=information)
