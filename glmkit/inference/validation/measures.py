"""Concordance, the Brier score and the calibration line, and Efron's correction for optimism."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import ConvergenceError, GlmkitError, require_whole
from glmkit.families.binomial import binomial
from glmkit.families.slots import FAR, SHARED, Outcome, Slot
from glmkit.inference.intervals.bootstrap import Resampling
from glmkit.inference.intervals.replicates import Replicate, generator, refittable_blocks, replicate
from glmkit.inference.testing.tables import Tests
from glmkit.inference.validation.cases import Cases
from glmkit.inference.validation.forecasts import (
    Forecast,
    forecast_of,
    has_one_predictor,
    stacked_risks,
)
from glmkit.inference.validation.recalibration import Recalibration
from glmkit.inference.validation.stacked import RUN, SMALL, Stack
from glmkit.model import Model
from glmkit.progress import progress

MEASURES = ["concordance", "brier", "slope", "intercept"]


@dataclass(frozen=True)
class Scoring:
    """Measures any forecast against some cases."""

    model: Model
    cases: Cases

    def recalibration(self, weights: Floats, freq: Floats) -> Recalibration:
        """By the model's own family or, if it has no one predictor, by the event's logit."""
        cases = self.cases
        if has_one_predictor(self.model) or cases.cut is None:
            return Recalibration(cases.family, cases.y, weights, freq, cases.strata, cases.cut)
        return Recalibration(binomial(), cases.happened, cases.seen(weights), freq, None, 0)

    @cached_property
    def whole(self) -> tuple[Floats, Recalibration]:
        cases = self.cases
        return cases.seen(cases.weights), self.recalibration(cases.weights, cases.freq)

    def on_all(self, forecast: Forecast, *others: Floats, line: Any = None) -> Floats:
        """A row of `MEASURES` for all the cases, whose calibration `line` may be known, and one
        for each of some other weights, whose line is left as a perfect one."""
        seen, recalibration = self.whole
        known = ~np.isnan(forecast.score)
        weights = np.array([self.cases.weights, *others]) * known
        values = np.full((len(weights), 4), [np.nan, np.nan, 1.0, 0.0])
        values[:, 0] = self.cases.pairs.concordance(np.where(known, forecast.score, 0.0), weights)
        values[0, 2:] = recalibration.line(forecast.predictor) if line is None else line
        if self.cases.cut is None:
            values[:, 3] *= np.nan if self.cases.family.partial else 1
            return values
        seen = np.array([seen, *map(self.cases.seen, others)]) * known
        risk, happened = np.where(known, forecast.risk, 0.0), self.cases.happened
        values[:, 1] = seen @ (happened - risk) ** 2 / seen.sum(axis=1)
        if self.cases.family.partial:
            values[:, 3] = np.log(seen @ happened / (weights @ risk))
        return values


@np.errstate(all="ignore")
def on_new_rows(model: Model, cases: Cases) -> Tests:
    forecast = forecast_of(model, cases)
    frame = pd.DataFrame({"estimate": Scoring(model, cases).on_all(forecast)[0]}, MEASURES)
    lines = [f"Model: {model.spec.formula}", f"New rows: {cases.freq.sum():,.0f}"]
    if cases.family.grouped:
        lines[1] = f"New cases: {cases.weights.sum():,.0f}"
    if cases.cut is not None and not np.isnan(forecast.risk).any():
        observed = np.average(cases.happened, weights=cases.seen(cases.weights))
        predicted = np.average(forecast.risk, weights=cases.weights)
        lines.append(
            f"Risk of {cases.event(model)}: {observed:.4g} seen, {predicted:.4g} predicted"
        )
    notes = [*_notes(model, cases, forecast, frame.estimate), *cases.notes]
    return Tests("Validation on new data", frame, lines, notes)


@np.errstate(all="ignore")
def corrected(model: Model, cases: Cases, count: int, seed: Any, clusters: Ints | None) -> Tests:
    """Each resample's fit is measured on that resample and on all the rows. The mean difference
    is the optimism."""
    require_whole("n", count, 2)
    rng, scoring, forecast = generator(seed), Scoring(model, cases), forecast_of(model, cases)
    scheme, places = _scheme(model, cases, clusters)
    apparent, each = scoring.on_all(forecast)[0], cases.weights / scheme.freq[places]
    # A maximum of the likelihood is calibrated on its own rows, and then so is every replicate.
    exact = slice(2, 3 if cases.family.partial else 4)
    calibrated = np.allclose(apparent[exact], [1, 0][: exact.stop - 2], 0, 1e-5)
    if calibrated:
        apparent[exact] = apparent[exact].round() + 0.0
    gaps, separated, lacking = np.full((count, 4), np.nan), 0, 0
    resamples = _resamples(scoring, lambda: scheme.counts(rng), each, places, count)
    for k, (counts, quick) in zip(progress(range(count), "validate"), resamples, strict=True):
        weights, limit, (again, line) = each * counts[places], None, quick or (None, None)
        if again is None:
            try:
                fitted = replicate(model, scheme.rows(counts))
            except ConvergenceError:
                continue
            refit = _as_model(model, fitted)
            again, limit = forecast_of(refit, cases), refit.separation
            if (unknown := _left_open(refit, fitted, cases, weights)) is not None:
                again = Forecast(*np.where(unknown, np.nan, np.array(again)))
                lacking += 1
        test, training = scoring.on_all(again, weights, line=line)
        if not calibrated:
            line = scoring.recalibration(weights, counts[places]).line(again.predictor)
            training[exact] = line[: exact.stop - 2]
        if limit:
            separated += 1
            # As a predictor that errs is multiplied without end, its slope falls to 0.
            if np.isnan(test[2]) and test[0] < 1 and calibrated:
                test[2] = 0.0
        gaps[k] = training - test
    used = np.isfinite(gaps)
    if not (succeeded := int(used.any(axis=1).sum())):
        raise GlmkitError("No resample could be fitted and scored. Try a simpler model.")
    optimism = np.where(used, gaps, 0).sum(axis=0) / used.sum(axis=0)
    columns = {"estimate": apparent - optimism, "apparent": apparent, "optimism": optimism}
    frame = pd.DataFrame(columns, MEASURES)
    lines = [f"Model: {model.spec.formula}", f"{scheme.description}: {count:,} replicates"]
    notes = list(_notes(model, cases, forecast, frame.estimate))
    for number, words in [
        (separated, "were separated: their rows with an infinite predictor are not in the slope"),
        (lacking, "lacked some level, and are not scored on its rows"),
        (count - succeeded, "failed, and are left out"),
    ]:
        notes += [f"{number:,} of the replicates {words}."] * bool(number)
    return Tests("Validation, corrected for optimism", frame, lines, notes)


def _resamples(
    scoring: Scoring, draw: Callable[[], Floats], each: Floats, places: Ints, count: int
) -> Iterator[tuple[Floats, tuple[Forecast, Any] | None]]:
    """Each resample's counts and, if it was small enough to stack, its forecast and line."""
    model, cases, family = scoring.model, scoring.cases, scoring.model.family
    regular = family.one_peak and model.status == "converged" and not model.objective.penalties
    small = len(cases.blocks) == 1 and 0 < len(places) * len(model.params) <= SMALL
    if not (regular and small and has_one_predictor(model)) or family.equations:
        yield from ((draw(), None) for _ in range(count))
        return
    (block,), likelihood = cases.blocks, model.likelihood
    slots, ones = [SHARED, *map(Slot, likelihood.layout.named)], np.ones(block.rows)
    jacobians = {slot: likelihood.jacobian(block, {slot: ones}).T for slot in slots}
    offset = 0.0 if block.offset is None else block.offset
    for first in range(0, count, RUN):
        counts = np.array([draw() for _ in range(min(RUN, count - first))])
        stack = Stack(family, cases.y, each * counts[:, places], counts[:, places], cases.strata)
        params = stack.maxima(jacobians, model.params, offset)
        solved = ~np.isnan(params[:, 0])
        params[~solved] = model.params
        indexes = params @ jacobians[SHARED] + offset
        risks = stacked_risks(model, cases, stack, params, indexes)
        solved &= cases.cut is None or ~np.isnan(risks).any(axis=1)
        for k, line in enumerate(scoring.whole[1].lines(indexes)):
            quick = Forecast(indexes[k], risks[k], indexes[k]), None if np.isnan(line[0]) else line
            yield counts[k], quick if solved[k] else None


