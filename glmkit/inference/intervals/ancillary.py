"""Confidence limits for the rows of `ancillary`: variance components, σ, θ and the like."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import scipy

from glmkit.arrays import Floats
from glmkit.design.components import DISPERSION
from glmkit.errors import ConvergenceError, warn
from glmkit.inference.wald import critical_value, limits_in_range
from glmkit.model import Model
from glmkit.solve.maximise import Restriction, Solution

_BESIDE_EDGE = 1e-3
_MAX_DOUBLINGS = 12


def ancillary_limits(model: Model, name: str, level: float, *, profile: bool) -> Floats:
    """Wald limits are on the scale of the logarithm, or of Fisher's z for a correlation."""
    (value, gradient), critical = model.ancillary[name], critical_value(level)
    error = np.sqrt(model.covariance.variances(gradient))
    if not profile:
        valid = (-1.0, 1.0) if name.startswith("cor(") else (0.0, math.inf)
        return np.ravel(limits_in_range(np.array([value]), critical * error, valid))
    try:
        return _profile_limits(model, name, float(critical))
    except ConvergenceError:
        warn(f"The profile limits of {name} are NaN: a refit failed. Try bootstrap().")
        return np.full(2, np.nan)


def _profile_limits(model: Model, name: str, critical: float) -> Floats:
    components, layout, solution = model.encoder.random, model.likelihood.layout, model.solution
    constants = {constant.name: constant for constant in model.family.ancillary}
    if components and (effects := components.effects_of(name)):
        if len(effects) == 1:
            return _sd_limits(model, effects[0], critical)
        return _correlation_limits(model, effects, model.ancillary[name][0], critical)
    row = layout.unit_row(name if name in constants else DISPERSION.part)
    centre, edge = float(row[0] @ model.params), -math.inf
    if name in constants and constants[name].inside:
        edge = 0.0
    step = critical * math.sqrt(model.covariance.variances(row)[0]) or 0.1
    limits = _roots(model, solution, lambda v: (row, v), centre, step, (edge, math.inf), critical)
    if name in constants:
        return np.sort([constants[name].inverse_link(limit)[0] for limit in limits])
    assert components
    power = 0.5 if model.family.least_squares else 1.0
    return np.exp(power * limits / components.dispersion_unit)


def _rotated(
    model: Model, effects: tuple[int, ...]
) -> tuple[Solution, Floats, Callable[..., Floats]]:
    """The maximum in a basis where each of some effects involves no later working effect, so that
    a restriction on their covariance is linear. Also that basis, and the gradients of Λ."""
    components, objective, params = model.encoder.random, model.objective, model.params
    assert components
    block = np.flatnonzero(components.blocks == components.blocks[effects[0]])
    rotation, span = np.eye(components.width), slice(block[0], block[-1] + 1)
    rotation[span, span] = scipy.linalg.qr(components.basis[list(effects), span].T)[0]
    root = components.root(components.with_root(params, rotation.T @ components.root(params)))
    params = components.with_root(params, root * np.where(root.diagonal() < 0, -1, 1))
    turned = objective.rotated(rotation) if len(block) > 1 else objective
    near = replace(
        model.solution, problem=turned, point=model.solution.point._replace(params=params)
    )

    def entry(row: int, column: int) -> Floats:
        unit = np.zeros_like(rotation)
        unit[block[row], block[column]] = 1.0
        return components.with_root(np.zeros_like(params), unit)[None]

    return near, (components.basis @ rotation)[list(effects), span], entry


def _sd_limits(model: Model, effect: int, critical: float) -> Floats:
    near, basis, entry = _rotated(model, (effect,))
    row = entry(0, 0)
    centre = float(row[0] @ near.params)
    step = max(centre / 3, model.objective.unit / 20)
    limits = _roots(model, near, lambda v: (row, v), centre, step, (0.0, math.inf), critical)
    return np.asarray(abs(basis[0, 0]) * limits)


def _correlation_limits(
    model: Model, effects: tuple[int, ...], estimate: float, critical: float
) -> Floats:
    # If either variance may be zero, any correlation may hold.
    if math.isnan(estimate) or any(_sd_limits(model, k, critical)[0] == 0 for k in effects):
        return np.array([-1.0, 1.0])
    near, basis, entry = _rotated(model, effects)
    # The second effect's loadings on the first effect, and on what that leaves.
    along = np.sign(basis[0, 0]) * (basis[1, 0] * entry(0, 0) + basis[1, 1] * entry(1, 0))
    across = abs(basis[1, 1]) * entry(1, 1)

    def held(angle: float) -> tuple[Floats, float]:
        return math.cos(angle) * along - math.sin(angle) * across, 0.0

    # At a right angle the equation no longer tells 1 from −1.
    end = math.pi / 2 - _BESIDE_EDGE
    angles = _roots(model, near, held, math.asin(estimate), 0.2, (-end, end), critical)
    return np.where(np.abs(angles) < end, np.sin(angles), np.sign(angles))


def _information_lost(maximum: Solution, other: Solution) -> float:
    """Half of any fall in the log determinant of the slopes' information.

    Over the root, it is the term of Barndorff-Nielsen's r* that allows for the slopes having been
    estimated, as REML does. A rise is left out, since it would make the lower limits too high.
    """
    size = maximum.problem.likelihood.layout.shared.stop
    flat = maximum.separation.flat.shape[1] if maximum.separation else 0
    before, after = (
        np.linalg.eigvalsh(each.information("observed").dense[:size, :size])[flat:]
        for each in (maximum, other)
    )
    return float(np.fmax(np.log(before / after).sum() / 2, 0.0))


def _roots(
    model: Model,
    maximum: Solution,
    held: Callable[[float], tuple[Floats, float]],
    centre: float,
    step: float,
    ends: tuple[float, float],
    critical: float,
) -> Floats:
    """The values on each side at which the root of the likelihood ratio is `critical`, or else the
    ends of the range. `held` gives the linear equation that fixes a value."""
    found = {centre: maximum}

    @cache
    def excess(value: float) -> float:
        if value not in found:
            (row, target), near = held(value), found[min(found, key=lambda v: abs(v - value))]
            found[value] = near.refit(Restriction.of(row, np.array([target])))
        fall = 2 * (maximum.value - found[value].value) / model.stats.divisor
        root = math.sqrt(max(fall, 0.0))
        if root > 0.01 and model.spec.random and not model.family.least_squares:
            root -= _information_lost(maximum, found[value]) / root
        return root - critical

    def root(side: int, end: float) -> float:
        inner, stride = centre, step
        for doubling in range(_MAX_DOUBLINGS):
            if (room := side * (end - inner)) <= 0:
                break
            # Just beside an edge the likelihood has curved ridges, so that is tried last.
            outer = inner + side * min(stride, room if doubling > 3 else room / 2)
            if excess(outer) > 0:
                return float(scipy.optimize.brentq(excess, inner, outer, xtol=1e-5 * step))
            # Far past a limit, a variance may be too large for any quadrature.
            rise = (excess(outer) - excess(inner)) / abs(outer - inner)
            left = -excess(outer) / rise if rise > 0 else math.inf
            inner, stride = outer, min(2 * stride, 2 * left + step / 10)
        return end

    return np.array([root(-1, ends[0]), root(1, ends[1])])
