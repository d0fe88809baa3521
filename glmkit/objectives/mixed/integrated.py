"""The likelihood of any family, integrated over normal random effects, and its derivatives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.components import Components
from glmkit.design.information import Information
from glmkit.design.likelihood import Block
from glmkit.frames import Blocks, LocalBlocks
from glmkit.objectives.base import Objective
from glmkit.objectives.mixed.modes import Joint, Modes, NoMode
from glmkit.objectives.mixed.quadrature import Integral, laplace, quadrature
from glmkit.objectives.mixed.workspace import Workspace
from glmkit.solve.constraints import outside
from glmkit.solve.problem import Point

#: Up to this many rows × parameters², the exact information is worth forming at every step.
_SMALL = 100_000
#: Above this many rows, a quadrature answers for the estimates alone, and not the log-likelihood.
LARGE = 10_000
#: The step, in typical predictors, of the differences that give Laplace's information.
_DIFFERENCE = 2e-6


@dataclass(frozen=True, kw_only=True)
class Integrated(Objective):
    """The likelihood and its derivatives. `RandomEffects` finds the maximum."""

    #: For each grouping, each level's code in each of its variables.
    members: Sequence[Ints]
    #: Quadrature points for each effect. 1 is Laplace's approximation.
    points: int = 1
    #: Whether each fit chooses enough points for the integral to be taken as exact.
    accurate: bool = False
    #: Whether a cheaper information will do, to guide the steps.
    guiding: bool = False
    workspace: Workspace = field(default=None, repr=False)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.workspace is None or self.workspace.blocks is not self.blocks:
            object.__setattr__(
                self, "workspace", Workspace(self.blocks, self.components, self.likelihood)
            )

    @property
    def components(self) -> Components:
        assert self.encoder.random
        return self.encoder.random

    @property
    def quadratic(self) -> bool:
        return False

    @property
    def tolerance(self) -> float:
        """The last step is taken too, and leaves about the square of this. On large data a further
        pass would change less than the choice of points does."""
        return 1e-3 if self.accurate and self.rows > LARGE else 1e-5

    @property
    def decrement_tolerance(self) -> float:
        return 0.2**2 if self.accurate and self.rows > LARGE else self.tolerance

    @property
    def costly_information(self) -> bool:
        differenced = self.points == 1 or not self.accurate
        return differenced and self.rows * len(self.start) ** 2 > _SMALL

    @property
    def exact(self) -> bool:
        return not (self.guiding and self.costly_information) and super().exact

    def on_rows(self, blocks: Blocks[Block]) -> Self:
        rows = blocks.sum(lambda block: block.rows)
        nobs = blocks.sum(lambda block: block.rows if block.freq is None else block.freq.sum())
        return replace(self, blocks=blocks, rows=rows, nobs=int(nobs))

    @property
    def shards(self) -> Blocks[Self]:
        """The same model of each run of whole groups. Their likelihoods add up to its own."""
        if self.blocks.in_memory:
            return LocalBlocks([self])
        # The levels of the groups are not worth sending with every pass.
        encoder = replace(self.encoder, spec=None)  # type: ignore[arg-type]
        coefficients = replace(self.coefficients, encoder=encoder)
        bare = replace(self, blocks=LocalBlocks([]), coefficients=coefficients, members=())

        def on_shard(space: Workspace) -> Any:
            space.likelihood = bare.likelihood
            return replace(bare, blocks=space.blocks, workspace=space)

        return self.workspace.shards.map(on_shard)

    def modes(self, params: Floats, tolerance: float = 1e-10) -> Modes:
        """Found from the last ones, moved as far as their derivatives predict."""
        space, start = self.workspace, None
        if space.last is not None:
            moved, start = params - space.last[0], space.last[1]
            if space.sensitivity is not None and np.abs(moved).max() < self.unit:
                start = start + moved @ space.sensitivity
        eta = self.likelihood.at(params)(space.rows.block)
        try:
            modes = Modes.find(space.rows, eta, start, tolerance)
        except NoMode:
            if start is None:
                raise
            modes = Modes.find(space.rows, eta, None, tolerance)
        space.last = params, modes.effects + modes.remainder
        return modes

    def integral(self, modes: Modes, *, information: bool = False) -> Integral:
        next(self.workspace.passes)
        if self.points == 1:
            return laplace(modes)
        return quadrature(modes, self.points, len(self.start) * information)

    def point(self, params: Floats, modes: Modes, integral: Integral) -> tuple[Point, float]:
        """With no information. The second result is what the constants add to the dispersion's."""
        (constant, slope, bend) = modes.rows.constant(modes.eta)
        unit = self.components.dispersion_unit
        score = modes.rows.vector(integral.gradient)
        score[-1] += slope / (unit or 1)
        return Point(params, integral.value + constant, score), bend / (unit or 1) ** 2

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        """The choice of points ends where the climb resumes, so the last point is kept."""
        key = params.tobytes(), information, self.points, self.accurate, self.exact
        last = self.workspace.kept.get("point")
        if last is None or last[0] != key or last[1] is not self.likelihood.drift:
            point = self.shards.reduce(lambda shard: shard._evaluated(params, information), _added)
            last = key, self.likelihood.drift, point
        self.workspace.kept["point"] = last
        return cast(Point, last[2])

    @np.errstate(all="ignore")
    def _evaluated(self, params: Floats, information: str | None) -> Point:
        invalid, space = Point(params, -np.inf, np.zeros_like(params)), self.workspace
        if self.likelihood.bounded:
            eta, y = self.likelihood.at(params)(space.rows.block), space.rows.block.outcome.y
            if outside(self.likelihood.family.bounds(y, eta), eta, y, self.unit):
                return invalid._replace(crossed=True)
        try:
            modes = self.modes(params, 1e-3 if self.accurate else 1e-10)
            integral = self.integral(modes, information=bool(information) and self.accurate)
            point, bend = self.point(params, modes, integral)
            if not math.isfinite(point.value + point.score.sum()):
                return invalid
            if not information:
                return point
            matrix, space.sensitivity = integral.joint or Joint.at(modes)
            matrix[-1, -1] += bend
            if not integral.joint:
                matrix = self._differenced(point, modes, matrix)
        except NoMode:
            return invalid
        if not np.isfinite(matrix).all():
            return invalid
        return point._replace(information=Information(matrix), kind=information)

    def _differenced(self, point: Point, modes: Modes, matrix: Floats) -> Floats:
        """The information, from differences of the exact score. The slopes' own block of `matrix`
        lacks only the small curvature of the log determinant, so it is good enough for a guide."""
        space, size, step = self.workspace, len(matrix), _DIFFERENCE * self.unit
        first = 0 if self.exact else size - self.components.count
        assert space.sensitivity is not None
        for j in range(first, size):
            params = point.params + step * np.eye(1, size, j)[0]
            eta = self.likelihood.at(params)(space.rows.block)
            # The predicted modes are right to second order, so they need no further step.
            moved = Modes.find(space.rows, eta, modes.effects + step * space.sensitivity[j], np.inf)
            score = self.point(params, moved, self.integral(moved))[0].score
            matrix[j] = (point.score - score) / step
        matrix[:first, first:] = matrix[first:, :first].T
        return (matrix + matrix.T) / 2


def _added(first: Point, second: Point) -> Point:
    matrices = [each.information.dense for each in (first, second) if each.information]
    information = Information(np.add(*matrices)) if len(matrices) == 2 else None
    totals = first.value + second.value, first.score + second.score, information
    return Point(first.params, *totals, first.kind, first.crossed or second.crossed)
