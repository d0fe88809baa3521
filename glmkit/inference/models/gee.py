"""Fit a marginal model to clustered rows, by generalized estimating equations."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.engine.grouped.gee import Equations, Solution
from glmkit.engine.information import Covariance, Inverse
from glmkit.engine.likelihood import Block
from glmkit.engine.maximise import Restriction, maximise
from glmkit.engine.problem import Point, Problem
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.families.base import Description, Family
from glmkit.families.slots import Outcome, take
from glmkit.formula import ModelFrame, Spec
from glmkit.frames import Blocks
from glmkit.inference.models.coefficients import Coefficients
from glmkit.inference.models.correlation import Correlation
from glmkit.inference.models.dependent import require_plain_fit, require_room, stacked, whole_design
from glmkit.inference.models.model import Model
from glmkit.inference.models.preparation import prepare
from glmkit.inference.sandwich.robust import Estimator, Robust, robust
from glmkit.inference.testing.restricted import wald_statistic

#: With fewer clusters than this, the plain sandwich is noticeably too small.
_FEW_CLUSTERS = 40
_SHOWN_PARAMETERS = 45


class _ClusterSandwich(NamedTuple):
    covariance: Covariance
    description: str


@dataclass(frozen=True)
class _NoLikelihood(Problem):
    """Holds the rows, and stops anything from maximising as if they were independent."""

    def evaluate(self, theta: Floats, information: str | None = None) -> NoReturn:
        raise GlmkitError(
            "This needs a likelihood, and a GEE fit has none. Use Wald tests and intervals, or qic."
        )


@dataclass(frozen=True, kw_only=True)
class GeeModel(Model):
    correlation: Correlation
    equations: Equations = field(repr=False)
    solution: Solution
    #: The fit to independent rows, whose information QIC uses.
    independence: Point

    @property
    def has_likelihood(self) -> bool:
        return False

    @property
    def has_deviance(self) -> bool:
        return False

    @cached_property
    def deviance(self) -> float:
        return math.nan

    @cached_property
    def null_deviance(self) -> float:
        return math.nan

    @property
    def wald_df(self) -> float:
        return math.inf

    @property
    def dispersion(self) -> float:
        return self.pearson / self.nobs

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse(self.solution.information, self.solution.held)

    @property
    def working_correlation(self) -> dict[str, float]:
        return self.equations.structure.named(self.solution.alpha)

    @cached_property
    def qic(self) -> float:
        """Pan's criterion, with the dispersion in its penalty as geepack has it."""
        family, predictors = self.family, self.likelihood.at(self.independence.theta)
        pearson = self.blocks.sum(lambda b: b.total(family.pearson(b.outcome.y, predictors(b))))
        assert self.independence.information is not None
        penalty = np.vdot(self.independence.information.dense, self.solution.covariance)
        quasi = self.total(lambda y, eta: family.derivatives(y, eta).loglik)
        return float(2 * penalty * self.nobs / pearson - 2 * quasi) if pearson else math.nan

    @property
    def extra_statistics(self) -> dict[str, Any]:
        return {"qic": self.qic, "dispersion": self.dispersion, "dispersion_label": None}

    @property
    def description(self) -> Description:
        description, sizes = super().description, self.equations.structure.clusters.sizes
        shown = [f"{name} = {value:.3f}" for name, value in self.working_correlation.items()]
        if len(shown) > _SHOWN_PARAMETERS:
            shown[_SHOWN_PARAMETERS:] = ["... (see .correlation)"]
        notes = [
            f"Working correlation: {self.equations.structure.description}"
            + (f", with {', '.join(shown)}." if shown else "."),
            f"Clusters ({self.correlation.groups['cluster']}): {len(sizes):,}, of up to "
            f"{sizes.max():,} rows. The coefficients are averages over the population of clusters.",
        ]
        if len(sizes) < _FEW_CLUSTERS and not isinstance(self.sandwich, Robust):
            notes.append('With so few clusters the errors run small. Use robust("HC3").')
        title = f"Generalized estimating equations: {description.title.partition(': ')[2]}"
        return replace(description, title=title, notes=(*description.notes, *notes))

    def require_independent_rows(self, what: str) -> None:
        raise GlmkitError(
            f"{what} treats rows as independent, and in a GEE fit those of a cluster are not. "
            'Use residuals(), or robust("HC3") for few clusters.'
        )


def estimate_gee(
    spec: Spec,
    rows: Blocks[ModelFrame],
    family: Family,
    information: str,
    method: str,
    correlation: Correlation,
) -> Model:
    if not family.has_variance_function or family.ancillary:
        raise GlmkitError(
            f"correlation= needs a family with one mean and a known variance function, and "
            f"{family!r} is not one (a negative binomial needs theta=). Fit without correlation=, "
            f"and use robust(cluster={correlation.groups['cluster']!r})."
        )
    if information != "expected":
        raise GlmkitError("A GEE fit has sandwich errors, so it takes no information=.")
    require_plain_fit("correlation=", rows, method)
    encoder, problem, reporting, start, nobs = prepare(spec, rows, family)
    require_room("correlation=", nobs, problem.likelihood.layout)
    first = maximise(problem, finish=information)
    model = Model(Coefficients(encoder, reporting), first, start, nobs, information)
    return _solved(model, _equations(spec, first.problem, correlation), correlation)


