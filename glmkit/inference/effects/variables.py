"""The data columns behind a formula: how each enters the model, and blocks with them changed."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Ints
from glmkit.design.coefficients import as_list
from glmkit.design.encoder import Encoder
from glmkit.design.likelihood import Block, frame_of
from glmkit.errors import DataError, GlmkitError, LimitError, suggestion
from glmkit.formula import ModelFrame, Spec
from glmkit.formula.rows import Key
from glmkit.formula.splines import Spline
from glmkit.formula.steps import Apply, Read, Step
from glmkit.formula.values import NO_NUMBERS, Matrix, Value, categories, numbers
from glmkit.frames import Factor, Frame, Logical
from glmkit.frames.labels import Labels, number_label
from glmkit.frames.levels import levels_present
from glmkit.frames.readers import read_values
from glmkit.inference.effects.derivatives import as_table, derivative
from glmkit.model import Model

#: The most values of a number that only factors read, such as the x of I(x > z).
_MAX_DISTINCT = 100


@dataclass(frozen=True)
class Variable:
    """A column of the data, and the variables of the formula that read it."""

    name: str
    read: Read
    steps: Mapping[Key, Step]
    #: Whether it shares no term with another column, so that it moves all rows' slots alike.
    additive: bool
    #: The basis of each of those that is a smooth's. Its step gives only the smooth's argument.
    splines: Mapping[Key, Spline] = field(default_factory=dict)
    #: The columns of the design that read it.
    columns: Sequence[int] = ()

    @property
    def plain(self) -> bool:
        """Whether no function of it is in the formula."""
        return all(isinstance(step, Read) for step in self.steps.values())

    @property
    def linear(self) -> bool:
        """Whether its only column is itself."""
        return self.additive and self.plain and len(self.steps) == 1 and not self.splines

    def frame(self, values: Sequence[Any]) -> Frame:
        """A row for each of some values."""
        if self.read.zone is None:
            return Frame.of_values(self.name, self._coded(values))
        return Frame.of({self.name: list(values)})

    def stored(self, value: Any) -> Value:
        """One value as the column holds it. A time with no zone is in the column's."""
        if self.read.zone is None:
            return read_values(self._coded([value]))
        return replace(self.read, kind=NO_NUMBERS)(self.frame([value]))

    def _coded(self, values: Sequence[Any]) -> Factor | list[Any]:
        """The labels of a factor need not be read and matched again."""
        kind = self.read.kind
        if isinstance(kind, Factor) and all(isinstance(value, str) for value in values):
            codes = {label: code for code, label in enumerate(kind.levels)}
            if codes.keys() >= {*values}:
                return kind.with_codes(np.array([codes[value] for value in values]))
        return list(values)


def variables_in(spec: Spec) -> dict[str, Variable]:
    """The columns that prediction reads, in formula order."""
    reads: dict[str, Read] = {}
    steps: dict[str, dict[Key, Step]] = {}
    for key, step in spec.steps.items():
        for read in reads_in(step):
            # factor(x) reads numbers as levels, and another term may read them as they are.
            if read.name not in reads or not isinstance(read.kind, Factor):
                reads[read.name] = read
            steps.setdefault(read.name, {})[key] = step
    interacting, first = set[str](), 0
    columns: dict[str, list[int]] = {name: [] for name in reads}
    for term in spec.terms:
        own = range(first, first := first + len(term.columns))
        interacting.update(term.reads if len(term.reads) > 1 else ())
        for name in columns.keys() & term.reads:
            columns[name] += own
    interacting |= {name for each in spec.random for t in each.terms for name in t.data_columns}
    interacting |= {name for name in steps if any(part != "predictor" for part, _ in steps[name])}
    splines = {("predictor", term.label): term.smooth.spline for term in spec.terms if term.smooth}
    curved = {name: {k: splines[k] for k in splines if k in keys} for name, keys in steps.items()}
    return {
        name: Variable(name, reads[name], steps[name], name not in interacting, curved[name], own)
        for name, own in columns.items()
        if name in spec.predictor_columns
    }


def in_terms(spec: Spec) -> list[str]:
    """The data columns in the terms, in formula order."""
    entered = {name for term in spec.terms for name in term.reads} & {*spec.predictor_columns}
    read = (each.name for step in spec.steps.values() for each in reads_in(step))
    return [name for name in dict.fromkeys(read) if name in entered]


def terms_holding(spec: Spec, name: str) -> list[int]:
    return [k for k, term in enumerate(spec.terms) if name in term.reads]


def columns_of(spec: Spec, terms: Sequence[int]) -> Ints:
    edges = [0, *accumulate(len(term.columns) for term in spec.terms)]
    return np.array([j for k in sorted({*terms}) for j in range(edges[k], edges[k + 1])], np.intp)


def reads_only(step: Step, name: str) -> bool:
    return all(read.name == name for read in reads_in(step))


def reads_in(step: Step) -> list[Read]:
    if isinstance(step, Apply):
        return [read for operand in step.operands for read in reads_in(operand)]
    return [step] if isinstance(step, Read) else []


