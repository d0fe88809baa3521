"""Sandwich covariances, I⁻¹ M I⁻¹: for unequal variances, clusters and serial correlation."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.groups import codes_of, parents
from glmkit.design.likelihood import Block, stacked
from glmkit.design.sums import Sums
from glmkit.errors import DataError, GlmkitError, LimitError, require_choice, require_whole, warn
from glmkit.families.slots import product
from glmkit.model import Model
from glmkit.objectives.base import Units
from glmkit.variances.clusters import (
    Clusters,
    Grouping,
    cluster_meat,
    columns_read,
    find_clusters,
    read_groupings,
)
from glmkit.variances.degrees import Sandwich
from glmkit.variances.linearised import added, along, corrected, plain_covariance
from glmkit.variances.scores import GivenScores, Scores, units_of
from glmkit.variances.serial import serial_meat

#: The power of 1 − leverage by which each type divides a row's score.
_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
MAX_LAGS = 10_000
#: A sandwich error this far below the usual one is rounding error.
_VANISHED = 1e-7
#: With a named type, this many clusters or fewer draw a warning.
_FEW_CLUSTERS = 8


def robust(model: Model, estimator: Estimator) -> Model:
    """The model with a sandwich covariance."""
    if model.stats.df_residual <= 0 and model.objective.maximised:
        raise GlmkitError(
            "The model is saturated, so it leaves no residuals from which to estimate a robust "
            "covariance. Drop a term, or give the rows that were pooled, one by one or with freq=."
        )
    sandwich = estimator.apply(model)
    result = replace(model, variance=sandwich)
    if estimator.kind is None or not estimator.groupings:
        return result
    if _has_vanished(result.se, model.se):
        raise GlmkitError(
            "The model fits each cluster's total exactly, so every clustered error would be zero. "
            "Cluster by smaller units, or drop the term that tells the clusters apart."
        )
    if (count := sandwich.largest_test + 2) <= _FEW_CLUSTERS:
        warn(
            f"With only {count} clusters, {estimator.kind} errors are usually too small. With no "
            "type, robust() allows for that."
        )
    return result


def _has_vanished(errors: Floats, usual: Floats) -> bool:
    known = usual > 0
    return bool(known.any() and (errors[known] < _VANISHED * usual[known]).all())


@dataclass(frozen=True)
class Estimator:
    """A kind of sandwich, which suits any model of the same rows."""

    #: None for the small-sample correction.
    kind: str | None = None
    groupings: tuple[Grouping, ...] = ()
    lags: int | None = None
    env: Mapping[str, Any] | None = field(default=None, repr=False)
    #: Whether HC1 counts the absorbed effects within clusters, as a fit from release 0.1.0 does.
    counts_nested: bool = False

    @classmethod
    def of(
        cls, kind: str | None, cluster: Any, lags: Any, env: Mapping[str, Any] | None
    ) -> Estimator:
        """From the arguments of `robust`."""
        if kind is not None:
            require_choice("type", kind, _POWERS)
        if cluster is not None and lags is not None:
            raise GlmkitError("Give cluster= or lags=, not both. Clusters allow for every lag.")
        if kind and _POWERS[kind] and (cluster is not None or lags is not None):
            raise GlmkitError(
                f"{kind} is for independent rows. Leave the type out, or use 'HC0' or 'HC1'."
            )
        if lags is not None:
            require_whole("lags", lags, 0)
            if (lags := int(lags)) > MAX_LAGS:
                raise LimitError(f"lags may be at most {MAX_LAGS:,}. Cluster by period instead.")
            kind = kind or "HC0"
        return cls(kind, () if cluster is None else read_groupings(cluster), lags, env)

    def columns(self, available: tuple[str, ...]) -> list[str]:
        """Those of the data's columns that the clusters read."""
        return columns_read(self.groupings, available)

    def apply(self, model: Model) -> Sandwich:
        """The sandwich of a model."""
        units, ways = self._units(model), self._clusters(model)
        grouped = [len(units.scores)] if isinstance(units, Units) else []
        counts = [way.present for way in ways[:2]] or grouped
        description, fewest = self._describe(model, units, counts), min(counts, default=math.inf)
        if self.kind is None:
            fields = corrected(model, units, ways)
            lone = any(way.alone is not None for way in fields["leverages"])
            return Sandwich(
                **fields,
                df=fewest - 1 if counts else max(model.stats.df_residual, 1),
                description=description,
                shows_df=True,
                gap=alone_reason("cluster" if counts else "row") if lone else None,
                estimator=self,
            )
        if units and self.kind == "HC3":
            fields = corrected(model, units, ways, power=1.0)
            if fields["leverages"][0].alone is not None:
                raise GlmkitError(
                    "One cluster alone determines a coefficient, so the Mancl-DeRouen correction "
                    "does not exist. Merge rare levels, or leave the type out."
                )
            covariance = fields["covariance"]
        else:
            meats = partial(self._meats, model, ways)
            covariance = plain_covariance(model, units, meats, _POWERS[self.kind])
        df = model.stats.df_dispersion if model.stats.estimates_dispersion else math.inf
        df = fewest - 1 if counts and model.family.least_squares else df
        # The scores of G clusters sum to zero, and a test of all the G − 1 directions that they
        # span would divide by a covariance that nothing is left to estimate.
        df, largest = df if model.objective.maximised else math.inf, fewest - 2
        return Sandwich(covariance, df, description, largest, bool(counts), estimator=self)

    def covariance_of(self, model: Model, gradients: Floats) -> Floats:
        """Of linear functions, whose gradients come one to a row."""
        meats = partial(self._meats, model, self._clusters(model))
        power = _POWERS.get(self.kind or "", 0.0)
        return added(along(model, self._units(model), meats, gradients, power))

    def ways(self, model: Model) -> list[tuple[Ints, Floats]]:
        ways = self._clusters(model)
        scale = self._adjustment(model, ways)
        if not ways:
            freq = stacked(model.blocks, lambda block: block.freq)
            rows = np.arange(model.objective.rows)
            return [(rows, np.full(len(rows), scale) if freq is None else scale / freq)]
        return [
            (way.codes, np.full(len(way.sizes), sign * scale * _factor(model, way.present)))
            for way, sign in zip(ways, (1, 1, -1), strict=False)
        ]

    def _clusters(self, model: Model) -> list[Clusters]:
        return find_clusters(model.blocks, self.groupings, self.env) if self.groupings else []

    def _units(self, model: Model) -> Units | GivenScores | None:
        """If only a whole unit has a score, the units, or groups of them, are the clusters."""
        if (units := units_of(model)) is None:
            return None
        if isinstance(units, GivenScores):
            if self.kind not in (None, "HC0", "HC1") or self.lags is not None:
                raise GlmkitError(
                    f"With {model.objective.name}, robust() takes no lags, "
                    "and no type but 'HC0' or 'HC1'."
                )
            return units
        if len(units.scores) < 2:
            raise DataError(
                f"The rows fitted all have one value of {units.name}, and robust errors need many."
            )
        kinds = ["HC0"] if units.roots is None else ["HC0", "HC3"]
        if self.kind not in (None, *kinds) or self.lags is not None:
            raise GlmkitError(
                f"With {model.objective.name}, the errors are already clustered by {units.name}, "
                f"and robust() takes no lags, and no type but {' or '.join(map(repr, kinds))}."
            )
        return units

    def _meats(self, model: Model, ways: list[Clusters], scores: Scores | Units) -> list[Floats]:
        nobs = model.stats.nobs
        if ways:
            meats = [cluster_meat(scores, way, _factor(model, way.present)) for way in ways]
        elif isinstance(scores, Units):
            meats = [scores.scores.T @ scores.scores * _factor(model, len(scores.scores))]
        elif self.lags:
            if self.lags >= nobs:
                raise GlmkitError(f"lags must be less than the number of rows, {nobs:,}.")
            meats = [serial_meat(scores, model.blocks, self.lags)]
        else:
            meats = [scores.matrix(model.blocks.sum(partial(_squares, scores)))]
        adjustment = self._adjustment(model, ways)
        return [meat * adjustment for meat in meats]

    def _adjustment(self, model: Model, ways: list[Clusters]) -> float:
        """HC1's, for the number of parameters."""
        if self.kind != "HC1":
            return 1.0
        nobs = model.stats.nobs
        parameters = nobs * max(len(model.family.equations), 1) - model.stats.df_residual
        if model.likelihood.lead and not self.counts_nested:
            parameters = max(parameters - _nested_effects(model, ways[:2]), len(model.coef) + 1)
        if parameters >= nobs:
            raise GlmkitError("HC1 needs more rows than coefficients. Use type='HC0'.")
        return (nobs - bool(ways)) / (nobs - parameters)

    def _describe(self, model: Model, units: Units | GivenScores | None, counts: list[int]) -> str:
        own = [units.name] if isinstance(units, Units) else []
        names = [grouping.name for grouping in self.groupings] or own
        if self.lags is not None:
            adjusted = " (HC1)" if self.kind == "HC1" else ""
            return f"Newey-West sandwich{adjusted} with {self.lags} lag{'s' * (self.lags != 1)}"
        if not model.objective.maximised:
            kind = {None: "small-sample ", "HC0": "", "HC3": "Mancl-DeRouen "}[self.kind]
            return f"{kind}GEE sandwich clustered by {' and '.join(names)}"
        ways = [f"{name} ({n:,} clusters)" for name, n in zip(names, counts, strict=True) if name]
        clustered = f" clustered by {' and '.join(ways)}" if ways else ""
        weighted = " for sampling weights" * model.objective.sampled
        return f"{self.kind or 'small-sample'} sandwich{weighted}{clustered}"


def _factor(model: Model, clusters: int) -> float:
    """G/(G − 1). As in R, estimating equations have none."""
    return clusters / (clusters - model.objective.maximised)


def alone_reason(unit: str) -> str:
    return (
        f"Some errors and tests are NaN, because a single {unit} determines the estimate, so no "
        f"residual shows how it varies. Each level or arm needs several {unit}s, and a joint test "
        f"needs more {unit}s than coefficients."
    )


def _nested_effects(model: Model, ways: list[Clusters]) -> int:
    """The absorbed effects that lie within clusters, less one for each factor."""
    clusters = [way.codes for way in ways]
    count = 0
    for k, group in enumerate(model.blocks.peek(lambda block: block.groups)):
        levels = stacked(model.blocks, partial(codes_of, grouping=k))
        if any(parents(levels, codes, group.size) is not None for codes in clusters):
            count += group.size - 1
    return count


def _squares(scores: Scores, block: Block) -> Sums:
    """A row with a frequency is that many independent rows. A weight scales one row's score."""
    total = Sums()
    for chunk in block.chunks(scores.width):
        total += scores.squares(chunk, product(chunk.weights, chunk.outcome.precision))
    return total