def _solved(independent: Model, equations: Equations, correlation: Correlation) -> GeeModel:
    """From the fit to independent rows, whose separation and restrictions carry over."""
    first, problem = independent.maximum, independent.problem
    if len(first.tight):
        raise ConvergenceError(
            "A fitted mean is at the end of its range, where its variance is zero and GEE has no "
            "solution. Use the family's default link."
        )
    equations = replace(equations, likelihood=problem.likelihood)
    try:
        solution = equations.solve(first.theta, first.held)
    except ConvergenceError:
        if (sturdier := equations.structure.sturdier) is None:
            raise
        equations = replace(equations, structure=sturdier)
        solution = equations.solve(first.theta, first.held)
    maximum = replace(
        first,
        problem=_NoLikelihood(problem.likelihood, problem.blocks, problem.rows, problem.start),
        point=Point(solution.theta, math.nan, np.zeros_like(first.theta), solution.information),
        iterations=solution.iterations,
    )
    return GeeModel(
        independent.coefficients,
        maximum,
        independent.start,
        independent.nobs,
        independent.information,
        "gee",
        _sandwich(solution.covariance, correlation),
        correlation=correlation,
        equations=equations,
        solution=solution,
        independence=first.point._replace(information=first.information("expected")),
    )


def _sandwich(covariance: Floats, correlation: Correlation) -> _ClusterSandwich:
    description = f"GEE sandwich clustered by {correlation.groups['cluster']}"
    return _ClusterSandwich(Covariance(covariance), description)


@robust.register
def _robust(
    model: GeeModel, kind: str, cluster: Any, lags: Any, env: Mapping[str, Any] | None = None
) -> Model:
    name = model.correlation.groups["cluster"]
    own_clusters = cluster is None or (isinstance(cluster, str) and cluster == name)
    if kind not in ("HC0", "HC3") or not own_clusters or lags is not None:
        raise GlmkitError(
            f"A GEE fit's errors are already clustered by {name}. Its robust() takes only "
            "type='HC0', which is the default, or 'HC3', the Mancl-DeRouen correction."
        )
    plain = _sandwich(model.solution.covariance, model.correlation)
    if kind == "HC0":
        return model.changed(sandwich=plain)
    with np.errstate(all="ignore"):
        covariance = Covariance(model.equations.corrected_covariance(model.solution))
    description = f"Mancl-DeRouen {plain.description}"
    return model.changed(sandwich=Robust(Estimator(kind), covariance, description))


@wald_statistic.register
def _wald_in_submodel(
    model: GeeModel, restriction: Restriction, given: Floats | None = None
) -> float:
    """As in geepack's anova, the model that keeps `given` is fitted, with its own correlation."""
    if given is not None and 0 < len(given) < len(restriction.rows):
        rows, likelihood = model.problem, model.likelihood.with_drift(None)
        problem = Problem(likelihood, rows.blocks, rows.rows, rows.start, model.equations.unit)
        first, sandwich = maximise(problem, Restriction.of(given)), model.sandwich
        independent = Model(model.coefficients, first, model.start, model.nobs, model.information)
        with np.errstate(all="ignore"):
            model = _solved(independent, model.equations, model.correlation)
        if isinstance(sandwich, Robust):
            model = robust(model, "HC3", None, None)  # type: ignore[assignment]
        within = linalg.null_space(given @ restriction.rows.T).T
        restriction = Restriction(within @ restriction.rows, within @ restriction.targets)
        given = None
    return wald_statistic.dispatch(Model)(model, restriction, given)


def _equations(spec: Spec, problem: Problem, correlation: Correlation) -> Equations:
    """Every row in one block, sorted, and written out as many times as `freq` says."""
    blocks, rows = problem.blocks, np.arange(problem.rows)
    if (freq := stacked(blocks, lambda block: block.freq)) is not None:
        rows = rows.repeat(freq.astype(np.intp))
    groups = {
        name: spec.factors["group", name].with_codes(
            stacked(blocks, lambda block, name=name: block.origin.groups[name].codes)[rows]  # type: ignore[misc]
        )
        for name in correlation.groups
    }
    order, structure = correlation.arrange(groups)
    rows = rows[order]
    block = Block(
        [],
        len(rows),
        take(stacked(blocks, lambda block: block.offset), rows),
        Outcome(stacked(blocks, lambda block: block.outcome.y)[rows]),
        take(stacked(blocks, lambda block: block.outcome.precision), rows),
    )
    x = whole_design(blocks, problem.likelihood.layout).take(rows, axis=1)
    return Equations(problem.likelihood, block, x, structure, problem.unit)