def look_up(variables: Mapping[str, Variable], name: Any) -> Variable:
    if not isinstance(name, str) or name not in variables:
        raise GlmkitError(
            f"The model has no predictor column {name!r}.{suggestion(name, variables)} "
            f"Name a column of the data, not a term: {', '.join(list(variables)[:30]) or 'none'}."
        )
    return variables[name]


def settings_in(
    variables: Mapping[str, Variable], at: Any, argument: str = "at"
) -> dict[str, list[Any]]:
    """The values that an argument gives each column."""
    if at is not None and not isinstance(at, Mapping):
        raise GlmkitError(f"{argument} must map columns to values, as in {{'age': [30, 60]}}.")
    given = {look_up(variables, name).name: as_list(values) for name, values in (at or {}).items()}
    for name, values in given.items():
        if not values or any(np.ndim(value) for value in values):
            raise GlmkitError(f"{argument} needs a value, or a list of values, for {name}.")
    return given


class Levels(NamedTuple):
    """The values at which a categorical variable is compared, the reference first."""

    values: Sequence[Any]
    labels: Sequence[str]
    #: What the coefficients put before a label. None for a 0/1 number, which has no label.
    prefix: str | None


def as_in_data(variable: Variable, levels: Levels) -> Sequence[Any]:
    """What an index calls the levels: numbers stay numbers, and dates and intervals are labels."""
    kind, dated = variable.read.kind, variable.read.zone is not None
    if isinstance(kind, Factor) and isinstance(kind.labels, Labels) and not dated:
        number = dict(zip(kind.levels, kind.labels.keys.tolist(), strict=True))
        return [number[label] for label in levels.labels]
    own = [*map(number_label, levels.values)] if isinstance(kind, np.ndarray) else None
    if dated or own not in (None, [*levels.labels]):
        return levels.labels
    whole = all(isinstance(value, float) and value.is_integer() for value in levels.values)
    return [int(value) for value in levels.values] if whole else levels.values


def levels_or_range(model: Model, variables: Sequence[Variable]) -> dict[str, Levels | float]:
    """Each variable's levels or, if it is continuous, its range."""
    numeric = [v for v in variables if isinstance(v.read.kind, np.ndarray)]
    smooth = [v for v in numeric if v.steps.keys() - model.spec.factors.keys()]
    found: dict[str, Levels | float] = {}
    extremes: Floats = model.blocks.reduce(partial(_extremes, smooth), np.fmax)
    for variable, (below, high, fractional) in zip(smooth, extremes.tolist(), strict=True):
        binary = (below, high, fractional) == (0, 1, 0)
        spread = float(high + below) or abs(high) or 1.0
        if binary:
            found[variable.name] = Levels([0, 1], ["0", "1"], None)
        elif _has_slope(model, variable, spread):
            found[variable.name] = spread
        else:
            found[variable.name] = _step_levels(model, variable)
    return {v.name: found.get(v.name) or _levels(model, v) for v in variables}


def _has_slope(model: Model, variable: Variable, spread: float) -> bool:
    """False if it is read only through steps, as in ifelse(x > 25, 1, 0) or floor(x / 10)."""
    steps = [step for key, step in variable.steps.items() if key not in model.spec.factors]
    if any(isinstance(step, Read) for step in steps):
        return True

    def moves(rows: slice, block: Block) -> bool:
        frame = frame_of(block).take(rows)
        slopes = (derivative(step, variable.read, frame, spread) for step in steps)
        return any(np.nan_to_num(slope).any() for slope in slopes)

    # A few rows of each block settle it for a smooth function.
    tries = (partial(moves, rows) for rows in (slice(20), slice(None)))
    return any(model.blocks.reduce(attempt, operator.or_) for attempt in tries)


def _step_levels(model: Model, variable: Variable) -> Levels:
    """A value of the variable on each step of the one function that reads it."""
    (key, step), *others = variable.steps.items()
    if others or not reads_only(step, variable.name):
        return _distinct(model, variable)

    def members(block: Block) -> dict[float, float]:
        heights, x = as_table(block.origin.value(key)), numbers(variable.read(frame_of(block)))
        distinct, rows = np.unique(np.atleast_2d(heights)[0], return_index=True)
        return dict(zip(distinct[: _MAX_DISTINCT + 1].tolist(), x[rows].tolist(), strict=False))

    found = dict(sorted(model.blocks.reduce(members, operator.or_).items()))
    _require_few(variable.name, len(found))
    return Levels(list(found.values()), [number_label(height) for height in found], f"{key[1]}=")


def _extremes(variables: Sequence[Variable], block: Block) -> Floats:
    """Minus the least value, the greatest, and whether any is other than 0 and 1."""
    frame, extremes = frame_of(block), np.zeros((len(variables), 3))
    for row, variable in zip(extremes, variables, strict=True):
        x = numbers(variable.read(frame))
        low, high = np.fmin.reduce(x, initial=np.inf), np.fmax.reduce(x, initial=-np.inf)
        row[:] = -low, high, low < 0 or high > 1 or ((x > 0) & (x < 1)).any()
    return extremes


