"""Profile likelihoods, and the confidence limits that are their roots."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.coefficients import as_list
from glmkit.design.information import Inverse
from glmkit.errors import ConvergenceError, GlmkitError, require_choice, warn
from glmkit.inference.intervals.ancillary import ancillary_limits
from glmkit.inference.wald import LIMITS, critical_value
from glmkit.model import Model
from glmkit.progress import progress
from glmkit.solve.maximise import NoValidModel, Restriction, Solution

#: Each limit takes a pass over the rows or more, so further thresholds get Wald limits.
MAX_PROFILED_THRESHOLDS = 100
#: A limit is exact to about this many standard errors.
_TOLERANCE = 1e-8
_MAX_STEPS = 25
_MAX_REFITS = 100
#: A profile that stays level over this many typical predictors stays so for ever.
_LEVEL_WIDTH = 12
#: The information at the maximum serves while each step is below this share of the last.
_GOOD_CONTRACTION = 0.02


class _SignedRoot(NamedTuple):
    """A point of a profile: the signed root's size, and its slope in the coefficient."""

    root: float
    slope: float


class Profile:
    """The likelihood, maximised with one coefficient held at each value."""

    def __init__(self, model: Model, position: int) -> None:
        self._model, self._estimate = model, float(model.coef[position])
        self._name = model.coefficients.names[position]
        self._gradient = model.coefficients.gradients([position])[0]
        self._length = float(np.linalg.norm(self._gradient))
        self._near: Solution = model.solution

    def at(self, value: float) -> _SignedRoot:
        """The root is infinite where no model is valid."""
        model, rows = self._model, self._gradient[None] / self._length
        target = np.array([value / self._length])
        try:
            near = self._near = self._near.refit(Restriction(rows, target))
        except NoValidModel:
            return _SignedRoot(math.inf, math.nan)
        root = math.sqrt(max(2 * (model.solution.value - near.value) / model.stats.divisor, 0.0))
        if not root:
            return _SignedRoot(0.0, math.nan)
        # The score is a mix of the constraints, and the restriction's share is the profile's slope.
        constraints = np.vstack([rows, near.tight, near.problem.ties])
        multipliers = np.linalg.lstsq(constraints.T, near.point.score)[0]
        return _SignedRoot(root, -multipliers[0] / (self._length * model.stats.divisor * root))

    def limit(self, side: int, critical: float) -> float:
        """The value below (`side` −1) or above (1) the estimate where the root is `critical`."""
        if math.isnan(self._estimate) or self._estimate == side * math.inf:
            return side * math.inf
        if math.isfinite(self._estimate) and not len(self._model.solution.tight):
            found = self._by_joint_steps(side, critical)
            if found is not None:
                return found
        self._near = self._model.solution
        return self._by_refits(side, critical)

    def _by_joint_steps(self, side: int, critical: float) -> float | None:
        """Move all the parameters at once, to the limit of the local quadratic model.

        This is the method of Venzon and Moolgavkar (1988). It needs no refit, and on many rows
        only a pass or two. None if it does not settle.
        """
        model, gradient = self._model, self._gradient
        solution, inverse = model.solution, model.inverse
        cutoff = critical**2 * model.stats.divisor
        params, value, score = solution.params, solution.value, np.zeros(len(gradient))
        last_size = 0.0
        for _ in range(_MAX_STEPS):
            newton_step, along = inverse.solve(score), inverse.solve(gradient)
            remaining = cutoff - 2 * (solution.value - value) + score @ newton_step
            if remaining <= 0 or inverse.singular:
                return None
            multiplier = side * np.sqrt(remaining / (gradient @ along))
            step = newton_step + multiplier * along
            params, size = params + step, abs(step @ (score + multiplier * gradient)) / cutoff
            contraction = math.sqrt(size / last_size) if last_size else math.nan
            if size * contraction < _TOLERANCE / 100 or size < _TOLERANCE**2:
                return float(gradient @ params)
            if contraction > 1:
                return None
            wanted = "observed" if contraction > _GOOD_CONTRACTION else None
            point = solution.problem.evaluate(params, wanted)
            if not np.isfinite(point.value):
                return None
            if point.information is not None:
                inverse = Inverse(point.information, solution.held)
            value, score, last_size = point.value, point.score, size
        return None

    def _by_refits(self, side: int, critical: float) -> float:
        """Newton's method on the root, inside a bracket. Values are mirrored so that it rises."""
        model = self._model
        stride = self._length * model.objective.unit
        inner, outer, inner_root = side * self._estimate, math.inf, 0.0
        if math.isfinite(inner):
            error = math.sqrt(model.covariance.variances(self._gradient[None])[0])
            stride = critical * error if error > 1e-6 * stride else stride / 8
            value = inner + stride
        else:
            value = side * float(self._gradient @ model.params)
        tolerance, failed = _TOLERANCE * stride, False
        # Another part of the model may fit the same rows, so that the profile never falls.
        levels_off, first = model.family.levels_off, value
        unit = self._length * model.objective.unit
        for _ in range(_MAX_REFITS):
            try:
                root, slope = self.at(side * value)
            except ConvergenceError:
                root, slope = math.nan, math.nan
            if not root < critical:
                outer, failed = value, math.isnan(root)
            elif (
                math.isinf(outer) and value - inner > stride / 2 and _has_plateau(inner_root, root)
            ) or (levels_off and root < 1e-3 and value - first > _LEVEL_WIDTH * unit):
                return side * math.inf
            else:
                inner, inner_root = value, root
            step = (critical - root) / np.float64(side * slope)
            if abs(step) < tolerance and abs(critical - root) < 1e-4:
                return side * (value + step)
            if outer - inner < tolerance / 10:
                if failed:
                    break
                return side * inner
            if math.isinf(outer - inner):
                stride *= 2
                distance = min(stride, abs(step)) if side * slope > 0 else stride
                value += distance if root < critical else -distance
            else:
                value = value + step if inner < value + step < outer else (inner + outer) / 2
        warn(
            f"The {'upper' if side > 0 else 'lower'} profile limit of {self._name} is NaN, because "
            f"the likelihood has no maximum near {side * value:.4g}. Try a simpler model, or "
            "method='wald'."
        )
        return math.nan


