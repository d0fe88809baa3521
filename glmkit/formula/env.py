"""Calling the user's own functions, which take and return NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import DataError
from glmkit.formula.arguments import call_with
from glmkit.formula.steps import Apply, Constant, Step, Vector, combine, operation
from glmkit.formula.syntax import Call
from glmkit.formula.values import NO_NUMBERS, Matrix, Value, numbers
from glmkit.frames import Factor, Logical
from glmkit.frames.readers import read_values


def user_function(
    function: Callable[..., Any], call: Call, parts: list[Vector], label: str
) -> Vector:
    """Apply a function from `env`, which must treat each row on its own."""
    constants = tuple(
        part.step.value if isinstance(part.step, Constant) else None for part in parts
    )
    varying = [part for part in parts if not isinstance(part.step, Constant)]
    saved: dict[str, Any] = {"name": call.function, "keywords": call.keywords, "function": function}
    return combine("user_function", varying, label, probe=True, constants=constants, **saved)


def bind(step: Step, env: Mapping[str, Any]) -> Step:
    """The step with the functions of this `env`, and no others."""
    if not isinstance(step, Apply):
        return step
    arguments = {key: value for key, value in step.arguments.items() if key != "function"}
    if step.operation == "user_function" and callable(function := env.get(arguments["name"])):
        arguments["function"] = function
    operands = tuple(bind(operand, env) for operand in step.operands)
    return replace(step, operands=operands, arguments=arguments)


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


@operation("user_function")
def _run(
    *columns: Value,
    name: str,
    keywords: tuple[str | None, ...],
    constants: tuple[Value | None, ...],
    function: Callable[..., Any] | None = None,
) -> Value:
    """`constants` has an entry for each argument, which is None in the place of a column."""
    if function is None:
        raise DataError(
            f"The function {name} came from env, and is not saved with a model. "
            f"Give it again, as in load(path, env={{{name!r}: ...}})."
        )
    remaining = map(_plain, columns)
    values = [next(remaining) if given is None else _plain_constant(given) for given in constants]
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
