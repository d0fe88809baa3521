"""Expressions ready to run on any rows, with everything learnt from the data built in.

Steps are data. Their fields, and the names of operations and of their arguments, are saved.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from glmkit.arrays import Bools
from glmkit.errors import DataError, FormulaError
from glmkit.formula.contrasts import Contrast
from glmkit.formula.syntax import shorten
from glmkit.formula.values import (
    NO_NUMBERS,
    Value,
    categories,
    conform,
    is_low_precision,
    kind_if_present,
    kind_of,
    logical,
    merge_kinds,
    missing_rows,
    numbers,
    rounded_like,
    single_column,
)
from glmkit.frames import Blocks, Factor, Frame, LocalBlocks
from glmkit.frames.levels import as_factor
from glmkit.frames.text import parse_numbers, strip_labels
from glmkit.frames.times import rezoned

Result = TypeVar("Result")
Operation = TypeVar("Operation", bound=Callable[..., Value])

#: All that a step can do. Each takes its operands by position, and what was learnt by keyword.
OPERATIONS: dict[str, Callable[..., Value]] = {
    "as_kind": conform,
    "as_logical": logical,
    "as_numbers": numbers,
    "parse_numbers": parse_numbers,
    "round_like": rounded_like,
    "single_column": single_column,
}


def operation(name: str) -> Callable[[Operation], Operation]:
    """Enter a function in `OPERATIONS`."""

    def enter(function: Operation) -> Operation:
        OPERATIONS[name] = function
        return function

    return enter


@operation("refuse")
def _refuse(*, reason: str) -> NoReturn:
    """The step of a saved model that cannot predict."""
    raise DataError(reason)


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that does not depend on the row, such as `2`, `c(0, 5)` or `mean(x)`."""

    value: Value

    def __call__(self, frame: Frame) -> Value:
        return self.value


@dataclass(frozen=True, eq=False)
class Read:
    """A column of the data, converted to the kind that it had in the fitted data."""

    name: str
    kind: Value
    #: For times, the zone in which they are labelled, and in which those with none are read.
    zone: str | None = None

    def __call__(self, frame: Frame) -> Value:
        value = frame.stored(self.name)
        as_stored = self.zone is None or self.zone == frame.zone(self.name)
        if as_stored and isinstance(self.kind, Factor) and not isinstance(value, Factor):
            value = frame.factor(self.name)
        elif isinstance(value, Factor) and isinstance(self.kind, Factor) and not self.kind.count:
            # With no levels to be matched with, text loses its padding as it did when fitted.
            value = strip_labels(value) if self.kind.text and not self.kind.declared else value
        try:
            return conform(value if as_stored else self._in_zone(value, frame), self.kind)
        except DataError as error:
            raise DataError(f"Column {self.name!r} does not suit the model. {error}") from None

    def _in_zone(self, value: Value, frame: Frame) -> Value:
        assert self.zone is not None
        if isinstance(value, Factor):
            days = parse_numbers(value, self.zone)
        else:
            own = frame.zone(self.name)
            days = numbers(value) if own is None else rezoned(numbers(value), own, self.zone)
        return as_factor(days, self.zone) if isinstance(self.kind, Factor) else days


@dataclass(frozen=True, eq=False)
class Apply:
    """An operation on other steps, in which each row's result depends on that row alone."""

    operation: str
    operands: tuple[Step, ...]
    #: What was learnt, such as knots or levels.
    arguments: Mapping[str, Any]
    label: str

    def __post_init__(self) -> None:
        if self.operation not in OPERATIONS:
            raise FormulaError(f"This release has no operation {shorten(self.operation)!r}.")

    def __call__(self, frame: Frame) -> Value:
        operands = [operand(frame) for operand in self.operands]
        try:
            return OPERATIONS[self.operation](*operands, **self.arguments)
        except DataError as error:
            raise DataError(f"Cannot compute {shorten(self.label)}. {error}") from None


Step: TypeAlias = Constant | Read | Apply