def _scheme(model: Model, cases: Cases, clusters: Ints | None) -> tuple[Resampling, Ints]:
    """What to draw, and each case's place in it. Counts of independent outcomes are drawn one by
    one, so that a table and its single rows validate alike."""
    scheme = Resampling.of(model, refittable_blocks(model), clusters)
    family, weights = model.family, cases.weights.round(7)
    spread = family.estimates_dispersion or (family.binary and family.predictors)
    counted = family.discrete and not model.objective.sampled and (weights % 1 == 0).all()
    if spread or not counted or scheme.clusters is not None:
        return scheme, cases.rows
    blocks = [block._replace(outcome=Outcome(block.outcome.y)) for block in cases.blocks]
    return scheme._replace(blocks=blocks, freq=weights), np.arange(len(weights))


def _as_model(model: Model, fitted: Replicate) -> Model:
    """A replicate, in as much as prediction reads it."""
    solution, source = fitted.solution, fitted.source
    params, limit, stats = solution.params[source], solution.separation, model.stats
    params[: len(fitted.beyond)] += fitted.beyond.clip(-FAR, FAR)
    likelihood = model.likelihood
    if limit or likelihood.drift is not None:
        likelihood = replace(likelihood, drift=limit.direction[source] if limit else None)
    if model.family.partial:
        stats = solution.problem.statistics(solution)  # type: ignore[attr-defined]
    return replace(model, likelihood=likelihood, params=params, separation=limit, stats=stats)


