"""Predictions of a mixed model: given each group's effects, averaged over them, or with none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.components import loading, loadings_in
from glmkit.design.encoder import Encoder
from glmkit.design.information import Covariance
from glmkit.design.likelihood import Block, Likelihood
from glmkit.design.pieces import Indexed
from glmkit.errors import DataError, GlmkitError
from glmkit.families.base import Family, Prediction
from glmkit.families.slots import SHARED, Gradient, Predictors, Slot
from glmkit.formula import Spec, parse_expression
from glmkit.formula.syntax import names_in
from glmkit.formula.values import categories
from glmkit.frames import Frame
from glmkit.frames.levels import recode
from glmkit.inference.wald import limits_in_range
from glmkit.model import Estimates
from glmkit.objectives.mixed.modes import dot
from glmkit.objectives.mixed.posterior import Posterior

Table = TypeVar("Table")

#: What a table or a plot calls each kind of prediction.
KINDS = {
    "conditional": "given each group's effects",
    "average": "averaged over the groups",
    "zero": "for a group whose effects are 0",
}
#: The trapezium rule squares its error when its step is halved, so this leaves about 1e-8.
_AGREEMENT = 1e-4
_FINEST_STEP = 2**-6
#: A mean is still given if effects this unlikely take the predictor out of its range.
_NEGLIGIBLE = 1e-4


def averaged(family: Family, kind: str, eta: Predictors, at: Floats | None) -> Prediction:
    """The mean of a prediction over the effects. A row's add up to one normal variable."""
    loadings, centre = loadings_in(eta), family.predict(kind, eta, at)
    if not loadings.any() or kind == "link" or (family.least_squares and kind == "response"):
        return centre
    spread = np.sqrt(dot(loadings, loadings))

    def at_node(node: float) -> Prediction:
        return family.predict(kind, eta.shifted({SHARED: node * spread}), at)

    # Under a log link, the integrand peaks one spread to the right.
    last_node, step = np.ceil(6.5 + min(spread.max() / family.unit, 10)), 1.0
    nodes = added = np.arange(-last_node, last_node + 1)
    total, mass, values = 0.0, 0.0, np.full_like(centre.values, np.inf)
    while True:
        for node in added:
            found, weight = at_node(node).values, np.exp(-node * node / 2)
            valid = ~np.isnan(found)
            total, mass = total + weight * np.where(valid, found, 0.0), mass + weight * valid
        last, values = values, np.asarray(total / mass)
        if step <= _FINEST_STEP or not (np.abs(values - last) > _AGREEMENT * np.abs(values)).any():
            break
        added, step = nodes[1:] - step / 2, step / 2
        nodes = np.sort(np.append(nodes, added))
    weights = np.exp(-nodes * nodes / 2)
    values[mass < (1 - _NEGLIGIBLE) * weights.sum()] = np.nan

    def gradients() -> Iterable[Gradient]:
        sums: list[dict[Slot, Any]] = [{} for _ in values]
        in_spread = np.zeros_like(values)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            here = at_node(node)
            for k, gradient in enumerate(here.gradients()):
                shares = np.where(np.isnan(here.values[k]), 0.0, weight)
                for slot, slopes in gradient.items():
                    sums[k][slot] = sums[k].get(slot, 0.0) + shares * slopes
                in_spread[k] += node * shares * gradient.get(SHARED, 0.0)
        directions = loadings / np.where(spread > 0, spread, 1.0)
        for own, slope in zip(sums, in_spread, strict=True):
            yield own | {loading(k): slope * share for k, share in enumerate(directions)}

    def limits(half_width: Floats) -> tuple[Floats, Floats]:
        ends = limits_in_range(values, half_width, centre.valid_range)
        low, high = np.where(spread > 0, ends, centre.limits(half_width)) if centre.limits else ends
        return low, high

    return Prediction(values, gradients, centre.labels, centre.valid_range, limits)


