"""Generalized estimating equations, Σ D′V⁻¹(y − μ) = 0, for a marginal model of clustered rows.

Once the rows are standardised and whitened, each step is ordinary least squares.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.groups import codes_of, in_shards, totals_by_group, with_groups
from glmkit.design.information import Information, Inverse
from glmkit.design.layout import PartLayout
from glmkit.design.likelihood import Block, Likelihood, stacked
from glmkit.design.preparation import Prepared
from glmkit.errors import ConvergenceError, DataError, GlmkitError
from glmkit.families.base import Description, Family
from glmkit.families.slots import SHARED, Outcome, Predictors, take
from glmkit.formula import Spec
from glmkit.frames import Blocks, Factor
from glmkit.frames.levels import keep_levels
from glmkit.objectives.base import Objective, Options, Roots, Units, whole_design
from glmkit.objectives.correlation import Correlation
from glmkit.objectives.rows import IndependentRows
from glmkit.objectives.statistics import Statistics
from glmkit.objectives.structures import Clusters, Residuals, Structure
from glmkit.solve.constraints import outside
from glmkit.solve.maximise import Restriction, Solution, maximise
from glmkit.solve.problem import Point

_MAX_ITERATIONS = 300
_TOLERANCE = 1e-8
_SHOWN_PARAMETERS = 45


class _Shard(NamedTuple):
    """Some whole clusters."""

    #: Their rows, sorted by cluster and time and written out `freq` times, with no pieces.
    ordered: Block
    #: The working columns × those rows.
    x: Floats
    clusters: Clusters
    #: The number of clusters in earlier shards.
    first: int

    @classmethod
    def of(
        cls,
        correlation: Correlation,
        factors: Sequence[Factor],
        shared: PartLayout,
        blocks: Blocks[Block],
    ) -> _Shard:
        """`factors` have the levels of the blocks' groups: the clusters, and any times."""
        rows = np.arange(blocks.sum(lambda block: block.rows))
        freq = stacked(blocks, lambda block: block.freq)
        x = whole_design(
            EstimatingEquations.name, shared, blocks, 0 if freq is None else int(freq.sum())
        )
        rows = rows if freq is None else rows.repeat(freq.astype(np.intp))
        codes = [stacked(blocks, partial(codes_of, grouping=k))[rows] for k in range(len(factors))]
        order, clusters = correlation.arrange(*map(Factor.with_codes, factors, codes))
        rows = rows[order]
        ordered = Block(
            [],
            len(rows),
            take(stacked(blocks, lambda block: block.offset), rows),
            Outcome(stacked(blocks, lambda block: block.outcome.y)[rows]),
            take(stacked(blocks, lambda block: block.outcome.precision), rows),
        )
        return cls(ordered, x.take(rows, axis=1), clusters, int(codes[0].min()))


class _Standardised(NamedTuple):
    shard: _Shard
    #: dμ/dη and y − μ, each over the standard deviation.
    slopes: Floats
    residuals: Floats
    #: The quasi-likelihood of independent rows: NaN if the parameters give no valid model.
    value: float

    @classmethod
    def of(cls, likelihood: Likelihood, params: Floats, shard: _Shard) -> _Standardised:
        family, rows = likelihood.family, shard.ordered
        y, offset = rows.outcome.y, 0 if rows.offset is None else rows.offset
        eta = Predictors(params @ shard.x + offset)
        if likelihood.drift is not None:
            eta = eta._replace(drift=Predictors(likelihood.drift @ shard.x))
        if family.bounded and outside(family.bounds(y, eta), eta, y, family.unit):
            return cls(shard, eta.shared, eta.shared, math.nan)
        loglik, score, curvature = family.derivatives(y, eta)
        ((_, _, precision),) = curvature if family.canonical else family.expected_curvature(y, eta)
        slopes = np.sqrt(precision)
        residuals = np.where(slopes == 0, 0.0, score[SHARED] / slopes)
        valid = np.isfinite(residuals.sum() + slopes.sum())
        return cls(shard, slopes, residuals, rows.total(loglik) if valid else math.nan)

    def totals(self) -> Floats:
        rows = self.shard.ordered
        return np.array([self.value, rows.total(self.residuals**2), rows.all_weights.sum()])

    def over(self, spread: float) -> Residuals:
        weights = self.shard.ordered.all_weights
        return Residuals(self.shard.clusters, weights * (self.residuals / spread), weights)

    def whitened(self, structure: Structure, alpha: Floats) -> Floats:
        """The columns, and below them the residuals."""
        rows, x, clusters, _ = self.shard
        root = 1.0 if rows.weights is None else np.sqrt(rows.weights)
        table = np.empty((len(x) + 1, rows.rows))
        np.multiply(x, self.slopes * root, out=table[:-1])
        np.multiply(self.residuals, root, out=table[-1])
        return structure.whiten(clusters, table, alpha)