def undefined_rows(step: Step, frame: Frame) -> tuple[Value, Bools]:
    """A step's value, and where it is missing because arithmetic failed, as in `log(-1)`."""
    if not isinstance(step, Apply):
        return step(frame), np.zeros(frame.nrows, dtype=bool)
    operands, inherited = zip(*[undefined_rows(part, frame) for part in step.operands], strict=True)
    value = OPERATIONS[step.operation](*operands, **step.arguments)
    # cut() and factor() leave out values on purpose.
    failed = np.full(frame.nrows, not isinstance(value, Factor))
    for operand in operands:
        failed &= ~missing_rows(operand)
    return value, missing_rows(value) & (failed | np.any(inherited, axis=0))


@dataclass(frozen=True, eq=False)
class Vector:
    """A step while it is being learnt, which can still see all the rows of the fitted data."""

    step: Step
    #: The value for no rows: its kind, and a factor's levels over all blocks.
    kind: Value
    data: Blocks[Any]
    label: str
    #: How many rows each row stands for.
    freq: Step | None = None
    contrast: Contrast | None = None
    #: The zone of the numbers, if they are times.
    zone: str | None = None

    @classmethod
    def of(cls, value: Value, label: str = "") -> Vector:
        """A constant."""
        return cls(Constant(value), kind_of(value), LocalBlocks([None]), label)

    def reduce(
        self, function: Callable[[Value], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        """Merge a function of the value over all blocks."""
        step = self.step
        return self.data.sparingly().reduce(lambda frame: function(step(frame)), merge)

    def then(self, name: str, /, **learnt: Any) -> Vector:
        """Apply an operation, with these further arguments."""
        return combine(name, [self], self.label, **learnt)

    def as_stored(self) -> Vector:
        """Round to the fitted data's precision, so that new rows fall on the same side of a cut."""
        return self.then("round_like", other=self.kind) if is_low_precision(self.kind) else self

    def constant(self) -> Value:
        """The value of an argument that must be the same for all rows."""
        if not isinstance(self.step, Constant):
            raise FormulaError(f"{self.label} must be a constant here, not a column.")
        return self.step.value

    def number(self) -> float:
        """The value of an argument that must be one finite number."""
        values = numbers(self.constant())
        if len(values) != 1 or not np.isfinite(values[0]):
            raise FormulaError(f"{self.label} must be one finite number.")
        return float(values[0])

    def whole_number(self, low: int, high: int) -> int:
        """The value of an argument that must be a whole number in this range."""
        value = self.number()
        if value % 1 or not low <= value <= high:
            raise FormulaError(f"{self.label} must be a whole number from {low} to {high:,}.")
        return int(value)

    def flag(self) -> bool:
        """The value of an argument that must be TRUE or FALSE."""
        return bool(self.then("as_logical").number())

    def texts(self) -> list[str]:
        """The values of an argument that lists labels."""
        factor = categories(self.constant())
        return [factor.labels[code] for code in factor.codes.tolist() if code >= 0]


def combine(
    name: str, operands: Sequence[Vector], label: str, /, *, probe: bool = False, **learnt: Any
) -> Vector:
    """Apply an operation to vectors, at once if they are all constants.

    The result's kind is found by running it on no rows or, with `probe`, on all.
    """
    varying = [operand for operand in operands if not isinstance(operand.step, Constant)]
    constants = [operand.constant() for operand in operands if operand not in varying]
    lengths = {len(constant) for constant in constants} - {1}
    if len(lengths) > (0 if varying else 1):
        raise FormulaError(
            "Its vectors differ in length. To test for one of several values, use %in%."
        )
    if not varying:
        return Vector.of(OPERATIONS[name](*constants, **learnt), label)
    step = Apply(name, tuple(operand.step for operand in operands), learnt, label)
    vector = replace(varying[0], step=step, label=label, contrast=None)
    if not probe:
        samples = [part.kind if part in varying else part.constant() for part in operands]
        return replace(vector, kind=OPERATIONS[name](*samples, **learnt))
    found = vector.reduce(kind_if_present, merge_kinds)
    kind = NO_NUMBERS if found is None else found
    return replace(vector, step=Apply("as_kind", (step,), {"kind": kind}, label), kind=kind)
