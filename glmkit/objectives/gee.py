"""Generalized estimating equations, Σ D′V⁻¹(y − μ) = 0, for a marginal model of clustered rows.

Once the rows are standardised and whitened, each step is ordinary least squares.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.information import Information, Inverse
from glmkit.design.likelihood import Block, stacked
from glmkit.design.preparation import Prepared
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.families.base import Description, Family
from glmkit.families.slots import SHARED, Outcome, Predictors, take
from glmkit.formula import Spec
from glmkit.frames import Factor
from glmkit.objectives.base import Objective, Options, Units
from glmkit.objectives.rows import IndependentRows
from glmkit.objectives.statistics import Statistics
from glmkit.objectives.structures import Structure
from glmkit.solve.constraints import outside
from glmkit.solve.maximise import Restriction, Solution, maximise
from glmkit.solve.problem import Point

_MAX_ITERATIONS = 300
_TOLERANCE = 1e-8
_SHOWN_PARAMETERS = 45


class _Standardised(NamedTuple):
    #: dμ/dη and y − μ, each over the standard deviation.
    slopes: Floats
    residuals: Floats
    #: The quasi-likelihood of independent rows.
    value: float


@dataclass(frozen=True, kw_only=True)
class EstimatingEquations(Objective):
    name = "GEE (correlation=)"
    advice = "Use residuals(), or Wald tests and intervals."
    maximised = False

    #: The same rows as if independent, whose fit is the start and settles any separation.
    independent: IndependentRows
    cluster: str
    #: Every row, sorted by cluster and time and written out `freq` times, with no pieces.
    ordered: Block
    #: The working columns × those rows.
    x: Floats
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
        blocks, spec, correlation = prepared.blocks, prepared.encoder.spec, options.correlation
        assert correlation is not None
        x, rows = cls.whole_design(prepared, prepared.nobs), np.arange(spec.rows_used)
        if (freq := stacked(blocks, lambda block: block.freq)) is not None:
            rows = rows.repeat(freq.astype(np.intp))

        def factor(name: str) -> Factor:
            codes = stacked(blocks, lambda block: block.origin.groups[name].codes)
            return spec.factors["group", name].with_codes(codes[rows])

        order, structure = correlation.arrange({name: factor(name) for name in correlation.groups})
        rows = rows[order]
        ordered = Block(
            [],
            len(rows),
            take(stacked(blocks, lambda block: block.offset), rows),
            Outcome(stacked(blocks, lambda block: block.outcome.y)[rows]),
            take(stacked(blocks, lambda block: block.outcome.precision), rows),
            positions=rows,
        )
        return cls(
            **cls.fields(prepared),
            independent=IndependentRows.of(prepared, options),
            cluster=correlation.groups["cluster"],
            ordered=ordered,
            x=x.take(rows, axis=1),
            structure=structure,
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
            alpha = self._correlation(rows.residuals, alpha)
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

    def _point(self, params: Floats, rows: _Standardised, alpha: Floats) -> Point:
        table = self._whitened(rows, alpha)
        products = table @ table.T
        information = Information(products[:-1, :-1]) if np.isfinite(products).all() else None
        return Point(params, rows.value, products[-1, :-1], information, "expected")

    def units(self, solution: Solution) -> Units:
        rows, clusters = self._standardised(solution.params), self.structure.clusters
        assert rows is not None
        table, codes = self._whitened(rows, self.alpha), np.empty(self.rows, np.intp)
        codes[self.ordered.positions] = clusters.owners

        def roots() -> Iterator[tuple[Ints, Floats]]:
            for members in clusters.by_size(len(self.x) ** 2):
                yield clusters.owners[members[:, 0]], table[:-1].T[members]

        return Units(self.cluster, codes, clusters.totals(table[:-1] * table[-1]).T, roots)

    @np.errstate(all="ignore")
    def _standardised(self, params: Floats) -> _Standardised | None:
        """None if the parameters give no valid model."""
        family, rows, drift = self.likelihood.family, self.ordered, self.likelihood.drift
        y, offset = rows.outcome.y, 0 if rows.offset is None else rows.offset
        eta = Predictors(params @ self.x + offset)
        if drift is not None:
            eta = eta._replace(drift=Predictors(drift @ self.x))
        if family.bounded and outside(family.bounds(y, eta), eta, y, self.unit):
            return None
        loglik, score, curvature = family.derivatives(y, eta)
        ((_, _, precision),) = curvature if family.canonical else family.expected_curvature(y, eta)
        slopes = np.sqrt(precision)
        residuals = np.where(slopes == 0, 0.0, score[SHARED] / slopes)
        valid = np.isfinite(residuals.sum() + slopes.sum())
        return _Standardised(slopes, residuals, rows.total(loglik)) if valid else None

    def _correlation(self, residuals: Floats, last: Floats | None) -> Floats:
        weights = self.ordered.all_weights
        spread = np.sqrt(self.ordered.total(residuals**2) / weights.sum())
        return self.structure.estimate(residuals / (spread or 1.0), weights, last)

    def _whitened(self, rows: _Standardised, alpha: Floats) -> Floats:
        """The columns, and below them the residuals."""
        root = 1.0 if self.ordered.weights is None else np.sqrt(self.ordered.weights)
        table = np.empty((len(self.x) + 1, self.ordered.rows))
        np.multiply(self.x, rows.slopes * root, out=table[:-1])
        np.multiply(rows.residuals, root, out=table[-1])
        return self.structure.whiten(table, alpha)

    def statistics(self, solution: Solution) -> Statistics:
        return _Statistics(self, solution)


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
        sizes = equations.structure.clusters.sizes
        shown = [f"{name} = {value:.3f}" for name, value in named.items()]
        if len(shown) > _SHOWN_PARAMETERS:
            shown[_SHOWN_PARAMETERS:] = ["... (see .correlation)"]
        notes = [
            f"Working correlation: {equations.structure.description}"
            + (f", with {', '.join(shown)}." if shown else "."),
            f"Clusters ({equations.cluster}): {len(sizes):,}, of up to {sizes.max():,} rows. The "
            "coefficients are averages over the population of clusters.",
        ]
        title = f"Generalized estimating equations: {description.title.partition(': ')[2]}"
        return replace(description, title=title, notes=(*description.notes, *notes))
