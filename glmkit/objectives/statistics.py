"""What a summary says about a fit, beyond its coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from glmkit.arrays import Bools, Floats
from glmkit.design.likelihood import Block
from glmkit.errors import ConvergenceError
from glmkit.families.base import Description, Form
from glmkit.families.slots import FAR, Predictors, weighted
from glmkit.objectives import counts
from glmkit.objectives.curves import FittedCurve, fitted_curves, roughness_of
from glmkit.solve.maximise import Restriction, Solution, maximise
from glmkit.solve.separation import separated_rows

if TYPE_CHECKING:
    from glmkit.objectives.base import Objective
    from glmkit.objectives.cox.baseline import Baseline
    from glmkit.objectives.mixed.posterior import Posterior

_NAMED_ROWS = 8


class Statistics:
    """Each is worked out when it is first wanted, since many take a pass over the rows. An
    objective that defines some of them differently has a subclass."""

    #: Only a partial likelihood has these.
    events: int | None = None
    baseline: Baseline | None = None

    def __init__(self, objective: Objective, solution: Solution) -> None:
        self._objective, self._solution = objective, solution
        self._family, self._spec = objective.likelihood.family, objective.encoder.spec
        self.nobs = objective.nobs
        self.status = solution.status
        self.iterations = solution.iterations
        self.on_edge = bool(len(solution.tight))
        #: The number of parameters estimated, other than a dispersion.
        self.rank = objective.likelihood.layout.size - len(objective.ties)
        self.estimates_dispersion = self._family.estimates_dispersion
        self.has_likelihood = (
            self._family.has_likelihood and objective.maximised and not objective.sampled
        )
        self.has_deviance = objective.maximised

    def saved(self) -> dict[str, Any]:
        """Every figure, for a fit that leaves its rows behind. A row's label may name a person."""
        cls = type(self)
        lazy = [name for name in dir(cls) if isinstance(getattr(cls, name), cached_property)]
        figures = {name: getattr(self, name) for name in [*vars(self), *lazy] if name[0] != "_"}
        return figures | {"separated_rows": (self.separated_rows[0], [])}

    @classmethod
    def known(cls, figures: Mapping[str, Any]) -> Statistics:
        """From those `saved`."""
        stats = cls.__new__(cls)
        vars(stats).update({"smooths": (), "smoothing_df": 0.0, "event_count": None, **figures})
        return stats

    def _total(self, per_row: Callable[[Any, Predictors], Floats]) -> float:
        predictors = self._objective.predictors(self._solution.params)
        return self._objective.blocks.sum(lambda b: b.total(per_row(b.outcome.y, predictors(b))))

    @cached_property
    def description(self) -> Description:
        roles = {term.role for term in self._spec.terms if term.variables and not term.predictor}
        form = Form("shared" in roles, "specific" in roles, self._spec.has_offset)
        return self._family.describe(form)

    @cached_property
    def extras(self) -> Mapping[str, Any]:
        """Figures that only this kind of model has, by the name of the fit's attribute."""
        return {}

    @cached_property
    def posterior(self) -> Posterior | None:
        """What the data say of any random effects."""
        return None

    @cached_property
    def smooths(self) -> tuple[FittedCurve, ...]:
        return fitted_curves(self._objective.coefficients, self._solution)

    # Counts.

    @property
    def edf(self) -> float:
        """The effective number of parameters: `rank`, less what a penalty takes from smooths."""
        return self.rank - sum(len(curve.positions) - curve.edf for curve in self.smooths)

    @cached_property
    def smoothing_df(self) -> float:
        """What AIC charges for estimating the smoothness. It is bounded as in mgcv."""
        penalty = roughness_of(self._objective)
        most = sum(curve.reference_df - curve.edf for curve in self.smooths)
        return min(penalty.uncertainty, most) if penalty else 0.0

    @cached_property
    def cases(self) -> float:
        """The responses that the rows stand for, with their counts and weights."""
        return self._objective.blocks.sum(lambda block: block.total(np.ones(block.rows)))

    @cached_property
    def event_count(self) -> int | None:
        """Of a binary response or of times. Sampling weights do not count."""
        if not counts.has_events(self._family):
            return None
        events = partial(counts.events, self._family, self._objective.sampled)
        total = self._objective.blocks.sum(lambda block: float(events(block).sum()))
        # A fraction that is no share of some trials holds no events.
        return round(total) if math.isclose(total, round(total)) else None

    @cached_property
    def df_residual(self) -> float:
        uncounted = sum(constant.defines_deviance for constant in self._family.ancillary)
        return self.nobs * max(len(self._family.equations), 1) - self.edf + uncounted

    @cached_property
    def df_null(self) -> int:
        null = self._objective.without_predictors()
        return round(self.df_residual + self.edf) - len(null.start) + len(null.ties)

    @cached_property
    def df_dispersion(self) -> float:
        """`df_residual` in the limiting model. A row that separation fits exactly has no residual,
        and to count it would make the dispersion too small."""
        if self.status != "separated":
            return self.df_residual
        predictors = self._objective.predictors(self._solution.params)

        def exact_rows(block: Block) -> float:
            exact = np.abs(predictors(block).location) > FAR / 2
            return float(exact.sum() if block.freq is None else block.freq @ exact)

        return self.df_residual - int(self._objective.blocks.sum(exact_rows)) + self._infinite

    @property
    def _infinite(self) -> int:
        """The number of parameters that the limiting model lacks."""
        return self._solution.separation.flat.shape[1] if self._solution.separation else 0

    @cached_property
    def separated_rows(self) -> tuple[int, list[Any]]:
        """How many rows gain from the separation, and the labels of the first few."""
        if self._solution.separation is None:
            return 0, []
        gaining = self._gaining()

        def found(block: Block) -> tuple[int, list[Any]]:
            rows = np.flatnonzero(gaining(block))
            return len(rows), block.origin.slice(rows[:_NAMED_ROWS]).index.tolist()

        blocks = self._objective.blocks
        return blocks.reduce(found, lambda a, b: (a[0] + b[0], (a[1] + b[1])[:_NAMED_ROWS]))

    def _gaining(self) -> Callable[[Block], Bools]:
        likelihood = self._objective.likelihood
        return lambda block: separated_rows(likelihood, block)

    # Sums over the rows.

    @property
    def _value_is_loglik(self) -> bool:
        """A single categorical response has no constants, and a saturated log-likelihood of 0."""
        return self._objective.constants.loglik is not None and not self._objective.penalties

    def _nonnegative(self, deviance: float) -> float:
        """Only −2 × the log of a density can be below zero, other than by rounding."""
        return max(deviance, 0.0) if self._family.moments or self._family.discrete else deviance

    @cached_property
    def deviance(self) -> float:
        if not self.has_deviance:
            return math.nan
        if self._value_is_loglik:
            return abs(2 * min(float(self._solution.value), 0.0))
        return self._nonnegative(self._total(self._family.deviance))

    @cached_property
    def pearson(self) -> float:
        plain = self.has_likelihood and not self._objective.penalties
        if self._family.least_squares and plain and self._solution.value < 0:
            return -2 * self._solution.value
        return self._total(self._family.pearson)

    @cached_property
    def dispersion(self) -> float:
        if not self.estimates_dispersion:
            return 1.0
        return self.pearson / self.df_dispersion if self.df_dispersion > 0 else math.nan

    @property
    def divisor(self) -> float:
        """The objective over this is a log-likelihood: it is any dispersion left out of it."""
        return self.dispersion if self.estimates_dispersion else 1.0

    @cached_property
    def loglik(self) -> float:
        if not self.has_likelihood:
            return math.nan
        if self._value_is_loglik:
            return min(float(self._solution.value), 0.0)
        family, predictors = self._family, self._objective.predictors(self._solution.params)
        dispersion = self.deviance / self.nobs if self.estimates_dispersion else 1.0
        if dispersion == 0:
            return math.inf

        def total(block: Block) -> float:
            rows = family.log_density(block.outcome, predictors(block), dispersion)
            return float(weighted(block.freq, rows).sum())

        return self._objective.blocks.sum(total)

    def criterion(self, penalty: float) -> float:
        """−2 loglik + penalty × parameters."""
        return -2 * self.loglik + penalty * (
            self.edf + self.smoothing_df + self.estimates_dispersion
        )

    @property
    def bic(self) -> float:
        """A partial likelihood has a term for each event, and not for each row."""
        return self.criterion(math.log(self.events or self.nobs))

    @np.errstate(all="ignore")
    def _deviance_at_mean(self) -> float:
        """That of an intercept alone, where it is known to fit the mean response. Otherwise NaN."""
        family, blocks = self._family, self._objective.blocks
        if (known := self._objective.constants.loglik) is not None:
            return -2 * known
        if not (moments := family.moments) or not moments.linear_in_response or family.predictors:
            return math.nan
        link = moments.link(np.array([blocks.sum(lambda b: b.total(b.outcome.y)) / self.cases]))
        if not np.isfinite(link + moments.mean(Predictors(link))).item():
            return math.nan

        def deviance(block: Block) -> float:
            return block.total(
                family.deviance(block.outcome.y, Predictors(link.repeat(block.rows)))
            )

        return self._nonnegative(blocks.sum(deviance))

    @cached_property
    def null_deviance(self) -> float:
        """With no predictors, keeping the offset. NaN if no such model is valid, as with no
        intercept and an inverse link."""
        spec = self._spec
        if not self.has_deviance:
            return math.nan
        free = spec.has_intercept and not len(self._objective.ties)
        if free and not spec.has_offset and math.isfinite(direct := self._deviance_at_mean()):
            return direct
        null, layout = self._objective.without_predictors(), self._objective.likelihood.layout
        kept = [constant.name for constant in self._family.ancillary if constant.defines_deviance]
        rows = np.eye(len(null.start))[[null.likelihood.layout.parts[name].start for name in kept]]
        values = self._solution.params[[layout.parts[name].start for name in kept]]
        try:
            solution = maximise(null, Restriction(rows, values))
            return self._nonnegative(solution.total(self._family.deviance))
        except ConvergenceError:
            return math.nan
