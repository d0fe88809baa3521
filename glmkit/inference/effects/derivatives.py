"""The derivative of a formula's variable, such as log(x) or a spline, in a column of the data."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.formula.steps import Read, Step
from glmkit.formula.values import Matrix, Value, numbers
from glmkit.frames import Frame

#: The ratio of successive steps in a derivative: irrational, so that no cycle fits them all.
_SHRINK = 40**0.5
_MAX_LEVELS = 40


def as_table(value: Value) -> Floats:
    return value.columns if isinstance(value, Matrix) else numbers(value)


@np.errstate(all="ignore")
def derivative(step: Step, read: Read, frame: Frame, spread: float) -> Floats:
    """By extrapolated differences, from one side where the other has a jump or no value.

    Each row's step shrinks until two estimates agree, because nothing else tells the scale on
    which a function bends: log(x) does so near zero, and a cycle within its period.
    """
    x = numbers(read(frame))
    if isinstance(step, Read):
        return np.ones_like(x)
    here = as_table(step(frame))
    rows: Ints = np.arange(len(x))
    width = np.maximum(1e-4 * spread, 1e-10 * np.abs(x))

    def quotients(level: int) -> Floats:
        """To the right and to the left, for the rows still open."""
        part, start, sides = frame.take(rows), x[rows], []
        for sign in (1, -1):
            there = start + sign * width[rows] / _SHRINK**level
            rise = as_table(step(part.attach({read.name: there}))) - here[..., rows]
            sides.append(rise / (there - start))
        return np.array(sides)

    far = quotients(1)
    best, error = _extrapolated(quotients(0), far), np.full(here.shape, np.inf)
    previous, unsettled = best.copy(), np.ones(here.shape, bool)
    for level in range(2, _MAX_LEVELS):
        near, size = quotients(level), width[rows] / _SHRINK**level
        estimate = _extrapolated(far, near)
        change, least = np.abs(estimate - previous), error[..., rows]
        rounding = 1e-15 * (np.abs(here[..., rows]) + np.abs(x[rows] * estimate)) / size
        agreed = change <= 1e-8 * np.abs(estimate) + rounding
        # Ridders's rule: once a small error grows again, rounding has taken over.
        unsettled &= ~((change > least) & (least < 1e-3 * np.abs(best[..., rows])))
        better = unsettled & (agreed | (change < least))
        best[..., rows] = np.where(better, previous, best[..., rows])
        error[..., rows] = np.where(better, change, least)
        unsettled &= ~agreed & (size > 1e-13 * np.abs(x[rows]))
        if not (kept := np.atleast_2d(unsettled).any(axis=0)).any():
            break
        rows, unsettled = rows[kept], unsettled[..., kept]
        far, previous = near[..., kept], estimate[..., kept]
    return best


def _extrapolated(far: Floats, near: Floats) -> Floats:
    """Richardson's limit of the quotients on each side, averaged if both sides are alike."""
    right, left = (_SHRINK * near - far) / (_SHRINK - 1)
    right_smooth, left_smooth = np.abs(far - near) <= 0.1 * np.abs(near)
    one_sided = np.where(right_smooth, right, left)
    return np.asarray(np.where(right_smooth == left_smooth, (left + right) / 2, one_sided))