def conditional_variances(
    likelihood: Likelihood,
    params: Floats,
    posterior: Posterior,
    block: Block,
    prediction: Prediction,
) -> tuple[Callable[[Covariance], Floats], Floats]:
    """The two parts of a prediction's variance given the groups: one through the parameters,
    which move the modes too, and one from the effects' own uncertainty."""
    codes = [group.codes for group in block.groups]
    seen, index = posterior.seen(codes), posterior.index(codes)
    loadings = loadings_in(likelihood.finite_at(params)(block)) * seen
    modes, gradients = posterior.modes[index] * seen, list(prediction.gradients())

    def variances(rows: slice, covariance: Covariance) -> Iterator[Floats]:
        chunk = block.take(rows)
        moves = likelihood.jacobian(chunk, {loading(k): u[rows] for k, u in enumerate(modes)})
        moves += (posterior.sensitivity[:, index[:, rows]] * loadings[:, rows]).sum(axis=1).T
        for gradient in gradients:
            own = {slot: np.broadcast_to(g, block.rows)[rows] for slot, g in gradient.items()}
            yield covariance.variances(
                likelihood.jacobian(chunk, own) + own[SHARED][:, None] * moves
            )

    def form(covariance: Covariance) -> Floats:
        step = 2**20 // (len(params) * len(modes)) + 1
        starts = range(0, max(block.rows, 1), step)
        return np.hstack([list(variances(slice(at, at + step), covariance)) for at in starts])

    slopes = np.array([gradient[SHARED] for gradient in gradients])
    return form, slopes**2 * posterior.variances(codes, loadings)


def labelled(spec: Spec, table: Table, random: str = "average") -> Table:
    """A mixed model's predictions, with their kind in the header."""
    if spec.random and isinstance(table, pd.Series):
        table.name = KINDS[random]
    elif spec.random and isinstance(table, pd.DataFrame):
        table.columns = table.columns.rename(KINDS[random])
    return table


def posterior_of(model: Estimates, what: str) -> Posterior:
    if not model.spec.random:
        raise GlmkitError(f"{what} is for models with random effects, such as (1 | id).")
    if model.variance.imputations:
        raise GlmkitError(
            f"{what} needs the groups' effects, which differ between the imputed copies' rows. "
            "Use the fit to one copy, or predict with random='average'."
        )
    if model.stats.posterior is None:
        raise GlmkitError(
            f"{what} needs the groups' effects, and the model was saved with groups=False. "
            "It predicts with random='average' or random='zero'."
        )
    return model.stats.posterior


def grouping_columns(spec: Spec) -> list[str]:
    read = {name for _, label in spec.grouping_steps for name in names_in(parse_expression(label))}
    return [name for name in spec.columns_used if name in read]


def groups_in(encoder: Encoder, frame: Frame, posterior: Posterior) -> list[Indexed]:
    """Each new row's level in each grouping: −1 if it is missing, or was not seen."""
    assert encoder.random
    groups = []
    for grouping, members in zip(encoder.random.groupings, posterior.members, strict=True):
        codes: list[Ints] = []
        for label in grouping.variables:
            try:
                value = encoder.spec.grouping_steps["group", label](frame)
            except DataError as error:
                raise DataError(
                    f"{error} To predict for no one group, use random='average'."
                ) from None
            codes.append(recode(categories(value), encoder.spec.factors["group", label]).codes)
        found = pd.MultiIndex.from_arrays(members).get_indexer(pd.MultiIndex.from_arrays(codes))  # type: ignore[arg-type]
        groups.append(Indexed(found, grouping.levels))
    return groups


@np.errstate(all="ignore")
def effects_table(model: Estimates) -> pd.DataFrame:
    """The conditional modes and standard deviations, by group, level and term."""
    posterior, components = posterior_of(model, "random_effects()"), model.encoder.random
    assert components
    root, tables = components.basis @ components.root(model.params), {}
    found = posterior.by_level([root[span, span] for span in components.spans])
    for grouping, members, (modes, errors) in zip(
        components.groupings, posterior.members, found, strict=True
    ):
        each = zip(grouping.variables, members, strict=True)
        labels = [np.array(model.spec.factors["group", v].levels, object)[at] for v, at in each]
        levels = [":".join(parts) for parts in zip(*labels, strict=True)]
        codes: Any = np.indices(modes.T.shape).reshape(2, -1)
        index = pd.MultiIndex([levels, grouping.effects], codes, verify_integrity=False)
        columns = {"estimate": modes.T.ravel(), "std_error": errors.T.ravel()}
        tables[grouping.name] = pd.DataFrame(columns, index)
    return pd.concat(tables, names=["group", "level", "term"])
