"""What a summary says about a mixed model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.design.components import loadings_in
from glmkit.design.likelihood import Block
from glmkit.families.base import Description
from glmkit.families.slots import Predictors
from glmkit.objectives.mixed.posterior import Posterior
from glmkit.objectives.statistics import Statistics
from glmkit.solve.maximise import Solution

if TYPE_CHECKING:
    from glmkit.objectives.mixed.objective import RandomEffects

#: The variance of the latent error that each link stands for.
_LATENT = {
    "logit": math.pi**2 / 3,
    "probit": 1.0,
    "cloglog": math.pi**2 / 6,
    "loglog": math.pi**2 / 6,
}


class MixedStatistics(Statistics):
    """The deviance is −2 loglik, as lme4 prints it, since there is no saturated model."""

    _objective: RandomEffects

    def __init__(self, objective: RandomEffects, solution: Solution) -> None:
        super().__init__(objective, solution)
        # Any dispersion is among the parameters, and the objective is the log-likelihood itself.
        self.estimates_dispersion = False
        self.loglik = solution.value
        if objective.penalties:
            # The curves are held at their estimates, as they are in a fit without random effects.
            plain = replace(objective, reml=False, penalties=())
            self.loglik = plain.evaluate(solution.params).value
        self.deviance = -2 * self.loglik
        self.null_deviance = math.nan
        self.dispersion = objective.components.dispersion(solution.params)
        self.on_edge = bool(solution.tight[:, : -objective.components.count].any())

    @cached_property
    def posterior(self) -> Posterior | None:
        return self._objective.posterior(self._solution.params)

    @cached_property
    def description(self) -> Description:
        objective, family = self._objective, self._family
        description = super().description
        kind, colon, rest = description.title.partition(":")
        kind = kind.replace(" model", " mixed model") if " model" in kind else f"Mixed {kind}"
        if family.least_squares:
            fitted = "REML" if objective.reml else "maximum likelihood"
        elif objective.points == 1:
            fitted = "maximum likelihood, with Laplace's approximation"
        else:
            points = " x ".join([str(objective.points)] * objective.components.width)
            fitted = f"maximum likelihood, with adaptive quadrature on {points} points"
        equations = (
            *description.equations,
            f"Normal random effects are added to x*beta. Fitted by {fitted}.",
        )
        return replace(description, title=kind + colon + rest, equations=equations)

    @cached_property
    def extras(self) -> Mapping[str, Any]:
        """The intraclass correlation of each grouping, if the family has a latent scale: its share
        of the variance, averaged over the rows where there are slopes."""
        objective, params = self._objective, self._solution.params
        predictors, spans = objective.likelihood.finite_at(params), objective.components.spans

        def variances(block: Block) -> Any:
            eta = predictors(block)
            squares, own = loadings_in(eta) ** 2, self._own_variance(eta)
            shares = [
                *(squares[span].sum(axis=0) for span in spans),
                np.broadcast_to(own, block.rows),
            ]
            return np.array(shares) @ (np.ones(block.rows) if block.freq is None else block.freq)

        totals = objective.blocks.sum(variances)
        names = [grouping.name for grouping in objective.components.groupings]
        shares = dict(zip(names, (totals / totals.sum()).tolist(), strict=False))
        # Fits whose likelihoods are of different kinds cannot be compared. An exact one has none.
        kind = "" if objective.accurate or self._family.least_squares else str(objective.points)
        if objective.reml and not objective.penalties:
            kind = " ".join(["REML", *objective.coefficients.names])
        return {"icc": shares, "likelihood": kind}

    def _own_variance(self, eta: Predictors) -> Any:
        family = self._family
        if family.latent:
            return _LATENT.get(family.latent.link.name, math.nan) * family.latent.spread(eta) ** 2
        if family.binary and family.moments and not family.predictors:
            return _LATENT.get(family.moments.link.name, math.nan)
        return self.dispersion if family.least_squares else math.nan