def _has_plateau(before: float, after: float) -> bool:
    """Whether the root has risen from zero and then stopped rising."""
    return after > 1e-3 and abs(after - before) < _TOLERANCE


def critical_root(model: Model, position: int, level: float) -> float:
    """The root of the likelihood ratio at a coefficient's limits."""
    rows, variance = model.coefficients.gradients([position]), model.variance
    t, size = (
        float(np.ravel(critical_value(level, variance.df_of(rows)))[0]),
        variance.effective_size(rows),
    )
    return t if math.isinf(size) else math.sqrt(size * math.log1p(t * t / size))


@np.errstate(all="ignore")
def confidence_limits(
    model: Model, level: float, method: str, terms: str | Iterable[str] | None
) -> pd.DataFrame:
    """`conf_low` and `conf_high`, by coefficient."""
    require_choice("method", method, ["profile", "wald"])
    names = [] if terms is None else as_list(terms)
    own = [n for n in names if n in model.ancillary and not len(model.coefficients.matching(n))]
    if own:
        profiling = method == "profile" and model.variance.model_based
        tables = [
            pd.DataFrame([ancillary_limits(model, name, level, profile=profiling)], [name], LIMITS)
            if name in own
            else confidence_limits(model, level, method, name)
            for name in progress(names, "confint")
        ]
        return pd.concat(tables)
    coefficients = model.coefficients
    chosen = coefficients.chosen(None if terms is None else names)
    half_widths = critical_value(level, model.df) * model.se
    limits = model.coef[chosen, None] + np.outer(half_widths[chosen], [-1, 1])
    # A quadratic likelihood has the Wald limits as its roots.
    quadratic = model.family.least_squares or not model.stats.divisor > 0
    if method == "profile" and model.variance.model_based and not quadratic:
        profiled = ~coefficients.aliased[chosen]
        thresholds = coefficients.is_threshold[chosen]
        if thresholds.sum() > MAX_PROFILED_THRESHOLDS:
            profiled &= ~thresholds
            warn(
                f"The {thresholds.sum():,} thresholds have Wald limits, because at most "
                f"{MAX_PROFILED_THRESHOLDS} are profiled at a time. Choose some with terms=."
            )
        for row in progress(np.flatnonzero(profiled), "confint"):
            profile, critical = (
                Profile(model, chosen[row]),
                critical_root(model, chosen[row], level),
            )
            limits[row] = profile.limit(-1, critical), profile.limit(1, critical)
    return pd.DataFrame(limits, coefficients.names[chosen], LIMITS)


@np.errstate(all="ignore")
def profile_curve(
    model: Model, position: int, points: int | Sequence[float] | Floats = 41
) -> tuple[Floats, Floats]:
    """Values of a coefficient, and how far the log-likelihood falls when it is held at each.

    `points` gives the values, or how many to spread over the 99.9% interval. The fall is divided
    by the dispersion, and is infinite where no model is valid.
    """
    name = model.coefficients.names[position]
    model.variance.require_model_based("A profile", "Profile the plain fit")
    if np.isnan(model.coef[position]) or not model.stats.divisor > 0:
        raise GlmkitError(f"{name} has no profile: it is aliased, or the data do not limit it.")
    if isinstance(points, int | np.integer):
        values = np.linspace(*_span(model, position), points)
    else:
        values = np.array(points, float)
    # Outwards from the estimate, so that each refit starts beside the last and stays on its ridge.
    roots, below = np.empty(len(values)), values < model.coef[position]
    sides = [Profile(model, position), Profile(model, position)]
    for k in progress(np.argsort(np.where(below, -values, values)), "profile"):
        roots[k] = sides[int(below[k])].at(values[k]).root
    return values, roots**2 / 2


def _span(model: Model, position: int) -> tuple[float, float]:
    """The 99.9% interval. An open end is closed well past the bend of the curve."""
    profile, critical = Profile(model, position), critical_root(model, position, 0.999)
    ends = {side: profile.limit(side, critical) for side in (-1, 1)}
    closed = [side for side, end in ends.items() if math.isfinite(end)]
    if not closed:
        raise GlmkitError(f"The profile of {model.coefficients.names[position]} is nearly flat.")
    if len(closed) == 1:
        side = closed[0]
        ends[-side] = ends[side] + 2 * (profile.limit(side, critical / 8) - ends[side])
    return ends[-1], ends[1]
