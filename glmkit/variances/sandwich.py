"""Sandwich covariances, I⁻¹ M I⁻¹: for unequal variances, clusters and serial correlation."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.information import Covariance
from glmkit.design.likelihood import Block
from glmkit.design.pieces import Indexed
from glmkit.design.sums import Sums
from glmkit.errors import DataError, GlmkitError, LimitError, require_choice, warn
from glmkit.families.slots import product, weighted
from glmkit.formula.syntax import names_in
from glmkit.model import Model, Variance
from glmkit.objectives.base import Units
from glmkit.variances.clusters import (
    Clusters,
    Grouping,
    cluster_meat,
    find_clusters,
    read_groupings,
)
from glmkit.variances.scores import ParameterScores, ProjectedScores, Scores, SlotScores

#: The power of 1 − leverage by which each type divides a row's score.
_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
#: With more thresholds than this, the sandwich covers the other coefficients only.
MAX_THRESHOLDS = 2_000
MAX_LAGS = 10_000
#: A sandwich error this far below the usual one is rounding error.
_VANISHED = 1e-7
#: This many clusters, or fewer, draw a warning.
_FEW_CLUSTERS = 8
#: A cluster whose leverage is this close to 1 determines a coefficient by itself.
_FULL_LEVERAGE = 1e-9


def robust(model: Model, estimator: Estimator) -> Model:
    """The model with a sandwich covariance."""
    if model.stats.df_residual <= 0 and model.objective.maximised:
        raise GlmkitError(
            "The model is saturated, so it leaves no residuals from which to estimate a robust "
            "covariance. Drop a term, or give the rows that were pooled, one by one or with freq=."
        )
    sandwich = estimator.apply(model)
    result = replace(model, variance=sandwich)
    if estimator.groupings and _has_vanished(result.se, model.se):
        raise GlmkitError(
            "The model fits each cluster's total exactly, so every clustered error would be zero. "
            "Cluster by smaller units, or drop the term that tells the clusters apart."
        )
    if estimator.groupings and (count := sandwich.largest_test + 2) <= _FEW_CLUSTERS:
        warn(
            f"With only {count} clusters, clustered errors are unreliable and usually too small. "
            "Cluster by smaller units, or put the groups in the formula as a factor."
        )
    return result


def _has_vanished(errors: Floats, usual: Floats) -> bool:
    known = usual > 0
    return bool(known.any() and (errors[known] < _VANISHED * usual[known]).all())


@dataclass(frozen=True)
class Estimator:
    """A kind of sandwich, which suits any model of the same rows."""

    kind: str = "HC0"
    groupings: tuple[Grouping, ...] = ()
    lags: int | None = None
    env: Mapping[str, Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, kind: str, cluster: Any, lags: Any, env: Mapping[str, Any] | None) -> Estimator:
        """From the arguments of `robust`."""
        require_choice("type", kind, _POWERS)
        if cluster is not None and lags is not None:
            raise GlmkitError("Give cluster= or lags=, not both. Clusters allow for every lag.")
        if _POWERS[kind] and (cluster is not None or lags is not None):
            raise GlmkitError(f"{kind} is for independent rows. Use type='HC0' or 'HC1'.")
        if lags is not None:
            if isinstance(lags, bool) or not isinstance(lags, Integral) or int(lags) < 0:
                raise GlmkitError(f"lags must be a whole number, zero or more, not {lags!r}.")
            if (lags := int(lags)) > MAX_LAGS:
                raise LimitError(f"lags may be at most {MAX_LAGS:,}. Cluster by period instead.")
        return cls(kind, () if cluster is None else read_groupings(cluster), lags, env)

    def columns(self, available: tuple[str, ...]) -> list[str]:
        """Those of the data's columns that the clusters read."""
        nodes = [grouping.node(available) for grouping in self.groupings if grouping.labels is None]
        return [name for node in nodes for name in names_in(node) if name in available]

    def apply(self, model: Model) -> Sandwich:
        """The sandwich of a model."""
        own, size = model.inverse.covariance(), model.likelihood.layout.size
        lead = 0 if own.leading is None else len(own.leading.diagonal)
        named, parts = self, list[Covariance]()
        if (units := model.objective.units(model.solution)) is not None:
            meats, counts = self._unit_meats(model, units)
            named = replace(self, groupings=self.groupings or (Grouping(units.name),))
        elif lead > (0 if model.likelihood.lead else MAX_THRESHOLDS):
            meats, counts = self._along(model, np.eye(size - lead, size, lead))
            root = np.vstack([np.full((lead, size - lead), np.nan), np.eye(size - lead)])
            parts = [Covariance(meat, root, uncovered=lead) for meat in meats]
        else:
            scores = ParameterScores(SlotScores.of(model, _POWERS[self.kind]), size)
            meats, counts = self._meats(model, scores)
        halves = [] if parts else [own.times(own.times(meat).T) / 2 for meat in meats]
        covariance = _combined(parts or [Covariance(half + half.T) for half in halves], model)
        description = named._describe(counts, model.objective.maximised)
        # The scores of G clusters sum to zero, and a test of all the G − 1 directions that they
        # span would divide by a covariance that nothing is left to estimate.
        largest = min(counts, default=math.inf) - 2
        return Sandwich(covariance, model.variance.df, description, largest, estimator=self)

    def _unit_meats(self, model: Model, units: Units) -> tuple[list[Floats], list[int]]:
        """Only a whole unit has a score, so the units, or groups of them, are the clusters."""
        kinds = ["HC0"] if units.roots is None else ["HC0", "HC3"]
        if self.kind not in kinds or self.lags is not None:
            raise GlmkitError(
                f"With {model.objective.name}, the errors are already clustered by {units.name}, "
                f"and robust() takes only type={' or '.join(map(repr, kinds))}, and no lags."
            )
        totals = [_without_own_information(model, units) if self.kind == "HC3" else units.scores]
        if self.groupings:
            ways = find_clusters(model.blocks, self.groupings, self.env)
            totals = [_by_cluster(units, clusters) for clusters in ways]
        if len(units.scores) < 2:
            raise DataError(
                f"The rows fitted all have one value of {units.name}, and robust errors need many."
            )
        # As in R, estimating equations have no factor G/(G − 1).
        factors = [len(t) / (len(t) - model.objective.maximised) for t in totals]
        meats = [factor * t.T @ t for factor, t in zip(factors, totals, strict=True)]
        return meats, [len(t) for t in totals[:2]]

    def covariance_of(self, model: Model, gradients: Floats) -> Floats:
        """The sandwich covariance of linear functions, whose gradients come one to a row."""
        return _added(self._along(model, gradients)[0])

    def _along(self, model: Model, gradients: Floats) -> tuple[list[Floats], list[int]]:
        influences = model.inverse.solve(gradients.T).T if len(gradients) else gradients
        directions = [model.likelihood.along(influence) for influence in influences]
        in_slots = SlotScores.of(model, _POWERS[self.kind])
        return self._meats(model, ProjectedScores(in_slots, len(directions), directions))

    def _meats(self, model: Model, scores: Scores) -> tuple[list[Floats], list[int]]:
        """One matrix, or three for two-way clusters, and the number of clusters each way."""
        counts, nobs = [], model.stats.nobs
        if self.groupings:
            ways = find_clusters(model.blocks, self.groupings, self.env)
            meats = [cluster_meat(scores, clusters) for clusters in ways]
            counts = [clusters.present for clusters in ways[:2]]
        elif self.lags:
            if self.lags >= nobs:
                raise GlmkitError(f"lags must be less than the number of rows, {nobs:,}.")
            join = partial(_joined, self.lags)
            meats = [model.blocks.reduce(partial(_series, scores, self.lags), join).meat]
        else:
            meats = [scores.matrix(model.blocks.sum(partial(_squares, scores)))]
        if self.kind == "HC1":
            parameters = nobs * max(len(model.family.equations), 1) - model.stats.df_residual
            if parameters >= nobs:
                raise GlmkitError("HC1 needs more rows than coefficients. Use type='HC0'.")
            factor = (nobs - bool(self.groupings)) / (nobs - parameters)
            meats = [meat * factor for meat in meats]
        return meats, counts

    def _describe(self, counts: list[int], maximised: bool) -> str:
        if not maximised:
            names = " and ".join(grouping.name for grouping in self.groupings)
            return "Mancl-DeRouen " * (self.kind == "HC3") + f"GEE sandwich clustered by {names}"
        if self.lags is not None:
            adjusted = " (HC1)" if self.kind == "HC1" else ""
            return f"Newey-West sandwich{adjusted} with {self.lags} lag{'s' * (self.lags != 1)}"
        ways = [f"{g.name} ({n:,} clusters)" for g, n in zip(self.groupings, counts, strict=True)]
        return f"{self.kind} sandwich" + (f" clustered by {' and '.join(ways)}" if ways else "")


