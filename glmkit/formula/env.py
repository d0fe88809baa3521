"""Calling the user's own functions, which take and return NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import DataError
from glmkit.formula.arguments import call_with
from glmkit.formula.steps import Constant, Vector, combine
from glmkit.formula.values import NO_NUMBERS, Matrix, Value, numbers
from glmkit.frames import Factor, Logical
from glmkit.frames.readers import read_values


def user_function(
    function: Callable[..., Any], keywords: tuple[str | None, ...], parts: list[Vector], label: str
) -> Vector:
    """Apply a function from `env`, which must treat each row on its own."""
    constants = {
        at: _plain_constant(part.constant())
        for at, part in enumerate(parts)
        if isinstance(part.step, Constant)
    }
    varying = [part for at, part in enumerate(parts) if at not in constants]
    return combine(partial(_run, function, keywords, constants), varying, label, probe=True)


def _plain(value: Value) -> Any:
    """A value as the NumPy array that a user's function expects."""
    if isinstance(value, Factor):
        return np.array([*value.labels, None], dtype=object)[value.codes]
    if isinstance(value, Matrix):
        return value.columns.T.copy()
    if isinstance(value, Logical) and not (value.codes < 0).any():
        return value.codes == 1
    return numbers(value).copy()


def _plain_constant(value: Value) -> Any:
    plain = _plain(value)
    if plain.shape != (1,):
        return plain
    single = plain.item()
    return int(single) if isinstance(single, float) and single.is_integer() else single


def _run(
    function: Callable[..., Any],
    keywords: tuple[str | None, ...],
    constants: dict[int, Any],
    *columns: Value,
) -> Value:
    remaining = map(_plain, columns)
    values = [constants[at] if at in constants else next(remaining) for at in range(len(keywords))]
    try:
        result = call_with(function, keywords, *values)
    except Exception as error:
        if columns and not len(columns[0]):
            return NO_NUMBERS
        raise DataError(f"The function raised {type(error).__name__}: {error}") from error
    value: Value
    if np.ndim(result) == 2:
        value = Matrix.numbered(np.asarray(result, dtype=np.float64).T)
        if isinstance(result, pd.DataFrame):
            value = replace(value, names=tuple(map(str, result.columns)))
    else:
        value = read_values(result if np.ndim(result) else [result])
    if columns and len(value) != len(columns[0]):
        raise DataError(f"The function must return one value for each row, not {len(value)}.")
    return value
