"""Tests that a Cox model's hazard ratios hold at all times: Grambsch and Therneau (1994)."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Ints
from glmkit.errors import ConvergenceError, GlmkitError, require_choice
from glmkit.families.cox import cox
from glmkit.formula.splines import Spline
from glmkit.frames.blocks import require_memory
from glmkit.frames.results import table_of
from glmkit.inference.checks.hazards import schoenfeld
from glmkit.inference.intervals.replicates import Replicate
from glmkit.inference.survival.log_rank import chi_square, chi_square_table
from glmkit.inference.testing.tables import Tests, beside_omnibus, model_heading
from glmkit.inference.wald import chi_square_tail
from glmkit.model import Model
from glmkit.objectives.cox.objective import EVENTS_EACH, PartialLikelihood, partial_likelihood
from glmkit.objectives.cox.risk_sets import reached
from glmkit.solve.maximise import maximise
from glmkit.variances.totals import Totals

_SCALES = {"km": "1 - the Kaplan-Meier curve", "identity": "time", "log": "log time"}
#: A time trend with less than this share of its information left is one of the model's terms.
_ALIASED = 1e-9
#: One row in this many guides the early and late fits to a large cohort.
_SAMPLED = 17
#: The quantiles at which the spline that smooths the residuals has its knots.
_KNOTS = (0.05, 0.35, 0.65, 0.95)


def _objective(model: Model, transform: str) -> PartialLikelihood:
    require_choice("transform", transform, _SCALES)
    objective = partial_likelihood(
        model.objective,
        "The test of proportional hazards is for Cox models, so refit with family='cox'.",
    )
    if not len(model.params):
        raise GlmkitError("The model has no terms, so there is no hazard ratio to test.")
    return objective


def _time_scale(objective: PartialLikelihood, transform: str) -> Floats:
    """Each risk set's time, transformed, and centred on the events'."""
    cohort = objective.cohort
    scale = times = cohort.sets.times
    if transform == "log":
        if times.min() <= 0:
            raise GlmkitError("An event at time 0 has no log time. Use transform='km'.")
        scale = np.log(times)
    elif transform == "km":
        # The curve is of all the subjects, with no strata or weights.
        likelihood = replace(objective.likelihood, family=cox("breslow"), drift=None)
        subjects = objective.blocks.map(lambda block: block._replace(groups=(), weights=block.freq))
        risks = replace(objective, likelihood=likelihood, blocks=subjects).risks(None)
        survival = np.cumprod(np.append(1.0, 1 - risks.cohort.deaths / risks.totals))
        scale = 1 - survival[reached(risks.cohort.sets.times, times) - 1]
    return np.asarray(scale - np.average(scale, weights=cohort.deaths))


@np.errstate(all="ignore")
def ph_test(model: Model, transform: str) -> Tests:
    """Score tests of adding x × g(t), for all the terms and for each."""
    objective, coefficients = _objective(model, transform), model.coefficients
    risks, cohort = objective.risks(model.params), objective.cohort
    trend = cohort.terms.of_sets(_time_scale(objective, transform))
    means = objective.means(risks)
    cross, own = (objective.covariances(risks, means, trend**power) for power in (1, 2))
    # What is left of the trends' scores once the model's own coefficients have been fitted.
    explained = model.inverse.solve(cross)

    def score_of(values: Floats) -> Floats:
        return objective.totals(risks, lambda own: own.martingale(values))

    score, covariance = score_of(trend), own - cross @ explained
    # A smooth's penalty is a prior that balances the model's own score. Firth's is not.
    if model.method == "firth":
        score -= score_of(np.ones_like(trend)) @ explained
    tested = covariance
    if not model.variance.model_based:
        require_memory(model.blocks, "A robust test of proportional hazards")
        x = objective.x
        by_row = risks.scores(x, trend) - explained.T @ risks.scores(x)
        tested = Totals(model, by_row).covariance

    estimable = ~coefficients.aliased
    gradients = coefficients.gradients(estimable)
    gradients = gradients / np.linalg.norm(gradients, axis=1, keepdims=True)

    def row(held: Floats) -> tuple[float, float, float]:
        # The directions in which the parameters move no coefficient that is held.
        span = np.linalg.qr(held.T, "complete")[0][:, len(held) :]
        sizes, axes = np.linalg.eigh(span.T @ covariance @ span)
        real = sizes > _ALIASED * np.trace(span.T @ own @ span) + 1e-13 * np.trace(own)
        span = span @ axes[:, real] / np.sqrt(sizes[real])
        matrix = span.T @ tested @ span
        statistic, df = chi_square(score @ span, matrix, _ALIASED * np.trace(matrix))
        if df < real.sum() or df > model.variance.largest_test:
            return np.nan, int(real.sum()), np.nan
        return statistic, df, float(chi_square_tail(statistic, df))

    terms, owners = enumerate(model.spec.terms), coefficients.term[estimable]
    rows = {beside_omnibus(term.label): row(gradients[owners != k]) for k, term in terms}
    rows["Omnibus"] = row(gradients[:0])
    frame = chi_square_table(rows)
    middle, ratios = early_and_late(model, objective, score_of)
    notes = [f"Each log hazard ratio is tested for a trend in {_SCALES[transform]}."]
    if not model.variance.model_based:
        notes.append(f"The tests use the {model.variance.description}.")
    if untested := [label for label, test in rows.items() if np.isnan(test[0])]:
        notes.append(f"The data leave no trend to test for {', '.join(untested)}.")
    heading = [model_heading(model), "A small p-value says that a hazard ratio changes with time."]
    title = f"Hazard ratios up to time {middle:.6g}, which half the events reach, and after it"
    return Tests(
        "Score tests of proportional hazards", frame, heading, notes, {}, [(title, ratios)]
    )


def early_and_late(
    model: Model, objective: PartialLikelihood, score_of: Callable[[Floats], Floats]
) -> tuple[float, pd.DataFrame]:
    """The median event time, and the model fitted to the events up to it, and to those after."""
    cohort, order = objective.cohort, np.argsort(objective.cohort.sets.times)
    times, deaths = cohort.sets.times[order], cohort.deaths[order].cumsum()
    middle = times[deaths.searchsorted(deaths[-1] / 2)]
    middle = times[times < times[-1]].max(initial=times[0]) if middle == times[-1] else middle
    cut = (middle + times[times > middle].min(initial=np.inf)) / 2
    plain, shown = objective.with_drift(None), model.coefficients.parametric
    # The periods' scores are opposite, and each has about its share of the information.
    early = cohort.terms.of_sets(cohort.sets.times <= middle)
    share = np.average(early, weights=cohort.terms.weights)
    step = model.inverse.solve(score_of(early - share))

    def coef(problem: PartialLikelihood, step: Floats) -> Floats:
        if objective.sample and objective.blocks.in_memory:
            sample = problem.blocks.map(lambda block: block.take(slice(None, None, _SAMPLED)))
            events = sample.sum(lambda block: block.outcome.y[1].sum())
            if events >= EVENTS_EACH * len(model.params):
                problem = replace(problem, sample=sample)
        start = model.params + step.clip(-1, 1) if model.status == "converged" else objective.start
        with suppress(ConvergenceError):
            solution = maximise(replace(problem, start=start))
            return Replicate(solution, np.arange(len(start)), np.zeros(0)).coef(model)
        return np.full(len(model.coef), np.nan)

    first = coef(plain.with_events(lambda block: block.outcome.y[0] <= cut), step / share)
    columns = {"shared": model.coef, "early": first, "late": np.full(len(first), np.nan)}
    if not early.all():
        lasting = plain.blocks.map(lambda b: b.take(np.flatnonzero(b.outcome.y[0] > cut)))
        columns["late"] = coef(plain.on_rows(lasting), step / (share - 1))
    ratios = {name: np.exp(values[shown]) for name, values in columns.items()}
    return float(middle), table_of(ratios, model.coefficients.names[shown])


class Trends(NamedTuple):
    """Each event's estimate of the coefficients at its time, and a smooth curve through those."""

    times: Floats
    #: The times on the scale of the test.
    positions: Floats
    #: Coefficients × events.
    estimates: Floats
    grid: Floats
    #: The curves and their errors: 2 × coefficients × grid.
    curves: Floats