class _Rows(NamedTuple):
    """All the rows, at valid parameters."""

    standardised: Blocks[_Standardised]
    value: float
    #: The residuals' root mean square.
    spread: float

    def residuals(self) -> Blocks[Residuals]:
        return self.standardised.map(partial(_Standardised.over, spread=self.spread))

    def whitened(self, structure: Structure, alpha: Floats) -> Blocks[tuple[_Shard, Floats]]:
        return self.standardised.map(lambda own: (own.shard, own.whitened(structure, alpha)))


@dataclass(frozen=True, kw_only=True)
class EstimatingEquations(Objective):
    name = "GEE (correlation=)"
    advice = "Use residuals(), or Wald tests and intervals."
    capabilities = frozenset(["partitions"])
    maximised = False

    #: The same rows as if independent, whose fit is the start and settles any separation.
    independent: IndependentRows
    cluster: str
    #: Gives the cluster of each of a block's rows.
    codes: Callable[[Block], Ints]
    shards: Blocks[_Shard]
    #: The number of clusters, and of rows in the largest.
    sizes: tuple[int, int]
    structure: Structure
    #: Once solved: the working correlation's parameters, and the fit to independent rows.
    alpha: Floats = field(default_factory=lambda: np.zeros(0))
    independence: Solution | None = None

    @classmethod
    def is_wanted(cls, spec: Spec, family: Family, options: Options) -> bool:
        return options.correlation is not None

    @classmethod
    def suited(cls, family: Family, options: Options) -> Family:
        assert options.correlation is not None
        if not family.moments or family.predictors:
            raise GlmkitError(
                f"correlation= needs a family with one mean and a known variance function, and "
                f"{family!r} is not one (a negative binomial needs theta=). Fit without "
                f"correlation=, and use robust(cluster={options.correlation.groups['cluster']!r})."
            )
        if options.information != "expected":
            raise GlmkitError("A GEE fit has sandwich errors, so it takes no information=.")
        return family

    @classmethod
    def of(cls, prepared: Prepared, options: Options) -> Self:
        spec, correlation = prepared.encoder.spec, options.correlation
        assert correlation is not None
        names = list(correlation.groups)
        factors = [spec.factors["group", name] for name in names]
        grouped = with_groups(names)
        (sizes,) = totals_by_group(prepared.blocks.map(grouped), [lambda block: block.freq])
        if len(present := np.flatnonzero(sizes)) < 2:
            raise DataError(
                f"{correlation.groups['cluster']} has one value, and sandwich errors need many "
                "clusters. For a single series, fit without correlation= and use robust(lags=...)."
            )
        if len(present) < len(sizes):
            grouped = with_groups(names, sizes > 0)
            factors[0] = keep_levels(factors[0], present)
        fields = cls.fields(prepared)
        arrange = partial(_Shard.of, correlation, factors, fields["likelihood"].layout.shared)
        shards = in_shards(prepared.blocks.map(grouped), sizes[present], arrange)
        clusters, largest = shards.map(lambda shard: shard.clusters), int(sizes.max())
        return cls(
            **fields,
            independent=IndependentRows.of(prepared, options),
            cluster=correlation.groups["cluster"],
            codes=lambda block: codes_of(grouped(block)),
            shards=shards,
            sizes=(len(present), largest),
            structure=correlation.structure(clusters, largest, spec.factors.get(("group", "time"))),
        )

    def solve(
        self,
        restriction: Restriction | None = None,
        near: Solution | None = None,
        finish: str | None = None,
    ) -> Solution:
        first = maximise(self.independent, restriction, finish="expected")
        if len(first.tight):
            raise ConvergenceError(
                "A fitted mean is at the end of its range, where its variance is zero and GEE has "
                "no solution. Use the family's default link."
            )
        equations = replace(self, likelihood=first.problem.likelihood, independence=first)
        try:
            return equations._scoring(first)
        except ConvergenceError:
            if (fallback := self.structure.fallback) is None:
                raise
            return replace(equations, structure=fallback)._scoring(first)

    @np.errstate(all="ignore")
    def _scoring(self, first: Solution) -> Solution:
        """Alternate between the correlation and a scoring step."""
        params, alpha, step, share = first.params, None, np.zeros_like(first.params), 1.0
        rows = self._standardised(params)
        for iteration in range(1, _MAX_ITERATIONS + 1):
            if rows is None:
                break
            alpha = self.structure.estimate(rows.residuals(), alpha)
            point = self._point(params, rows, alpha)
            inverse = Inverse(point.information, first.held) if point.information else None
            if inverse is None or inverse.singular:
                break
            last, step = step, inverse.solve(point.score)
            if np.abs(step).max(initial=0) <= _TOLERANCE * np.abs(params).max(initial=self.unit):
                solved, point = replace(self, alpha=alpha), point._replace(params=params + step)
                return replace(first, problem=solved, point=point, iterations=iteration)
            # Scoring can swing from side to side, and shorter steps then settle it.
            if step @ last < -0.7 * (last @ last):
                share /= 2
            for shrink in share / 2.0 ** np.arange(20):
                if (rows := self._standardised(params + shrink * step)) is not None:
                    params = params + shrink * step
                    break
        raise ConvergenceError(
            f"The estimating equations found no solution in {iteration} iterations. Try a simpler "
            "working correlation, such as gk.independent(id), or the family's default link."
        )

    def unpenalised(self, params: Floats, information: str | None) -> Point:
        """The score is the estimating function, at the working correlation in hand."""
        if (rows := self._standardised(params)) is None:
            return Point(params, -np.inf, np.zeros_like(params))
        return self._point(params, rows, self.alpha)

    def _point(self, params: Floats, rows: _Rows, alpha: Floats) -> Point:
        products = rows.whitened(self.structure, alpha).sum(lambda pair: pair[1] @ pair[1].T)
        information = Information(products[:-1, :-1]) if np.isfinite(products).all() else None
        return Point(params, rows.value, products[-1, :-1], information, "expected")

    def units(self, solution: Solution) -> Units:
        rows = self._standardised(solution.params)
        assert rows is not None
        scored = rows.whitened(self.structure, self.alpha).map(_with_scores)
        scores = np.concatenate(scored.collect(lambda each: each[2]))
        return Units(self.cluster, self.codes, scores, lambda: scored.split(_roots))

    def _standardised(self, params: Floats) -> _Rows | None:
        """None if the parameters give no valid model."""
        rows = self.shards.map(partial(_Standardised.of, self.likelihood, params))
        value, squares, weight = rows.sum(_Standardised.totals)
        return None if np.isnan(value) else _Rows(rows, value, np.sqrt(squares / weight) or 1.0)

    def statistics(self, solution: Solution) -> Statistics:
        return _Statistics(self, solution)