@dataclass(frozen=True, kw_only=True)
class Sandwich(Variance):
    estimator: Estimator

    def of(self, model: Model) -> Variance:
        return self.estimator.apply(model)

    def variances(self, model: Model, gradients: Floats) -> Floats:
        if self.covariance.covers(gradients):
            return self.covariance.variances(gradients)
        variances = self.estimator.covariance_of(model, gradients).diagonal()
        return np.where(variances >= 0, variances, np.nan)


def _by_cluster(units: Units, clusters: Clusters) -> Floats:
    labels = np.concatenate(clusters.blocks.collect(lambda pair: pair[1]))
    codes = np.unique(labels, return_inverse=True)[1]
    owners = np.empty(len(units.scores), np.intp)
    owners[units.codes] = codes
    if (owners[units.codes] != codes).any():
        raise DataError(
            f"The rows of one {units.name} lie in more than one cluster. Each cluster must hold "
            "whole sets of them."
        )
    return Indexed(owners, clusters.present).totals(units.scores.T).T


def _without_own_information(model: Model, units: Units) -> Floats:
    """Mancl and DeRouen's: each unit's score, inflated as if solved against the other units'
    information. That is the same as inflating its residuals by (I − H)⁻¹."""
    assert units.roots is not None
    values, vectors = np.linalg.eigh(model.inverse.covariance().core)
    root, scores = vectors * np.sqrt(np.maximum(values, 0)), units.scores.copy()
    for members, own in units.roots():
        own = np.asarray(np.linalg.qr(own, "r")) if own.shape[1] > len(root) else own
        whitened = own @ root
        others = np.eye(own.shape[1]) - whitened @ whitened.mT
        if np.linalg.eigvalsh(others).min(initial=1) < _FULL_LEVERAGE:
            raise GlmkitError(
                "One cluster alone determines a coefficient, so the Mancl-DeRouen correction "
                "does not exist. Merge rare levels, or use the plain sandwich."
            )
        fitted = whitened @ (scores[members] @ root)[:, :, None]
        scores[members] += (own.mT @ np.linalg.solve(others, fitted))[:, :, 0]
    return scores


