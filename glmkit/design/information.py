"""The information matrix, solving against it, and the covariance that it gives.

With many thresholds the matrix is an arrow, [[B, C], [C′, D]], whose leading block B is cheap to
solve against but far too large to invert. Everything then goes through the Schur complement
D − C′B⁻¹C. A dense matrix is the same thing with no leading block.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg import block_diag, lapack

from glmkit.arrays import Floats
from glmkit.errors import LimitError

#: A Cholesky pivot below this share of its diagonal entry is taken for zero.
_SINGULAR = 1e-12
#: Information this small comes only from rows that are infinitely far out.
_NIL = 1e-90
#: What stands in for the curvature of a flat direction, as a share of the diagonal.
_FLOOR = 1e-8


class Leading(Protocol):
    """The leading block of an arrow matrix."""

    @property
    def diagonal(self) -> Floats: ...

    @property
    def definite(self) -> bool: ...

    def solve(self, values: Floats) -> Floats: ...

    def plus(self, diagonal: Floats) -> Self: ...

    def scaled(self, factor: float) -> Self: ...


@dataclass(frozen=True)
class Tridiagonal:
    diagonal: Floats
    neighbours: Floats

    @cached_property
    def _factors(self) -> tuple[Floats, Floats, int]:
        return lapack.dpttrf(self.diagonal, self.neighbours)

    @property
    def definite(self) -> bool:
        return not self._factors[2]

    def solve(self, values: Floats) -> Floats:
        return np.asarray(lapack.dpttrs(*self._factors[:2], values)[0])

    def plus(self, diagonal: Floats) -> Tridiagonal:
        return Tridiagonal(self.diagonal + diagonal, self.neighbours)

    def scaled(self, factor: float) -> Tridiagonal:
        return Tridiagonal(self.diagonal * factor, self.neighbours * factor)

    @cached_property
    def inverse_band(self) -> Tridiagonal:
        """The three central diagonals of the inverse, from the pivots of both eliminations."""
        downward, multipliers, _ = self._factors
        upward = Tridiagonal(self.diagonal[::-1], self.neighbours[::-1])._factors[0][::-1]
        diagonal = 1 / (downward + upward - self.diagonal)
        return Tridiagonal(diagonal, -multipliers * diagonal[1:])


@dataclass(frozen=True)
class Information:
    dense: Floats
    leading: Leading | None = None
    border: Floats | None = None

    @property
    def lead(self) -> int:
        """The size of the leading block."""
        return 0 if self.border is None else len(self.border)

    @property
    def _typical(self) -> float:
        diagonal = [*map(abs, self.dense.diagonal().tolist())]
        return sum(diagonal) / len(diagonal) if max(diagonal, default=0) > _NIL else 1.0

    def scaled(self, factor: float) -> Information:
        if self.leading is None or self.border is None:
            return Information(self.dense * factor)
        return Information(self.dense * factor, self.leading.scaled(factor), self.border * factor)

    def plus(self, corner: Floats) -> Information:
        """With a matrix added for the last parameters."""
        dense, first = self.dense.copy(), len(self.dense) - len(corner)
        dense[first:, first:] += corner
        return replace(self, dense=dense)

    def plus_ridge(self, ridge: float) -> Information:
        leading = self.leading and self.leading.plus(np.full(self.lead, ridge))
        return Information(self.dense + ridge * np.eye(len(self.dense)), leading, self.border)

    def on_face(self, rows: Floats) -> Information:
        """With the curvature across constraints, which may be negative, replaced."""
        rows = rows[~rows[:, : self.lead].any(axis=1), self.lead :]
        orthonormal = np.abs(rows.dot(rows.T) - np.eye(len(rows))).max(initial=0) < 1e-15
        free = np.eye(len(self.dense)) - (rows.T if orthonormal else np.linalg.pinv(rows)) @ rows
        border = None if self.border is None else self.border @ free
        across = self._typical * (np.eye(len(free)) - free)
        return Information(free @ self.dense @ free + across, self.leading, border)

    def stiffened(self, rows: Floats) -> Information:
        """Add curvature across constraints, which changes nothing on their face.

        It makes the matrix definite when a constraint is all that holds a direction.
        """
        weight = self._typical
        if self.leading is None:
            return Information(self.dense + weight * rows.T.dot(rows))
        head, tail = rows[:, : self.lead], rows[~rows[:, : self.lead].any(axis=1), self.lead :]
        single = head[np.count_nonzero(rows, axis=1) == 1]
        leading = self.leading.plus(weight * (single**2).sum(axis=0))
        return Information(self.dense + weight * (tail.T @ tail), leading, self.border)


def _definite_root(matrix: Floats) -> Floats | None:
    root, failed = lapack.dpotrf(matrix)
    pivots = zip(root.diagonal().tolist(), matrix.diagonal().tolist(), strict=True)
    definite = not failed and all(each * each > _SINGULAR * whole + _NIL for each, whole in pivots)
    return np.asarray(root) if definite else None


class _Face(NamedTuple):
    """I⁻¹A′ and (A I⁻¹A′)⁻¹, for the held rows A."""

    solved: Floats
    precision: Floats
    failed: bool


class Inverse:
    """Solves against the information, on the face where `held @ step = 0`.

    If the information is not positive definite, `singular` is set and a nearby matrix that is
    stands in for it, so that the answer still points uphill.
    """

    def __init__(self, information: Information, held: Floats | None = None) -> None:
        held = held if held is not None and len(held) else None
        if held is not None:
            information = information.stiffened(held)
        self.singular = False
        self._leading, self._lead, schur = information.leading, information.lead, information.dense
        if self._leading is not None and information.border is not None:
            damping = _FLOOR * (np.abs(self._leading.diagonal) + _FLOOR)
            while not self._leading.definite:
                self.singular, damping = True, 10 * damping
                self._leading = self._leading.plus(damping)
            border = information.border
            self._explained = self._leading.solve(border) if border.size else border
            schur = schur - border.T @ self._explained
        self._schur, root = schur, _definite_root(schur) if len(schur) else schur
        if root is None:
            self.singular = True
        else:
            self._root = root
        self._held = held
        self.singular = self.singular or (held is not None and self._face.failed)

    @cached_property
    def _face(self) -> _Face:
        assert self._held is not None
        solved = self._unconstrained(self._held.T)
        factors, pivots, failed = lapack.dgetrf(self._held.dot(solved))
        return _Face(solved, lapack.dgetri(factors, pivots)[0], bool(failed))

    @cached_property
    def _root(self) -> Floats:
        """Of the matrix that stands in. A caller may want only to know that it is `singular`."""
        matrix = self._schur
        diagonal = np.abs(matrix.diagonal())
        largest = diagonal.max() if diagonal.max() > _NIL else 1.0
        unit = np.sqrt(np.maximum(diagonal, _FLOOR * largest))
        values, vectors = np.linalg.eigh(matrix / unit / unit[:, None])
        values = np.maximum(np.abs(values), _FLOOR * max(np.abs(values).max(), 1.0))
        return np.asarray(lapack.dpotrf((vectors * values) @ vectors.T)[0] * unit)

    @property
    def log_determinant(self) -> float:
        """Of a dense information."""
        return float(2 * np.log(self._root.diagonal()).sum())

    def _schur_solve(self, values: Floats) -> Floats:
        return lapack.dpotrs(self._root, values)[0] if values.size else values

    def _unconstrained(self, values: Floats) -> Floats:
        if self._leading is None:
            return self._schur_solve(values)
        head = values[: self._lead]
        tail = self._schur_solve(values[self._lead :] - self._explained.T @ head)
        return np.concatenate([self._leading.solve(head) - self._explained @ tail, tail])

    def solve(self, values: Floats) -> Floats:
        """For a vector, or for each column of a matrix."""
        solution = self._unconstrained(values)
        if self._held is None:
            return solution
        return solution - self.onto_face(self._face.solved.T.dot(values))

    def onto_face(self, shortfall: Floats) -> Floats:
        """The shortest step, in the metric of the information, with `held @ step = shortfall`."""
        return np.asarray(self._face.solved.dot(self._face.precision.dot(shortfall)))

    def covariance(self) -> Covariance:
        # LAPACK fills in one triangle, and the root's other one is zero.
        upper = lapack.dpotri(self._root)[0] if len(self._root) else self._root
        core = upper + upper.T - np.diag(upper.diagonal())
        if self._leading is None:
            if self._held is not None:
                core -= self.onto_face(self._face.solved.T)
                core = (core + core.T) / 2
            return Covariance(core)
        root = np.vstack([-self._explained, np.eye(len(core))])
        if self._held is not None:
            core = block_diag(core, -self._face.precision)
            root = np.hstack([root, self._face.solved])
        return Covariance(core, root, self._leading)


@dataclass(frozen=True)
class Covariance:
    """V = root @ core @ root′, plus the inverse of a leading block in its own corner.

    With no root, `core` is V itself.
    """

    core: Floats
    root: Floats | None = None
    leading: Leading | None = None
    #: How many leading parameters it says nothing about. Their rows of `root` are NaN.
    uncovered: int = 0

    @classmethod
    def of_last(cls, core: Floats, uncovered: int) -> Covariance:
        """Of the parameters that follow some others."""
        root = np.vstack([np.full((uncovered, len(core)), np.nan), np.eye(len(core))])
        return cls(core, root if uncovered else None, uncovered=uncovered)

    def covers(self, gradients: Floats) -> bool:
        return not gradients[..., : self.uncovered].any()

    def require(self, gradients: Floats) -> None:
        if not self.covers(gradients):
            raise LimitError(
                "With absorbed factors, or thousands of thresholds, a robust, pooled or saved "
                "covariance covers the slopes only. With the rows, margins() and means() allow for "
                "the rest."
            )

    def scaled(self, factor: float) -> Covariance:
        if factor == 1:
            return self
        leading = self.leading and self.leading.scaled(1 / factor)
        return replace(self, core=self.core * factor, leading=leading)

    def times(self, values: Floats) -> Floats:
        """V @ values."""
        if self.root is None:
            return self.core @ values
        if self.uncovered:
            self.require(values.T)
            head, tail = np.split(values, [self.uncovered])
            return np.concatenate([head, self.core @ tail])
        product = self.root @ (self.core @ (self.root.T @ values))
        if self.leading is not None:
            lead = len(self.leading.diagonal)
            if values[:lead].any():
                product[:lead] += self.leading.solve(values[:lead])
        return product

    def of(self, gradients: Floats) -> Floats:
        """The covariance of linear functions of the parameters, given one to a row."""
        return gradients @ self.times(gradients.T)

    def variances(self, gradients: Floats) -> Floats:
        """The diagonal of `of`."""
        variances: Floats = np.einsum("ij,ji->i", gradients, self.times(gradients.T))
        return np.maximum(variances, 0.0)