@np.errstate(all="ignore")
def trends(model: Model, transform: str, chosen: Ints) -> Trends:
    """From the scaled Schoenfeld residuals, whose mean at a time is about the coefficient then."""
    objective = _objective(model, transform)
    require_memory(model.blocks, "The plot of Schoenfeld residuals")
    if not model.finite[chosen].all():
        raise GlmkitError("An infinite or aliased coefficient has no trend. Name others in terms=.")
    cohort = objective.cohort
    rows, residuals = schoenfeld(objective, model.params)
    sets, weights = cohort.sets.last[rows], cohort.events[rows]
    positions = _time_scale(objective, transform)[sets]
    if not np.ptp(positions):
        raise GlmkitError("All the events are at one time, so there is no trend to draw.")
    loadings = model.inverse.solve(model.coefficients.gradients(chosen).T).T
    estimates = model.coef[chosen, None] + weights.sum() * loadings @ residuals
    grid = np.linspace(positions.min(), positions.max(), 101)
    knots = np.unique(np.quantile(positions, _KNOTS))
    basis, along = (_natural_spline(values, knots) for values in (positions, grid))
    fitting = np.linalg.pinv(basis * weights @ basis.T) @ basis
    fitted = estimates * weights @ fitting.T
    counts = 1.0 if cohort.freq is None else cohort.freq[rows]
    squares = (estimates - fitted @ basis) ** 2 * weights**2 / counts
    errors = [np.einsum("ik,ij,jk->k", along, fitting * s @ fitting.T, along) for s in squares]
    curves = np.array([fitted @ along, np.sqrt(errors)])
    return Trends(cohort.sets.times[sets], positions, estimates, grid, curves)


def _natural_spline(values: Floats, knots: Floats) -> Floats:
    """A basis × values. Beyond the outer knots, where events are few, it runs straight."""
    if len(knots) < 2:
        return np.array([np.ones_like(values), values])
    return Spline.cardinal(knots, cyclic=False).columns(values)
