"""Survey designs, and the linearised variance of estimates from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.design.likelihood import Block, frame_of
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.formula.evaluation import learn_variable
from glmkit.formula.steps import Step
from glmkit.formula.values import categories, numbers
from glmkit.frames import Blocks, Frame
from glmkit.model import Model
from glmkit.objectives.base import Units
from glmkit.variances.clusters import (
    Clusters,
    Grouping,
    cluster_meat,
    columns_read,
    learn_groups,
    row_meat,
)
from glmkit.variances.degrees import Sandwich
from glmkit.variances.linearised import along, lone_units, plain_covariance
from glmkit.variances.sandwich import alone_reason
from glmkit.variances.scores import Scores, units_of

#: A cluster's key is its stratum's code times this, plus its own.
_STRATUM = 2**32


@dataclass(frozen=True, repr=False)
class Survey:
    """What `survey` returns."""

    weights: str | None = None
    strata: str | None = None
    clusters: str | None = None
    fpc: str | None = None

    @property
    def given(self) -> dict[str, str]:
        named = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {part: name for part, name in named if name is not None}

    def __repr__(self) -> str:
        return f"survey({', '.join(f'{part}={name!r}' for part, name in self.given.items())})"

    def columns(self, available: tuple[str, ...]) -> list[str]:
        return columns_read(map(Grouping, self.given.values()), available)

    def learn(self, data: Blocks[Frame], env: Mapping[str, Any] | None) -> Sample:
        """Count the clusters in all the rows, since any that a fit leaves out were sampled too."""
        columns = data.peek(lambda frame: frame.names)
        data = data.with_columns(self.columns(columns))
        groups = {
            part: learn_groups(Grouping(name), data, env)
            for part, name in self.given.items()
            if part in ("strata", "clusters")
        }
        steps = {part: vector.step for part, vector in groups.items()}
        if self.fpc is not None:
            steps["fpc"] = learn_variable(
                Grouping(self.fpc).node(columns), data, env, "offset"
            ).step
        labels = groups["strata"].kind.labels if self.strata else None
        tables = data.collect(partial(_tabulated, self, steps))
        table = pd.concat(tables).groupby(level=0).agg({"rows": "sum", "low": "min", "high": "max"})
        keys = table.index.to_numpy()
        table = table.assign(units=1 if self.clusters else table["rows"])
        by_stratum = table.groupby(keys // _STRATUM)
        found = by_stratum.agg({"units": "sum", "low": "min", "high": "max"})
        count, population = found["units"].to_numpy(), found["high"].to_numpy()
        # As in R, the column has fractions if no value is above 1, and otherwise sizes.
        fractions = population if (population <= 1).all() else count / population

        def refuse(wrong: Any, problem: str) -> None:
            if wrong.any():
                codes = found.index[wrong]
                names = "" if labels is None else ", ".join(repr(labels[k]) for k in codes[:5])
                where = f"In {self.strata} {names}" if names else "In the sample"
                raise DataError(f"{where}, {problem}")

        unit = "cluster" if self.clusters else "row"
        refuse(found["low"].to_numpy() < population, f"{self.fpc} varies. It must have one value.")
        refuse((fractions > 1) | (fractions < 0), f"{self.fpc} is less than the {unit}s sampled.")
        refuse(
            (count == 1) & (fractions < 1),
            f"there is only one {unit}, which gives no variance. Merge it with a like stratum or, "
            "if it was sure to be chosen, say so with fpc=.",
        )
        fraction, sampled = np.zeros((2, max(found.index, default=0) + 1))
        fraction[found.index], sampled[found.index] = fractions, count
        return Sample(self, steps, keys, sampled, fraction)


def _keys(steps: Mapping[str, Step], frame: Frame) -> Ints:
    """Negative where a stratum or cluster is missing."""
    strata, clusters = (
        categories(steps[part](frame)).codes.astype(np.int64) if part in steps else 0
        for part in ("strata", "clusters")
    )
    keys = np.where(np.minimum(strata, clusters) < 0, -1, strata * _STRATUM + clusters)
    return np.broadcast_to(keys, frame.nrows)


def _tabulated(survey: Survey, steps: Mapping[str, Step], frame: Frame) -> pd.DataFrame:
    keys = _keys(steps, frame)
    fpc = numbers(steps["fpc"](frame)) if "fpc" in steps else np.zeros(frame.nrows)
    if (missing := (keys < 0) | np.isnan(fpc)).any():
        names = " or ".join(name for part, name in survey.given.items() if part != "weights")
        raise DataError(
            f"The design's {names} is missing in row {frame.index[missing][:1].tolist()[0]!r}. "
            "Fill it in, or drop the rows that were not in the sample."
        )
    return pd.DataFrame(pd.Series(fpc).groupby(keys).agg(rows="size", low="min", high="max"))


class Sample(NamedTuple):
    """A design with what was learnt of it from all the rows."""

    survey: Survey
    steps: Mapping[str, Step]
    #: Of each cluster or, with none, of each stratum, in order.
    keys: Ints
    #: By stratum: the clusters sampled, and their share of the population's.
    sampled: Floats
    fractions: Floats

    def weights(self, data: Blocks[Frame]) -> Any:
        """As given or, as in R, the inverse of the sampling fractions."""
        if self.survey.weights is not None or not self.fractions.all():
            return self.survey.weights
        if not data.in_memory:
            raise DataError("On a Dask frame, a design with fpc= needs its weights= too.")
        strata = np.concatenate(data.collect(partial(_keys, self.steps))) // _STRATUM
        return 1 / self.fractions[strata]

    def apply(self, model: Model) -> Sandwich:
        """Σ over strata of (1 − f) n/(n − 1) Σ (s − s̄)(s − s̄)′, where s is a cluster's score."""
        units, (strata, clusters) = units_of(model), self._clusters(model)
        covariance = plain_covariance(model, units, partial(self._meats, strata, clusters))
        count = len(units.scores) if isinstance(units, Units) else model.stats.nobs
        count = clusters.present if clusters else count
        unit, df = "cluster" if clusters else "row", count - strata.present
        description = f"survey design of {count:,} {unit}{'s' * (count != 1)}"
        if self.survey.strata:
            description += (
                f" in {strata.present:,} {'stratum' if strata.present == 1 else 'strata'}"
            )
        try:
            leverage = lone_units(model, units, [clusters] if clusters else [], covariance)
        except LimitError:
            raise LimitError(
                f"The {unit}s do not give every coefficient an error, and the model is too large "
                "to find which. Merge rare levels, or absorb a factor with many."
            ) from None
        return Sandwich(
            covariance,
            float(df or np.nan),
            description,
            shows_df=True,
            gap=alone_reason(unit) if leverage.alone is not None or not df else None,
            leverages=(leverage,),
            estimator=self,
        )

    def covariance_of(self, model: Model, gradients: Floats) -> Floats:
        meats = partial(self._meats, *self._clusters(model))
        return along(model, units_of(model), meats, gradients)[0]

    def ways(self, model: Model) -> list[tuple[Ints, Floats]]:
        (strata, clusters), (factors, of_means) = self._clusters(model), self._factors
        codes = strata.codes
        if clusters:
            return [(clusters.codes, factors[self.keys // _STRATUM]), (codes, -of_means)]
        return [(np.arange(len(codes)), factors[codes]), (codes, -of_means)]

    @property
    def _factors(self) -> tuple[Floats, Floats]:
        """By stratum: those of each cluster's square, and of the square of their total."""
        factors = (1 - self.fractions) * self.sampled / np.maximum(self.sampled - 1, 1)
        return factors, factors / np.maximum(self.sampled, 1)

    def _clusters(self, model: Model) -> tuple[Clusters, Clusters | None]:
        """The strata of the rows fitted, and their clusters if the design has any."""
        steps, keys = self.steps, self.keys
        columns = self.survey.columns(model.blocks.peek(lambda block: block.origin.source.names))

        def coded(block: Block) -> tuple[Block, Ints]:
            return block, keys.searchsorted(_keys(steps, frame_of(block)))

        blocks = model.blocks.with_columns(columns).map(coded)
        sizes = blocks.sum(lambda pair: np.bincount(pair[1], minlength=len(keys)))
        strata = blocks.map(lambda pair: (pair[0], keys[pair[1]] // _STRATUM))
        by_stratum = np.bincount(keys // _STRATUM, sizes, len(self.sampled)).astype(np.intp)
        clusters = Clusters(blocks, sizes) if self.survey.clusters else None
        return Clusters(strata, by_stratum), clusters

    def _meats(
        self, strata: Clusters, clusters: Clusters | None, scores: Scores | Units
    ) -> list[Floats]:
        factors, of_means = self._factors
        if clusters:
            squares = cluster_meat(scores, clusters, factors[self.keys // _STRATUM])
        else:
            squares = row_meat(scores, strata, factors)
        return [squares - cluster_meat(scores, strata, of_means)]


def survey(
    weights: str | None = None,
    strata: str | None = None,
    clusters: str | None = None,
    fpc: str | None = None,
) -> Survey:
    """How the rows were sampled, for `fit(..., design=)`. Each argument names a column.

    `clusters` are the primary sampling units, nested in the `strata`. `fpc` is the number of them
    in each stratum's population, or the fraction sampled. Errors are linearised, tests use t on
    clusters − strata, and `subset` is a domain.
    In R: `survey::svydesign(nest = TRUE)` and `svyglm`.

    >>> survey(weights="pw", clusters="district")
    survey(weights='pw', clusters='district')
    """
    design = Survey(weights, strata, clusters, fpc)
    for part, name in design.given.items():
        if not isinstance(name, str):
            raise GlmkitError(
                f"survey() takes the name of the {part} column, not a {type(name).__name__}. "
                "Put the values in the data, and name that column."
            )
        if part == "clusters" and "+" in name:
            raise GlmkitError(
                f"clusters={name!r} has several stages. Name the first alone: without an fpc for "
                "the later ones, they do not change the variance."
            )
    return design
