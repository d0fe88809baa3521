"""Working correlations: how each is estimated, and how it whitens rows sorted by cluster and time.

Each estimate is the least-squares fit to the products of standardised residuals over all pairs of
rows in a cluster, a pair's weight being the product of its rows' weights, as in geepack.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from glmkit.arrays import Floats, Ints
from glmkit.errors import ConvergenceError
from glmkit.frames import Blocks

#: How close a correlation may come to the end of its range.
_MARGIN = 1e-9


@dataclass(frozen=True)
class Clusters:
    """Runs of neighbouring rows."""

    sizes: Ints
    #: Each row's time, if the structure has any: a number, or the code of an occasion.
    times: Any = None

    @cached_property
    def starts(self) -> Ints:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def owners(self) -> Ints:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def totals(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts, axis=-1)

    def by_size(self, width: int) -> Iterator[Ints]:
        """Rows as clusters × places, in batches that leave room for `width` numbers a cluster."""
        length = max(2**20 // max(width, 1), 1)
        for size in np.unique(self.sizes):
            starts = self.starts[self.sizes == size]
            for first in range(0, len(starts), length):
                yield starts[first : first + length, None] + np.arange(size)

    @cached_property
    def gaps(self) -> Floats:
        """The time since the row before, or 0 in a cluster's first row."""
        gaps: Floats = np.diff(self.times, prepend=0.0)
        gaps[self.starts] = 0.0
        return gaps

    @cached_property
    def patterns(self) -> list[tuple[Ints, Ints, Ints]]:
        """For each batch: its rows, the distinct lists of times, and which one each cluster has."""
        patterns: list[tuple[Ints, Ints, Ints]] = []
        for rows in self.by_size(int(self.times.max() + 1) ** 2):
            seen = self.times[rows].astype(np.uint8)
            keys = seen.view(f"V{seen.shape[1]}").ravel()
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            patterns.append((rows, seen[first].astype(np.intp), which))
        return patterns


class Residuals(NamedTuple):
    clusters: Clusters
    #: Residuals of unit variance, times their weights.
    scaled: Floats
    weights: Floats


@dataclass(frozen=True)
class Structure(ABC):
    """It holds no rows."""

    @abstractmethod
    def estimate(self, residuals: Blocks[Residuals], last: Floats | None) -> Floats:
        """The parameters. `last` is the previous estimate."""

    @abstractmethod
    def whiten(self, clusters: Clusters, values: Floats, alpha: Floats) -> Floats:
        """W values for each row of `values`, where W′W is the inverse correlation. In place."""

    def named(self, alpha: Floats) -> dict[str, float]:
        return {"alpha": float(alpha[0])} if len(alpha) else {}

    @property
    def fallback(self) -> Structure | None:
        """Another way to estimate the same structure, for when this one finds no valid solution."""
        return None

    @property
    @abstractmethod
    def description(self) -> str: ...


def _invalid(what: str) -> ConvergenceError:
    return ConvergenceError(
        f"The estimated {what} is not a valid correlation for these clusters, so that structure "
        "does not suit the data. Use a simpler one: gk.independent(id) always serves, and its "
        "sandwich errors are just as valid."
    )


def _mean_product(
    residuals: Blocks[Residuals], over_pairs: Callable[[Clusters, Floats], Any]
) -> Any:
    products, weights = residuals.sum(
        lambda own: np.array([over_pairs(own.clusters, v) for v in (own.scaled, own.weights)])
    )
    return products / weights


class Independent(Structure):
    description = "independent"

    def estimate(self, residuals: Blocks[Residuals], last: Floats | None) -> Floats:
        return np.zeros(0)

    def whiten(self, clusters: Clusters, values: Floats, alpha: Floats) -> Floats:
        return values


class HeldAtZero(Independent):
    """With unequal clusters, chance alone can put α below −1 / (the largest size − 1)."""

    description = "exchangeable (alpha held at 0, as it has no valid estimate)"

    def named(self, alpha: Floats) -> dict[str, float]:
        return {"alpha": 0.0}


@dataclass(frozen=True)
class Exchangeable(Structure):
    description = "exchangeable"

    #: The number of rows in the largest cluster.
    largest: int

    @property
    def fallback(self) -> Structure:
        return HeldAtZero()

    def estimate(self, residuals: Blocks[Residuals], last: Floats | None) -> Floats:
        def over_pairs(clusters: Clusters, values: Floats) -> float:
            totals = clusters.totals(values)
            return float(totals @ totals - values @ values)

        alpha = _mean_product(residuals, over_pairs)
        if not _MARGIN - 1 / (self.largest - 1) < alpha < 1 - _MARGIN:
            raise _invalid(f"exchangeable correlation, {alpha:.3g},")
        return np.array([alpha])

    def whiten(self, clusters: Clusters, values: Floats, alpha: Floats) -> Floats:
        # A cluster's mean has variance 1 + (n − 1)α, and every contrast 1 − α.
        sizes = clusters.sizes
        shares = (1 - np.sqrt((1 - alpha) / (1 + (sizes - 1) * alpha))) / sizes
        for row in values:
            row -= (shares * clusters.totals(row)).take(clusters.owners)
        values /= np.sqrt(1 - alpha)
        return values


