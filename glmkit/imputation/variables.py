"""What each column of the data is to an imputation: a number, a category, a grouping or nothing."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glmkit.arrays import Bools, Floats, Ints
from glmkit.errors import DataError, warn
from glmkit.families.cumulative import cumulative
from glmkit.families.logits import multinomial
from glmkit.formula import ResponseInfo
from glmkit.frames import Factor, Frame, Logical
from glmkit.frames.text import apparent_content, examples, refuse_markers
from glmkit.imputation.draws import Logits, Sampler, discriminated, matched

#: Up to this many levels, a factor has a multinomial model, and an ordered one has dummies.
FEW_LEVELS = 10
#: With more levels than this, a factor predicts through its groups' means, and not by dummies.
MAX_DUMMIES = 50
#: In fewer rows than this, values may be all different by chance.
_FEWEST_IDS = 20
_ROWS_PER_LEVEL = 20


@dataclass(frozen=True, eq=False)
class Variable:
    """A column, as positions among its distinct values."""

    name: str
    #: -1 where missing.
    codes: Ints
    #: The first row that has each distinct value.
    examples: Ints
    #: The distinct values, if they are more than two numbers or many ordered levels.
    values: Floats | None
    ordered: bool

    @property
    def count(self) -> int:
        return len(self.examples)

    @cached_property
    def missing(self) -> Ints:
        return np.flatnonzero(self.codes < 0)

    @cached_property
    def observed(self) -> Ints:
        return np.flatnonzero(self.codes >= 0)

    @property
    def is_grouping(self) -> bool:
        return self.values is None and self.count > MAX_DUMMIES

    @cached_property
    def _shares(self) -> Floats:
        return np.bincount(self.codes[self.observed]) / len(self.observed)

    @cached_property
    def _scaled(self) -> Floats:
        """The values in units of two standard deviations, which puts them on a par with a dummy."""
        assert self.values is not None
        centred = self.values - self.values @ self._shares
        centred /= np.abs(centred).max()
        return np.asarray(centred / (2 * np.sqrt(centred**2 @ self._shares)))

    @cached_property
    def coding(self) -> Floats:
        """Its columns as a predictor × its distinct values. A few numbers with many rows each may
        be a rating or a code, so they get dummies too."""
        few = self.count <= min(FEW_LEVELS, len(self.observed) // _ROWS_PER_LEVEL)
        if self.values is not None and not few:
            return self._scaled[None]
        dummies = np.zeros((0, self.count)) if self.is_grouping else np.eye(self.count)[1:]
        return np.asarray(dummies - (dummies @ self._shares)[:, None])

    def sampler(self) -> Sampler:
        """What draws its codes, for one chain."""
        if self.values is not None:
            return partial(matched, self._scaled)
        if self.count > FEW_LEVELS:
            return discriminated
        family = cumulative() if self.ordered and self.count > 2 else multinomial()
        levels = tuple(map(str, range(self.count)))
        response = ResponseInfo(self.name, "factor", levels, ordered=True, declared=True)
        return Logits(family.learn(response, lambda: np.ones(self.count)))


def read_variables(frame: Frame, exclude: Collection[str]) -> list[Variable]:
    """The columns that take part. One warning names those whose missing values will stay."""
    variables, left = [], dict[str, list[str]]()
    for name in frame.names:
        if name in exclude or (found := _read(frame, name)) is None:
            continue
        variable, reason = found
        if name in frame.keys and len(variable.missing):
            continue
        if reason is None:
            variables.append(variable)
        elif len(variable.missing):
            left.setdefault(reason, []).append(name)
    if left:
        listed = "; ".join(f"{examples(names, 10)} ({reason})" for reason, names in left.items())
        warn(f"Missing values remain in {listed}. Name such columns in exclude= to accept that.")
    return variables


def _read(frame: Frame, name: str) -> tuple[Variable, str | None] | None:
    """The variable, and any reason why it can take no part. None for lists and the like."""
    try:
        column = frame.column(name)
    except DataError:
        if frame.names.count(name) > 1:
            raise
        return None
    if isinstance(column, Factor | Logical):
        numbers = np.where(column.codes < 0, np.nan, column.codes)
    elif np.isinf(numbers := column).any():
        raise DataError(
            f"Column {name!r} has infinite values. Correct them, make them missing, or name the "
            "column in exclude=."
        )
    present: Bools = ~np.isnan(numbers)
    values, firsts, inverse = np.unique(numbers[present], return_index=True, return_inverse=True)
    codes = np.full(len(numbers), -1)
    codes[present] = inverse
    ordered = isinstance(column, Factor) and column.ordered
    measured = len(values) > (FEW_LEVELS if ordered else 2)
    measured &= ordered or isinstance(column, np.ndarray)
    rows = np.flatnonzero(present)[firsts]
    variable = Variable(name, codes, rows, values if measured else None, ordered)
    if len(values) < 2:
        return variable, "only one value" if len(values) else "no values"
    unused = len(inverse) >= _FEWEST_IDS and _is_identifier(variable, frame.zone(name) is not None)
    if isinstance(column, Factor) and column.text:
        _check_text(name, column, unused)
    return variable, "ids or free text" if unused else None


def _is_identifier(variable: Variable, dated: bool) -> bool:
    """Labels of which few repeat, or whole numbers that count the rows."""
    rows, values = len(variable.observed), variable.values
    if values is None:
        return variable.count > 0.7 * rows
    counts = variable.count == rows and np.ptp(values) < len(variable.codes)
    return bool(counts and not dated and not (values % 1).any())


def _check_text(name: str, column: Factor, unused: bool) -> None:
    """A mark such as "?" would pass for a category, and numbers for labels with no order."""
    if not unused:
        refuse_markers(name, column, "To keep it as a category, make the column a Categorical.")
    labels = [label.strip() for label in column.labels]
    # Long runs of digits, all of one length, are ids.
    coded = all(map(str.isdigit, labels)) and min(map(len, labels)) == max(map(len, labels)) > 4
    if column.count > FEW_LEVELS and not coded and (found := apparent_content(name, labels)):
        warn(
            f"Column {name!r} is taken as labels, but holds {found[0]}. If they are labels, make "
            f"it a Categorical. Otherwise {found[1]}."
        )
