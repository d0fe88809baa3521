"""A fitted model as plain values: what every test, interval and prediction starts from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from glmkit.arrays import Bools, Floats
from glmkit.engine.design.layout import Layout
from glmkit.engine.information import Covariance, Inverse
from glmkit.engine.likelihood import Block, Likelihood
from glmkit.engine.maximise import Maximum, Restriction, maximise, remedy_for
from glmkit.engine.problem import Problem
from glmkit.engine.separation import separated_rows
from glmkit.errors import ConvergenceError, LimitError
from glmkit.families.base import Description, Family, Form, Start
from glmkit.families.slots import FAR, Part, Predictors, weighted
from glmkit.formula import Spec
from glmkit.frames import Blocks
from glmkit.inference.models.coefficients import Coefficients
from glmkit.inference.models.preparation import MAX_COEFFICIENTS, Encoder, start_vector

_NAMED_ROWS = 8
#: What depends on the maximum alone.
_LASTING = (
    "inverse",
    "deviance",
    "pearson",
    "loglik",
    "null_deviance",
    "coef",
    "cases",
    "df_dispersion",
)


class Sandwich(Protocol):
    """A covariance that takes the place of the model's own."""

    @property
    def covariance(self) -> Covariance: ...

    @property
    def description(self) -> str: ...