def _levels(model: Model, variable: Variable) -> Levels:
    name, read, spec = variable.name, variable.read, model.spec
    if isinstance(read.kind, Logical):
        return Levels([False, True], ["FALSE", "TRUE"], name)
    own = [k for k, step in variable.steps.items() if k in spec.factors and reads_only(step, name)]
    if isinstance(read.kind, Factor):
        present = model.blocks.reduce(
            lambda block: levels_present(categories(read(frame_of(block)))), operator.or_
        )
        labels = [read.kind.levels[code] for code in np.flatnonzero(present)]
        if own and variable.steps[own[0]] is not read:
            # The formula may choose another reference, as relevel() does.
            codes = categories(evaluated(spec, [variable], variable.frame(labels), own)[own[0]])
            labels = [labels[k] for k in np.argsort(codes.codes, kind="stable")]
        direct = [key[1] for key in own if isinstance(variable.steps[key], Read)]
        return Levels(labels, labels, direct[0] if direct else name)
    if own and len(variable.steps) == 1:
        factor = spec.factors[own[0]]
        found = model.blocks.collect(partial(_members, read, own[0], factor.count))
        members = np.fmax.reduce(found)
        seen = np.flatnonzero(~np.isnan(members))
        return Levels(members[seen].tolist(), [factor.levels[k] for k in seen], own[0][1])
    return _distinct(model, variable)


def _distinct(model: Model, variable: Variable) -> Levels:
    name, read = variable.name, variable.read
    distinct = model.blocks.reduce(
        lambda block: np.unique(numbers(read(frame_of(block))))[: _MAX_DISTINCT + 1],
        lambda first, second: np.union1d(first, second)[: _MAX_DISTINCT + 1],
    )
    _require_few(name, len(distinct))
    values = distinct[~np.isnan(distinct)].tolist()
    return Levels(values, [number_label(value) for value in values], f"{name}=")


def _require_few(name: str, count: int) -> None:
    if count > _MAX_DISTINCT:
        raise LimitError(
            f"{name} enters only through factors or steps, so it has no slope, and it has over "
            f"{_MAX_DISTINCT} values. Compare some: means({name!r}, at={{{name!r}: [...]}})."
        )


def _members(read: Read, key: Key, count: int, block: Block) -> Floats:
    """One number from each level of a factor that was made from numbers."""
    members = np.full(count, np.nan)
    members[block.origin.value(key).codes] = numbers(read(frame_of(block)))
    return members


def evaluated(
    spec: Spec, variables: Sequence[Variable], frame: Frame, only: Sequence[Key] | None = None
) -> Mapping[Key, Value]:
    """The variables of the formula that read some columns, for every row of a frame."""
    steps = {k: s for v in variables for k, s in v.steps.items() if only is None or k in only}
    rows = spec.apply(frame, steps)
    if rows.nrows < frame.nrows:
        raise DataError(
            f"The values given to {', '.join(v.name for v in variables)} leave a term missing. "
            "Give values that are not missing, and lie within any breaks or levels."
        )
    return rows.variables


def with_values(encoder: Encoder, block: Block, setting: Sequence[tuple[Variable, Any]]) -> Block:
    """The block with some columns each filled from one row. Only what reads them is computed."""
    if not setting:
        return block
    first = np.zeros(block.rows, np.intp)
    frame = frame_of(block).attach({variable.name: value[first] for variable, value in setting})
    changed = evaluated(encoder.spec, [variable for variable, _ in setting], frame)
    return _rebuilt(encoder, block, frame, changed)


def _rebuilt(encoder: Encoder, block: Block, frame: Frame, changed: Mapping[Key, Value]) -> Block:
    origin = block.origin
    values = {
        key: changed[key] if key in changed else origin.value(key) for key in origin.variables
    }
    rows = ModelFrame(frame, range(frame.nrows), values, origin.parts)
    rebuilt = encoder.predictors(rows)
    return rebuilt._replace(outcome=block.outcome, weights=block.weights, freq=block.freq)


def tangents(
    encoder: Encoder, block: Block, variable: Variable, spread: float, steps: Sequence[float]
) -> list[Block]:
    """The block with each transform of a variable moved along its tangent. Factors stay put."""
    frame = frame_of(block)
    moved: list[dict[Key, Value]] = [{} for _ in steps]
    for key in variable.steps.keys() - encoder.spec.factors.keys():
        value = block.origin.value(key)
        slope = derivative(variable.steps[key], variable.read, frame, spread)
        if spline := variable.splines.get(key):
            x = numbers(value)
            value, slope = Matrix.numbered(spline.columns(x)), slope * spline.derivative.columns(x)
        for values, step in zip(moved, steps, strict=True):
            table = as_table(value) + step * slope
            values[key] = replace(value, columns=table) if isinstance(value, Matrix) else table
    # Those smooths now come with their columns.
    terms = (
        replace(term, smooth=None) if ("predictor", term.label) in variable.splines else term
        for term in encoder.spec.terms
    )
    encoder = replace(encoder, spec=replace(encoder.spec, terms=tuple(terms)))
    return [_rebuilt(encoder, block, frame, values) for values in moved]