@dataclass(frozen=True)
class Autoregressive(Structure):
    """α^distance. The parameter held is the correlation at the typical gap, which stays well inside
    its range in any unit of time."""

    typical: float
    #: What every gap is a whole multiple of. Without one, α^distance needs a positive α.
    step: float | None

    @classmethod
    def of(cls, clusters: Blocks[Clusters]) -> Autoregressive:
        gaps = clusters.map(lambda own: own.gaps[own.gaps > 0])
        found = gaps.sum(lambda own: [(np.median(own), own.min())] if len(own) else [])
        medians, least = np.transpose(found)
        for unit in (least.min(), 1.0):
            if min(divisors := gaps.collect(partial(_divisor, unit))) >= 0:
                return cls(float(np.median(medians)), float(unit * math.gcd(*divisors)))
        return cls(float(np.median(medians)), None)

    def _links(self, gaps: Floats, alpha: float) -> Floats:
        """Each row's correlation with the one before."""
        links = np.where(gaps > 0, abs(alpha) ** (gaps / self.typical), 0.0)
        if alpha < 0 and self.step:
            links[np.rint(gaps / self.step) % 2 == 1] *= -1
        return links

    def _slope(self, alpha: float, own: Residuals) -> float:
        gaps = own.clusters.gaps
        links = self._links(gaps, alpha)
        return _over_pairs(gaps, own.weights, links**2) - _over_pairs(gaps, own.scaled, links)

    def estimate(self, residuals: Blocks[Residuals], last: Floats | None) -> Floats:
        from scipy.optimize import brentq

        @cache
        def gradient_sign(alpha: float) -> float:
            """Has the sign of the slope of the sum of squares."""
            return residuals.sum(partial(self._slope, alpha)) / alpha

        lowest = _MARGIN - 1 if self.step else _MARGIN
        near, width = (0.3, 0.11) if last is None else (float(last[0]), 1e-3)
        downhill = -np.copysign(1.0, gradient_sign(near))
        while True:
            far = float(np.clip(near + downhill * width, lowest, 1 - _MARGIN))
            if gradient_sign(far) * downhill >= 0:
                return np.array([brentq(gradient_sign, near, far, xtol=1e-18, rtol=1e-11)])
            if far == _MARGIN:
                return np.array([far])
            if far == near:
                raise _invalid(f"AR(1) correlation, {far:.0f} or beyond,")
            near, width = far, 3 * width

    def whiten(self, clusters: Clusters, values: Floats, alpha: Floats) -> Floats:
        links = self._links(clusters.gaps, alpha[0])
        for row in values:
            row[1:] -= links[1:] * row[:-1]
        values /= np.sqrt(1 - links**2)
        return values

    def named(self, alpha: Floats) -> dict[str, float]:
        size = abs(alpha[0]) ** ((self.step or 1) / self.typical)
        return {"alpha": float(np.copysign(size, alpha[0]))}

    @property
    def description(self) -> str:
        step = f"{self.step or 1:g}"
        return "AR(1), alpha^" + ("distance" if step == "1" else f"(distance / {step})")


def _divisor(unit: float, gaps: Floats) -> int:
    """The greatest common divisor of some gaps in a unit, or −1 if they are not whole."""
    steps = np.rint(gaps / unit)
    whole = (np.abs(gaps / unit - steps) < 1e-6) & (steps > 0) & (steps < 2**53)
    return int(np.gcd.reduce(steps.astype(np.int64))) if whole.all() else -1


def _over_pairs(gaps: Floats, values: Floats, links: Floats) -> float:
    """Σ distance × correlation × product over all pairs, by two recursions along the rows."""
    band = np.ones((2, len(links)), order="F")
    band[1, :-1] = -links[1:]
    carried = lapack.dtbtrs(band, values, uplo="L", diag="U")[0] - values
    return float(values @ lapack.dtbtrs(band, gaps * carried, uplo="L", diag="U")[0])


@dataclass(frozen=True)
class Unstructured(Structure):
    """The parameters are the whole matrix, with NaN for two times that no cluster has together."""

    labels: Sequence[str]
    #: Whether each time has its own variance. With one for all, a "correlation" can pass 1.
    own_variances: bool = False

    @property
    def fallback(self) -> Structure | None:
        return None if self.own_variances else replace(self, own_variances=True)

    @property
    def description(self) -> str:
        return "unstructured" + " (scaled by each time's own variance)" * self.own_variances

    def estimate(self, residuals: Blocks[Residuals], last: Floats | None) -> Floats:
        def over_pairs(clusters: Clusters, values: Floats) -> Floats:
            table = sparse.csr_array(
                (values, clusters.times, np.append(clusters.starts, len(values))),
                (len(clusters.sizes), len(self.labels)),
            )
            return np.asarray((table.T @ table).toarray())

        alpha = _mean_product(residuals, over_pairs)
        if self.own_variances:
            spread = np.sqrt(alpha.diagonal())
            alpha = alpha / spread / spread[:, None]
        np.fill_diagonal(alpha, 1.0)
        return np.asarray(alpha)

    def whiten(self, clusters: Clusters, values: Floats, alpha: Floats) -> Floats:
        for rows, times, which in clusters.patterns:
            try:
                roots = np.linalg.cholesky(alpha[times[:, :, None], times[:, None]])
            except np.linalg.LinAlgError:
                raise _invalid("unstructured matrix") from None
            whitened = np.linalg.inv(roots)[which] @ values.T[rows]
            values[:, rows] = whitened.transpose(2, 0, 1)
        return values

    def named(self, alpha: Floats) -> dict[str, float]:
        pairs = combinations(range(len(alpha)), 2)
        return {f"{self.labels[j]}:{self.labels[k]}": float(alpha[j, k]) for j, k in pairs}
