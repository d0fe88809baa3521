"""Rubin's rules, which make one result of those from several imputed copies of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.components import triangular
from glmkit.design.information import Covariance
from glmkit.model import Model, Variance
from glmkit.objectives.statistics import Statistics
from glmkit.solve.penalties import WIDTH

#: With more leading parameters than this, such as thresholds, only the others are covered.
_MOST_LEADING = 2_000


@np.errstate(all="ignore")
def barnard_rubin(within: Any, between: Any, copies: int, complete_df: Any) -> Any:
    """The degrees of freedom of Barnard and Rubin (1999), Biometrika 86, 948-955."""
    share = np.where(between > 0, between / (within + between), 0.0)
    return 1 / (share**2 / (copies - 1) + 1 / (_adjusted(complete_df) * (1 - share)))


def _adjusted(complete_df: Any) -> Any:
    return complete_df * (1 - 2 / (complete_df + 3))


@np.errstate(all="ignore")
def missing_information(within: Floats, between: Floats, df: Any) -> Floats:
    """The fraction of the information about an estimate that the missing values would have had."""
    return np.asarray((between + 2 * within / (df + 3)) / (within + between))


def pooled_estimates(estimates: Floats, errors: Floats, df: Floats) -> tuple[Floats, ...]:
    """From arrays of copies × quantities: estimates, errors, df and missing information."""
    copies, within = len(estimates), (errors**2).mean(axis=0)
    between = (1 + 1 / copies) * estimates.var(axis=0, ddof=1)
    df = barnard_rubin(within, between, copies, df.mean(axis=0))
    fraction = missing_information(within, between, df)
    return estimates.mean(axis=0), np.sqrt(within + between), df, fraction


@dataclass(frozen=True, kw_only=True)
class Rubin(Variance):
    """The mean covariance within the copies, plus that of the estimates between them."""

    within: Covariance
    #: With the factor 1 + 1/m, for the error in the mean of m estimates.
    between: Covariance
    complete_df: float
    #: Each copy's variance, if its degrees of freedom differ by contrast.
    complete: tuple[Variance, ...]

    def df_from(self, form: Callable[[Covariance], Floats]) -> Floats:
        dfs = [variance.df_from(form) for variance in self.complete] or [self.complete_df]
        return self._df(form, sum(dfs) / len(dfs))

    def df_of(self, gradients: Floats) -> Floats:
        dfs = [variance.df_of(gradients) for variance in self.complete] or [self.complete_df]
        return self._df(lambda covariance: covariance.variances(gradients), sum(dfs) / len(dfs))

    def _df(self, form: Callable[[Covariance], Floats], complete_df: Any) -> Floats:
        df = barnard_rubin(form(self.within), form(self.between), self.imputations, complete_df)
        return np.asarray(df)

    def missing_information(self, form: Callable[[Covariance], Floats], df: Any) -> Floats:
        return missing_information(form(self.within), form(self.between), df)

    def _increase(self, rows: Floats) -> float:
        """The mean relative increase in variance that the missing values cause."""
        relative = np.linalg.lstsq(self.within.of(rows), self.between.of(rows))[0]
        return max(float(relative.trace()) / len(rows), 0.0)

    def joint_covariance(self, rows: Floats) -> Floats:
        """That of the D1 test. Few copies estimate the whole between matrix too roughly."""
        within = self.within.of(rows)
        return within * (1 + self._increase(rows)) if np.isfinite(within).all() else within

    def joint(self, rows: Floats) -> tuple[float, float]:
        joints = [variance.joint(rows) for variance in self.complete] or [(1.0, self.complete_df)]
        scale, complete_df = np.mean(joints, axis=0).tolist()
        if len(rows) == 1:
            return scale, float(self._df(lambda v: v.variances(rows), complete_df)[0])
        spread = len(rows) * (self.imputations - 1)
        return scale, _d1_df(self._increase(rows), len(rows), spread, complete_df)

    def with_covariances(self, changed: Callable[[Covariance], Covariance]) -> Variance:
        complete = tuple(variance.with_covariances(changed) for variance in self.complete)
        total, within, between = map(changed, (self.covariance, self.within, self.between))
        return replace(self, covariance=total, within=within, between=between, complete=complete)

    def without_rows(self, model: Model | None = None) -> Variance:
        copies = model.copies if model and model.copies else [None] * len(self.complete)
        pairs = zip(self.complete, copies, strict=False)
        return replace(self, complete=tuple(own.without_rows(copy) for own, copy in pairs))


@np.errstate(all="ignore")
def _d1_df(increase: float, q: int, t: int, complete_df: float) -> float:
    """Reiter's (2007), Biometrika 94, 502-508. With too few copies or rows for that, Li,
    Raghunathan and Rubin's (1991), joined with the complete data's as Barnard and Rubin's are."""
    r, adjusted = np.float64(increase), _adjusted(np.float64(complete_df))
    if t <= 4:
        large = t * (1 + 1 / q) * (1 + 1 / r) ** 2 / 2
    else:
        a = r * t / (t - 2)
        large = 4 + (t - 4) * (1 + 1 / a) ** 2
        two, four = adjusted - 2 * (1 + a), adjusted - 4 * (1 + a)
        if 0 < four < math.inf:
            terms = two / (1 + a) ** 2 + (8 * two / four + 4) / (1 + a)
            terms += 4 / two + 16 * two / four**2 + 8 / four
            return float(4 + four / (1 + a**2 * terms / (t - 4)))
    return float(1 / (1 / large + (1 + r) / adjusted))


