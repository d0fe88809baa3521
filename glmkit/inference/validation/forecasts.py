"""What a model says of each case. A mixed model's risks are those of a group not yet seen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.likelihood import Block
from glmkit.families.links import LOGIT, DistributionLink
from glmkit.families.slots import Outcome, Predictors, unbounded
from glmkit.inference.checks.concordance import in_order
from glmkit.inference.checks.outcomes import ranking
from glmkit.inference.effects import hazards
from glmkit.inference.effects.prediction import Predictor
from glmkit.inference.validation.cases import Cases
from glmkit.inference.validation.stacked import Stack
from glmkit.model import Model


class Forecast(NamedTuple):
    #: What concordance ranks by.
    score: Floats
    #: The probability of the event, or NaN if the model gives none.
    risk: Floats
    #: The linear predictor, or the logit of the risk. Under separation it may be infinite.
    predictor: Floats


def has_one_predictor(model: Model) -> bool:
    """Whether one linear predictor, free of bounds, is all that differs between the rows."""
    family = model.family
    if family.binary:
        link = family.moments and family.moments.link
        if family.predictors or not isinstance(link, DistributionLink):
            return False
    varying = any(predictor.formula for predictor in family.predictors)
    return not (varying or model.spec.random or model.likelihood.layout.has_specific)


def forecast_of(model: Model, cases: Cases) -> Forecast:
    family, predictor, linear = model.family, Predictor.of(model), has_one_predictor(model)

    def of(block: Block) -> tuple[Floats, Floats, Floats]:
        eta = predictor.predictors(block)
        risk = _risk(model, predictor, block, eta, cases.cut)
        index = unbounded(eta.location) if linear or cases.cut is None else LOGIT(risk)
        if family.ordered:
            score = ranking(model, predictor.predictors)(block)
            return score, risk, -unbounded(_one_cut(eta, cases.cut).cuts[0]) if linear else index
        return (eta.location if linear else risk), risk, index

    width = 1 if linear and family.latent and not family.grouped else len(family.equations)
    parts = [of(chunk) for block in cases.blocks for chunk in block.chunks(width)]
    forecast = Forecast(*(parts[0] if len(parts) == 1 else np.hstack(parts)))
    if family.censored and (model.separation or not linear):
        return forecast._replace(score=in_order([*map(predictor.predictors, cases.blocks)]))
    return forecast


def stacked_risks(
    model: Model, cases: Cases, stack: Stack, params: Floats, shared: Floats
) -> Floats:
    """Fits × cases, from each fit's parameters and shared predictor."""
    if model.family.partial and cases.cut is not None:
        return np.asarray(-np.expm1(-stack.cumulative_hazards(shared, cases.cut)))
    parts = model.likelihood.layout.named.items()
    named = {name: params[:, part.start].repeat(shared.shape[1]) for name, part in parts}
    eta = Predictors(shared.ravel(), named=named)
    return _risk(model, Predictor.of(model), Block([], shared.size), eta, cases.cut).reshape(
        shared.shape
    )


def _one_cut(eta: Predictors, cut: int) -> Predictors:
    drift = eta.drift and _one_cut(eta.drift, cut)
    return eta._replace(category=eta.category[cut : cut + 1], drift=drift)


def _risk(model: Model, predictor: Predictor, block: Block, eta: Predictors, cut: float) -> Floats:
    family = model.family
    if cut is None:
        return np.full(block.rows, np.nan)
    if family.partial:
        return np.asarray(
            1 - hazards.predicted(model, "survival", np.array([cut]), None, 0, block)[0, 0]
        )
    if family.censored:
        return np.asarray(1 - predictor.predict("survival", eta, np.array([cut])).values[0])
    if family.ordered and (model.spec.random or family.grouped):
        return np.asarray(1 - predictor.predict("cumulative", eta).values[int(cut)])
    if family.ordered:
        return family.tails(Outcome(np.full(block.rows, cut)), eta, 1.0)[1].clip(0, 1)
    if family.moments and not (family.predictors or model.spec.random):
        # A log or identity link can take a new row past the range of a probability.
        return family.moments.link.mean(eta.location).value.clip(0, 1)
    return np.asarray(predictor.predict("response", eta).values[0])