def _with_scores(pair: tuple[_Shard, Floats]) -> tuple[_Shard, Floats, Floats]:
    shard, table = pair
    return shard, table[:-1], shard.clusters.totals(table[:-1] * table[-1]).T


def _roots(scored: tuple[_Shard, Floats, Floats]) -> Iterator[Roots]:
    shard, columns, scores = scored
    for rows in shard.clusters.by_size(len(columns) ** 2):
        own = shard.clusters.owners[rows[:, 0]]
        yield Roots(shard.first + own, scores[own], columns.T[rows])


class _Statistics(Statistics):
    _objective: EstimatingEquations

    @cached_property
    def dispersion(self) -> float:
        return self.pearson / self.nobs

    @cached_property
    def extras(self) -> Mapping[str, Any]:
        """Pan's criterion has the dispersion in its penalty, as in geepack."""
        equations, solution, first = self._objective, self._solution, self._objective.independence
        assert first is not None
        influence = solution.inverse("expected").solve(equations.units(solution).scores.T)
        penalty = np.vdot(first.information("expected").dense, influence @ influence.T)
        pearson, family = first.total(self._family.pearson), self._family
        quasi = self._total(lambda y, eta: family.derivatives(y, eta).loglik)
        qic = float(2 * penalty * self.nobs / pearson - 2 * quasi) if pearson else math.nan
        return {"qic": qic, "correlation": equations.structure.named(equations.alpha)}

    @cached_property
    def description(self) -> Description:
        description, equations = super().description, self._objective
        named = equations.structure.named(equations.alpha)
        count, largest = equations.sizes
        shown = [f"{name} = {value:.3f}" for name, value in named.items()]
        if len(shown) > _SHOWN_PARAMETERS:
            shown[_SHOWN_PARAMETERS:] = ["... (see .correlation)"]
        notes = [
            f"Working correlation: {equations.structure.description}"
            + (f", with {', '.join(shown)}." if shown else "."),
            f"Clusters ({equations.cluster}): {count:,}, of up to {largest:,} rows. The "
            "coefficients are averages over the population of clusters.",
        ]
        title = f"Generalized estimating equations: {description.title.partition(': ')[2]}"
        return replace(description, title=title, notes=(*description.notes, *notes))