def pooled(copies: Sequence[Model]) -> Model:
    """One model from several that have the same working columns."""
    first, count, variances = copies[0], len(copies), [copy.variance for copy in copies]
    moved = [in_parameters_of(first, copy) for copy in copies]
    params, covariance = np.array([each for each, _ in moved]), first.covariance
    size, leading = params.shape[1], covariance.leading
    lead = max(first.likelihood.lead, covariance.uncovered)
    if leading is not None and len(leading.diagonal) > _MOST_LEADING:
        lead = len(leading.diagonal)
    covered = np.eye(size - lead, size, lead)
    within = sum(own.of(covered) for _, own in moved) / count
    deviations = (params - params.mean(axis=0))[:, lead:]
    between = deviations.T @ deviations * (1 + 1 / count) / (count - 1)
    as_covariance = partial(Covariance.of_last, uncovered=lead)
    own = first.variance.description
    variance = Rubin(
        as_covariance(within + between),
        count - 1,
        f"variance pooled over {count} imputations" + (f" of the {own}" if own else ""),
        min(variance.largest_test for variance in variances),
        shows_df=True,
        gap=next((variance.gap for variance in variances if variance.gap), None),
        imputations=count,
        within=as_covariance(np.asarray(within)),
        between=as_covariance(between),
        complete_df=float(np.mean([variance.df for variance in variances])),
        complete=tuple(variances) if first.variance.shows_df else (),
    )
    return replace(
        first,
        params=params.mean(axis=0),
        separation=next((copy.separation for copy in copies if copy.separation), None),
        variance=variance,
        stats=_statistics(copies),
        fitted=None,
        copies=tuple(copies),
    )


def in_parameters_of(first: Model, copy: Model) -> tuple[Floats, Covariance]:
    """Each fit chooses its own axes and signs for random effects, and its unit of dispersion."""
    common, own = first.encoder.random, copy.encoder.random
    if common is None or own is None:
        return copy.params, copy.covariance
    turn = np.linalg.solve(common.basis, own.basis)

    def converted(params: Floats) -> Floats:
        root = triangular(turn @ own.root(params))
        params = common.with_root(params, root * np.where(root.diagonal() < 0, -1, 1))
        params[-1] *= common.dispersion_unit / own.dispersion_unit if own.dispersion_unit else 1
        return params

    jacobian, width = np.eye(len(copy.params)), WIDTH * copy.objective.unit
    for k in range(-own.count, 0):
        step = width * jacobian[:, k]
        jacobian[:, k] = (converted(copy.params + step) - converted(copy.params - step)) / (
            2 * width
        )
    return converted(copy.params), Covariance(copy.covariance.of(jacobian))


def _statistics(copies: Sequence[Model]) -> Statistics:
    """Counts and the dispersion are averaged. The copies have no likelihood in common."""
    each = [copy.stats for copy in copies]
    first, statuses = each[0], {stats.status for stats in each}
    # What is more than a number, such as a baseline hazard, belongs to its own copy.
    figures: dict[str, Any] = {
        name: value if np.isscalar(value) else () if type(value) in (tuple, list) else None
        for name, value in first.saved().items()
    }
    for name in ("nobs", "df_residual", "df_null", "df_dispersion"):
        figures[name] = round(np.mean([getattr(stats, name) for stats in each]))
    for name in ("cases", "dispersion"):
        values = np.array([getattr(stats, name) for stats in each])
        figures[name] = float(values[0] + (values - values[0]).mean())
    events = [stats.event_count for stats in each]
    figures["event_count"] = None if None in events else round(np.mean(np.array(events)))
    figures |= dict.fromkeys(["deviance", "null_deviance", "loglik", "pearson"], math.nan)
    # An ancillary parameter's mean is off its edge unless it is on it in every copy.
    rows_on_edge = any(copy.solution.rows_on_edge for copy in copies)
    on_edge = rows_on_edge or all(stats.on_edge for stats in each)
    status = "boundary" if rows_on_edge or statuses == {"boundary"} else "converged"
    status = "separated" if "separated" in statuses else status
    extras = {name: _averaged([stats.extras[name] for stats in each]) for name in first.extras}
    if copies[0].family.least_squares and first.has_deviance and first.null_deviance > 0:
        extras["unexplained"] = float(np.mean([s.deviance / s.null_deviance for s in each]))
    return Statistics.known(
        figures
        | {"has_likelihood": False, "has_deviance": False, "on_edge": on_edge, "status": status}
        | {"description": first.description, "separated_rows": (0, []), "iterations": None}
        | {"extras": extras}
    )


def _averaged(values: Sequence[Any]) -> Any:
    """Estimates by name, such as correlations, are averaged. A criterion is left blank."""
    if not isinstance(values[0], dict):
        return values[0] if isinstance(values[0], str) else math.nan
    return {name: float(np.mean([each[name] for each in values])) for name in values[0]}
