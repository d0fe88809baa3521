"""The cubic regression splines of `s()`, in a basis that makes their penalty diagonal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats

_CHUNK = 8192


@dataclass(frozen=True, eq=False)
class Spline:
    """Some cubic splines on the same knots. Beyond those they are straight, or else repeat."""

    knots: Floats
    cyclic: bool
    #: Powers × columns × pieces, the cube first. Piece j + 1 is a polynomial in x − knots[j], and
    #: piece 0 is the line below the first knot.
    polynomials: Floats

    @classmethod
    def cardinal(cls, knots: Floats, *, cyclic: bool) -> Spline:
        """Each column is 1 at its own knot and 0 at the others. A cycle's ends are one knot."""
        from scipy.interpolate import CubicSpline

        count = len(knots) - cyclic
        values = np.eye(count)[np.arange(len(knots)) % count]
        spline = CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural")
        pieces = np.zeros((4, len(knots) + 1, count))
        pieces[:, 1:-1] = spline.c
        pieces[2:, [0, -1]] = spline(knots[[0, -1]], 1), values[[0, -1]]
        return cls(knots, cyclic, pieces.transpose(0, 2, 1))

    def _located(self, x: Floats) -> tuple[Floats, Floats]:
        """Each value's piece, and its distance from that piece's knot."""
        knots = self.knots
        x = wrapped(x, knots[0], knots[-1]) if self.cyclic else x
        # For so few knots, counting is several times quicker than a binary search.
        pieces = (x >= knots[:, None]).sum(axis=0, dtype=np.uint16).astype(np.intp)
        return pieces, x - np.append(knots[0], knots).take(pieces)

    def columns(self, x: Floats) -> Floats:
        """Columns × rows, by Horner's rule."""
        cubes, *lower = np.ascontiguousarray(self.polynomials)
        columns = np.empty((len(cubes), len(x)))
        for start in range(0, len(x), _CHUNK):
            pieces, distances = self._located(x[start : start + _CHUNK])
            total = cubes.take(pieces, axis=1)
            for power in lower:
                total *= distances
                total += power.take(pieces, axis=1)
            columns[:, start : start + _CHUNK] = total
        return columns

    @property
    def derivative(self) -> Spline:
        lowered = np.roll(self.polynomials * np.arange(3, -1, -1)[:, None, None], 1, axis=0)
        return Spline(self.knots, self.cyclic, lowered)

    def totals(self, x: Floats, counts: Floats | None) -> Floats:
        """The sum of each column, from the sums of the powers in each piece."""
        sums = np.zeros((4, len(self.knots) + 1))
        for start in range(0, len(x), _CHUNK):
            pieces, distances = self._located(x[start : start + _CHUNK])
            power = np.ones(len(pieces)) if counts is None else counts[start : start + _CHUNK]
            for total in sums[::-1]:
                total += np.bincount(pieces, power, len(total))
                power = power * distances
        return np.asarray(np.einsum("pcj,pj->c", self.polynomials, sums))

    def diagonalised(self, means: Floats | None) -> tuple[Spline, Floats]:
        """From a cardinal basis, the one in which ∫f″² is Σ roughness × coefficient², and that
        roughness. The straight columns come first. Given their `means`, the columns are centred."""
        knots, widths, size = self.knots, np.diff(self.knots), self.polynomials.shape[1]
        line = (knots[:size] - knots[0]) / (knots[-1] - knots[0])
        straight = np.transpose([np.ones(size)] + ([] if self.cyclic else [line]))
        curved = linalg.null_space(straight.T)
        # f″ is linear between knots, so two Gauss points integrate its square exactly.
        cubes, squares = self.polynomials[:2, :, 1:-1]
        points = (0.5 + side / 12**0.5 for side in (-1, 1))
        root = np.hstack([(6 * cubes * widths * at + 2 * squares) * widths**0.5 for at in points])
        _, sizes, axes = np.linalg.svd(root.T @ curved, full_matrices=False)
        curved = curved @ axes[::-1].T
        # A singular vector's sign is arbitrary, and must not depend on the library.
        curved *= np.sign(np.exp(-np.arange(size)) @ curved) * size**0.5
        values = np.hstack([straight, curved])
        roughness = np.concatenate([np.zeros(straight.shape[1]), size * sizes[::-1] ** 2 / 2])
        if means is not None:
            values, roughness = (values - means @ values)[:, 1:], roughness[1:]
        return Spline(knots, self.cyclic, values.T @ self.polynomials), roughness


def wrapped(x: Floats, low: float, high: float) -> Floats:
    """The same points of a cycle, between its ends."""
    return np.where((x < low) | (x > high), low + (x - low) % (high - low), x)