def _added(matrices: list[Floats]) -> Floats:
    """Pairs of rows that share both clusters are counted twice, so the crossing is taken off."""
    return matrices[0] if len(matrices) == 1 else matrices[0] + matrices[1] - matrices[2]


def _combined(parts: list[Covariance], model: Model) -> Covariance:
    first, variances = parts[0], model.coefficients.variances
    if len(parts) == 1:
        return first
    core = _added([part.core for part in parts])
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


def _squares(scores: Scores, block: Block) -> Sums:
    """A row with a frequency is that many independent rows. A weight scales one row's score."""
    slots = 0 if scores.in_slots.likelihood.family.latent else scores.in_slots.likelihood.equations
    total = Sums()
    for chunk in block.chunks(slots**2 if scores.in_slots.power else 0):
        total += scores.squares(chunk, product(chunk.weights, chunk.outcome.precision))
    return total


class _Segment(NamedTuple):
    """A run of rows: its Newey–West sum, and its first and last `lags` scores."""

    meat: Floats
    head: Floats
    tail: Floats


def _bartlett(rows: Floats, lags: int) -> Floats:
    """Σ (1 − |t − u| / (lags + 1)) s_t s_u′. Two rows share that part of their moving windows."""
    padded = np.zeros((rows.shape[1], len(rows) + 2 * lags))
    padded[:, lags:-lags] = rows.T
    windows = _moving_sums(padded, lags + 1)
    return windows @ windows.T / (lags + 1)


def _moving_sums(series: Floats, width: int) -> Floats:
    """By doubling the width. Unlike a running total, whole arrays can be added at once."""
    if width == 1:
        return series
    half = width // 2
    halves = _moving_sums(series, half)
    sums = halves[:, :-half] + halves[:, half:]
    return sums[:, :-1] + series[:, width - 1 :] if width % 2 else sums


def _series(scores: Scores, lags: int, block: Block) -> _Segment:
    def segment(chunk: Block) -> _Segment:
        rows = weighted(chunk.outcome.precision, scores.rows(chunk).T).T
        steady: Floats | float = 0.0
        if chunk.freq is not None:
            # Each repeat after the window is full of one row adds the same amount.
            repeats = np.minimum(chunk.freq, lags + 1)
            steady = (lags + 1) * (rows.T * (chunk.freq - repeats)) @ rows
            rows = rows.repeat(repeats.astype(np.intp), axis=0)
        return _Segment(_bartlett(rows, lags) + steady, rows[:lags].copy(), rows[-lags:].copy())

    repeats = 1 if block.freq is None else int(min(block.freq.max(initial=1), lags + 1))
    chunks = block._replace(origin=None).chunks(scores.size * repeats)
    return reduce(partial(_joined, lags), map(segment, chunks))


def _joined(lags: int, first: _Segment, second: _Segment) -> _Segment:
    seam = _bartlett(np.vstack([first.tail, second.head]), lags)
    across = seam - _bartlett(first.tail, lags) - _bartlett(second.head, lags)
    return _Segment(
        first.meat + second.meat + across,
        np.vstack([first.head, second.head])[:lags],
        np.vstack([first.tail, second.tail])[-lags:],
    )
