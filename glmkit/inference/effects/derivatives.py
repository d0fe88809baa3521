"""The derivative of a formula's variable, such as log(x) or a spline, in a column of the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmkit.arrays import Floats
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
    here, width = as_table(step(frame)), np.maximum(1e-4 * spread, 1e-10 * np.abs(x))

    def quotients(width: Floats) -> list[Floats]:
        """To the right and to the left."""
        return [
            (as_table(step(frame.attach({read.name: there}))) - here) / (there - x)
            for there in (x + width, x - width)
        ]

    far = quotients(width / _SHRINK)
    result = best = previous = _extrapolated(quotients(width), far)
    least, unsettled = np.full(here.shape, np.inf), np.ones(here.shape, bool)
    rows: Any = slice(None)
    width = width / _SHRINK
    for _ in range(_MAX_LEVELS):
        width = width / _SHRINK
        near = quotients(width)
        estimate = _extrapolated(far, near)
        change = np.abs(estimate - previous)
        rounding = 1e-15 / width * (np.abs(here) + np.abs(x * estimate))
        agreed = change <= 1e-8 * np.abs(estimate) + rounding
        # Ridders's rule: once a small error grows again, rounding has taken over.
        unsettled &= ~((change > least) & (least < 1e-3 * np.abs(best)))
        better = unsettled & (agreed | (change < least))
        best, least = np.where(better, previous, best), np.where(better, change, least)
        result[..., rows] = best
        unsettled &= ~agreed & (width > 1e-13 * np.abs(x))
        if not len(kept := np.flatnonzero(np.atleast_2d(unsettled).any(axis=0))):
            break
        rows, frame = np.arange(result.shape[-1])[rows][kept], frame.take(kept)
        x, here, width, best, least, previous, *far = (
            values.take(kept, axis=-1) for values in (x, here, width, best, least, estimate, *near)
        )
        unsettled = unsettled.take(kept, axis=-1)
    return result


def _extrapolated(far: list[Floats], near: list[Floats]) -> Floats:
    """Richardson's limit of the quotients on each side, averaged if both sides are alike."""

    def side(far: Floats, near: Floats) -> tuple[Floats, Any]:
        gap = near - far
        return near + gap / (_SHRINK - 1), np.abs(gap) <= 0.1 * np.abs(near)

    (right, right_smooth), (left, left_smooth) = map(side, far, near)
    one_sided = np.where(right_smooth, right, left)
    return np.where(right_smooth == left_smooth, (left + right) / 2, one_sided)
