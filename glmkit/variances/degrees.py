"""A sandwich's variance, with degrees of freedom that depend on the contrast."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Ints
from glmkit.design.information import Covariance
from glmkit.model import Model, Variance
from glmkit.variances.reduced_bias import Linearisation

#: A contrast has no test if single units determine more than this share of its variance.
_ALONE = 0.05
#: Two contrasts are the same if their cosine is this close to 1.
_SAME = 1e-12


class Method(Protocol):
    """A kind of sandwich, which suits any model of the same rows."""

    def apply(self, model: Model) -> Sandwich: ...

    def ways(self, model: Model) -> list[tuple[Ints, Floats]]: ...

    def covariance_of(self, model: Model, gradients: Floats) -> Floats:
        """Of linear functions of the parameters, from the rows."""


class Leverage(NamedTuple):
    """The sums of a `Linearisation`, as covariances of the parameters that a sandwich covers."""

    own: Floats
    #: None if the degrees of freedom are fixed.
    noise: Floats | None
    #: None if no unit determines anything by itself.
    alone: Floats | None


class KnownDf(NamedTuple):
    """The η that a saved fit keeps: of each coefficient, of each term, and of all the slopes."""

    #: Each coefficient's gradient in the covered parameters.
    contrasts: Floats
    df: Floats
    #: The rows of `contrasts` that are tested together, and their η.
    joint: Sequence[tuple[Ints, float]]

    @np.errstate(all="ignore")
    def of_each(self, rows: Floats) -> Floats:
        cosines = np.nan_to_num(np.abs(_unit(rows) @ _unit(self.contrasts).T))
        return np.where(cosines.max(axis=1) > 1 - _SAME, self.df[cosines.argmax(axis=1)], np.nan)

    def of_all(self, rows: Floats) -> float:
        span = linalg.orth(_unit(rows).T)
        inside = np.linalg.norm(_unit(self.contrasts) @ span, axis=1) > 1 - _SAME
        same = (eta for own, eta in self.joint if len(own) == len(rows) and inside[own].all())
        return next(same, math.nan)


def _unit(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


@dataclass(frozen=True, kw_only=True)
class Sandwich(Variance):
    #: One for each way of clustering. With none, every test has `df`.
    leverages: tuple[Leverage, ...] = ()
    #: For other contrasts, a saved fit has only the lower bound that the leverages give.
    known: KnownDf | None = None
    #: These need the rows, and are not saved.
    estimator: Method | None = None
    linearisations: Sequence[Linearisation] = ()
    #: Covered parameters × the coordinates of the linearisations.
    coordinates: Floats | None = None

    def of(self, model: Model) -> Variance:
        assert self.estimator is not None
        return self.estimator.apply(model)

    def ways(self, model: Model) -> list[tuple[Ints, Floats]]:
        assert self.estimator
        return self.estimator.ways(model)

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
            exact = self.known.of_each(rows) if self.known else math.nan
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
        exact = [way.joint_df(contrasts) for way in self.linearisations]
        exact = exact or [self.known.of_all(rows) if self.known else math.nan]
        return eta if np.isnan(exact).any() else min(self.df, *exact)

    def without_rows(self, model: Model | None = None) -> Variance:
        known = self._known_of(model) if model and self.linearisations else self.known
        return replace(self, known=known, estimator=None, linearisations=(), coordinates=None)

    def _known_of(self, model: Model) -> KnownDf | None:
        coefficients, lead = model.coefficients, self.covariance.uncovered
        if not len(
            kept := np.flatnonzero(model.finite & ~(coefficients.is_threshold & bool(lead)))
        ):
            return None
        gradients, terms = coefficients.gradients(kept), coefficients.term[kept]
        chosen = [terms == k for k in np.unique(terms)] + [~coefficients.is_intercept[kept]]
        joint = [(np.flatnonzero(c), self._eta(gradients[c])) for c in chosen if c.sum() > 1]
        return KnownDf(gradients[:, lead:], np.asarray(model.df)[kept], joint)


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
