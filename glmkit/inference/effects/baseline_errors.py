"""The error that a Cox model's baseline adds to whatever is made from it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import GlmkitError, LimitError
from glmkit.frames.blocks import require_memory
from glmkit.model import Model
from glmkit.objectives.cox.objective import PartialLikelihood, partial_likelihood
from glmkit.objectives.cox.risks import Risks
from glmkit.variances.totals import Totals

NO_BASELINE = (
    "Curves need the baseline hazard. That stays with the rows if a fit is pooled, or is saved "
    "with baseline=False, or has strata and is saved with groups=False."
)
#: How many sums of steps a sandwich takes at once.
_BATCH = 16
#: The most rows × sums of steps in a sandwich.
MAX_INFLUENCES = 2_000_000_000


class BaselineErrors:
    """For sums Σ g h of the steps. Under the model, steps are independent of each other and of the
    score. A sandwich takes each row's influence on them instead, as it does for the parameters."""

    def __init__(self, model: Model) -> None:
        if model.stats.baseline is None:
            raise GlmkitError(NO_BASELINE)
        if model.stats.baseline.variances is None:
            raise GlmkitError(
                "The errors of curves would show the rows, so the file has none. Leave out "
                "interval=, or save the model with exact=True."
            )
        self._model, self._baseline = model, model.stats.baseline
        self._variances = model.stats.baseline.variances

    @property
    def df(self) -> float:
        """The fewest of any coefficient, since a curve depends on them all."""
        model = self._model
        return float(np.fmin.reduce(np.ravel(model.df), initial=model.variance.df))

    def own(self, sets: slice, gradients: Floats) -> tuple[Floats, Floats]:
        """With the parameters held: the sums' variances, and their covariances with those."""
        model, size = self._model, len(self._model.params)
        if model.variance.model_based:
            return gradients**2 @ self._variances[sets], np.zeros((len(gradients), size))
        self.require_room(len(gradients))
        variances, covariances = np.empty(len(gradients)), np.empty((len(gradients), size))
        # No row outside a stratum has any influence on its steps.
        rows, risks = self._risks.within(sets)
        steps = self._steps[sets] - (sets.start or 0)
        for first in range(0, len(gradients), _BATCH):
            batch = slice(first, first + _BATCH)
            own = risks.martingale(
                risks.cohort.terms.of_sets(gradients[batch, steps]) / risks.totals
            )
            variances[batch], covariances[batch] = self._influences.beside(rows, own)
        return variances * self._correction, covariances * self._correction

    def require_room(self, sums: int) -> None:
        """Of one stratum's sums. All the rows count, so the limit holds over all the strata."""
        if not self._model.variance.model_based and sums * self._objective.rows > MAX_INFLUENCES:
            raise LimitError(
                f"A robust band takes a pass over the rows for each of its {sums:,} points, and "
                f"rows x points may be up to {MAX_INFLUENCES:,}. Ask for survival at fewer times."
            )

    @cached_property
    def _objective(self) -> PartialLikelihood:
        require_memory(self._model.blocks, "A robust error of a survival curve")
        return partial_likelihood(
            self._model.objective,
            "Only a Cox model has a baseline.",
        )

    @cached_property
    def _steps(self) -> Ints:
        """The step of each risk set."""
        return np.lexsort((self._objective.cohort.sets.times, self._objective.set_strata)).argsort()

    @cached_property
    def _risks(self) -> Risks:
        return self._objective.risks(self._model.params)

    @cached_property
    def _influences(self) -> Totals:
        return Totals(self._model, self._model.inverse.solve(self._risks.scores(self._objective.x)))

    @cached_property
    def _correction(self) -> float:
        """The steps get the mean of any small-sample correction that the parameters have had."""
        model = self._model
        information = model.solution.information(model.information).dense
        plain = np.vdot(information, self._influences.covariance)
        return float(np.vdot(information, model.covariance.core) / plain) if plain > 0 else 1.0

    def of(self, sets: slice, gradients: Floats) -> tuple[Floats, Floats]:
        """What `combined` needs of each sum: a row to multiply x by, and a constant."""
        means = gradients * self._baseline.steps[sets] @ self._baseline.means[:, sets].T
        return self._terms(means, *self.own(sets, gradients))

    def of_sums(self, sets: slice, counted: Bools, counts: Ints) -> tuple[Floats, Floats]:
        """`of`, for the plain sums of the first steps."""
        if not self._model.variance.model_based:
            distinct, back = np.unique(counts, return_inverse=True)
            self.require_room(len(distinct))
            batches = np.split(distinct[:, None], range(_BATCH, len(distinct), _BATCH))
            parts = [
                self.of(sets, (counted & (np.arange(len(counted)) < b)).astype(float))
                for b in batches
            ]
            linear, constant = (np.concatenate(part)[back] for part in zip(*parts, strict=True))
            return linear, constant
        baseline = self._baseline
        table = np.vstack([self._variances[sets], baseline.steps[sets] * baseline.means[:, sets]])
        sums = np.pad(table * counted, [(0, 0), (1, 0)]).cumsum(axis=1)[:, counts]
        return self._terms(sums[1:].T, sums[0], np.zeros(1))

    def _terms(
        self, means: Floats, variances: Floats, covariances: Floats
    ) -> tuple[Floats, Floats]:
        linear = self._model.covariance.times(means.T).T - covariances
        return linear, ((linear - covariances) * means).sum(axis=1) + variances

    def combined(self, x: Floats, slopes: Floats, products: Floats, constant: Floats) -> Floats:
        """The errors of quantities × rows, from their slopes in η and the results of `of`."""
        own = self._model.covariance.variances(x.T)
        return np.asarray(np.sqrt(np.maximum(slopes * (slopes * own - 2 * products) + constant, 0)))

    def variances(self, gradients: Floats) -> Floats:
        """Of functions whose gradients are in the parameters, and then in every step."""
        direct, by_step = np.split(gradients, [len(self._model.params)], axis=1)
        variances, covariances = self.own(slice(None), by_step)
        total = self._model.covariance.variances(direct) + 2 * (direct * covariances).sum(axis=1)
        return np.asarray(np.maximum(total + variances, 0))
