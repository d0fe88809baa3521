"""From the products of scores to a covariance, for sandwiches and survey designs alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.information import Covariance
from glmkit.errors import LimitError, warn
from glmkit.model import Model
from glmkit.objectives.base import Units
from glmkit.objectives.curves import roughness_of
from glmkit.variances import leverage
from glmkit.variances.clusters import Clusters, owners_of
from glmkit.variances.degrees import Leverage, whitening
from glmkit.variances.reduced_bias import Linearisation, determined_alone
from glmkit.variances.scores import (
    GivenScores,
    ParameterScores,
    ProjectedScores,
    Scores,
    SlotScores,
)

#: With more thresholds than this, a sandwich covers the other coefficients only.
MAX_THRESHOLDS = 2_000
MAX_CORRECTED_THRESHOLDS = 300
#: The most rows × equations × parameters² for which leverages are found.
MAX_WORK = 2e12

#: Gives one matrix of products of scores, or three for two-way clusters.
Meats: TypeAlias = Callable[[Scores | Units], list[Floats]]


def plain_covariance(
    model: Model, units: Units | GivenScores | None, meats: Meats, power: float = 0.0
) -> Covariance:
    """I⁻¹ M I⁻¹, with each row's score multiplied by (1 − leverage)^−power."""
    own, size, lead = model.inverse.covariance(), len(model.params), _lead(model, MAX_THRESHOLDS)
    if lead:
        return _combined(
            model, along(model, units, meats, np.eye(size - lead, size, lead), power), lead
        )
    halves = [
        own.times(own.times(meat).T) / 2
        for meat in meats(units or ParameterScores(size, SlotScores.of(model, power)))
    ]
    return _combined(model, _with_bias(model, [half + half.T for half in halves]), 0)


def along(
    model: Model,
    units: Units | GivenScores | None,
    meats: Meats,
    gradients: Floats,
    power: float = 0.0,
) -> list[Floats]:
    """The same for linear functions of the parameters, whose gradients come one to a row."""
    influences = model.inverse.solve(gradients.T).T if len(gradients) else gradients
    if isinstance(units, GivenScores):
        cores = meats(units.along(influences))
    elif units:
        cores = meats(units._replace(scores=units.scores @ influences.T))
    else:
        directions = [model.likelihood.along(influence) for influence in influences]
        cores = meats(ProjectedScores(len(directions), SlotScores.of(model, power), directions))
    return _with_bias(model, cores, gradients)


def _with_bias(model: Model, cores: list[Floats], gradients: Floats | None = None) -> list[Floats]:
    """With the expected square of any smoothing bias, φ I⁻¹ S I⁻¹, which the model's own covariance
    has too. Without `gradients`, the cores are those of the last parameters."""
    if (penalty := roughness_of(model.objective)) is None:
        return cores
    across = model.inverse.solve(penalty.holds(len(model.params)).T)
    across = across[-len(cores[0]) :] if gradients is None else gradients @ across
    bias = model.stats.divisor * across * penalty.precisions @ across.T
    return [core + bias for core in cores]


def _batches(
    model: Model, units: Units | GivenScores | None, ways: Sequence[Clusters], coordinates: Floats
) -> list[leverage.Batches]:
    """The units' leverages, for each way of clustering."""
    rows, size = model.objective.rows, coordinates.shape[1]
    equations = 2 if model.family.latent else max(len(model.family.equations), 1)
    if rows * equations * size**2 > MAX_WORK:
        raise LimitError(
            f"The leverages of {rows:,} rows with {size:,} coefficients are past the limit. "
            'Absorb a factor with many levels, or use robust("HC1"), which needs none.'
        )
    if isinstance(units, Units):
        owners: list[Ints | None] = [owners_of(units, way) for way in ways]
        return [leverage.of_units(units, coordinates, own) for own in owners or [None]]
    roots = leverage.roots_of(model, coordinates, units)
    batches = [leverage.of_clusters(model, roots, way.blocks) for way in ways]
    return batches or [leverage.of_rows(model, roots)]


def lone_units(
    model: Model, units: Units | GivenScores | None, ways: Sequence[Clusters], sandwich: Covariance
) -> Leverage:
    """The contrasts that single units determine. Every score is zero along those, so a sandwich of
    full rank has none, and needs no leverages."""
    coordinates = whitening(model, sandwich.uncovered)
    root, alone = coordinates[sandwich.uncovered :], np.zeros(0)
    whitened = np.linalg.pinv(root)
    sizes = np.linalg.eigvalsh(whitened @ sandwich.core @ whitened.T)
    if len(sizes) and not sizes[0] > 1e-8 * max(sizes[-1], model.stats.divisor):
        alone = _batches(model, units, ways, coordinates)[0](determined_alone)["alone"]
    return Leverage(root @ root.T, None, root @ alone @ root.T if alone.any() else None)


def corrected(
    model: Model, units: Units | GivenScores | None, ways: Sequence[Clusters], power: float = 0.5
) -> dict[str, Any]:
    """The fields of a `Sandwich` whose scores are multiplied by (I − leverage)^−power."""
    coordinates = whitening(model, lead := _lead(model, MAX_CORRECTED_THRESHOLDS))
    sums = [Linearisation.of(own, power) for own in _batches(model, units, ways, coordinates)]
    root = coordinates[lead:]

    def mapped(matrix: Floats) -> Floats:
        return root @ (matrix + matrix.T) @ root.T / 2

    leverages = (
        Leverage(root @ root.T, mapped(way.noise), mapped(way.alone) if way.alone.any() else None)
        for way in sums[:2]
    )
    fields = {"leverages": tuple(leverages), "linearisations": sums[:2], "coordinates": root}
    cores = _with_bias(model, [mapped(way.meat) for way in sums])
    return fields | {"covariance": _combined(model, cores, lead)}


def _lead(model: Model, most_thresholds: int) -> int:
    """How many leading parameters, absorbed effects or thresholds, are too many to cover."""
    leading = model.inverse.covariance().leading
    lead = 0 if leading is None else len(leading.diagonal)
    return lead if model.likelihood.lead or lead > most_thresholds else 0


def added(matrices: list[Floats]) -> Floats:
    """Pairs of rows that share both clusters are counted twice, so the crossing is taken off."""
    return matrices[0] if len(matrices) == 1 else matrices[0] + matrices[1] - matrices[2]


def _combined(model: Model, cores: list[Floats], lead: int) -> Covariance:
    parts = [Covariance.of_last(core, lead) for core in cores]
    first, variances = parts[0], model.coefficients.variances
    if len(parts) == 1:
        return first
    core = added([part.core for part in parts])
    if (variances(Covariance(-core, first.root)) > 1e-8 * variances(parts[2])).any():
        warn(
            "Two-way clustering gave a negative variance, as it can with few clusters, so the "
            "covariance's negative eigenvalues are set to zero. Consider clustering one way."
        )
        # Measured against the one-way covariances, they do not depend on the columns' units.
        sizes, axes = np.linalg.eigh(first.core + parts[1].core)
        real = sizes > 1e-14 * sizes[-1]
        root = axes[:, real] * np.sqrt(sizes[real])
        whitened = np.linalg.pinv(root)
        sizes, axes = np.linalg.eigh(whitened @ core @ whitened.T)
        core = (root @ axes * np.maximum(sizes, 0)) @ (root @ axes).T
    return replace(first, core=core)
