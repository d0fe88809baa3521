"""R's functions that put values together: `c`, `seq` and `cbind`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import FormulaError, LimitError
from glmkit.formula.limits import MAX_SEQUENCE
from glmkit.formula.steps import Constant, Vector, combine, operation
from glmkit.formula.syntax import COLUMN_OF
from glmkit.formula.values import Matrix, Value, numbers
from glmkit.frames import Factor, Logical
from glmkit.frames.levels import text_factor


def _concatenate(*parts: Vector) -> Vector:
    if len(parts) == 1 and not isinstance(parts[0].step, Constant):
        return parts[0].then("single_column")
    if any(isinstance(part.kind, Factor) for part in parts):
        texts: list[str | None] = []
        for part in parts:
            texts.extend(part.texts() or [None])
        return Vector.of(text_factor(np.arange(len(texts)), texts))
    joined = Vector.of(np.concatenate([[], *(numbers(part.constant()) for part in parts)]))
    if parts and all(isinstance(part.kind, Logical) for part in parts):
        codes = np.nan_to_num(numbers(joined.constant()), nan=-1)
        return Vector.of(Logical(codes.astype(np.int8)))
    return joined


def sequence(
    from_: Vector,
    to: Vector | None = None,
    by: Vector | None = None,
    length_out: Vector | None = None,
) -> Vector:
    """R's `seq`, and its `from:to`."""
    start = from_.number()
    if length_out is not None:
        count = length_out.whole_number(1, MAX_SEQUENCE)
        if to is not None:
            return Vector.of(np.linspace(start, to.number(), count))
        return Vector.of(start + np.arange(count) * (1.0 if by is None else by.number()))
    start, end = (1.0, start) if to is None else (start, to.number())
    step = np.copysign(1.0, end - start) if by is None else by.number()
    if not step or (end - start) / step < 0:
        raise FormulaError("Its step does not lead from its start to its end.")
    if (end - start) / step >= MAX_SEQUENCE:
        raise LimitError(f"A sequence is limited to {MAX_SEQUENCE:,} values.")
    values = start + step * np.arange(int((end - start) / step + 1e-10) + 1)
    return Vector.of(np.clip(values, min(start, end), max(start, end)))


def _unique(x: Vector) -> Vector:
    values = numbers(x.constant())
    return Vector.of(values[np.sort(np.unique(values, return_index=True)[1])])


def _reverse(x: Vector) -> Vector:
    return Vector.of(x.constant()[::-1])


@operation("matrix_column")
def _pick(x: Value, position: int) -> Floats:
    return np.asarray(x.columns[position]) if isinstance(x, Matrix) else numbers(x)


def _matrix_column(x: Vector, j: Vector) -> Vector:
    """R's `x[, j]`. A plain number counts as one column, because `scale` gives that here."""
    width = len(x.kind.names) if isinstance(x.kind, Matrix) else 1
    return x.then("matrix_column", position=j.whole_number(1, width) - 1)


@operation("bind_columns")
def _stack(*parts: Value, names: tuple[str, ...]) -> Matrix:
    return Matrix(np.array(np.broadcast_arrays(*map(numbers, parts))), names)


def bind_columns(parts: list[Vector], names: tuple[str, ...], label: str) -> Vector:
    """R's `cbind`."""
    if not parts:
        raise FormulaError("It needs at least one column.")
    return combine("bind_columns", parts, label, names=names)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "c": _concatenate,
    "seq": sequence,
    "unique": _unique,
    "rev": _reverse,
    COLUMN_OF: _matrix_column,
}
