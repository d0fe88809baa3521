"""What a saved model leaves behind: whatever would show its rows, and its groups if asked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.design.effects import EffectsInformation
from glmkit.design.information import Covariance
from glmkit.design.likelihood import Likelihood
from glmkit.formula import Spec
from glmkit.formula.steps import Apply
from glmkit.model import Model
from glmkit.objectives.cox.baseline import Baseline
from glmkit.objectives.mixed.posterior import Posterior
from glmkit.solve.separation import Separation

#: A table is all but the rows themselves, unless its entries each stand for this many.
_ROWS_TO_AN_ENTRY = 10
#: A cone of more dimensions keeps only its signs, since each one takes two linear programmes.
_MOST_BOXED = 20


def without_rows(model: Model) -> Model:
    """Without the faces of a separation, or the pairs of absorbed groups, if those are rows."""
    moving = model.coefficients.term[~model.finite & ~model.coefficients.aliased]
    cone, variance, effects = model.separation, model.variance, model.covariance.leading
    if cone and any(model.spec.terms[k].covariates for k in moving):
        signs = _by_signs(model, cone.direction, cone.flat)
        cone = replace(cone, faces=np.vstack([signs.faces, *_box_around(cone.faces)]))
    tables = effects.tables.values() if isinstance(effects, EffectsInformation) else ()
    if any(_shows_rows(model, table[table.nonzero()], table.shape) for table in tables):
        slopes = without_effects(model).covariance.core
        variance = replace(variance, covariance=Covariance.of_last(slopes, model.likelihood.lead))
    return replace(model, separation=cone, variance=variance)


def posterior_without_rows(model: Model) -> Posterior | None:
    posterior = model.stats.posterior
    if not posterior or posterior.cells is None or posterior.groupings.nested:
        return posterior
    if not _shows_rows(model, posterior.blocks, posterior.levels):
        return posterior
    return replace(posterior, cells=None, blocks=None, covariances=posterior.level_covariances())


def baseline_without_rows(model: Model, baseline: Baseline) -> Baseline:
    """Two neighbouring risk sets' means give away the rows between them. Only bands need those,
    apart from a limit, which keeps them in its own directions. Averages over ten sets would hide
    the rows, but put some errors out by a quarter in a sample of 60."""
    if len(baseline.times) * _ROWS_TO_AN_ENTRY <= min(
        model.stats.events or 0, model.spec.rows_used
    ):
        return baseline
    flat = model.separation.flat if model.separation else baseline.means[:, :0]
    return replace(baseline, variances=None, means=flat @ (flat.T @ baseline.means))


def _shows_rows(model: Model, weights: Any, levels: Sequence[int]) -> bool:
    """`weights` are those of the pairs of groups that occur, along the last axis. If all pairs do,
    with one weight, as in a balanced linear model, they tell nothing."""
    pairs = weights.shape[-1]
    balanced = pairs == math.prod(levels) and np.allclose(weights, weights[..., :1], 1e-12, 0)
    return pairs * _ROWS_TO_AN_ENTRY > model.spec.rows_used and not balanced


def _box_around(faces: Floats) -> list[Floats]:
    """The faces of a wider cone: the least box, on the principal axes, around its cross-section."""
    from scipy.optimize import linprog

    if not len(faces) or not 1 < faces.shape[1] <= _MOST_BOXED:
        return []
    centre, box = faces.mean(axis=0), []
    across = linalg.null_space(centre[None])
    axes = np.linalg.svd(faces @ across, full_matrices=False)[2] @ across.T
    for axis in [*axes, *-axes]:
        least = linprog(axis, -faces, np.zeros(len(faces)), [centre], [1], bounds=(None, None))
        if least.status == 0:
            face = axis - least.fun * centre
            box.append(face / np.linalg.norm(face))
    return box


def _by_signs(model: Model, direction: Floats, flat: Floats) -> Separation:
    """The cone in which each infinite coefficient has its sign, over the last parameters."""
    known = np.flatnonzero(np.isinf(model.coef))
    gradients = model.coefficients.gradients(known)[:, len(model.params) - len(flat) :]
    faces = np.sign(model.coef[known, None]) * (gradients @ flat)
    return Separation(direction, flat, faces / np.linalg.norm(faces, axis=1, keepdims=True))


def without_effects(model: Model) -> Model:
    """Without the absorbed effects, which lead the parameters."""
    lead, size, cone = model.likelihood.lead, len(model.params), model.separation
    slopes = np.eye(size - lead, size, lead)
    if cone:
        span, sizes, _ = np.linalg.svd(cone.flat[lead:], full_matrices=False)
        flat = span[:, sizes > 1e-7] * cone.flat[lead:].any(axis=1, keepdims=True)
        cone = _by_signs(model, cone.direction[lead:], flat) if flat.size else None
    return replace(
        model,
        likelihood=Likelihood(model.family, model.likelihood.layout),
        params=model.params[lead:],
        separation=cone,
        variance=model.variance.with_covariances(lambda whole: Covariance(whole.of(slopes))),
    )


def without_labels(spec: Spec) -> Spec:
    """Random effects can be averaged over, but absorbed groups and strata cannot."""
    factors = {key: factor for key, factor in spec.factors.items() if key[0] != "group"}
    if all(key[0] != "group" for key in spec.steps):
        return replace(spec, factors=factors, grouping_steps={})
    reason = "The model was saved with groups=False, so has no effects. Fit it again to its rows."
    step = Apply("refuse", (), {"reason": reason}, "predictions")
    steps = dict.fromkeys([("predictor", ""), *factors], step)
    return replace(spec, steps=steps, factors=factors, predictor_columns=())