@dataclass(frozen=True)
class Model:
    """Whatever takes a pass over the rows is worked out when it is first wanted."""

    coefficients: Coefficients
    maximum: Maximum
    start: Start
    nobs: int
    #: The kind of information that gives standard errors.
    information: str
    method: str = "ml"
    sandwich: Sandwich | None = None

    @property
    def encoder(self) -> Encoder:
        return self.coefficients.encoder

    @property
    def spec(self) -> Spec:
        return self.encoder.spec

    @property
    def family(self) -> Family:
        return self.encoder.family

    @property
    def problem(self) -> Problem:
        return self.maximum.problem

    @property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood

    @property
    def blocks(self) -> Blocks[Block]:
        return self.problem.blocks

    @property
    def predictors(self) -> Callable[[Block], Predictors]:
        """Gives a block's fitted predictors. It holds no rows, so it can be sent to them."""
        return self.likelihood.at(self.maximum.theta)

    def changed(self, **fields: Any) -> Self:
        """The same maximum with other settings, keeping what is known about its likelihood."""
        model = replace(self, **fields)
        vars(model).update({name: vars(self)[name] for name in _LASTING if name in vars(self)})
        return model

    # Estimates.

    @property
    def status(self) -> str:
        return self.maximum.status

    @cached_property
    def coef(self) -> Floats:
        """NaN if aliased. Under separation, ±inf, or NaN if the data leave even the sign open."""
        coef = self.coefficients.of(self.maximum.theta)
        if self.maximum.separation:
            limits = self.maximum.separation.limits(self.coefficients.gradients())
            coef = np.where(limits == 0, coef, limits)
        if self.encoder.design.aliases is not None:
            coef[self.coefficients.aliased] = np.nan
        return coef

    @property
    def finite(self) -> Bools:
        return np.isfinite(self.coef)

    @cached_property
    def inverse(self) -> Inverse:
        inverse = self.maximum.inverse(self.information)
        if inverse.singular:
            raise ConvergenceError(
                "The data do not determine every parameter: the likelihood is flat at its maximum. "
                "Too many parameters for the data, or a group whose responses are all alike, can "
                f"cause this. {remedy_for(self.problem)}"
            )
        return inverse

    @cached_property
    def covariance(self) -> Covariance:
        """Of θ. Every Wald result uses it."""
        if self.sandwich:
            return self.sandwich.covariance
        return self.inverse.covariance().scaled(self.dispersion)

    @cached_property
    def se(self) -> Floats:
        return np.where(self.finite, np.sqrt(self.coefficients.variances(self.covariance)), np.nan)

    def vcov(self) -> Floats:
        self.require_dense("The whole covariance matrix", "Use se, hypothesis() or estimate()")
        matrix = self.covariance.of(self.coefficients.gradients())
        return np.where(np.outer(self.finite, self.finite), (matrix + matrix.T) / 2, np.nan)

    @property
    def ancillary(self) -> dict[str, tuple[float, float]]:
        """The estimate and standard error of θ or the scale, by name."""
        if self.family.ancillary is None:
            return {}
        name, report = self.family.ancillary
        estimate, slope = report(float(self.maximum.theta[-1]))
        last = np.eye(1, len(self.maximum.theta), len(self.maximum.theta) - 1)
        return {name: (estimate, abs(slope) * math.sqrt(self.covariance.variances(last)[0]))}

    # Counts.

    @property
    def rank(self) -> int:
        """The number of parameters in θ."""
        return self.likelihood.layout.size

    @property
    def df_residual(self) -> int:
        # glm.nb, like glm with a dispersion, does not count θ here. survreg counts its scale.
        uncounted = self.family.has_variance_function and self.family.ancillary is not None
        return self.nobs * max(len(self.family.equations), 1) - self.rank + uncounted

    @property
    def df_null(self) -> int:
        return self.df_residual + self.rank - self.null_layout.size

    @cached_property
    def df_dispersion(self) -> int:
        """`df_residual` in the limiting model. A row that separation fits exactly has no residual,
        and to count it would make the dispersion too small."""
        if self.status != "separated":
            return self.df_residual
        predictors = self.predictors

        def settled(block: Block) -> float:
            exact = np.abs(predictors(block).location) > FAR / 2
            return float(exact.sum() if block.freq is None else block.freq @ exact)

        return self.df_residual - int(self.blocks.sum(settled)) + self.infinite_parameters

    @property
    def infinite_parameters(self) -> int:
        return self.maximum.separation.flat.shape[1] if self.maximum.separation else 0

    @property
    def wald_df(self) -> float:
        """The degrees of freedom of a Wald statistic's t distribution: infinite for a z."""
        return self.df_dispersion if self.family.estimates_dispersion else math.inf

    @property
    def has_likelihood(self) -> bool:
        return self.family.has_likelihood

    @property
    def has_deviance(self) -> bool:
        return True

    # Words.

    @property
    def description(self) -> Description:
        roles = {term.role for term in self.spec.terms if term.variables}
        return self.family.describe(
            Form("shared" in roles, "specific" in roles, self.spec.has_offset)
        )

    @property
    def extra_statistics(self) -> dict[str, Any]:
        """Further fields of a summary's fit statistics."""
        return {}

    # Sums over the rows.

    def total(self, per_row: Callable[[Any, Predictors], Floats]) -> float:
        """The weighted sum of a function of the response and the fitted predictors."""
        return _total(self.maximum, per_row)

    @cached_property
    def cases(self) -> float:
        """The responses that the rows stand for, with their counts and weights."""
        return self.blocks.sum(lambda block: block.total(np.ones(block.rows)))

    @cached_property
    def separated_rows(self) -> tuple[int, list[Any]]:
        """How many rows gain from the separation, and the labels of the first few."""
        likelihood = self.likelihood

        def found(block: Block) -> tuple[int, list[Any]]:
            rows = np.flatnonzero(separated_rows(likelihood, block))
            return len(rows), block.origin.slice(rows[:_NAMED_ROWS]).index.tolist()

        return self.blocks.reduce(found, lambda a, b: (a[0] + b[0], (a[1] + b[1])[:_NAMED_ROWS]))

    @property
    def _maximum_is_loglik(self) -> bool:
        """A single categorical response has no constants, and a saturated log-likelihood of 0."""
        return self.start.loglik is not None and self.method == "ml"

    @cached_property
    def deviance(self) -> float:
        if self._maximum_is_loglik:
            return max(-2 * self.maximum.value, 0.0)
        return max(self.total(self.family.deviance), 0.0)

    @cached_property
    def pearson(self) -> float:
        if self.family.least_squares and self.has_likelihood and self.maximum.value < 0:
            return -2 * self.maximum.value
        return self.total(self.family.pearson)

    @property
    def dispersion(self) -> float:
        if not self.family.estimates_dispersion:
            return 1.0
        return self.pearson / self.df_dispersion if self.df_dispersion > 0 else math.nan

    @cached_property
    def loglik(self) -> float:
        if not self.has_likelihood:
            return math.nan
        if self._maximum_is_loglik:
            return float(self.maximum.value)
        family, predictors = self.family, self.predictors
        dispersion = self.deviance / self.nobs if family.estimates_dispersion else 1.0
        if dispersion == 0:
            return math.inf

        def total(block: Block) -> float:
            rows = family.log_density(block.outcome, predictors(block), dispersion)
            return float(weighted(block.freq, rows).sum())

        return self.blocks.sum(total)

    def criterion(self, penalty: float) -> float:
        """−2 loglik + penalty × parameters."""
        return -2 * self.loglik + penalty * (self.rank + self.family.estimates_dispersion)

    @cached_property
    def null_layout(self) -> Layout:
        """The intercepts, if the model has them, and any ancillary parameter."""
        equations, intercept = (
            len(self.family.equations),
            self.spec.has_intercept or self.spec.absorbed,
        )
        present = [intercept and equations, intercept and not equations, self.family.ancillary]
        return Layout.of([[np.ones((1, int(bool(part))))] for part in present], equations)

    @cached_property
    def null_maximum(self) -> Maximum:
        """The fit with no predictors, keeping the offset. θ stays at its estimate, as in glm.nb."""
        layout = self.null_layout
        start = start_vector(layout, self.start)
        likelihood = Likelihood(self.family, layout)
        problem = Problem(likelihood, self.blocks, self.problem.rows, start, self.problem.unit)
        restriction = None
        if self.family.has_variance_function and layout.parts[Part.SCALE].size:
            restriction = Restriction(np.eye(layout.size)[-1:], self.maximum.theta[-1:])
        return maximise(problem, restriction)

    @cached_property
    def null_deviance(self) -> float:
        """NaN if no model without predictors is valid, as with no intercept and an inverse link."""
        if self.start.loglik is not None and self.spec.has_intercept and not self.spec.has_offset:
            return -2 * self.start.loglik
        try:
            return max(_total(self.null_maximum, self.family.deviance), 0.0)
        except ConvergenceError:
            return math.nan

    def by_row(self, columns: Callable[[Block], Any]) -> Any:
        """Row results: a Series if the function gives an array, a DataFrame if it gives a dict."""

        def labelled(block: Block) -> pd.DataFrame | pd.Series[Any]:
            values = columns(block)
            if isinstance(values, dict):
                return pd.DataFrame(values, block.origin.index)
            series: pd.Series[Any] = pd.Series(values, block.origin.index)
            return series

        return self.blocks.gather(labelled)

    @property
    def matched_on(self) -> frozenset[str]:
        """The data columns whose effects matched sets remove."""
        return frozenset()

    # Refusals.

    def require_dense(self, what: str, remedy: str) -> None:
        if len(self.coefficients) > MAX_COEFFICIENTS:
            raise LimitError(
                f"{what} is available for up to {MAX_COEFFICIENTS:,} coefficients, and this model "
                f"has {len(self.coefficients):,}. {remedy}."
            )

    def require_independent_rows(self, what: str) -> None:
        """Models of matched sets or clusters refuse here."""


def _total(maximum: Maximum, per_row: Callable[[Any, Predictors], Floats]) -> float:
    predictors = maximum.problem.likelihood.at(maximum.theta)
    return maximum.problem.blocks.sum(lambda b: b.total(per_row(b.outcome.y, predictors(b))))
