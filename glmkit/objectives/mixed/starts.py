"""Where the search for a mixed model's maximum starts."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.components import Components, triangular
from glmkit.design.layout import Layout
from glmkit.design.likelihood import Likelihood
from glmkit.objectives.mixed.integrated import LARGE, Integrated
from glmkit.objectives.mixed.modes import NoMode
from glmkit.objectives.mixed.precision import Factorised
from glmkit.solve.maximise import maximise
from glmkit.solve.newton import NewtonResult, newton
from glmkit.solve.problem import Problem
from glmkit.solve.rows import RowSum

#: The least and most that one step may multiply a variance by.
_LIMITS = (0.1, 1e4)


def moments(components: Components, effects: Floats, precision: Factorised) -> Floats:
    """The modes' squares, and what the covariance expects of them. Each is a sum over groups."""
    modes, squares = precision.groupings.split(effects), np.zeros((components.width,) * 2)
    for span in components.spans:
        own = np.array(modes[span])
        squares[span, span] = own @ own.T
    return np.array([squares, precision.determined])


def rescaled_root(components: Components, root: Floats, moments: Floats) -> tuple[Floats, float]:
    """A step of Fellner and Schall's iteration, and the largest log of a factor that it applies.

    It scales each covariance by the modes' squares, over what the covariance expects of them. That
    gets near the maximum from anywhere, which Newton's method is slow to do.
    """
    (squares, determined), root, change = moments, root.copy(), 0.0
    for block in range(components.blocks[-1] + 1):
        first, *_, last = np.flatnonzero(components.blocks == block).repeat(2)
        span = slice(first, last + 1)
        values, vectors = np.linalg.eigh(determined[span, span])
        if values[0] > 0:
            whitening = (vectors / np.sqrt(values)) @ vectors.T
            factors, directions = np.linalg.eigh(whitening @ squares[span, span] @ whitening)
            factors = factors.clip(*_LIMITS)
            root[span, span] = triangular(root[span, span] @ directions * np.sqrt(factors))
            change = max(change, np.abs(np.log(factors)).max())
    return root, change


def first_guess(objective: Integrated) -> Floats:
    """The fit to independent rows, and variances to suit its residuals."""
    components, family = objective.components, objective.likelihood.family
    params, size = objective.start.copy(), len(objective.start) - components.count
    parts = objective.likelihood.layout.parts
    plain = Likelihood(family, Layout({k: part for k, part in parts.items() if part.stop <= size}))
    blocks = objective.blocks.threaded()
    rows = RowSum(likelihood=plain, blocks=blocks, rows=objective.rows, start=params[:size])
    result = climbed_roughly(rows)
    params[:size] = result.point.params if result else maximise(rows).params
    spread = objective.unit / 2
    if components.dispersion_unit:
        at = plain.at(params)
        deviance = rows.blocks.sum(lambda b: b.total(family.deviance(b.outcome.y, at(b))))
        params[-1] = components.dispersion_unit * np.log(deviance / objective.nobs)
        spread *= min(math.sqrt(deviance / objective.nobs), 1.0)
    params = components.with_root(params, spread * np.eye(components.width))
    shards = objective.shards
    with suppress(NoMode):
        for _ in range(6):
            before, found = components.root(params), shards.sum(partial(_moments_at, params))
            root, change = rescaled_root(components, before, found)
            params = components.with_root(params, root)
            shards.collect(partial(_restart, params, np.asarray(np.linalg.solve(root, before))))
            if change < 0.5:
                break
    if objective.accurate and objective.rows > LARGE:
        # The slopes are still those of independent rows, and Laplace's passes cost far less.
        result = climbed_roughly(replace(objective, start=params, points=1, guiding=True))
        params = result.point.params if result and result.converged else params
    return params


def _moments_at(params: Floats, shard: Integrated) -> Floats:
    modes = shard.modes(params, 0.3)
    return moments(shard.components, modes.effects + modes.remainder, modes.precision)


def _restart(params: Floats, mix: Floats, shard: Integrated) -> None:
    """The next search for the modes starts from the same Λu."""
    if (space := shard.workspace).last:
        each = space.rows.groupings.split(space.last[1])
        kept = [(mix[span, span] @ each[span]).ravel() for span in shard.components.spans]
        space.last = params, np.concatenate(kept)


def climbed_roughly(problem: Problem, held: Floats | None = None) -> NewtonResult | None:
    """None if the start is not valid."""
    if not (point := problem.evaluate(problem.start, "observed")).information:
        return None
    held = np.zeros((0, len(problem.start))) if held is None else held
    return newton(problem, point, held, stop_if_diverging=problem.separable, rough=True)
