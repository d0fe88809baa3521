"""The integral over the effects: Laplace's approximation, or adaptive Gauss–Hermite quadrature."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from glmkit.arrays import Floats, Ints
from glmkit.design.components import loading
from glmkit.families.slots import SHARED, Slot
from glmkit.frames import LocalBlocks
from glmkit.objectives.mixed.modes import Joint, Modes, curvature_with_loadings, dot, with_loadings
from glmkit.objectives.mixed.rows import Curvatures
from glmkit.objectives.mixed.stacks import NotDefinite, applied, product, transposed

#: Nodes × rows in a chunk, whose temporaries then stay in the cache.
_CHUNK = 120_000


class Integral(NamedTuple):
    value: float
    #: Each row's share of the exact gradient of `value`.
    gradient: dict[Slot, Floats]
    #: With Louis's information, if that was asked for.
    joint: Joint | None = None


@cache
def normal_rule(points: int, dimensions: int = 1) -> tuple[Floats, Floats]:
    """Nodes, as dimensions × nodes, and weights for a mean over the standard normal."""
    nodes, weights = scipy.special.roots_hermitenorm(points)
    grid = np.indices((points,) * dimensions).reshape(dimensions, -1)
    return nodes[grid], (weights / weights.sum())[grid].prod(axis=0)


def laplace(modes: Modes) -> Integral:
    """h(û) − log det(H) / 2."""
    precision, effects = modes.precision, modes.effects
    value = modes.terms.loglik.sum() - (effects @ effects + precision.log_determinant) / 2
    score = with_loadings(modes.terms.score, modes.rows.groupings.gather(effects))
    return _moving(modes, float(value), score, precision.covariance, None)


def _moving(
    modes: Modes, value: float, score: dict[Slot, Floats], covariance: Floats, slope: Floats | None
) -> Integral:
    gradient, correction = modes.movement(covariance, slope)
    for slot, values in score.items():
        gradient[slot] = gradient[slot] + values if slot in gradient else values
    return Integral(value + correction, gradient)


class _Means(NamedTuple):
    """Posterior means for some groups. Arrays end in an axis of rows or of groups."""

    value: float
    score: dict[Slot, Floats]
    #: The slope of h in the effects, and each standard node times that.
    slope: Floats
    moments: Floats
    curvature: Curvatures
    #: The variance of h's slope in the parameters, summed over the groups; and for each group the
    #: covariance of its slope in the effects with that in the parameters and the effects.
    variance: Any = 0.0
    covariances: Floats = np.zeros(0)


def quadrature(modes: Modes, points: int, size: int = 0) -> Integral:
    """For one grouping, with nodes û + L⁻ᵀt. `size` parameters get their information."""
    groupings, root = modes.rows.groupings, modes.precision.root
    assert groupings.starts is not None
    rule = normal_rule(points, len(root))
    edges = np.append(groupings.starts, len(modes.shift))
    cuts = np.searchsorted(edges, np.arange(0, edges[-1], max(_CHUNK // len(rule[1]), 1)))
    spans = list(pairwise(np.unique(np.append(cuts, len(edges) - 1)).tolist()))
    chunks = LocalBlocks(spans, threads=True).collect(partial(_means, modes, rule, edges, size))

    def joined(field: str) -> Any:
        first, *rest = parts = [getattr(chunk, field) for chunk in chunks]
        if not rest:
            return first
        if isinstance(first, dict):
            return {key: np.concatenate([part[key] for part in parts]) for key in first}
        return np.concatenate(parts, axis=-1)

    # The derivative in H, through its Cholesky factor, is −L⁻ᵀ N L⁻¹ / 2. An exact rule has N = 0.
    error = product(joined("moments"), transposed(root)) + np.eye(len(root))[:, :, None]
    error = np.where(np.tri(len(root), dtype=bool)[:, :, None], error, transposed(error))
    covariance, score = product(transposed(root), product(error, root)), joined("score")
    value = sum(chunk.value for chunk in chunks) - modes.precision.log_determinant / 2
    integral = _moving(modes, value, score, covariance, joined("slope").ravel())
    if not size:
        return integral
    curvature, loadings = joined("curvature"), modes.loadings
    try:
        mean = modes.rows.factorise(loadings[:, None] * loadings * curvature[SHARED, SHARED])
    except NotDefinite:
        return integral
    # Louis's identity, with nodes that follow the modes, so that large terms do not cancel.
    information, sensitivity = Joint.of(modes, score[SHARED], curvature, mean)
    covariances = joined("covariances")
    own = applied(covariances[size:], sensitivity.reshape(size, len(root), -1))
    half = sensitivity @ (covariances[:size] + own / 2).reshape(size, -1).T
    information = information - sum(chunk.variance for chunk in chunks) - half - half.T
    return integral._replace(joint=Joint(information, sensitivity))


def _means(
    modes: Modes, rule: tuple[Floats, Floats], edges: Ints, size: int, span: tuple[int, int]
) -> _Means:
    (nodes, weights), groups, edges = rule, slice(*span), edges[span[0] : span[1] + 1]
    rows, starts, sizes = slice(edges[0], edges[-1]), edges[:-1] - edges[0], np.diff(edges)
    # Effects × nodes × groups.
    u = nodes.T @ transposed(modes.precision.root[:, :, groups])
    u += modes.effects.reshape(len(u), 1, -1)[:, :, groups]
    by_row, loadings = u.repeat(sizes, axis=2), modes.loadings[:, None, rows]
    terms = modes.rows.terms(modes.eta, dot(loadings, by_row), rows)
    heights = np.add.reduceat(terms.loglik, starts, axis=1) - dot(u, u) / 2
    heights += (np.log(weights) + dot(nodes, nodes) / 2)[:, None]
    score, curvature = terms.score, terms.curvature if size else {}
    if not heights.min() > -1e100:
        # A node with no likelihood has no weight, whatever its derivatives.
        valid = heights > -1e100
        heights, kept = np.where(valid, heights, -np.inf), valid.repeat(sizes, axis=1)
        score = {slot: np.where(kept, values, 0.0) for slot, values in score.items()}
        curvature = {pair: np.where(kept, values, 0.0) for pair, values in curvature.items()}
    top = heights.max(axis=0)
    posterior = np.exp(heights - top)
    total = posterior.sum(axis=0)
    posterior /= total
    shares = posterior.repeat(sizes, axis=1)
    slopes = np.add.reduceat(score[SHARED] * loadings, starts, axis=2) - u
    weighted = slopes * posterior
    means = _Means(
        float((top + np.log(total)).sum()),
        {slot: dot(shares, values) for slot, values in with_loadings(score, by_row).items()},
        weighted.sum(axis=1),
        transposed(nodes @ weighted),
        {pair: dot(shares, v) for pair, v in curvature_with_loadings(curvature, by_row).items()}
        if size
        else {},
    )
    if not size:
        return means
    # Groups × nodes × (parameters, then effects).
    scores = np.zeros((*posterior.T.shape, size + len(u)))
    scores[:, :, size:], runs = slopes.T, list(_runs(starts, sizes))
    for slot, values in score.items():
        positions, design = modes.rows.design(slot)
        scores[:, :, positions] += _by_group(values, design[rows], runs)
    for k, effect in enumerate(u):
        positions, design = modes.rows.design(loading(k))
        scores[:, :, positions] = _by_group(score[SHARED], design[rows], runs) * effect.T[..., None]
    scores -= posterior.T[:, None] @ scores
    scores *= np.sqrt(posterior.T)[:, :, None]
    flat = scores.reshape(-1, scores.shape[2])
    covariances = (scores.swapaxes(1, 2) @ scores[:, :, size:]).transpose(1, 2, 0)
    return means._replace(variance=flat.T.dot(flat)[:size, :size], covariances=covariances)


def _runs(starts: Ints, sizes: Ints) -> Iterator[tuple[slice, slice, int]]:
    """The groups and rows of each run of groups of one size, and that size."""
    firsts = [0, *(np.flatnonzero(sizes[1:] != sizes[:-1]) + 1).tolist(), len(sizes)]
    for first, last in pairwise(firsts):
        start, size = int(starts[first]), int(sizes[first])
        yield slice(first, last), slice(start, start + size * (last - first)), size


def _by_group(values: Floats, design: Floats, runs: list[tuple[slice, slice, int]]) -> Floats:
    """Groups × nodes × columns: each group's product of nodes × rows and rows × columns."""
    if design.shape[1] < 2:
        starts = np.concatenate([np.arange(rows.start, rows.stop, size) for _, rows, size in runs])
        return np.add.reduceat(values * design.T[:, None], starts, axis=2).T
    totals = np.empty((runs[-1][0].stop, len(values), design.shape[1]))
    for groups, rows, size in runs:
        left = values[:, rows].reshape(len(values), -1, size).swapaxes(0, 1)
        np.matmul(left, design[rows].reshape(len(left), size, -1), out=totals[groups])
    return totals