def _left_open(refit: Model, fitted: Replicate, cases: Cases, weights: Floats) -> Bools | None:
    """The cases of a level that the resample lacks. Their coefficient is still the full fit's."""
    if not (flat := fitted.flat()).size:
        return None
    moves = refit.likelihood.along(flat @ np.random.default_rng(0).normal(size=flat.shape[1]))
    specific = refit.likelihood.layout.has_specific
    parts = (moves(block) for block in cases.blocks)
    moved = np.concatenate([e.differences[cases.cut] if specific else e.shared for e in parts])
    return np.asarray(np.abs(moved - moved[weights.argmax()]) > 1e-6 * np.abs(flat).max())


def _notes(model: Model, cases: Cases, forecast: Forecast, values: Any) -> Iterator[str]:
    family = model.family
    if cases.cut is None:
        yield "There is no Brier score, which needs right-censored times that all start from 0."
    elif family.censored:
        yield f"The Brier score is for {cases.event(model)}, weighted for censoring."
        if np.isnan(values["brier"]):
            yield "That is past the follow-up of the fit, or of a stratum. Give an earlier at=."
        if family.partial:
            yield "The intercept is the log of the risk seen over the risk predicted, by that time."
    elif family.ordered:
        line = "and intercept are" if has_one_predictor(model) else "and calibration line are"
        yield f"The Brier score {line} for {cases.event(model)}."
    if model.spec.random:
        yield "Predictions are averaged over the groups, as they are for a group not yet seen."
    if np.isnan(values["concordance"]):
        yield "The outcomes are all alike, so nothing can be ranked or recalibrated."
    elif np.isnan(values["slope"]):
        yield "There is no slope, as the predictions are all alike, or separate the outcomes."
    elif certain := int(np.isinf(forecast.predictor).sum()):
        yield f"The calibration line leaves out {certain:,} rows whose predictor is infinite."
