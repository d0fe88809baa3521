"""Fit a model to rows that a formula has chosen."""

from __future__ import annotations

import numpy as np

from glmkit.engine.firth import FirthProblem
from glmkit.engine.maximise import maximise
from glmkit.engine.peaks import highest_peak
from glmkit.engine.problem import Problem
from glmkit.errors import GlmkitError, LimitError
from glmkit.families.base import Family
from glmkit.formula import ModelFrame, Spec
from glmkit.frames import Blocks
from glmkit.inference.models.coefficients import Coefficients
from glmkit.inference.models.correlation import Correlation
from glmkit.inference.models.model import Model
from glmkit.inference.models.preparation import MAX_COEFFICIENTS, prepare


@np.errstate(all="ignore")
def estimate(
    spec: Spec,
    rows: Blocks[ModelFrame],
    family: Family,
    information: str,
    method: str,
    correlation: Correlation | None = None,
) -> Model:
    """The model at its maximum, with the information that its standard errors need."""
    ways = {"absorbed factors": spec.absorbed, "strata()": spec.strata, "correlation=": correlation}
    if len(chosen := [name for name, given in ways.items() if given]) > 1:
        raise GlmkitError(
            f"A model cannot have both {chosen[0]} and {chosen[1]}. Keep one, and allow for "
            "further clustering with robust(cluster=...)."
        )
    if spec.absorbed:
        from glmkit.inference.models.absorbed import estimate_absorbed

        return estimate_absorbed(spec, rows, family, information, method)
    if spec.strata:
        from glmkit.inference.models.conditional import estimate_conditional

        return estimate_conditional(spec, rows, family, information, method)
    if correlation:
        from glmkit.inference.models.gee import estimate_gee

        return estimate_gee(spec, rows, family, information, method, correlation)
    encoder, problem, reporting, start, nobs = prepare(spec, rows, family)
    if information == "expected" and problem.likelihood.equations > MAX_COEFFICIENTS:
        raise LimitError(
            f"Expected information is formed for up to {MAX_COEFFICIENTS:,} thresholds, and "
            f"{spec.response.name} has {problem.likelihood.equations:,}. Use the observed one."
        )
    if method == "firth":
        problem = _penalised(problem)
    maximum = highest_peak(maximise(problem, finish=information), finish=information)
    # A mean on the edge of its range has no variance, so its expected information is infinite.
    information = "observed" if maximum.rows_on_edge else information
    model = Model(Coefficients(encoder, reporting), maximum, start, nobs, information, method)
    # A maximum that does not determine its parameters is refused now, and not when first used.
    _ = model.inverse
    return model


def _penalised(problem: Problem) -> FirthProblem:
    if not problem.likelihood.family.allows_firth:
        raise GlmkitError(
            f"method='firth' is not available for {problem.likelihood.family!r}. It serves "
            "binomial models with a logit, probit, cloglog, loglog or cauchit link, Poisson "
            "models with a log link, and multinomial models."
        )
    return FirthProblem(problem.likelihood, problem.blocks, problem.rows, problem.start)
