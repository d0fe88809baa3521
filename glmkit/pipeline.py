"""The one way from the rows that a formula has chosen to a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from glmkit.design.encoder import Encoder
from glmkit.design.preparation import MAX_COEFFICIENTS, prepare
from glmkit.design.sampling import with_sampling_weights
from glmkit.errors import GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.formula import ModelFrame, Spec
from glmkit.frames import Blocks
from glmkit.model import Model
from glmkit.objectives.absorbed import AbsorbedFactors
from glmkit.objectives.base import Objective, Options
from glmkit.objectives.cox.objective import PartialLikelihood
from glmkit.objectives.gee import EstimatingEquations
from glmkit.objectives.matched import MatchedSets
from glmkit.objectives.mixed.linear import LinearMixed
from glmkit.objectives.mixed.objective import RandomEffects
from glmkit.objectives.rows import IndependentRows
from glmkit.objectives.smooths import solve_smoothed
from glmkit.solve.penalties import Firth
from glmkit.variances.sandwich import Estimator
from glmkit.variances.satterthwaite import BiasAdjusted, Satterthwaite
from glmkit.variances.survey import Sample

#: A call that asks for none of these has independent rows.
OBJECTIVES: list[type[Objective]] = [
    AbsorbedFactors,
    MatchedSets,
    PartialLikelihood,
    EstimatingEquations,
    RandomEffects,
    LinearMixed,
]


class LearntFormula(str):
    """A formula that brings the knots, levels and working columns learnt on other rows."""

    encoder: Encoder

    @classmethod
    def of(cls, encoder: Encoder) -> LearntFormula:
        formula = cls(encoder.spec.formula)
        formula.encoder = encoder
        return formula


@np.errstate(all="ignore")
def estimate(
    spec: Spec,
    rows: Blocks[ModelFrame],
    family: Family,
    options: Options,
    design: Sample | Literal["model"] | None = None,
    env: Mapping[str, Any] | None = None,
    like: Encoder | None = None,
) -> Model:
    """Choose the objective, prepare the design, add any penalty, solve, and find the variance."""
    family = family.for_response(spec.response)
    kind = _chosen(spec, family, options)
    if spec.has_smooths:
        options = _with_smooths(kind, options)
    options = kind.settled(family, options)
    family, information, method = kind.suited(family, options), options.information, options.method
    assert information and method
    penalised = method == "firth"
    if penalised:
        kind.require("penalties", f"method={options.method!r}")
        _require_firth(family)
    if not rows.in_memory:
        kind.require("partitions", "A fit")
    if like:
        spec, rows = spec.learnt_as(like.spec), rows.map(like.spec.recomputed)
    prepared = prepare(spec, rows, family, replace(like.design, shared=True) if like else None)
    if design != "model":
        prepared = with_sampling_weights(prepared, declared=design is not None)
    objective = kind.of(prepared, options)
    if information == "expected" and objective.likelihood.equations > MAX_COEFFICIENTS:
        raise LimitError(
            f"Expected information is formed for up to {MAX_COEFFICIENTS:,} thresholds, and "
            f"{spec.response.name} has {objective.likelihood.equations:,}. Use the observed one."
        )
    if penalised:
        objective = replace(objective, penalties=(*objective.penalties, Firth()), sample=None)
    solution = solve_smoothed(objective, information)
    # Near an edge a mean has little variance, and so a huge expected information. But the observed
    # one of a probability hardly sees the edge, and gives an arm with no events the largest error.
    on_edge = solution.rows_on_edge and not family.binary
    model = Model.of(solution, "observed" if on_edge else information, method)
    if spec.random:
        variance = Satterthwaite if family.least_squares else BiasAdjusted
        model = replace(model, variance=variance.of_model(model))
    if isinstance(design, Sample):
        return replace(model, variance=design.apply(model))
    cluster = None if design else model.objective.clusters_needed(solution, model.stats.dispersion)
    if cluster:
        model = Model.of(solution, "observed", model.method)
    elif objective.maximised and not objective.sampled:
        return model
    return replace(model, variance=Estimator.of(None, cluster, None, env).apply(model))


def _chosen(spec: Spec, family: Family, options: Options) -> type[Objective]:
    wanted = [kind for kind in OBJECTIVES if kind.is_wanted(spec, family, options)]
    if len(wanted) > 1:
        raise GlmkitError(
            f"A model cannot have both {wanted[0].name} and {wanted[1].name}. Keep one, and allow "
            "for further clustering with robust(cluster=...)."
        )
    return wanted[0] if wanted else IndependentRows


def _with_smooths(kind: type[Objective], options: Options) -> Options:
    """Smoothness is always chosen by REML, so to ask for that is to ask for the default."""
    if options.method == "firth" or not kind.maximised:
        other = "method='firth'" if kind.maximised else kind.name
        raise GlmkitError(
            f"s() is not available with {other}. Use a fixed spline, such as ns(x, df = 4)."
        )
    return options._replace(method=None) if options.method == "reml" else options


def _require_firth(family: Family) -> None:
    if not family.allows_firth:
        raise GlmkitError(
            f"method='firth' is not available for {family!r}. It serves binomial models with a "
            "logit, probit, cloglog, loglog or cauchit link, Poisson models with a log link, and "
            "multinomial and Cox models."
        )
