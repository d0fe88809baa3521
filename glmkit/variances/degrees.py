"""A sandwich's variance, with degrees of freedom that depend on the contrast."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.design.information import Covariance
from glmkit.design.likelihood import stacked
from glmkit.families.slots import weighted
from glmkit.model import Model, Variance
from glmkit.objectives.base import Units
from glmkit.variances.reduced_bias import Linearisation

#: A contrast has no test if single units determine more than this share of its variance.
_ALONE = 0.05


class Method(Protocol):
    """A kind of sandwich, which suits any model of the same rows."""

    def apply(self, model: Model) -> Sandwich: ...

    def of_units(self, model: Model, units: Units) -> Floats: ...

    def covariance_of(self, model: Model, gradients: Floats) -> Floats:
        """Of linear functions of the parameters, from the rows."""


class Leverage(NamedTuple):
    """The sums of a `Linearisation`, as covariances of the parameters that a sandwich covers."""

    own: Floats
    #: None if the degrees of freedom are fixed.
    noise: Floats | None
    #: None if no unit determines anything by itself.
    alone: Floats | None


@dataclass(frozen=True, kw_only=True)
class Sandwich(Variance):
    #: One for each way of clustering. With none, every test has `df`.
    leverages: tuple[Leverage, ...] = ()
    #: A saved fit keeps the η of its coefficients and terms: rows of a key and an η. For other
    #: contrasts it has only the lower bound that the leverages give.
    remembered: Floats = field(default_factory=lambda: np.zeros((0, 2)))
    #: These need the rows, and are not saved.
    estimator: Method | None = None
    linearisations: Sequence[Linearisation] = ()
    #: Covered parameters × the coordinates of the linearisations.
    coordinates: Floats | None = None

    def of(self, model: Model) -> Variance:
        assert self.estimator is not None
        return self.estimator.apply(model)

    def of_totals(self, model: Model, by_row: Floats) -> Floats:
        rows, weights = len(by_row), stacked(model.blocks, lambda block: block.all_weights)
        copies = weighted(stacked(model.blocks, lambda block: block.freq), np.ones(rows))
        units = Units("", np.arange(rows), by_row * weights[:, None], copies=copies)
        assert self.estimator
        return self.estimator.of_units(model, units)

    def variances(self, model: Model, gradients: Floats) -> Floats:
        if self.covariance.covers(gradients) or self.estimator is None:
            return self.covariance.variances(gradients)
        variances = self.estimator.covariance_of(model, gradients).diagonal()
        return np.where(variances >= 0, variances, np.nan)

    @np.errstate(all="ignore")
    def df_from(self, form: Callable[[Covariance], Floats]) -> Floats | float:
        df: Floats | float = self.df
        for own, noise, alone in self.leverages:
            whole = form(Covariance(own))
            if noise is not None:
                df = np.minimum(df, np.fmax(whole / form(Covariance(noise)), 1.0))
            if alone is not None:
                df = np.where(form(Covariance(alone)) > _ALONE * whole, np.nan, df)
        return df

    def df_of(self, gradients: Floats) -> Floats | float:
        rows = gradients[:, self.covariance.uncovered :]
        bound = super().df_of(rows)
        if not any(way.noise is not None for way in self.leverages):
            return bound
        if self.coordinates is not None:
            exact = np.min([way.df((rows @ self.coordinates).T) for way in self.linearisations], 0)
        else:
            exact = np.array([self._recalled(row[None]) for row in rows])
        return np.where(np.isnan(exact + bound), bound, np.minimum(exact, self.df))

    def joint(self, rows: Floats) -> tuple[float, float]:
        """As for Hotelling's T² on η degrees of freedom."""
        if not self.leverages:
            return super().joint(rows)
        eta = self._eta(rows)
        df = eta - len(rows) + 1
        return (df / eta, df) if df > 0 else (math.nan, math.nan)

    def _eta(self, rows: Floats) -> float:
        if len(rows) == 1:
            return float(np.ravel(self.df_of(rows))[0])
        rows, eta = rows[:, self.covariance.uncovered :], self.df
        for own, noise, alone in self.leverages:
            whitened = np.linalg.pinv(_root(rows @ own @ rows.T)) @ rows
            if alone is not None and linalg.eigvalsh(whitened @ alone @ whitened.T)[-1] > _ALONE:
                return math.nan
            if noise is not None:
                eta = min(eta, len(rows) / np.vdot(whitened @ noise, whitened))
        contrasts = rows.T if self.coordinates is None else (rows @ self.coordinates).T
        exact = [way.joint_df(contrasts) for way in self.linearisations] or [self._recalled(rows)]
        return eta if np.isnan(exact).any() else min(self.df, *exact)

    def _recalled(self, rows: Floats) -> float:
        if not len(self.remembered):
            return math.nan
        found = np.abs(self.remembered[:, 0] - _key(rows)) < 1e-10
        return float(self.remembered[found.argmax(), 1]) if found.any() else math.nan

    def without_rows(self, model: Model | None = None) -> Variance:
        remembered = self.remembered
        if model and self.linearisations:
            coefficients, lead = model.coefficients, self.covariance.uncovered
            known = np.flatnonzero(model.finite & ~(coefficients.is_threshold & bool(lead)))
            gradients, terms = coefficients.gradients(known), coefficients.term[known]
            pairs = [*zip(gradients[:, None], np.asarray(model.df)[known], strict=True)]
            chosen = [terms == k for k in np.unique(terms)] + [~coefficients.is_intercept[known]]
            pairs += [
                (gradients[own], self._eta(gradients[own])) for own in chosen if own.sum() > 1
            ]
            remembered = np.reshape([(_key(rows[:, lead:]), eta) for rows, eta in pairs], (-1, 2))
        return replace(
            self, remembered=remembered, estimator=None, linearisations=(), coordinates=None
        )


def _key(rows: Floats) -> float:
    """A number that depends only on the span of the rows."""
    probe = np.cos(np.arange(1.0, rows.shape[1] + 1) ** 2)
    return float(((probe @ linalg.orth(rows.T)) ** 2).sum()) if rows.any() else math.nan


def _root(covariance: Floats, least: Floats | float = 0.0) -> Floats:
    """R with RR′ = covariance, and no columns for its null space. A variance far below the `least`
    is rounding error."""
    scales = np.sqrt(np.maximum(covariance.diagonal(), least))
    sizes, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    real = sizes > 1e-13 * sizes.max(initial=0)
    return np.asarray(scales[:, None] * axes[:, real] * np.sqrt(sizes[real]))


def whitening(model: Model, lead: int) -> Floats:
    """Parameters × coordinates in which the information is the identity. The first `lead`
    parameters are profiled out: they follow the others."""
    information, size = model.solution.information(model.information), len(model.params)
    leading = information.leading.diagonal if information.leading else np.zeros(0)
    diagonal = np.concatenate([leading, information.dense.diagonal()])[lead:]
    columns = model.inverse.covariance().times(np.eye(size, size - lead, -lead))
    root = _root(columns[lead:], 1 / np.where(diagonal > 1e-90, diagonal, 1.0))
    return np.vstack([columns[:lead] @ np.linalg.pinv(root).T if lead else root[:0], root])
